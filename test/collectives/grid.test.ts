/** Every collective on every algorithm, transport and size of world. */
import { describe, expect, test } from "bun:test";
import { rmSync } from "node:fs";
import { ALGORITHMS, THRESHOLDS } from "../../src/comm/tuning.ts";
import { OPERATORS } from "../../src/values/dtypes.ts";
import { startAgents } from "../support/job.ts";
import { expectBytes, inputOf, noise, npy, operatorsOf, pack, rankFiles, reducedOf, sliceOf, TYPES } from "./arrays.ts";
import { expectUsage } from "./support.ts";

const TRANSPORTS = {
  shm: () => "auto",
  tcp: () => "tcp",
  // Rank 1 parts the ranks that share memory, so that they are not consecutive.
  mixed: (rank) => (rank % 3 === 1 ? "tcp" : "auto"),
};

async function startWorld(size, transport, algorithm) {
  const env = (rank) => ({ MUSTER_ALGORITHM: algorithm, MUSTER_TRANSPORT: TRANSPORTS[transport](rank) });
  const agents = await startAgents(size, { env });
  const files = rankFiles();
  const ranks = [...agents.keys()];
  /** Runs a method on a file of each rank, and checks every rank's file `name` afterwards. */
  const check = async (method, params, input, name, expected) => {
    const paramsOf = (rank) => {
      const file = input(rank) && files.write("in", rank, input(rank));
      return { ...params, file, out: name === "out" ? files.path("out", rank) : undefined };
    };
    const results = await agents.all(method, paramsOf);
    for (const rank of ranks) {
      const what = `${method} ${JSON.stringify(params)} of ${input(rank)?.length} bytes into ${name}, rank ${rank}`;
      if (expected(rank)) expectBytes(files.read(name, rank), expected(rank), what);
      else expect(results[rank]).toBeNull();
      rmSync(files.path("out", rank), { force: true });
    }
  };
  const dispose = async () => {
    await agents[Symbol.asyncDispose]();
    rmSync(files.directory, { recursive: true });
  };
  return { agents, files, size, ranks, check, [Symbol.asyncDispose]: dispose };
}

function allreduce({ size, check }, count, name, dtype = "int32", op = "sum") {
  const reduced = reducedOf(dtype, op, size, count);
  return check(
    "allreduce",
    { dtype, op },
    (rank) => inputOf(dtype, rank, count),
    name,
    () => reduced,
  );
}

async function partialReductions({ size, check }, count, dtype = "int32", op = "sum") {
  const reduced = reducedOf(dtype, op, size, count);
  const input = (rank) => inputOf(dtype, rank, count);
  const root = count % size;
  await check("reduce", { dtype, op, root }, input, "in", (rank) => (rank === root ? reduced : input(rank)));
  const slice = (rank) => reduced.subarray(...sliceOf(count, rank, size).map((end) => end * TYPES[dtype].bytes));
  await check("reduce_scatter", { dtype, op }, input, "out", slice);
}

const block = (rank, bytes) => inputOf("uint8", rank, bytes);

function broadcast({ size, check }, bytes) {
  const root = bytes % size;
  const data = block(root, bytes);
  return check(
    "broadcast",
    { root },
    (rank) => (rank === root ? data : Buffer.alloc(bytes)),
    "in",
    () => data,
  );
}

/** `bytesOf` gives the size of a rank's block. */
async function gathers({ size, ranks, check }, bytesOf) {
  const input = (rank) => block(rank, bytesOf(rank));
  const whole = Buffer.concat(ranks.map(input));
  const root = whole.length % size;
  await check("allgather", {}, input, "out", () => whole);
  await check("gather", { root }, input, "out", (rank) => rank === root && whole);
}

