import { BatonError, codeOf } from "./errors.js";

export type Value = string | number | boolean | Uint8Array | undefined;

const escapes = Array.from({ length: 256 }, (_, byte) => `%${byte.toString(16).toUpperCase().padStart(2, "0")}`);

/** Encodes the fields that have a value, with `minHold` as `min-hold`. The server refuses those that it does not know. */
export function encode(fields: Readonly<Record<string, Value>>): string {
  let text = "";
  for (const [key, value] of Object.entries(fields)) {
    if (value !== undefined) {
      const name = key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
      text += ` ${percent(Buffer.from(name))}=${percent(bytesOf(key, value))}`;
    }
  }
  return text;
}

function bytesOf(key: string, value: NonNullable<Value>): Buffer {
  if (typeof value === "boolean") {
    return Buffer.from(value ? "1" : "0");
  }
  if (typeof value === "number") {
    // Times are rounded up, since 0 often means "no limit".
    return Buffer.from(String(key === "limit" || value < 0 ? value : Math.ceil(value)));
  }
  // Half of a surrogate pair would become U+FFFD, which makes two keys one.
  if (typeof value === "string" ? /\p{Surrogate}/u.test(value) : !(value instanceof Uint8Array)) {
    throw new BatonError("invalid", `baton: the ${key} is neither valid Unicode nor bytes`);
  }
  return Buffer.from(value);
}

function percent(bytes: Buffer): string {
  return bytes.toString("latin1").replace(/[^\w.~-]/g, (char) => escapes[char.charCodeAt(0)] ?? char);
}

/** One line from the server: a verb, an ID and percent-encoded fields. */
export class Line {
  readonly verb: string;
  readonly id: number;
  readonly #fields: string[];

  constructor(text: string) {
    const [verb = "", id, ...fields] = text.split(" ");
    this.verb = verb;
    this.id = Number(id);
    this.#fields = fields;
  }

  /** Returns no bytes for a field that is absent. */
  bytes(key: string): Buffer {
    const raw = this.#fields.find((field) => field.startsWith(`${key}=`))?.slice(key.length + 1) ?? "";
    const chars = raw.replace(/%(..)/g, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)));
    return Buffer.from(chars, "latin1");
  }

  text(key: string): string {
    return this.bytes(key).toString();
  }

  error(): BatonError {
    const error = new BatonError(codeOf(this.text("code")), this.text("message"));
    const holder = this.text("holder");
    return holder ? Object.assign(error, { holder }) : error;
  }
}
