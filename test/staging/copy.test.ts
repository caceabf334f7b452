import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import {
  chmodSync,
  closeSync,
  linkSync,
  openSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { startAgents } from "../support/job.ts";
import { muster, scratch, start } from "../support/muster.ts";
import { onTerminal } from "../support/terminal.ts";
import { broadcast, inodes, MIB, noise, picture, plant, stageAll } from "./support.ts";

function expectBytes(results, bytes) {
  const success = { status: 0, stdout: `{"bytes":${bytes}}\n`, stderr: "" };
  expect(results).toMatchObject(results.map(() => success));
}

describe.each(["shm", "tcp"])("over %s", (transport) => {
  test("a tree arrives with its modes, links, empty directories and odd names", async () => {
    await using agents = await startAgents(3, { env: { MUSTER_TRANSPORT: transport } });
    const base = scratch();
    const paths = [`${base}/made/on/the/way/`, `${base}/source`, `${base}/with space`];
    plant(paths[1], {
      "three batches": noise(17 * MIB + 3),
      empty: "",
      "run.sh": { mode: 0o750, is: "12345" },
      private: { mode: 0o700, is: { key: { mode: 0o400, is: "k" }, nothing: {} } },
      shared: { mode: 0o3777, is: {} },
      "caf\xe9": { "\xff\n\\ -*": "xy", odd: { link: "\xfe" } },
      up: { link: "../.." },
      dangling: { link: "/no/such/file" },
    });
    chmodSync(paths[1], 0o751);
    expectBytes(await stageAll(agents, paths, "--root", "1"), 17 * MIB + 11);
    for (const path of paths) expect(picture(path)).toEqual(picture(paths[1]));
  });
});

describe("in one world", () => {
  let agents = [];
  beforeAll(async () => {
    agents = await startAgents(3);
  });
  afterAll(() => agents[Symbol.asyncDispose]());

  const places = () => ["source", "one", "two"].map((name) => `${scratch()}/${name}`);

  test.each([0, 1, 8 * MIB, 8 * MIB + 1])("a file of %d bytes replaces an older one", async (size) => {
    const paths = places();
    plant(paths[0], { mode: 0o751, is: noise(size) });
    plant(paths[1], "older");
    expectBytes(await stageAll(agents, paths), size);
    for (const path of paths) expect(picture(`${path.replace(/\/\w+$/, "")}`)).toContainValue(picture(paths[0])[""]);
    expect(readdirSync(paths[1].replace(/one$/, ""))).toEqual(["one"]);
  });

  test("a list of several pages arrives, with the mode of a directory that spans them", async () => {
    const [source, copy] = places();
    const far = { link: "x".repeat(4000) };
    const many = Object.fromEntries(Array.from({ length: 700 }, (_, index) => [index, index % 7 ? far : "f"]));
    plant(source, { a: { mode: 0o711, is: { b: "" } }, many: { mode: 0o710, is: many }, z: { y: "" } });
    expectBytes(await stageAll(agents, [source, copy, copy]), 100);
    expect(picture(copy)).toEqual(picture(source));
  });

  test("a second run touches only what differs, and deletes nothing", async () => {
    const paths = places();
    plant(paths[0], { same: noise(MIB), edited: "right", chmodded: "m", alias: { link: "same" }, sub: { gone: "g" } });
    await stageAll(agents, paths);
    plant(paths[1], { edited: "wrong", extra: "mine" });
    chmodSync(`${paths[1]}/chmodded`, 0o600);
    rmSync(`${paths[1]}/sub/gone`);
    const before = paths.map(inodes);
    expectBytes(await stageAll(agents, paths), MIB + 7);
    expect(picture(paths[1])).toEqual({ ...picture(paths[0]), "/extra": expect.any(String) });
    const touched = (rank) => Object.entries(inodes(paths[rank])).filter(([path, now]) => before[rank][path] !== now);
    expect(
      touched(1)
        .map(([path]) => path)
        .sort(),
    ).toEqual(["/chmodded", "/edited", "/sub/gone"]);
    expect([...touched(0), ...touched(2)]).toEqual([]);
  });

  test("ranks may share the root's path, by any name", async () => {
    const [source, alias] = places();
    plant(source, { a: noise(1000), sub: { alias: { link: "../a" } } });
    plant(alias, { link: source });
    const before = inodes(source);
    expectBytes(await stageAll(agents, [source, source, alias]), 1000);
    expectBytes(await stageAll(agents, [`${source}/a`, `${source}/a`, `${alias}/a`]), 1000);
    expect(inodes(source)).toEqual(before);
  });

  test("of the ranks that share a destination, one writes", async () => {
    const [source, copy] = places();
    plant(source, { big: noise(4 * MIB) });
    const written = () =>
      agents.map(({ pid }) => Number(/wchar: (\d+)/.exec(readFileSync(`/proc/${pid}/io`, "utf8"))[1]));
    const before = written();
    expectBytes(await stageAll(agents, [source, copy, copy]), 4 * MIB);
    expect(written().filter((bytes, rank) => bytes - before[rank] >= 4 * MIB)).toHaveLength(1);
    expect(picture(copy)).toEqual(picture(source));
  });

  test("--out takes the copy, on the root too", async () => {
    const [source, ...outs] = [...places(), `${scratch()}/three`];
    plant(source, { a: noise(25 * MIB), b: "b" });
    const results = agents.map((agent) => broadcast(agent, "--file", source, "--out", outs[agent.rank]));
    expectBytes(await Promise.all(results), 25 * MIB + 1);
    for (const out of outs) expect(picture(out)).toEqual(picture(source));
  });

  test("links that are in the way are replaced, and what they lead to is left alone", async () => {
    const [source, copy, outside] = places();
    plant(source, { soft: "new", hard: "new", same: { mode: 0o755, is: "old" }, alias: { link: "soft" } });
    plant(outside, { soft: "old", hard: "old", same: { mode: 0o600, is: "old" } });
    plant(copy, { soft: { link: `${outside}/soft` }, alias: { link: outside } });
    for (const name of ["hard", "same"]) linkSync(`${outside}/${name}`, `${copy}/${name}`);
    const before = picture(outside);
    expectBytes(await stageAll(agents, [source, copy, source]), 9);
    expect(picture(copy)).toEqual(picture(source));
    expect(picture(outside)).toEqual(before);
  });

  test("a pipe is left out, with a note", async () => {
    const paths = places();
    plant(paths[0], { a: "a" });
    await start(["mkfifo", `${paths[0]}/pipe`]).done;
    const results = await stageAll(agents, paths);
    expect(results.map(({ status }) => status)).toEqual([0, 0, 0]);
    expect(results[0].stderr).toContain(`leaves out "${paths[0]}/pipe"`);
    expect(readdirSync(paths[1])).toEqual(["a"]);
  });

  test("a missing source fails only the root's call", async () => {
    const paths = places();
    const { status, stderr } = await broadcast(agents[0], "--file", paths[0]);
    expect([status, stderr]).toEqual([2, expect.stringContaining(paths[0])]);
    plant(paths[0], "now");
    expectBytes(await stageAll(agents, paths), 3);
  });

  test("a client's array goes in place to a client, and as a file to a command", async () => {
    const paths = places();
    plant(paths[0], { mode: 0o750, is: "..abcdefgh.." });
    plant(paths[1], "------------");
    const { ino } = statSync(paths[1]);
    const results = await Promise.all([
      agents[0].call("broadcast", { file: paths[0], dtype: "int32", offset: 2, count: 2 }),
      agents[1].call("broadcast", { file: paths[1], dtype: "int32", offset: 4, count: 2 }),
      broadcast(agents[2], "--file", paths[2]),
    ]);
    expect(results).toMatchObject([{ bytes: 8 }, { bytes: 8 }, { stdout: '{"bytes":8}\n' }]);
    expect(paths.map((path) => readFileSync(path, "utf8"))).toEqual(["..abcdefgh..", "----abcdefgh", "abcdefgh"]);
    expect([statSync(paths[1]).ino, statSync(paths[2]).mode & 0o777]).toEqual([ino, 0o750]);
  });

  test("a command that shares a client's file does not replace it", async () => {
    const [path] = places();
    plant(path, "..abcd..");
    const { ino } = statSync(path);
    await Promise.all([
      agents[0].call("broadcast", { file: path, offset: 2, count: 4 }),
      ...[1, 2].map(async (rank) => expectBytes([await broadcast(agents[rank], "--file", path)], 4)),
    ]);
    expect([readFileSync(path, "utf8"), statSync(path).ino]).toEqual(["..abcd..", ino]);
  });

  test("a command's file goes in place to clients, also into a file with no name", async () => {
    const paths = places();
    const data = noise(9 * MIB);
    plant(paths[0], data);
    plant(paths[1], Buffer.alloc(data.length + 4));
    const nameless = openSync(paths[2], "w+");
    rmSync(paths[2]);
    const { ino } = statSync(paths[1]);
    const results = await Promise.all([
      broadcast(agents[0], "--file", paths[0]),
      agents[1].call("broadcast", { file: paths[1], offset: 4 }),
      agents[2].call("broadcast", { file: `/proc/${process.pid}/fd/${nameless}` }),
    ]);
    expect(results).toMatchObject([{ status: 0 }, { bytes: data.length }, { bytes: data.length }]);
    expect(readFileSync(paths[1]).subarray(4).equals(data)).toBe(true);
    expect(readFileSync(nameless).equals(data)).toBe(true);
    expect(statSync(paths[1]).ino).toBe(ino);
    closeSync(nameless);
  });

  test("clients that share a command's file leave it untouched", async () => {
    const [path] = places();
    plant(path, noise(MIB));
    const before = inodes(path);
    const clients = [1, 2].map((rank) => agents[rank].call("broadcast", { file: path }));
    expectBytes([await broadcast(agents[0], "--file", path)], MIB);
    expect(await Promise.all(clients)).toEqual([{ bytes: MIB }, { bytes: MIB }]);
    expect(inodes(path)).toEqual(before);
  });

  test("clients stage a directory", async () => {
    const paths = places();
    plant(paths[0], { a: { b: "ab" } });
    expect(await agents.all("broadcast", (rank) => ({ file: paths[rank] }))).toEqual(paths.map(() => ({ bytes: 2 })));
    for (const path of paths) expect(picture(path)).toEqual(picture(paths[0]));
  });

  test.each([
    [{}, true],
    [{ NO_COLOR: "1" }, false],
  ])("a terminal gets a progress bar; with %j, colour is %p", async (env, isColoured) => {
    const paths = places();
    writeFileSync(paths[0], noise(2 * MIB));
    const { screen } = (
      await Promise.all([
        onTerminal(["broadcast", "--file", paths[0]], { ...agents[0].env, ...env }).done,
        ...[1, 2].map((rank) => broadcast(agents[rank], "--file", paths[rank])),
      ])
    )[0];
    expect(Bun.stripANSI(screen)).toMatch(/\[#+\] 100% {2}2\.0 MiB of 2\.0 MiB/);
    expect(screen.includes("\x1b[32m")).toBe(isColoured);
    expect(screen).toEndWith("\r\x1b[K\r");
  });
});

test("a copy to a directory above its source is refused only where it would overwrite that", async () => {
  const [flat, nested] = [scratch(), scratch()];
  plant(flat, { pkg: { f: "own" } });
  plant(nested, { pkg: { f: "own", pkg: { f: "inner" } } });
  const copy = (top) => muster(["broadcast", "--file", `${top}/pkg`, "--out", top]);
  expect(await copy(flat)).toMatchObject({ status: 0 });
  expect(await copy(nested)).toMatchObject({ status: 1, stderr: expect.stringContaining("would overwrite it") });
  expect([`${flat}/f`, `${nested}/pkg/f`].map((path) => readFileSync(path, "utf8"))).toEqual(["own", "own"]);
});

test("a destination that is a link to a path yet to be made is followed", async () => {
  const top = scratch();
  plant(top, { source: "data", shortcut: { link: "made/copy" } });
  expect(await muster(["broadcast", "--file", `${top}/source`, "--out", `${top}/shortcut`])).toMatchObject({
    status: 0,
  });
  expect(readFileSync(`${top}/made/copy`, "utf8")).toBe("data");
});