async function scatters({ size, ranks, check }, width) {
  const inputs = ranks.map((rank) => block(rank, width * size));
  const piece = (from, to) => inputs[from].subarray(to * width, (to + 1) * width);
  const root = width % size;
  const given = (rank) => (rank === root ? inputs[root] : undefined);
  await check("scatter", { root }, given, "out", (rank) => piece(root, rank));
  const column = (to) => Buffer.concat(ranks.map((from) => piece(from, to)));
  await check("alltoall", {}, (rank) => inputs[rank], "out", column);
}

async function inlineValues({ agents, size, ranks }) {
  expect(await agents.all("barrier")).toEqual(ranks.map(() => null));
  const total = (size * (size - 1)) / 2;
  const sums = await agents.all("allreduce", (rank) => ({ value: [rank, rank / 2] }));
  expect(sums).toEqual(ranks.map(() => [total, total / 2]));
  for (const length of [0, 30]) {
    const word = (from, to) => `${from}>${to}`.repeat(length * ((from + to) % 3)) + "x".repeat(from % 2);
    const row = (from) => ranks.map((to) => word(from, to));
    const root = size - 1;
    const own = (rank) => ({ root, value: row(rank) });
    expect(await agents.all("broadcast", own)).toEqual(ranks.map(() => row(root)));
    expect(await agents.all("scatter", own)).toEqual(row(root));
    const exchanged = await agents.all("alltoall", (rank) => ({ items: row(rank) }));
    expect(exchanged).toEqual(ranks.map((to) => ranks.map((from) => word(from, to))));
  }
}

/** Sums that round differently in each order. */
async function roundedSums({ agents, files, ranks, size, check }, count, { sameInParts = false } = {}) {
  const period = (rank) => Array.from({ length: 101 }, (_, index) => Number(noise(rank, index) % 10n ** 9n) / 7e3);
  const inputs = ranks.map((rank) => Buffer.alloc(4 * count, pack("float32", period(rank))));
  await agents.all("allreduce", (rank) => ({ file: files.write("in", rank, inputs[rank]), dtype: "float32" }));
  const first = files.read("in", 0);
  for (const rank of ranks) expectBytes(files.read("in", rank), first, `rank ${rank} beside rank 0`);
  const last = 4 * (count - 1);
  const exact = inputs.reduce((sum, input) => sum + input.readFloatLE(last), 0);
  expect(first.readFloatLE(last) / exact).toBeCloseTo(1, 5);
  if (sameInParts) {
    const params = { dtype: "float32", root: size - 1 };
    const slice = (rank) => first.subarray(...sliceOf(count, rank, size).map((end) => 4 * end));
    await check(
      "reduce",
      params,
      (rank) => inputs[rank],
      "out",
      (rank) => rank === params.root && first,
    );
    await check(
      "reduce_scatter",
      { dtype: "float32" },
      (rank) => inputs[rank],
      "in",
      (rank) => {
        const inPlace = Buffer.from(inputs[rank]);
        slice(rank).copy(inPlace, 4 * sliceOf(count, rank, size)[0]);
        return inPlace;
      },
    );
  }
  return first;
}

/** Each float type's greatest power of two, and its least. */
const EXTREMES = {
  float16: [2 ** 15, 2 ** -24],
  bfloat16: [2 ** 127, 2 ** -133],
  float32: [2 ** 127, 2 ** -149],
  float64: [2 ** 1023, 2 ** -1074],
};

/** Every rank gives the same, which is then the mean too: values whose sum overflows, among the smallest there are. */
async function extremeMeans({ size, check }, dtype, count) {
  const [greatest, least] = EXTREMES[dtype];
  const { bytes } = TYPES[dtype];
  const data = Buffer.alloc(count * bytes, pack(dtype, [least, 1, -3 * least, 0]));
  pack(dtype, [1.25 * greatest, -greatest]).copy(data, (count - 2) * bytes);
  const params = { dtype, op: "mean" };
  const slice = (rank) => data.subarray(...sliceOf(count, rank, size).map((end) => end * bytes));
  await check(
    "allreduce",
    params,
    () => data,
    "in",
    () => data,
  );
  await check(
    "reduce",
    { ...params, root: size - 1 },
    () => data,
    "out",
    (rank) => rank === size - 1 && data,
  );
  await check("reduce_scatter", params, () => data, "out", slice);
}

