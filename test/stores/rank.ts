/** A rank that only meets: `rank.ts LOCATION HOST` prints what it reads of `w/leader`, after putting it if HOST is yes. */
import { openStore } from "../../src/store/open-store.ts";

const [location, host] = process.argv.slice(2);
const { signal } = new AbortController();
const store = await openStore(JSON.parse(location), { token: undefined, host });
if (host === "yes") {
  await store.put("w/leader", "met", signal);
  await store.watch("w/answer", undefined, signal);
  await store.remove("w/leader");
} else {
  console.log(await store.watch("w/leader", undefined, signal));
  await store.put("w/answer", "", signal);
}
console.log(`hosted ${store.hosted}`);
await store.close(signal);
