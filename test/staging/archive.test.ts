import { afterAll, expect, test } from "bun:test";
import { chmodSync, linkSync, lstatSync, readFileSync, renameSync, utimesSync, writeFileSync } from "node:fs";
import { exclusionOf } from "../../src/staging/exclusion.ts";
import { expectRefusal, expectUsage, failure } from "../collectives/support.ts";
import { startAgents } from "../support/job.ts";
import { scratch } from "../support/muster.ts";
import { archived, broadcast, inodes, picture, plant, plantArchive, stageAll } from "./support.ts";

const pair = await startAgents(2);
afterAll(() => pair[Symbol.asyncDispose]());

const stage = (paths, more = { archive: true }) => pair.all("broadcast", (rank) => ({ file: paths[rank], ...more }));

test("times, hard links and holes arrive, and a second run touches nothing", async () => {
  const paths = [scratch(), `${scratch()}/copy`];
  plantArchive(paths[0]);
  expect(await stageAll(pair, paths, "--archive")).toMatchObject(Array(2).fill({ status: 0, stderr: "" }));
  expect(archived(paths[1])).toEqual(archived(paths[0]));
  const before = inodes(paths[1]);
  await stage(paths);
  expect([inodes(paths[1]), archived(paths[1])]).toEqual([before, archived(paths[0])]);
});

test("a plain copy becomes an archive, and keeps the files that were right", async () => {
  const paths = [scratch(), scratch()];
  plantArchive(paths[0]);
  await stage(paths, {});
  expect(archived(paths[1])).not.toEqual(archived(paths[0]));
  const { ino } = lstatSync(`${paths[1]}/plain`);
  await stage(paths);
  expect(archived(paths[1])).toEqual(archived(paths[0]));
  expect(lstatSync(`${paths[1]}/plain`).ino).toBe(ino);
});

test("only size and time say that a file is unchanged, and changes reach all its names but none outside", async () => {
  const [paths, outside] = [[scratch(), scratch()], `${scratch()}/name`];
  const at = (name) => `${paths[0]}/${name}`;
  plant(paths[0], {
    hidden: "old",
    later: "old",
    locked: "old",
    sub: { linked: "old", parted: "old" },
    touched: "old",
  });
  linkSync(at("sub/linked"), at("twin"));
  linkSync(at("sub/parted"), at("former twin"));
  for (const name of ["hidden", "later"]) utimesSync(at(name), 1000, 1000);
  await stage(paths);
  linkSync(`${paths[1]}/touched`, outside);
  const { mtimeMs } = lstatSync(outside);

  for (const name of ["hidden", "later", "twin", "draft"]) writeFileSync(at(name), "new");
  renameSync(at("draft"), at("sub/parted"));
  for (const [name, time] of Object.entries({ hidden: 1000, later: 1000.5, touched: 5, twin: 6, "sub/parted": 7 })) {
    utimesSync(at(name), time, time);
  }
  chmodSync(at("locked"), 0o400);
  await stage(paths);
  const [source, copy] = paths.map(archived);
  expect({ ...copy, "/hidden": "" }).toEqual({ ...source, "/hidden": "" });
  expect(readFileSync(`${paths[1]}/hidden`, "utf8")).toBe("old");
  expect(lstatSync(outside).mtimeMs).toBe(mtimeMs);
});

test("a single file from a client is staged, not filled in place", async () => {
  const paths = [`${scratch()}/a`, `${scratch()}/b`];
  plant(paths[0], "new");
  plant(paths[1], "an older one");
  utimesSync(paths[0], 1, 1);
  expect(await stage(paths)).toEqual([{ bytes: 3 }, { bytes: 3 }]);
  expect(archived(paths[1])).toEqual(archived(paths[0]));
});

test("what is excluded is not sent, and stays where it is already", async () => {
  const paths = [scratch(), scratch()];
  plant(paths[0], { "a.o": "", ".git": { x: "" }, src: { "a.c": "1", "b.o": "", cache: "22" }, cache: { y: "" } });
  plant(paths[1], { "a.o": "mine" });
  const results = await stageAll(pair, paths, "--exclude", "*.o", "--exclude=.git", "--exclude", "cache/");
  expect(results).toMatchObject(Array(2).fill({ status: 0, stdout: '{"bytes":3}\n' }));
  expect(Object.keys(picture(paths[1])).sort()).toEqual(["", "/a.o", "/src", "/src/a.c", "/src/cache"]);
  expect(readFileSync(`${paths[1]}/a.o`, "utf8")).toBe("mine");
});

test.each([
  ["*.o", ["/a.o", "/.hidden/.b.o", "/x\ny/\xff.o"], ["/a.oo", "/a.o/b"]],
  ["/top", ["/top"], ["/a/top"]],
  ["./top", ["/top"], ["/a/top"]],
  ["a/*", ["/a/b", "/x/a/b"], ["/a", "/xa/b"]],
  ["logs/**/*.txt", ["/logs/a/b/c.txt"], ["/a/c.txt"]],
  ["caf?", ["/caf\xc3\xa9"], ["/caf"]],
  ["[ab]\\*", ["/a*"], ["/ab"]],
  ["!keep", ["/!keep"], ["/other"]],
  ["", [], ["/a"]],
])("the pattern %j", (pattern, excluded, kept) => {
  expect([...excluded, ...kept].filter((path) => exclusionOf([pattern])(path, false))).toEqual(excluded);
});

test("flags that would do nothing are refused", async () => {
  expectRefusal(await broadcast(pair[0], "--archive", "value"), "--archive needs --file");
  await expectUsage(pair[0].call("broadcast", { file: "/a", archive: true, count: 1 }), "does not go with count");
  await expectUsage(pair[0].call("gather", { file: "/a", exclude: "*.o" }), "exclude needs into");
  const file = `${scratch()}/a`;
  plant(file, "a");
  const errors = await Promise.all(
    pair.map(({ call, rank }) =>
      failure(call("broadcast", rank ? {} : { file, archive: true })).catch((cause) => cause),
    ),
  );
  expect(errors[0].message).toContain("an archive needs file on every rank");
});
