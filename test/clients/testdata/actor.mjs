// The Node actor, as ../doc.go describes it.
import { createInterface } from "node:readline";
import { Baton, BatonError } from "baton-lock";

const socket = process.env.ACTOR_SOCKET;
const baton = socket ? new Baton({ socket }) : new Baton();

/** @type {Map<string, { cancel: AbortController, obey?: (words: string[]) => void }>} */
const tasks = new Map();

/** @param {string[]} words */
function optionsOf(words) {
  const pairs = words.map((word) => {
    const [key = "", value = ""] = word.split("=");
    const name = key.replace(/-(.)/g, (_, letter) => letter.toUpperCase());
    if (key === "owner" || key === "scope") {
      return [name, decodeURIComponent(value)];
    }
    return [name, key === "shared" || key === "retry-interrupted" ? value === "1" : Number(value)];
  });
  return Object.fromEntries(pairs);
}

/** @param {string[]} words */
async function perform([verb, tag = "", subject = "", ...rest]) {
  /** @type {NonNullable<ReturnType<typeof tasks.get>>} */
  const task = { cancel: new AbortController() };
  tasks.set(tag, task);
  const { signal } = task.cancel;
  const ownError = new Error("the work has failed");

  /**
   * @param {import("baton-lock").Hold} held
   * @param {string} news
   * @returns {Promise<string[]>}
   */
  function nextOrder(held, news) {
    console.log(`${tag} ${news}`);
    held.signal.addEventListener("abort", () => console.log(`${tag} lost`));
    if (held.signal.reason) {
      console.log(`${tag} lost`);
    }
    return new Promise((resolve) => {
      task.obey = resolve;
    });
  }

  /** @param {import("baton-lock").Run} run */
  async function work(run) {
    const [order, , value = ""] = await nextOrder(run, `running ${Number(run.afterInterruption)}`);
    if (order === "done") {
      return decodeURIComponent(value);
    }
    throw order === "fail" ? ownError : new BatonError("interrupted", "nobody knows");
  }

  try {
    if (verb === "lock") {
      const names = subject.split(",").map(decodeURIComponent);
      await baton.withLock(names, { ...optionsOf(rest), signal }, (held) => nextOrder(held, `held ${held.tokens}`));
      return "released";
    }
    const key = decodeURIComponent(subject);
    if (verb === "forget") {
      await baton.forget(key, optionsOf(rest));
      return "forgotten";
    }
    const payload = decodeURIComponent(rest[0] ?? "");
    const { value } = await baton.once(key, { ...optionsOf(rest.slice(1)), payload, signal }, work);
    return `result ${encodeURIComponent(value.toString())}`;
  } catch (error) {
    if (error instanceof BatonError) {
      return `error ${error.code}`;
    }
    if (error === ownError || error === signal.reason) {
      return error === ownError ? "error failed" : "error cancelled";
    }
    throw error;
  }
}

process.on("SIGTERM", () => console.log("actor signalled"));
console.log("actor ready");
for await (const line of createInterface({ input: process.stdin })) {
  const words = line.split(" ");
  const [verb = "", tag = ""] = words;
  if (verb === "exit") {
    break;
  } else if (["lock", "once", "forget"].includes(verb)) {
    void perform(words).then((outcome) => console.log(`${tag} ${outcome}`));
  } else if (verb === "cancel") {
    tasks.get(tag)?.cancel.abort();
  } else {
    tasks.get(tag)?.obey?.(words);
  }
}
process.exit(0);
