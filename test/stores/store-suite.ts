/** What every kind of store has to do. */
import { expect, test } from "bun:test";
import { failureOf, NEVER, open, staysPending } from "./support.ts";

/** `locate` gives a location that holds nothing yet, and the token for it if there is one. */
export function testStore(locate) {
  async function ranks() {
    const [location, token] = await locate();
    const join = (host, more) => open({ ...location, ...more }, { token, host });
    return { other: await join("no"), first: await join("yes"), join };
  }

  test("a watcher sees a value come, change and go", async () => {
    const { first, other } = await ranks();
    const coming = other.watch("worker/leader", undefined, NEVER);
    await first.put("worker/leader", "one", NEVER);
    expect(await coming).toBe("one");
    await other.put("worker/leader", "two", NEVER);
    expect(await first.watch("worker/leader", "one", NEVER)).toBe("two");
    const going = other.watch("worker/leader", "two", NEVER);
    await first.remove("worker/leader");
    expect(await going).toBeUndefined();
    await first.remove("worker/leader");
  });

  test("values come back as they were put", async () => {
    const { first, other } = await ranks();
    for (const value of ["", "\n a\r\n\0é😀\n", "x".repeat(300_000)]) {
      await other.put("a/b", value, NEVER);
      expect(await first.watch("a/b", undefined, NEVER)).toBe(value);
      expect(await other.watch("a/b", undefined, NEVER)).toBe(value);
    }
  });

  test("a list has the values one level down", async () => {
    const { first, other } = await ranks();
    expect(await other.list("w/waiting")).toEqual([]);
    const keys = ["w/waiting/1", "w/waiting/2", "w/waiting/3", "w/waiting/3/deep", "w/waiting-more/4", "w/waiting"];
    for (const [index, key] of keys.entries()) await (index % 2 ? first : other).put(key, key, NEVER);
    await other.remove("w/waiting/3");
    for (const store of [first, other]) expect((await store.list("w/waiting")).sort()).toEqual(keys.slice(0, 2));
  });

  test("another job sees nothing, until its signal ends the wait", async () => {
    const { first, join } = await ranks();
    await first.put("worker/leader", "ours", NEVER);
    const stop = new AbortController();
    const watching = (await join("no", { job: "job/" })).watch("worker/leader", undefined, stop.signal);
    expect(await staysPending(watching)).toBe(true);
    stop.abort("enough");
    expect(await failureOf(watching)).toBe("enough");
    expect(await failureOf(first.put("a/b", "late", stop.signal))).toBe("enough");
  });

  test("any text names a job", async () => {
    const [location, token] = await locate();
    for (const job of ["", "../..", "a/b c?d#%zz*$(x)\n", "é".repeat(5000)]) {
      const first = await open({ ...location, job }, { token, host: "yes" });
      await first.put("worker/leader", job, NEVER);
      expect(await (await open({ ...location, job }, { token })).watch("worker/leader", undefined, NEVER)).toBe(job);
      await first.close(NEVER);
    }
  });
}
