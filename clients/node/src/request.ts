import { BatonError, type Code } from "./errors.js";
import type { Line } from "./line.js";

/** How long an answer may take before the server counts as hung, in milliseconds. */
export const patience = { usual: 10_000, done: 30_000, greeting: 20_000, afterSilence: 1_000 };

/** What a request needs of its connection. */
export interface Wire {
  /** How many holds the connection has lost so far. */
  readonly losses: { count: number };
  send(verb: string, fields?: string): void;
  /** The request is over. */
  remove(): void;
  /** Look at the clocks again within this many milliseconds. */
  expect(left: number): void;
}

/** One ID of a connection, from its first line to its final one, and the timer of the hold in between. */
export class Request {
  readonly #wire: Wire;
  readonly #subject: string;
  readonly #earlierLosses: number;
  #state: "waiting" | "held" | "finishing" | "over" = "waiting";
  #answer: (answer: Line | BatonError) => void = () => {};
  #patience = Infinity;
  #deadline = 0; // on the monotonic clock
  #until = 0; // on the wall clock
  #loss: BatonError | undefined;
  #silent = false; // the timer ended the hold, so the server may be hung
  #controller: AbortController | undefined;

  constructor(wire: Wire, subject: string) {
    this.#wire = wire;
    this.#subject = subject;
    this.#earlierLosses = wire.losses.count;
  }

  /** Whether any hold was lost since the request began, such as this one or one around it. */
  sawLoss(): boolean {
    return this.loss() !== undefined || this.#wire.losses.count > this.#earlierLosses;
  }

  /** Sends the request and returns its first answer, unless that is an error or a grant that has run out. */
  async begin(verb: string, fields: string, limit: number, signal?: AbortSignal): Promise<Line> {
    const abort = () => this.giveUp("closed", "the wait was cancelled");
    signal?.addEventListener("abort", abort);
    const answer = await this.#ask(verb, fields, limit);
    signal?.removeEventListener("abort", abort);
    if (this.#state === "held" && (signal?.aborted || this.loss())) {
      this.#cancel();
    }
    signal?.throwIfAborted();
    if (answer instanceof BatonError) {
      throw answer;
    }
    if (this.#loss) {
      throw this.#loss;
    }
    return answer;
  }

  /** Ends the hold with this line, and returns why it failed, if it did. */
  async finish(verb: string, fields = "", limit = patience.usual): Promise<BatonError | undefined> {
    const loss = this.loss();
    if (this.#state === "over") {
      return loss;
    }
    this.#state = "finishing";
    const answer = await this.#ask(verb, fields, this.#silent ? patience.afterSilence : limit);
    return loss ?? (answer instanceof BatonError ? answer : undefined);
  }

  #ask(verb: string, fields: string, limit: number): Promise<Line | BatonError> {
    this.#patience = limit;
    this.#wire.send(verb, fields);
    return new Promise((resolve) => {
      this.#answer = resolve;
    });
  }

  /** Ends the wait, unless it has had its answer. */
  giveUp(code: Code, why: string): void {
    if (this.#state === "waiting") {
      this.#cancel();
      this.#answer(this.#error(code, why));
    }
  }

  #cancel(): void {
    this.#wire.send("cancel");
    this.#state = "over";
    this.#wire.remove();
  }

  receive(line: Line): void {
    switch (line.verb) {
      case "granted":
      case "run":
        this.#state = "held";
        this.#extend(line);
        this.#answer(line);
        break;
      case "renewed":
        if (this.#state === "held" && !this.loss()) {
          this.#extend(line);
        }
        break;
      case "lost":
        this.#lose(new BatonError("lost", line.text("message")));
        break;
      case "ok":
      case "result":
        this.#end(line);
        break;
      case "error":
        this.#lose(new BatonError("lost", line.text("message")));
        this.#end(line.error());
        break;
    }
  }

  disconnect(reason: BatonError): void {
    const loss = this.#error("lost", "lost: the connection to baton serve has ended");
    this.#lose(loss);
    this.#end(this.#state === "waiting" ? reason : loss);
  }

  #end(answer: Line | BatonError): void {
    this.#state = "over";
    this.#wire.remove();
    this.#answer(answer);
  }

  #extend(line: Line): void {
    this.#until = Number(line.text("until"));
    const left = Math.min(Number(line.text("left")), this.#until - Date.now());
    this.#deadline = performance.now() + left;
    this.#wire.expect(left);
  }

  /** Counts the time that the server has had to answer, and returns the milliseconds until the next look is due. */
  tick(elapsed: number): number {
    if (this.#state === "held") {
      return this.loss() ? Infinity : this.#deadline - performance.now();
    }
    this.#patience -= elapsed;
    if (this.#patience <= 0 && this.#state === "waiting") {
      this.giveUp("unavailable", "baton serve does not answer");
    } else if (this.#patience <= 0) {
      this.#end(this.#error("unavailable", "baton serve does not answer"));
    }
    return Infinity;
  }

  /** Looks at the clocks: the monotonic one stands still while the machine sleeps, and the wall clock can be set back. */
  loss(): BatonError | undefined {
    if (this.#state === "held" && !this.#loss && !(performance.now() < this.#deadline && Date.now() < this.#until)) {
      this.#silent = true;
      this.#lose(this.#error("lost", "lost: no renewal was seen in time"));
    }
    return this.#loss;
  }

  #lose(loss: BatonError): void {
    if (this.#state === "held" && !this.#loss) {
      this.#loss = loss;
      this.#wire.losses.count++;
      this.#controller?.abort(loss);
    }
  }

  /** No timer fires while the event loop is blocked, so this signal looks at the clocks whenever it is asked. */
  signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      if (this.#loss) {
        this.#controller.abort(this.#loss);
      }
      const throwIfAborted = () => {
        if (this.loss()) {
          throw this.#loss;
        }
      };
      Object.defineProperties(this.#controller.signal, {
        aborted: { get: () => this.loss() !== undefined },
        throwIfAborted: { value: throwIfAborted },
      });
    }
    return this.#controller.signal;
  }

  #error(code: Code, what: string): BatonError {
    return new BatonError(code, `baton: ${this.#subject}: ${what}`);
  }
}