/** The counts of so-wide units just within and just past each of these sizes, and just short of it. */
function eitherSide(sizes, width) {
  const counts = sizes.flatMap((bytes) => [-1, 0, 1].map((step) => Math.floor(bytes / width) + step));
  return [...new Set(counts.filter((count) => count >= 0))];
}

/** Starting agents is most of the cost, so in larger worlds an algorithm over links takes the transports in turn. */
function algorithmsFor(size, transport) {
  const turn = Object.keys(TRANSPORTS).indexOf(transport);
  const isLayered = (algorithm) => algorithm === "auto" || (algorithm === "host" && transport !== "tcp");
  return ALGORITHMS.filter((algorithm, index) => size < 5 || isLayered(algorithm) || (index + size) % 3 === turn);
}

function worlds(sizes) {
  const transportsOf = (size) => Object.keys(TRANSPORTS).slice(0, size);
  return sizes.flatMap((size) => transportsOf(size).map((transport) => [size, transport]));
}

describe.each(worlds([1, 2, 3, 5, 8]))("%d ranks over %s", (size, transport) => {
  test.each(algorithmsFor(size, transport))("every collective by %s", async (algorithm) => {
    await using world = await startWorld(size, transport, algorithm);
    await inlineValues(world);
    for (const count of new Set([0, 1, size - 1, 20_011])) {
      await allreduce(world, count, count % 2 ? "in" : "out");
      await partialReductions(world, count);
      await broadcast(world, 3 * count);
      await gathers(world, (rank) => count * ((rank + 1) % 3));
      await scatters(world, count);
    }
    await roundedSums(world, 5003, { sameInParts: algorithm !== "ring" || size < 3 });
    await extremeMeans(world, "float16", 20_011);
  });

  test("either side of each threshold", async () => {
    await using world = await startWorld(size, transport, "auto");
    const { hostWhole, ringShare, segment, merge, broadcastTree, directRanks, ...others } = THRESHOLDS;
    const hosts = transport === "shm" ? 1 : world.ranks.filter((rank) => TRANSPORTS[transport](rank) === "tcp").length;
    const teams = hosts + Number(transport === "mixed");
    const sizes = [hostWhole / Math.max(size - 1, 1), ringShare * teams, segment * teams, ...Object.values(others)];
    for (const count of eitherSide(sizes, 4)) {
      await allreduce(world, count, "in");
      if (count % 2) await allreduce(world, count, "out");
    }
    await partialReductions(world, (segment * teams) / 4 + 1);
    for (const bytes of eitherSide([merge, segment, broadcastTree], 1)) await broadcast(world, bytes);
    for (const bytes of eitherSide([merge], 1)) await gathers(world, (rank) => (rank === 0 ? bytes - size + 1 : 1));
    for (const bytes of eitherSide([others.hostChunk, segment], 1)) await gathers(world, (rank) => (rank ? 7 : bytes));
    for (const width of eitherSide([merge, 2 ** 20 / size], size)) await scatters(world, width);
  });
});

test.each([
  [1, "shm"],
  [2, "shm"],
  [3, "tcp"],
  [5, "mixed"],
  [8, "shm"],
])("every type and operator with %d ranks over %s", async (size, transport) => {
  await using world = await startWorld(size, transport, "auto");
  for (const [dtype, { isFloat }] of Object.entries(TYPES)) {
    for (const op of operatorsOf(dtype)) {
      await allreduce(world, 37, "out", dtype, op);
      await allreduce(world, 20_011, "in", dtype, op);
    }
    await partialReductions(world, 1021, dtype, isFloat ? "mean" : "max");
  }
  for (const dtype of Object.keys(EXTREMES)) {
    for (const count of [9, 5003, 300_007]) await extremeMeans(world, dtype, count);
  }
});

