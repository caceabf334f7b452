import { expect, test } from "bun:test";
import { mkdirSync, readdirSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { jobSegment } from "../../src/store/store-names.ts";
import { ROOT, start } from "../support/muster.ts";
import { cleanUpAfterEach, failureOf, fileLocation, NEVER, open } from "./support.ts";

cleanUpAfterEach();

test("entries are private, and a clean run leaves nothing", async () => {
  const location = fileLocation({ job: "../up" });
  location.directory = join(location.directory, "not/yet");
  const store = await open(location);
  await store.put("worker/leader", "secret", NEVER);
  const paths = readdirSync(location.directory, { recursive: true }).sort();
  expect(paths.map((path) => statSync(join(location.directory, path)).mode & 0o777)).toEqual([0o700, 0o600]);
  await store.remove("worker/leader");
  await store.close(NEVER);
  expect(readdirSync(location.directory)).toEqual([]);
});

test("one world's clean-up never loses another's put", async () => {
  const location = fileLocation();
  await Promise.all(
    ["a", "b", "c"].map(async (world) => {
      const store = await open(location);
      for (let round = 0; round < 200; round++) {
        await store.put(`${world}/leader`, `${round}`, NEVER);
        expect(await store.list(world)).toEqual([`${round}`]);
        await store.remove(`${world}/leader`);
      }
    }),
  );
  expect(readdirSync(location.directory)).toEqual([]);
});

test("a reader sees a whole value while it is replaced", async () => {
  const store = await open(fileLocation());
  const values = ["a".repeat(200_000), "b".repeat(100_000)];
  await store.put("w/leader", values[0], NEVER);
  const writing = (async () => {
    for (let round = 0; round < 50; round++) await store.put("w/leader", values[round % 2], NEVER);
  })();
  while (Bun.peek.status(writing) === "pending") expect(values).toContain(await store.watch("w/leader", "", NEVER));
  await writing;
});

test("a path that cannot be a directory is an error that names it", async () => {
  const location = fileLocation();
  location.directory = join(location.directory, "plain");
  writeFileSync(location.directory, "");
  const store = await open(location);
  for (const attempt of [() => store.put("w/leader", "", NEVER), () => store.watch("w/leader", undefined, NEVER)]) {
    expect(await failureOf(attempt())).toMatchObject({ kind: "system", message: expect.stringContaining("plain") });
  }
});

test("a local rank 0 sweeps what ended processes left, and nothing else", async () => {
  const location = fileLocation({ local: true });
  const script = `import { openStore } from "${ROOT}/src/store/open-store.ts";
    const store = await openStore(${JSON.stringify({ ...location, job: "dead" })}, { host: "no" });
    await store.put("worker/leader", "stale", new AbortController().signal);`;
  expect((await start([process.execPath, "-e", script]).done).status).toBe(0);
  await (await open({ ...location, job: "live" })).put("worker/leader", "live", NEVER);
  const foreign = (directory, age) => {
    const path = join(location.directory, directory, "worker.leader");
    mkdirSync(join(location.directory, directory));
    writeFileSync(path, "another host 4194305\nvalue");
    utimesSync(path, new Date(Date.now() - age), new Date(Date.now() - age));
  };
  foreign(jobSegment("elsewhere"), 0);
  foreign(jobSegment("ancient"), 1e9);
  foreign("muster-results", 1e9);
  expect(readdirSync(location.directory)).toHaveLength(5);

  await (await open(location, { host: "yes" })).close(NEVER);
  expect(readdirSync(location.directory).sort()).toEqual([
    jobSegment("elsewhere"),
    jobSegment("live"),
    "muster-results",
  ]);
});
