import { Connection } from "./connection.js";
import { BatonError } from "./errors.js";
import { encode, type Line } from "./line.js";
import { patience, type Request } from "./request.js";

export { BatonError, type Code } from "./errors.js";

/** Where the server is. By default the client starts `baton serve` from the PATH, on the store in `BATON_STORE`. */
export type BatonOptions =
  | {
      /** The store's address, for the server that the client starts. */
      store?: string;
      socket?: undefined;
    }
  | {
      /** The path of the socket of `baton serve --socket`. */
      socket: string;
      store?: undefined;
    };

/** How a lock is taken. Times are in milliseconds. */
export type LockOptions = {
  /** Gives up with `busy` after this long. 0 is a try, and the default is no limit. */
  wait?: number;
  /** Cancels the wait, and the call rejects with its reason. It does not end a hold. */
  signal?: AbortSignal;
  /** Takes a read lock, which holds beside other shared ones. */
  shared?: boolean;
  /** Takes one of this many places of a semaphore. */
  limit?: number;
  /** The lease: how long a dead client blocks others, and how long an outage a holder rides out. */
  ttl?: number;
  /** The time that the work needs to stop after a loss, up to a quarter of the lease. */
  grace?: number;
  /** Leaves the name taken for this long after the grant, even if the holder returns or dies. */
  minHold?: number;
  /** Makes the hold lost this long after the grant. */
  maxHold?: number;
  /** Labels the claim for people. */
  owner?: string;
};

/** How work runs once. Times are in milliseconds. */
export type OnceOptions = {
  /** What the work is. The same key with another payload gives `mismatch`. */
  payload?: string | Uint8Array;
  /** Keeps these keys apart from those of other scopes. */
  scope?: string;
  /** How long the result is replayed. The default is 24 hours. */
  keep?: number;
  /** How long a duplicate waits for the run that is under way. The default is 0. */
  wait?: number;
  /** Cancels the wait, and the call rejects with its reason. It does not end a run. */
  signal?: AbortSignal;
  /** Runs an interrupted key again. It is for work that is safe to repeat, or that asks `afterInterruption`. */
  retryInterrupted?: boolean;
};

/** A lock while it is held. */
export interface Hold {
  /** The fencing token, which is greater than every earlier token of the name. */
  readonly token: bigint;
  /** The token of each name, in the order given. */
  readonly tokens: readonly bigint[];
  /** Aborts when the hold is lost. Its `aborted` and `throwIfAborted` are right even while the event loop is blocked. */
  readonly signal: AbortSignal;
}

/** The hold on a key while its work runs. */
export interface Run extends Hold {
  /** An earlier run may have taken effect, which needs `retryInterrupted`. */
  readonly afterInterruption: boolean;
}

/** The result of `once`, and whether it is that of an earlier run. */
export interface Result {
  value: Buffer;
  replayed: boolean;
}

type Work<H, T> = (held: H) => T | PromiseLike<T>;
type OnceWork = Work<Run, string | Uint8Array> | Work<Run, void>;

/**
 * Distributed locks, and work that runs once, through `baton serve`. One client serves a whole program. It reaches the
 * server at its first call, and again at the next call after the server has ended. Calls reject with a `BatonError`.
 */
export class Baton {
  readonly #open: () => Connection;
  #connection: Connection | undefined;
  #closed = false;

  constructor(options: BatonOptions = {}) {
    // A store that went unnoticed would leave this client locking in another one. No message shows the address.
    if (typeof options !== "object" || Object.keys(options).some((key) => key !== "store" && key !== "socket")) {
      throw new BatonError("invalid", "baton: the options are { store } or { socket }");
    }
    const { store, socket } = options;
    if (store !== undefined && (socket !== undefined || store.includes("\0"))) {
      throw new BatonError("invalid", "baton: give either a socket, or a store's address without a NUL character");
    }
    if (socket === "") {
      throw new BatonError("invalid", "baton: the socket's path is empty");
    }
    this.#open = () => (socket === undefined ? Connection.start(store) : Connection.connect(socket));
  }

