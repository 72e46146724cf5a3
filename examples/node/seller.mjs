// Sells phones from the example shop's stock, one at a time, until there are none.
//
//   go run ./examples/shop --warehouse --store "$BATON_STORE"
//   node seller.mjs http://localhost:8080
import { Baton } from "baton-lock";

const warehouse = `${process.argv[2]}/warehouse/phone`;
const baton = new Baton();

/** @param {import("baton-lock").Hold} held */
async function sellOne({ token, signal }) {
  const units = Number(await call(`${warehouse}?token=${token}`, { signal }));
  if (units < 1) {
    return undefined;
  }
  return call(`${warehouse}?token=${token}&user=node&quantity=1`, { method: "POST", signal });
}

/**
 * @param {string} url
 * @param {RequestInit} init
 */
async function call(url, init) {
  const response = await fetch(url, init);
  const text = await response.text();
  if (!response.ok) {
    throw new Error(`the warehouse answered ${response.status}: ${text}`);
  }
  return text;
}

for (;;) {
  const order = await baton.withLock("stock/phone", sellOne);
  if (order === undefined) {
    break;
  }
  console.log(order);
}
