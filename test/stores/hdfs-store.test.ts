/** These run against a stand-in for the `hadoop` command. */
import { expect, test } from "bun:test";
import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { scratch } from "../support/muster.ts";
import { cleanUpAfterEach, failureOf, hdfsLocation, NEVER, open } from "./support.ts";

cleanUpAfterEach();

const callsOf = (location) => readFileSync(`${location.hadoop}.calls`, "utf8").trimEnd().split("\n");

test("settings and paths reach Hadoop as single arguments, and entries are private until they go", async () => {
  const location = hdfsLocation({ path: "hdfs:///a b;$(c)", name: "hdfs://node 1", ugi: "user,pass word'" });
  const store = await open(location);
  await store.put("worker/leader", "secret", NEVER);
  for (const call of callsOf(location)) {
    expect(call).toStartWith("<fs><-D><fs.default.name=hdfs://node 1><-D><hadoop.job.ugi=user,pass word'>");
  }
  const directory = join(`${location.hadoop}.files`, "a b;$(c)");
  expect(readdirSync(directory).map((name) => statSync(join(directory, name)).mode & 0o777)).toEqual([0o600]);
  await store.remove("worker/leader");
  expect(readdirSync(directory)).toEqual([]);
});

test("a put takes two calls, and a list one however long it is", async () => {
  const location = hdfsLocation();
  const store = await open(location);
  await store.put("w/leader", "", NEVER);
  const before = callsOf(location).length;
  for (let rank = 0; rank < 6; rank++) await store.put(`w/waiting/${rank}`, `${rank}`, NEVER);
  expect(await store.list("w/waiting")).toHaveLength(6);
  expect(callsOf(location)).toHaveLength(before + 6 * 2 + 1);
});

test.each([
  ["is not there", undefined, "HADOOP_HOME"],
  ["finds no Java", "echo 'hadoop: line 9: /opt/java: No such file or directory' >&2; exit 1", "/opt/java"],
  ["cannot connect", "echo 'cat: Call From a to b:8020 failed: Connection refused' >&2; exit 1", "Connection refused"],
  ["chatters first", "printf '%s\\n' 'SLF4J: No binding' 'cat: Permission denied' >&2; exit 1", "Permission denied"],
  ["fails silently", "exit 1", "exit status 1"],
])("a Hadoop that %s is reported", async (_, script, reason) => {
  const hadoop = join(scratch(), "hadoop");
  if (script) writeFileSync(hadoop, `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  const store = await open(hdfsLocation({ hadoop }));
  for (const attempt of [() => store.put("w/leader", "", NEVER), () => store.watch("w/leader", undefined, NEVER)]) {
    expect(await failureOf(attempt())).toMatchObject({ kind: "system", message: expect.stringContaining(reason) });
  }
  expect(await store.list("w/waiting")).toEqual([]);
  await store.remove("w/leader");
});

test("a path that Hadoop would expand is refused", async () => {
  expect(await failureOf(open(hdfsLocation({ path: "hdfs:///jobs/*" })))).toMatchObject({ kind: "usage" });
});