  /**
   * Runs the work under the lock, or under up to 100 of them, all or none. It rejects with `lost` unless the lock was held
   * throughout. Locks are not reentrant: a call for the same name inside the work waits for the work.
   */
  withLock<T>(name: string | readonly string[], work: Work<Hold, T>): Promise<T>;
  withLock<T>(name: string | readonly string[], options: LockOptions, work: Work<Hold, T>): Promise<T>;
  async withLock<T>(name: string | readonly string[], ...rest: Arguments<LockOptions, Work<Hold, T>>): Promise<T> {
    const [{ signal, ...options }, work] = withOptions(rest);
    const names = [name].flat();
    const fields = names.map((name) => encode({ name: name ?? "" })).join("") + encode(options);
    const request = this.#request(`lock ${JSON.stringify(name)}`, signal);
    const granted = await request.begin("lock", fields, this.#limit(options.wait ?? Infinity), signal);
    let value: T;
    try {
      value = await work(holdOf(request, granted));
    } catch (thrown) {
      throw blame(thrown, await request.finish("unlock"));
    }
    const failure = await request.finish("unlock");
    if (failure) {
      throw failure;
    }
    return value;
  }

  /**
   * Runs the work and stores its result, or returns the result that is stored under the key.
   *
   * If the work throws, the next delivery runs. But if a hold was lost by then, or the error is an abort or has the code
   * `interrupted`, or the process dies, the next delivery rejects with `interrupted`. An error with a `result` means that
   * the work is done.
   */
  once(key: string, work: OnceWork): Promise<Result>;
  once(key: string, options: OnceOptions, work: OnceWork): Promise<Result>;
  async once(key: string, ...rest: Arguments<OnceOptions, OnceWork>): Promise<Result> {
    const [{ signal, ...options }, work] = withOptions(rest);
    const fields = encode({ key }) + encode(options);
    const request = this.#request(`key ${JSON.stringify(key)}`, signal);
    const answer = await request.begin("once", fields, this.#limit(options.wait ?? 0), signal);
    if (answer.verb === "result") {
      return { value: answer.bytes("value"), replayed: true };
    }
    let value: Buffer;
    try {
      const run = Object.assign(holdOf(request, answer), { afterInterruption: answer.text("interrupted") === "1" });
      value = resultOf(await work(run));
    } catch (thrown) {
      const unsure = request.sawLoss() || mayHaveActed(thrown);
      throw blame(thrown, await request.finish(unsure ? "unsure" : "failed"));
    }
    const failure = await request.finish("done", encode({ value }), patience.done);
    if (failure) {
      const error = new BatonError(failure.code === "lost" ? "lost" : "not-kept", failure.message);
      throw Object.assign(error, { result: value });
    }
    return { value, replayed: false };
  }

  /** Removes the key's result or its interruption, so that the next delivery runs. */
  async forget(key: string, options: Pick<OnceOptions, "scope"> = {}): Promise<void> {
    const fields = encode({ key, scope: options.scope });
    await this.#request(`key ${JSON.stringify(key)}`).begin("forget", fields, this.#limit(0));
  }

  /**
   * Refuses new calls and cancels the waits. Work that runs keeps its hold, and the server is let go after the last.
   * A program need not call it: an idle client does not keep the process alive.
   */
  async close(): Promise<void> {
    this.#closed = true;
    await this.#connection?.drain();
  }

  #request(subject: string, signal?: AbortSignal): Request {
    signal?.throwIfAborted();
    if (this.#closed) {
      throw new BatonError("closed", `baton: ${subject}: the client was closed`);
    }
    if (!this.#connection?.open) {
      this.#connection = this.#open();
    }
    return this.#connection.request(subject);
  }

  #limit(wait: number): number {
    return Number(wait) + patience.usual + (this.#connection?.greeted ? 0 : patience.greeting);
  }
}

type Arguments<Options, W> = [W] | [Options, W];

function withOptions<Options, W>(rest: Arguments<Options, W>): [Partial<Options>, W] {
  const [options, work] = rest.length === 1 ? [{}, rest[0]] : rest;
  if (typeof work !== "function") {
    throw new BatonError("invalid", "baton: the last argument must be the function to run");
  }
  return [options ?? {}, work];
}

function holdOf(request: Request, grant: Line): Hold {
  const tokens = grant.text("token").split(",").map(BigInt);
  return {
    token: tokens[0] ?? 0n,
    tokens,
    get signal() {
      return request.signal();
    },
  };
}

function resultOf(returned: unknown): Buffer {
  if (returned === undefined || typeof returned === "string" || returned instanceof Uint8Array) {
    return Buffer.from(returned ?? "");
  }
  throw new BatonError("interrupted", "baton: the work has run, but its result is neither a string nor bytes");
}

/** Work that was stopped from outside, as by an abort or the loss of a lock, may have taken effect. */
function mayHaveActed(thrown: unknown): boolean {
  const seen = new Set<Error>();
  for (let error = thrown; error instanceof Error && !seen.has(error); error = error.cause) {
    if (error.name === "AbortError" || (error instanceof BatonError && ["interrupted", "lost"].includes(error.code))) {
      return true;
    }
    seen.add(error);
  }
  return false;
}

/** A loss comes before the work's own error, which it has probably caused. */
function blame(thrown: unknown, failure: BatonError | undefined): unknown {
  return failure?.code === "lost" && failure !== thrown
    ? new BatonError("lost", failure.message, { cause: thrown })
    : thrown;
}
