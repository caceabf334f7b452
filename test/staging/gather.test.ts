import { afterAll, expect, test } from "bun:test";
import { readdirSync, readFileSync, truncateSync } from "node:fs";
import { command, expectRefusal, expectUsage, failure } from "../collectives/support.ts";
import { startAgents } from "../support/job.ts";
import { scratch, until } from "../support/muster.ts";
import { archived, inodes, MIB, noise, picture, plant, plantArchive } from "./support.ts";

const trio = await startAgents(3, { env: { MUSTER_TRANSPORT: "tcp" } });
afterAll(() => trio[Symbol.asyncDispose]());

const gather = (agents, paths, into, more) =>
  agents.map(({ call, rank }) => call("gather", { file: paths[rank], into, ...more }));

test("directories and files arrive under their ranks, and a second run writes only what differs", async () => {
  const [paths, into] = [[scratch(), scratch(), `${scratch()}/file`], `${scratch()}/made/results`];
  plant(paths[0], { big: noise(9 * MIB), "\xff\n": { mode: 0o500, is: { pointer: { link: "/nowhere" } } }, empty: {} });
  plant(paths[1], { own: "root" });
  plant(paths[2], { mode: 0o751, is: noise(5 * MIB) });
  const run = ({ rank }) =>
    command(trio[rank], [
      "gather",
      "--json",
      "--root=1",
      "--file",
      paths[rank],
      "--into",
      rank === 1 ? into : "/unused",
    ]);
  const printed = ["", `{"bytes":${14 * MIB + 4}}\n`, ""];
  expect(await Promise.all(trio.map(run))).toMatchObject(printed.map((stdout) => ({ status: 0, stderr: "", stdout })));
  expect(readdirSync(into).sort()).toEqual(["0", "1", "2"]);
  for (const [rank, path] of paths.entries()) expect(picture(`${into}/${rank}`)).toEqual(picture(path));

  const before = inodes(into);
  plant(paths[2], noise(5 * MIB));
  await Promise.all(gather(trio, paths, into, { root: 1 }));
  expect(picture(`${into}/2`)).toEqual(picture(paths[2]));
  expect({ ...inodes(into), "/2": "" }).toEqual({ ...before, "/2": "" });
});

test("archives arrive, less what is excluded", async () => {
  const [paths, into] = [trio.map(() => scratch()), scratch()];
  for (const path of paths.slice(0, 2)) plantArchive(path);
  plant(paths[2], { "a.tmp": "" });
  await Promise.all(gather(trio, paths, into, { archive: true, exclude: "*.tmp" }));
  for (const rank of [0, 1]) expect(archived(`${into}/${rank}`)).toEqual(archived(paths[rank]));
  expect(readdirSync(`${into}/2`)).toEqual([]);
});

test("a source that is its own copy stays as it is", async () => {
  const into = scratch();
  plant(into, { 0: { a: "a" }, 1: "b", 2: { c: { d: "d" } } });
  const before = inodes(into);
  await Promise.all(
    gather(
      trio,
      [0, 1, 2].map((rank) => `${into}/${rank}`),
      into,
    ),
  );
  expect(inodes(into)).toEqual(before);
});

test("bad parameters are refused before the call", async () => {
  expectRefusal(await command(trio[1], ["gather", "--into", "x", "value"]), "--into needs a --file");
  await expectUsage(trio[1].call("gather", { file: `${scratch()}/missing`, into: "/x" }), "no such file");
  await expectUsage(trio[1].call("gather", { file: "/a", into: "/x", out: "/y" }), "does not go with out");
});

test.each([
  ["holds the directory", "", /^rank 1 on .*into itself/],
  ["is another rank's copy", "/results/0", /^rank 1 on .*the copy from rank 0 goes to/],
  [
    "has a file in its way",
    "/other",
    /^rank 0 on .*results\/1" is a file, where rank 1 has a directory; gather deletes nothing/,
  ],
])("a source that %s fails every rank", async (_, path, message) => {
  await using agents = await startAgents(2);
  const base = scratch();
  plant(base, { results: { 0: { kept: "kept" }, 1: "kept" }, other: {} });
  const before = Object.keys(picture(base));
  for (const error of await Promise.all(gather(agents, [scratch(), base + path], `${base}/results`).map(failure))) {
    expect(error.message).toMatch(message);
  }
  expect(Object.keys(picture(base))).toEqual(before);
});

test("a rank that dies midway is named, and no rank's file is left in part", async () => {
  const [paths, into] = [trio.map(() => `${scratch()}/big`), scratch()];
  for (const path of paths) plant(path, "");
  for (const path of paths.slice(1)) truncateSync(path, 8192 * MIB);
  plant(into, { 1: "the old one" });
  const [root, other] = gather(trio, paths, into).map(failure);
  await until(() => readdirSync(into).filter((name) => name.startsWith(".")).length === 2);
  await trio[2].stop();
  for (const error of [await root, await other]) expect(error.data).toEqual({ kind: "peer_lost", ranks: [2] });
  expect(readdirSync(into).sort()).toEqual(["0", "1"]);
  expect(readFileSync(`${into}/1`, "utf8")).toBe("the old one");
});
