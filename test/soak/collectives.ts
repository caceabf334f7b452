/** Random calls, each with the result that every rank must get, worked out here without any of muster's code. */
import assert from "node:assert/strict";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const FOLDS = { sum: (a, b) => a + b, min: Math.min, max: Math.max, product: (a, b) => a * b };
const ARRAYS = { int32: Int32Array, float32: Float32Array, float64: Float64Array };
/** Files repeat a pattern of prime length, which no algorithm's pieces line up with. */
const PERIOD = 251;
const LARGEST_FILE = 6 * 2 ** 20;

const range = (length) => Array.from({ length }, (_, index) => index);

/** Small enough for every sum and product of eight to be exact in any of the types. */
function numbers(random, size, count) {
  const salt = random.below(1000);
  return range(size).map((rank) => range(count).map((index) => ((((index + salt) * (rank + 3)) % 97) % 7) - 3 || 4));
}

function fold(inputs, op) {
  return inputs.reduce((left, right) => left.map((number, index) => FOLDS[op](number, right[index])));
}

/** The first shares take one more each of what does not divide. */
function share(count, size, rank) {
  const start = (index) => index * Math.floor(count / size) + Math.min(index, count % size);
  return [start(rank), start(rank + 1)];
}

function text(random) {
  const length = random.magnitude(random.chance(0.05) ? 300_000 : 200);
  return "".padEnd(length, `${random.below(1e9)}é`);
}

function inline(method, paramsOf, expectedOf) {
  return {
    what: method,
    run: async ({ rank, call }) => assert.deepEqual(await call(method, paramsOf(rank)), expectedOf(rank)),
  };
}

function reduction(random, { size }) {
  const [op, root, count] = [random.pick(Object.keys(FOLDS)), random.below(size), 1 + random.magnitude(60)];
  const inputs = numbers(random, size, count);
  const whole = fold(inputs, op);
  const params = (rank) => ({ value: inputs[rank], op });
  const toRoot = (rank) => ({ ...params(rank), root });
  return random.pick([
    inline("allreduce", params, () => whole),
    inline("reduce", toRoot, (rank) => (rank === root ? whole : null)),
    inline("reduce_scatter", params, (rank) => whole.slice(...share(count, size, rank))),
  ]);
}

function values(random, { size }) {
  const root = random.below(size);
  const own = range(size).map(() => text(random));
  const forEach = (from) => range(size).map((to) => `${from}>${to} ${own[(from + to) % size]}`);
  const rooted = (rank) => ({ value: own[rank], root });
  const [given, dealt, crossed] = [
    (rank) => ({ value: own[rank] }),
    () => ({ items: own, root }),
    (rank) => ({ items: forEach(rank) }),
  ];
  return random.pick([
    inline("broadcast", rooted, () => own[root]),
    inline("allgather", given, () => own),
    inline("gather", rooted, (rank) => (rank === root ? own : null)),
    inline("scatter", dealt, (rank) => own[rank]),
    inline("alltoall", crossed, (rank) => range(size).map((from) => forEach(from)[rank])),
  ]);
}

function barrier(random) {
  const params = { name: `b${random.below(1000)}` };
  const nothing = () => null;
  return inline("barrier", () => params, nothing);
}

let files = 0;

function onFiles(random, { size, directory }) {
  const [op, root, dtype] = [random.pick(Object.keys(FOLDS)), random.below(size), random.pick(Object.keys(ARRAYS))];
  const width = ARRAYS[dtype].BYTES_PER_ELEMENT;
  const method = random.pick([
    "allreduce",
    "allreduce",
    "reduce",
    "reduce_scatter",
    "broadcast",
    "allgather",
    "alltoall",
  ]);
  const reduces = method.includes("reduce");
  const wanted = 1 + random.magnitude(LARGEST_FILE / width / (method === "allgather" ? size : 1));
  const count = method === "alltoall" ? Math.ceil(wanted / size) * size : wanted;
  const patterns = numbers(random, size, PERIOD);
  const bytesOf = (pattern) => Buffer.alloc(count * width, Buffer.from(ARRAYS[dtype].from(pattern).buffer));
  const sliceOf = (bytes, rank) => bytes.subarray(...share(count, size, rank).map((index) => index * width));
  const expected = {
    allreduce: () => bytesOf(fold(patterns, op)),
    reduce: (rank) => (rank === root ? expected.allreduce() : undefined),
    reduce_scatter: (rank) => sliceOf(expected.allreduce(), rank),
    broadcast: () => bytesOf(patterns[root]),
    allgather: () => Buffer.concat(patterns.map(bytesOf)),
    alltoall: (rank) => Buffer.concat(patterns.map((pattern) => sliceOf(bytesOf(pattern), rank))),
  };
  const inPlace = method === "broadcast" || (["allreduce", "reduce"].includes(method) && random.chance(0.7));
  const stem = join(directory, `data-${files++}`);
  const what = `${method} of a file of ${count} ${dtype}${inPlace ? " in place" : ""}`;
  return {
    what,
    async run({ rank, call }) {
      const [file, out] = [`${stem}.${rank}`, inPlace ? undefined : `${stem}.${rank}.out`];
      const rooted = method === "reduce" || method === "broadcast";
      writeFileSync(file, bytesOf(patterns[rank]));
      try {
        await call(method, { file, out, dtype, op: reduces ? op : undefined, root: rooted ? root : undefined });
        const right = expected[method](rank);
        assert(!right || readFileSync(out ?? file).equals(right), `rank ${rank} got a wrong result of ${what}`);
      } finally {
        for (const path of [file, out ?? file]) rmSync(path, { force: true });
      }
    },
  };
}

/** `run(member)` sends the call before it first waits. It rejects with muster's error, or an AssertionError. */
export function randomCollective(random, job, shareOfFiles = 0.08) {
  const make = random.chance(shareOfFiles) ? onFiles : random.pick([reduction, reduction, values, values, barrier]);
  return make(random, job);
}

/** Every rank sends to one further round the ring. */
export function randomMessages(random, { size }) {
  const [shift, tag] = [1 + random.below(size - 1), random.below(3)];
  const own = range(size).map(() => text(random));
  return {
    what: "send and recv",
    async run({ rank, call }) {
      const from = (rank + size - shift) % size;
      const sent = call("send", { to: (rank + shift) % size, tag, value: own[rank] });
      const [, received] = await Promise.all([sent, call("recv", { from, tag })]);
      assert.equal(received, own[from]);
    },
  };
}
