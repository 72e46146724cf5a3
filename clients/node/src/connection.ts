import { spawn } from "node:child_process";
import { connect, type Socket } from "node:net";
import { BatonError } from "./errors.js";
import { Line } from "./line.js";
import { Request } from "./request.js";

const longestNap = 250;

/** One server's requests. Its one timer watches all their clocks, and is all that keeps the process alive. */
export class Connection {
  readonly #input: Socket;
  readonly #output: Socket;
  readonly #requests = new Map<number, Request>();
  readonly #losses = { count: 0 };
  #state: "open" | "draining" | "ended" = "open";
  #greeted = false;
  #lastId = 0;
  #partial = "";
  #unsent = "";
  #timer: NodeJS.Timeout | undefined;
  #due = Infinity;
  #onEnd: (() => void) | undefined;

  /** Starts a server, which ends with its input. */
  static start(store: string | undefined): Connection {
    const server = spawn("baton", ["serve"], {
      env: store === undefined ? process.env : { ...process.env, BATON_STORE: store, BATON_STORE_FILE: undefined },
      stdio: ["pipe", "pipe", "inherit"],
      detached: true, // out of reach of signals to this process's group
      windowsHide: true,
    });
    if (!server.stdout) {
      server.on("error", () => {});
      throw new BatonError("unavailable", "baton: cannot start baton serve: too many files are open");
    }
    const connection = new Connection(server.stdout as Socket, server.stdin as Socket, "baton serve");
    server.on("error", (cause) => connection.#fail("cannot start baton from the PATH", cause)).unref();
    return connection;
  }

  static connect(path: string): Connection {
    const socket = connect({ path });
    return new Connection(socket, socket, `the server at ${path}`);
  }

  private constructor(input: Socket, output: Socket, server: string) {
    this.#input = input.unref().setEncoding("latin1");
    this.#output = output.unref();
    output.on("error", () => {}); // the input ends too, after the server's last words
    input.on("data", (chunk: string) => this.#read(chunk));
    input.on("error", (cause) => this.#fail(server, cause));
    input.on("end", () => this.#end(new BatonError("unavailable", `baton: ${server} has ended`)));
  }

  get open(): boolean {
    return this.#state === "open";
  }

  get greeted(): boolean {
    return this.#greeted;
  }

  request(subject: string): Request {
    const id = ++this.#lastId;
    const request = new Request(
      {
        losses: this.#losses,
        send: (verb, fields = "") => this.#send(`${verb} ${id}${fields}\n`),
        remove: () => this.#remove(id),
        expect: (left) => this.#wakeWithin(left),
      },
      subject,
    );
    this.#requests.set(id, request);
    this.#wakeWithin(longestNap);
    this.#timer?.ref();
    return request;
  }

  /** Cancels the waits, and ends the connection after the last hold: ending it sooner would release work in progress. */
  async drain(): Promise<void> {
    if (this.#state !== "open") {
      return;
    }
    this.#state = "draining";
    for (const request of this.#requests.values()) {
      request.giveUp("closed", "the client was closed");
    }
    if (this.#requests.size === 0) {
      this.#hangUp();
      await new Promise<void>((resolve) => {
        const limit = setTimeout(resolve, 2000);
        this.#onEnd = () => {
          clearTimeout(limit);
          resolve();
        };
      });
    }
  }

  #remove(id: number): void {
    this.#requests.delete(id);
    if (this.#requests.size === 0) {
      this.#timer?.unref();
      if (this.#state === "draining") {
        this.#hangUp();
      }
    }
  }

  #hangUp(): void {
    this.#flush();
    this.#output.end();
  }

  // The lines of one turn of the event loop leave in one write.
  #send(line: string): void {
    if (this.#unsent === "") {
      process.nextTick(() => this.#flush());
    }
    this.#unsent += line;
  }

  #flush(): void {
    if (this.#unsent !== "" && this.#output.writable) {
      this.#output.write(this.#unsent, "latin1");
    }
    this.#unsent = "";
  }

  // Unlike node:readline, this drops the unfinished last line of a killed server.
  #read(chunk: string): void {
    const lines = chunk.split("\n");
    lines[0] = this.#partial + lines[0];
    this.#partial = lines.pop() ?? "";
    for (const text of lines) {
      const line = new Line(text);
      if (this.#greeted && line.verb === "closing") {
        this.#state = this.open ? "draining" : this.#state;
      } else if (this.#greeted) {
        this.#requests.get(line.id)?.receive(line);
      } else if (line.verb === "error") {
        this.#end(line.error());
      } else if (line.verb === "hello" && line.text("version") === "1") {
        this.#greeted = true;
      } else {
        this.#end(new BatonError("unsupported", "baton: the server does not speak version 1 of the protocol"));
      }
    }
  }

  #wakeWithin(nap: number): void {
    const now = performance.now();
    if (now + nap < this.#due) {
      clearTimeout(this.#timer);
      this.#due = now + nap;
      // Time in which this process was blocked is not held against the server.
      this.#timer = setTimeout(() => this.#tick(Math.min(performance.now() - now, 2 * longestNap)), Math.max(nap, 1));
    }
  }

  #tick(elapsed: number): void {
    this.#due = Infinity;
    let nap = longestNap;
    for (const request of this.#requests.values()) {
      nap = Math.min(nap, request.tick(elapsed));
    }
    if (this.#requests.size > 0) {
      this.#wakeWithin(nap);
    }
  }

  #fail(what: string, cause: Error): void {
    this.#end(new BatonError("unavailable", `baton: ${what}: ${cause.message}`, { cause }));
  }

  #end(reason: BatonError): void {
    this.#state = "ended";
    for (const request of this.#requests.values()) {
      request.disconnect(reason);
    }
    clearTimeout(this.#timer);
    this.#input.destroy();
    this.#output.destroy();
    this.#onEnd?.();
  }
}
