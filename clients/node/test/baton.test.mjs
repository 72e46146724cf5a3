// The client with the real "baton serve" from the PATH, on SQLite.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { Baton } from "baton-lock";

const folder = mkdtempSync(join(tmpdir(), "baton-"));
const store = `sqlite://${folder}/locks.db`;
const baton = new Baton({ store });
const ttl = 300_000;

after(async () => {
  await baton.close();
  rmSync(folder, { recursive: true });
});

/**
 * @param {string} source
 * @param {NodeJS.ProcessEnv} env
 */
async function program(source, env) {
  const args = ["--input-type=module", "-e", `import { Baton } from "baton-lock"; ${source}`];
  const { stdout } = await promisify(execFile)(process.execPath, args, { env, timeout: 120_000 });
  return stdout.trim();
}

test("tasks exclude each other, and each gets its work's value", async () => {
  let inside = 0;
  const visits = Array.from({ length: 32 }, (_, n) =>
    baton.withLock("x", { ttl }, async () => {
      assert.equal(++inside, 1);
      await setTimeout(1);
      inside--;
      return n;
    }),
  );
  assert.deepEqual(await Promise.all(visits), [...visits.keys()]);
});

test("the work's error passes through, and the lock is released", async () => {
  const error = new Error("no stock");
  const call = baton.withLock("thrown", { ttl }, () => Promise.reject(error));
  await assert.rejects(call, (thrown) => thrown === error);
  assert.equal(await baton.withLock("thrown", { ttl, wait: 0 }, (held) => typeof held.token), "bigint");
});

test("closing cancels the waits and leaves running work its hold", async () => {
  const closing = new Baton({ store });
  await closing.withLock("closing", { ttl, owner: "ann lée" }, async (held) => {
    const waiter = assert.rejects(closing.withLock("closing", assert.ifError), { code: "closed" });
    await closing.close();
    await waiter;
    await assert.rejects(closing.withLock("other", assert.ifError), { code: "closed" });
    await assert.rejects(baton.withLock("closing", { wait: 0 }, assert.ifError), { code: "busy", holder: "ann lée" });
    assert.equal(held.signal.aborted, false);
  });
});

test("once replays any bytes", async () => {
  const value = Buffer.from(Array.from({ length: 200_000 }, (_, n) => n % 256));
  assert.deepEqual(await baton.once("k", { payload: value }, () => value), { value, replayed: false });
  assert.deepEqual(await baton.once("k", { payload: value }, () => "ran twice"), { value, replayed: true });
});

test("work that returns an object has run, so it does not run again", async () => {
  const work = () => ({ id: 1 });
  // @ts-expect-error: only JavaScript lets this through
  await assert.rejects(baton.once("object", work), { code: "interrupted", message: /neither a string nor bytes/ });
  await assert.rejects(baton.once("object", assert.ifError), { code: "interrupted" });
});

test("bad input is refused, and shows no password", async () => {
  await assert.rejects(baton.withLock("half a pair \ud83d", assert.ifError), { code: "invalid" });
  await assert.rejects(baton.withLock("x", { wait: -0.5 }, assert.ifError), { code: "invalid" });
  // @ts-expect-error: a name that is missing must not be left out
  await assert.rejects(baton.withLock(["x", undefined], assert.ifError), { code: "invalid" });
  // @ts-expect-error: there is no such option
  await assert.rejects(baton.withLock("x", { timeout: 5 }, assert.ifError), { message: /timeout/ });
  // @ts-expect-error: the address belongs in { store }
  assert.throws(() => new Baton(store), { code: "invalid" });
  const bad = new Baton({ store: "nosuch://ann:hunter2@host" });
  await assert.rejects(bad.withLock("x", assert.ifError), { code: "invalid", message: /^(?!.*hunter2).*nosuch/ });
});

test("a call keeps the process alive, and an idle client does not", async () => {
  const source = `console.log(await new Baton().withLock("idle", { ttl: ${ttl} }, () => "done"))`;
  assert.equal(await program(source, { ...process.env, BATON_STORE: store }), "done");
});

test("a missing command is named", async () => {
  const source = `await new Baton().withLock("x", () => {}).catch((e) => console.log(e.code, e.message))`;
  assert.match(await program(source, { PATH: folder }), /^unavailable .*from the PATH/);
});

test("work that fails after losing another lock does not run again", async () => {
  /** @param {import("baton-lock").Hold} held */
  const call = ({ signal }) => setTimeout(60_000, "done", { signal });
  const inner = baton.once("outside", () => baton.withLock("inner", { ttl, maxHold: 200 }, call));
  await assert.rejects(inner, { code: "lost" });
  /** @param {import("baton-lock").Hold} held */
  const hidingTheCause = (held) => call(held).catch(() => Promise.reject(new Error("the call was cut off")));
  const outer = baton.withLock("outer", { ttl, maxHold: 3000 }, (held) =>
    baton.once("inside", () => hidingTheCause(held)),
  );
  await assert.rejects(outer, { code: "lost" });
  for (const key of ["outside", "inside"]) {
    const again = baton.once(key, () => "again");
    await assert.rejects(again, { code: "interrupted" });
  }
});