test.each(["shm", "tcp"])("inline numbers over %s", async (transport) => {
  await using world = await startWorld(2, transport, "auto");
  const cases = [
    [{ op: "mean", dtype: "float16" }, 40_000, 40_000, 40_000],
    [{ op: "mean", dtype: "float32" }, 3e38, 3e38, 3e38],
    [{ op: "mean", dtype: "float64" }, "Infinity", -1e308, "Infinity"],
    [{ op: "mean" }, 1.5e308, 1.5e308, 1.5e308],
    [{ op: "mean" }, 5e-324, 5e-324, 5e-324],
    [{ op: "sum" }, -1.5e308, -1.5e308, "-Infinity"],
    [{ op: "sum", dtype: "int16" }, 32_767, 2, -32_767],
    [{ op: "max", dtype: "uint16" }, 65_535, 2, 65_535],
    [{ op: "band" }, [12, -1, true], [10, 5, false], [8, 5, false]],
    [{ op: "bor" }, [12, -8, true], [10, 5, false], [14, -3, true]],
    [{ op: "bxor" }, [12, -1, true], [10, 5, true], [6, -6, false]],
    [{ op: "bxor", dtype: "uint8" }, 255, 15, 240],
    [{ op: "bxor", dtype: "bool" }, [true, true], [true, false], [false, true]],
  ];
  for (const [params, first, second, result] of cases) {
    const results = await world.agents.all("allreduce", (rank) => ({ ...params, value: rank ? second : first }));
    expect({ params, results }).toEqual({ params, results: [result, result] });
  }
});

test("an operator that a type lacks is refused, and the world goes on", async () => {
  await using world = await startWorld(2, "shm", "auto");
  const refused = (params, words) => expectUsage(world.agents[0].call("allreduce", params), words);
  const file = world.files.write("in", 0, Buffer.alloc(32));
  for (const dtype of Object.keys(TYPES)) {
    for (const op of OPERATORS.filter((each) => !operatorsOf(dtype).includes(each))) {
      await refused({ file, dtype, op }, `op is ${op}, which`);
    }
  }
  await refused({ value: 1, dtype: "float32", op: "bor" }, "bor, which float32 does not have");
  await refused({ value: 1.5, op: "band" }, "expected an integer");
  await refused({ value: 1, dtype: "complex64" }, "complex64 is only for files and arrays");
  await allreduce(world, 5, "in");
});

test.each([
  ["int16", "<i2"],
  ["uint16", "<u2"],
  ["complex64", "<c8"],
  ["complex128", "<c16"],
])("a .npy file of %s", async (dtype, code) => {
  await using world = await startWorld(2, "shm", "auto");
  const { agents, files } = world;
  const input = (rank) => files.write("in.npy", rank, npy(code, "7,", inputOf(dtype, rank, 7)));
  await agents.all("allreduce", (rank) => ({ file: input(rank), out: files.path("out.npy", rank) }));
  expectBytes(files.read("out.npy", 1), npy(code, "7,", reducedOf(dtype, "sum", 2, 7)), "the sum");
});

test("gather and scatter in a world too large for the root to link to every rank", async () => {
  await using world = await startWorld(THRESHOLDS.directRanks + 1, "tcp", "auto");
  await gathers(world, (rank) => (rank % 4) * THRESHOLDS.merge + 1);
  await scatters(world, THRESHOLDS.merge + 5);
});

test.each(Object.keys(TRANSPORTS))("a rerun over %s gives the same bits", async (transport) => {
  const run = async () => {
    await using world = await startWorld(5, transport, "auto");
    return Buffer.concat([await roundedSums(world, 9), await roundedSums(world, 300_007)]);
  };
  expectBytes(await run(), await run(), "the second run");
});
