const codes = [
  "busy",
  "lost",
  "unavailable",
  "refused",
  "invalid",
  "unsupported",
  "too-many",
  "closed",
  "in-flight",
  "interrupted",
  "mismatch",
  "not-kept",
  "failed",
] as const;

/** The kinds of failure. They are those of the protocol, and `closed` for a client that was closed. */
export type Code = (typeof codes)[number];

export function codeOf(word: string): Code {
  return codes.find((code) => code === word) ?? "unavailable";
}

/** A call has failed, or a hold was lost. */
export class BatonError extends Error {
  override readonly name = "BatonError";
  readonly code: Code;
  /** The owner that was in the way of a `busy` call, if it is known. */
  declare holder?: string;
  /** What the work of `once` returned, if the failure came after that. The work is then done. */
  declare result?: Buffer;

  /** The work of `once` throws one with the code `interrupted` if it cannot tell whether it took effect. */
  constructor(code: Code, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}
