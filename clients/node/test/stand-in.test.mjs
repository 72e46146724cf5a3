// The client with a scripted server, for what the real one does only by chance.
import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { Baton } from "baton-lock";

const hello = "hello 0 version=1\n";

/** @param {number} left */
const lease = (left) => `token=9007199254740993 until=${Date.now() + left} left=${left}\n`;

/**
 * Starts a server that answers the lines in the script, and records all that it hears.
 *
 * @param {import("node:test").TestContext} t
 * @param {Record<string, string | ((peer: import("node:net").Socket) => void)>} script
 */
async function serve(t, script) {
  const folder = mkdtempSync(join(tmpdir(), "baton-"));
  const socket = join(folder, "s");
  /** @type {string[]} */
  const heard = [];
  const server = createServer((peer) => {
    peer.on("error", () => {});
    createInterface({ input: peer }).on("line", (line) => {
      heard.push(line);
      const answer = script[line] ?? "";
      typeof answer === "string" ? peer.write(answer) : answer(peer);
    });
  });
  await once(server.listen(socket), "listening");
  const baton = new Baton({ socket });
  t.after(async () => {
    await baton.close();
    server.close();
    rmSync(folder, { recursive: true });
  });
  return { baton, heard };
}

/** Moves a clock on by an hour, with no turn of the event loop: a long block, or a machine that slept. */
const jumps = {
  /** @param {import("node:test").TestContext} t */
  monotonic(t, later = performance.now() + 3_600_000) {
    t.mock.method(performance, "now", () => later);
  },
  /** @param {import("node:test").TestContext} t */
  wall(t, later = Date.now() + 3_600_000) {
    t.mock.method(Date, "now", () => later);
  },
};

for (const [clock, jump] of Object.entries(jumps)) {
  test(`a blocked event loop hides no loss on the ${clock} clock`, async (t) => {
    const { baton } = await serve(t, {
      "lock 1 name=x": `${hello}granted 1 ${lease(600_000)}`,
      "unlock 1": "ok 1\n",
      "lock 2 name=x": `granted 2 ${lease(600_000)}`,
      "unlock 2": "ok 2\n",
    });
    /** @type {boolean[]} */
    const aborted = [];
    const asking = baton.withLock("x", ({ signal }) => {
      aborted.push(signal.aborted);
      jump(t);
      aborted.push(signal.aborted);
    });
    await assert.rejects(asking, { code: "lost" });
    assert.deepEqual(aborted, [false, true]);
    t.mock.restoreAll();
    const silent = baton.withLock("x", () => jump(t));
    await assert.rejects(silent, { code: "lost" });
  });
}

test("the client's own timer aborts the signal, and the loss has the work's error as its cause", async (t) => {
  let shorten = () => {};
  const { baton } = await serve(t, {
    "lock 1 name=x": (peer) => {
      peer.write(`${hello}granted 1 ${lease(600_000)}`);
      shorten = () => peer.write(`renewed 1 ${lease(50)}`);
    },
  });
  const cause = new Error("stopped");
  const call = baton.withLock("x", async ({ token, signal }) => {
    assert.equal(token, 9007199254740993n);
    shorten();
    await once(signal, "abort");
    throw cause;
  });
  await assert.rejects(call, { code: "lost", cause });
});

test("a grant that is read too late is cancelled, and its work does not begin", async (t) => {
  const { baton, heard } = await serve(t, {
    "lock 1 name=x": `${hello}granted 1 token=1 until=${Date.now() - 1} left=600000\nrenewed 1 ${lease(600_000)}`,
    "forget 2 key=k": "news 2 from=later\nok 2\n",
  });
  const call = baton.withLock("x", () => heard.push("work"));
  await assert.rejects(call, { code: "lost" });
  await baton.forget("k");
  assert.deepEqual(heard, ["lock 1 name=x", "cancel 1", "forget 2 key=k"]);
});

test("a signal cancels the wait with its reason", async (t) => {
  const controller = new AbortController();
  const reason = new Error("the caller has gone");
  const { baton, heard } = await serve(t, {
    "lock 1 name=x": () => controller.abort(reason),
    "forget 2 key=k": `${hello}ok 2\n`,
  });
  await assert.rejects(baton.withLock("x", { signal: controller.signal }, assert.ifError), reason);
  await assert.rejects(baton.withLock("y", { signal: controller.signal }, assert.ifError), reason);
  await baton.forget("k");
  assert.deepEqual(heard, ["lock 1 name=x", "cancel 1", "forget 2 key=k"]);
});

test("half a result is no result, and the next call connects again", async (t) => {
  const { baton } = await serve(t, {
    "once 1 key=a": (peer) => peer.end(`${hello}result 1 value=ord`),
    "once 1 key=b": `${hello}run 1 ${lease(600_000)}`,
    "done 1 value=order": "error 1 code=not-kept\n",
  });
  await assert.rejects(baton.once("a", assert.ifError), { code: "unavailable" });
  const call = baton.once("b", () => "order");
  await assert.rejects(call, { code: "not-kept", result: Buffer.from("order") });
});

test("a later version is refused", async (t) => {
  const { baton } = await serve(t, { "lock 1 name=x": `hello 0 version=2\n${hello}granted 1 ${lease(600_000)}` });
  await assert.rejects(baton.withLock("x", assert.ifError), { code: "unsupported" });
});
