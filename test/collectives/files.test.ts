/** Arrays in files: ranges, memfds, .npy, and results that appear whole. */
import { afterAll, describe, expect, test } from "bun:test";
import { chmodSync, closeSync, openSync, readdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { startAgents } from "../support/job.ts";
import { expectBytes, inputOf, memoryFile, npy, pack, rankFiles, reducedOf } from "./arrays.ts";
import { command, expectRefusal, expectUsage, failure, printed } from "./support.ts";

const pair = await startAgents(2);
afterAll(() => pair[Symbol.asyncDispose]());

const ints = (...values) => pack("int32", values);

describe.each(["auto", "tcp"])("memfds over %s", async (transport) => {
  const agents = await startAgents(3, { env: { MUSTER_TRANSPORT: transport } });
  afterAll(() => agents[Symbol.asyncDispose]());

  test.each([0, 2, 100_003])(
    "%d elements at a different offset on each rank, and nothing around them",
    async (count) => {
      const offsets = [0, 3, 4100];
      const framed = (rank, data) => Buffer.concat([Buffer.alloc(offsets[rank], 0xaa), data, Buffer.alloc(9, 0xbb)]);
      const paths = agents.map(({ rank }) => memoryFile(framed(rank, inputOf("float64", rank, count))));
      const params = (rank) => ({ file: paths[rank], dtype: "float64", op: "mean", offset: offsets[rank], count });
      expect(await agents.all("allreduce", params)).toEqual(agents.map(() => ({ bytes: 8 * count })));
      for (const { rank } of agents) {
        expectBytes(readFileSync(paths[rank]), framed(rank, reducedOf("float64", "mean", 3, count)), `rank ${rank}`);
      }
    },
  );

  test("ranks may share one file, each with a range of its own", async () => {
    const count = 50_000;
    const file = memoryFile(Buffer.concat(agents.map(({ rank }) => inputOf("int32", rank, count))));
    await agents.all("allreduce", (rank) => ({ file, dtype: "int32", offset: 4 * count * rank, count }));
    expectBytes(readFileSync(file), Buffer.concat(agents.map(() => reducedOf("int32", "sum", 3, count))), "the file");
  });

  test("some ranks work in place while others fill an out, which grows if it is empty", async () => {
    const count = 50_000;
    const files = agents.map(({ rank }) => memoryFile(inputOf("int64", rank, count)));
    const outs = [undefined, memoryFile(""), memoryFile(Buffer.alloc(8 * count))];
    await agents.all("allreduce", (rank) => ({ file: files[rank], out: outs[rank], dtype: "int64" }));
    for (const { rank } of agents) {
      expectBytes(readFileSync(outs[rank] ?? files[rank]), reducedOf("int64", "sum", 3, count), `rank ${rank}`);
    }
    expectBytes(readFileSync(files[1]), inputOf("int64", 1, count), "the input");
  });

  test("out may be the file itself", async () => {
    const width = 400_000;
    const inputs = agents.map(({ rank }) => inputOf("uint8", rank, 3 * width));
    const paths = inputs.map(memoryFile);
    await agents.all("alltoall", (rank) => ({ file: paths[rank], out: paths[rank] }));
    for (const { rank } of agents) {
      const column = Buffer.concat(inputs.map((input) => input.subarray(rank * width, (rank + 1) * width)));
      expectBytes(readFileSync(paths[rank]), column, `rank ${rank}`);
    }
  });
});

test("in place, reduce_scatter leaves a rank's slice where it was, and says where", async () => {
  const paths = pair.map(() => memoryFile(ints(9, 1, 2, 3)));
  const results = await pair.all("reduce_scatter", (rank) => ({ file: paths[rank], dtype: "int32", offset: 4 }));
  expect(results).toEqual([
    { bytes: 8, offset: 4 },
    { bytes: 4, offset: 12 },
  ]);
  expect(paths.map((path) => readFileSync(path))).toEqual([ints(9, 2, 4, 3), ints(9, 1, 2, 6)]);
});

test("recv fills a range, and one too small leaves the message waiting", async () => {
  const [source, target] = [memoryFile(ints(1, 2, 3)), memoryFile(ints(0, 0, 0, 0))];
  await pair[0].call("send", { to: 1, file: source, dtype: "int32", offset: 4 });
  const receive = (count) => pair[1].call("recv", { from: 0, file: target, dtype: "int32", offset: 4, count });
  expect((await failure(receive(1))).message).toContain("has room for 4 bytes, but the result has 8");
  expect(await receive(2)).toEqual({ bytes: 8 });
  expect(readFileSync(target)).toEqual(ints(0, 2, 3, 0));
});

describe(".npy", () => {
  const matrix = (...values) => npy("<i4", `${values.length / 2}, 2`, ints(...values));

  test.each([
    ["allreduce", [matrix(11, 22, 33, 44), matrix(11, 22, 33, 44)]],
    ["reduce", [matrix(11, 22, 33, 44)]],
    ["reduce-scatter", [matrix(11, 22), matrix(33, 44)]],
    ["allgather", [matrix(1, 2, 3, 4, 10, 20, 30, 40), matrix(1, 2, 3, 4, 10, 20, 30, 40)]],
    ["gather", [matrix(1, 2, 3, 4, 10, 20, 30, 40)]],
    ["scatter", [matrix(1, 2), matrix(3, 4)]],
    ["alltoall", [matrix(1, 2, 10, 20), matrix(3, 4, 30, 40)]],
  ])("%s works on rows, and writes what numpy would", async (name, expected) => {
    const files = rankFiles();
    const inputs = [matrix(1, 2, 3, 4), matrix(10, 20, 30, 40)];
    const line = (rank) => [
      name,
      "--file",
      files.write("in.npy", rank, inputs[rank]),
      "--out",
      files.path("out.npy", rank),
    ];
    expect(await printed(pair, line)).toEqual(["", ""]);
    expect(expected.map((_, rank) => files.read("out.npy", rank))).toEqual(expected);
    expect(pair.map(({ rank }) => files.read("in.npy", rank))).toEqual(inputs);
    expect(readdirSync(files.directory)).toHaveLength(2 + expected.length);
  });

  test("in place, only the elements change, and a range never covers the header", async () => {
    const files = rankFiles();
    const line =
      (...flags) =>
      (rank) => ["allreduce", "--json", "--file", files.path("a.npy", rank), ...flags];
    for (const { rank } of pair) files.write("a.npy", rank, matrix(1, 2, 3, 4));
    expect(await printed(pair, line())).toEqual(['{"bytes":16}\n', '{"bytes":16}\n']);
    await printed(pair, line("--count=1", "--dtype=int32"));
    await printed(pair, line("--offset=140"));
    expect(files.read("a.npy", 1)).toEqual(matrix(4, 4, 6, 16));
    expectRefusal(await command(pair[0], line("--offset=0")(0)), "has them from byte 128");
  });

  test("raw elements become a .npy file, and one that a client has mapped is kept if it fits", async () => {
    const files = rankFiles();
    const file = files.write("raw", 0, ints(1, 2));
    const before = [npy("<i4", "2,", ints(0, 0)), npy("<f4", "2,", ints(0, 0))];
    const outs = pair.map(({ rank }) => files.write("out.npy", rank, before[rank]));
    const { ino } = statSync(outs[0]);
    await pair.all("allreduce", (rank) => ({ file, dtype: "int32", out: outs[rank] }));
    for (const out of outs) expect(readFileSync(out)).toEqual(npy("<i4", "2,", ints(2, 4)));
    expect(statSync(outs[0]).ino).toBe(ino);
    await pair.all("scatter", (rank) => ({
      ...(rank === 0 && { file, dtype: "int32" }),
      out: files.path("new.npy", rank),
    }));
    expect(files.read("new.npy", 1)).toEqual(npy("<i4", "1,", ints(2)));
  });
});

test("a command's result replaces the file behind a link, and keeps its mode", async () => {
  const { directory, write, path, read } = rankFiles();
  const run = ({ rank, env }) => {
    write("in", rank, ints(rank + 1));
    chmodSync(write("old", rank, "longer than the result"), 0o640);
    symlinkSync(path("old", rank), path("link", rank));
    const line = ["allreduce", "--dtype=int32", `--file=${rank}.in`, `--out=${rank}.link`];
    return command({ env }, line, { cwd: directory });
  };
  await Promise.all(pair.map(run));
  expect(read("old", 1)).toEqual(ints(3));
  expect(statSync(path("old", 1)).mode & 0o777).toBe(0o640);
});

test("a file named by its descriptor is filled, not replaced", async () => {
  const descriptor = openSync(rankFiles().path("out", 0), "w+");
  await pair.all("gather", { value: "ab", out: `/proc/${process.pid}/fd/${descriptor}` });
  expect(readFileSync(descriptor, "utf8")).toBe("abab");
  closeSync(descriptor);
});

test("a call that fails leaves neither a result nor a draft", async () => {
  await using agents = await startAgents(2);
  const files = rankFiles();
  const run = (agent) => {
    const file = files.write("in", agent.rank, Buffer.alloc(4 + 4 * agent.rank));
    return command(agent, ["allreduce", "--dtype=int32", "--file", file, "--out", files.path("out", agent.rank)]);
  };
  for (const result of await Promise.all(agents.map(run))) expectRefusal(result, "2 int32 elements", 5);
  expect(readdirSync(files.directory).sort()).toEqual(["0.in", "1.in"]);
});

test("a rank that expects another type from scatter gets no result", async () => {
  await using agents = await startAgents(2);
  const file = memoryFile(ints(1, 2));
  const [, error] = await Promise.all([
    agents[0].call("scatter", { file, dtype: "int32", out: memoryFile("") }).catch(() => {}),
    failure(agents[1].call("scatter", { file: memoryFile(ints(0)), dtype: "float32" })),
  ]);
  expect(error).toMatchObject({ code: 1005, message: expect.stringContaining("float32, but root 0 gives int32") });
  expect((await failure(agents[0].call("barrier"))).code).toBe(1005);
});

test("a bad file fails only its call, before anything is sent", async () => {
  const { directory, write, path } = rankFiles();
  const raw = { file: write("raw", 0, ints(1, 2, 3)), dtype: "int32" };
  const array = (name, bytes) => ({ file: write(`${name}.npy`, 0, bytes) });
  const cases = [
    ["allreduce", { ...raw, file: path("missing", 0) }, '0.missing", which cannot be opened: no such file'],
    ["allreduce", { ...raw, file: directory }, "expected a regular file"],
    ["allreduce", { ...raw, file: "/proc/self/fd/3" }, "/proc/PID/fd/N"],
    ["allreduce", { file: raw.file }, "dtype is needed"],
    ["allreduce", { ...raw, dtype: "int64" }, "has 12 bytes; expected a whole number of int64"],
    ["allreduce", { ...raw, offset: 4, count: 3 }, "would need 16"],
    ["allreduce", { ...raw, offset: 13 }, "would need 13"],
    ["allreduce", { ...raw, op: "mean" }, "a file of int32 cannot hold"],
    ["allreduce", { ...raw, value: 1 }, "but not both"],
    ["allreduce", { ...raw, out: `${directory}/no/out` }, "no such file"],
    ["allreduce", { ...raw, out: memoryFile("short") }, "has room for 5 bytes"],
    ["allreduce", { ...raw, dtype: "bfloat16", out: path("x.npy", 0) }, "the .npy format lacks"],
    ["allreduce", { value: 1, count: 1 }, "count is about a file"],
    ["allreduce", array("empty", ""), "does not start as a .npy file does"],
    ["allreduce", array("short", npy("<i4", "3,", ints(1))), "its header describes 140"],
    ["allreduce", array("swapped", npy(">i4", "1,", ints(1))), "expected little-endian"],
    ["allreduce", { ...array("typed", npy("<i4", "1,", ints(1))), dtype: "float32" }, "holds int32"],
    ["reduce_scatter", array("columns", npy("<i4", "2, 2", ints(1, 2, 3, 4), "True")), "needs C order"],
    ["allgather", raw, "needs an out"],
    ["allgather", { file: raw.file, out: path("x.npy", 0) }, "needs a dtype"],
    ["alltoall", { ...raw, out: path("out", 0) }, "3 elements; expected a multiple of the 2 ranks"],
    ["scatter", { ...raw, root: 1, count: 4 }, "would need 16"],
  ];
  for (const [method, params, words] of cases) await expectUsage(pair[0].call(method, params), words);
  expect(await pair.all("allreduce", { value: 1 })).toEqual([2, 2]);
  expect(readdirSync(directory).filter((name) => name.startsWith("."))).toEqual([]);
});
