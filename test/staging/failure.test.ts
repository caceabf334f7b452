import { expect, test } from "bun:test";
import { readdirSync, readFileSync, truncateSync } from "node:fs";
import { startAgents } from "../support/job.ts";
import { MUSTER, scratch, start, until } from "../support/muster.ts";
import { broadcast, MIB, picture, plant, stageAll } from "./support.ts";

test.each([
  ["a symbolic link", { sub: { file: "new" } }, (outside) => ({ sub: { link: outside } })],
  ["a file", { sub: {} }, () => ({ sub: "mine" })],
  ["a directory", { sub: "new" }, () => ({ sub: { mine: "mine" } })],
])("%s in the way fails every rank, and stays", async (what, source, inTheWay) => {
  await using agents = await startAgents(3);
  const [base, outside] = [scratch(), scratch()];
  const paths = [0, 1, 2].map((rank) => `${base}/${rank}`);
  plant(paths[0], source);
  plant(paths[2], inTheWay(outside));
  const before = picture(paths[2]);
  for (const { status, stderr } of await stageAll(agents, paths)) {
    expect(status).toBe(1);
    expect(stderr).toMatch(/^muster: rank 2 on \S+: /);
    expect(stderr).toContain(`"${paths[2]}/sub" is ${what}`);
  }
  expect(picture(paths[2])).toEqual(before);
  expect(readdirSync(outside)).toEqual([]);
});

test("a destination inside the source is refused", async () => {
  await using agents = await startAgents(2);
  const source = scratch();
  for (const { status, stderr } of await stageAll(agents, [source, `${source}/deep/copy`])) {
    expect([status, stderr]).toEqual([1, expect.stringContaining("into itself")]);
  }
  expect(readdirSync(source)).toEqual([]);
});

/** A world of two, in which rank 1 has part of a file far too large to finish. */
async function midway() {
  const agents = await startAgents(2);
  const [source, directory] = [`${scratch()}/big`, scratch()];
  plant(source, "");
  truncateSync(source, 8192 * MIB);
  plant(directory, { big: "the old one" });
  const root = broadcast(agents[0], "--file", source);
  const receiver = start([MUSTER, "broadcast", "--file", `${directory}/big`], { env: agents[1].env });
  await until(
    () =>
      readdirSync(directory).length === 2 && readFileSync(`/proc/${agents[1].pid}/io`, "utf8").match(/wchar: \d{7}/),
  );
  const expectOldFileAlone = async () => {
    await until(() => readdirSync(directory).length === 1);
    expect(readFileSync(`${directory}/big`, "utf8")).toBe("the old one");
  };
  return { agents, source, root, receiver, expectOldFileAlone, [Symbol.asyncDispose]: agents[Symbol.asyncDispose] };
}

test("agents answer during a copy, and a root that dies leaves no part of a file", async () => {
  await using copy = await midway();
  expect(JSON.stringify(await copy.agents[1].call("status"))).toContain("broadcast of a file");
  await copy.agents[0].stop();
  expect(await copy.receiver.done).toMatchObject({ status: 4, stderr: expect.stringContaining("rank 0") });
  await copy.expectOldFileAlone();
});

test("a source that changes fails every rank", async () => {
  await using copy = await midway();
  truncateSync(copy.source, 8000 * MIB);
  const failure = { status: 1, stderr: expect.stringContaining(`"${copy.source}" changed`) };
  expect(await Promise.all([copy.root, copy.receiver.done])).toMatchObject([failure, failure]);
  await copy.expectOldFileAlone();
});

test.each([
  ["command is killed", ({ receiver }) => receiver.child.kill("SIGKILL")],
  ["agent is told to end", ({ agents }) => agents[1].stop("SIGTERM")],
])("a receiver whose %s leaves no part of a file", async (_, interrupt) => {
  await using copy = await midway();
  await interrupt(copy);
  expect(await copy.root).toMatchObject({ status: 4, stderr: expect.stringContaining("rank 1") });
  await copy.expectOldFileAlone();
});
