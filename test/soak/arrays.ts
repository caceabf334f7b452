/** Random collectives on arrays, which any kind of caller can make, with results worked out without muster's code. */
import assert from "node:assert/strict";
import { ARRAYS, digest, elementsAt, LARGEST_BYTES, pool, randomOffset } from "./pool.ts";

const FLOAT_FOLDS = { sum: (a, b) => a + b, min: Math.min, max: Math.max, product: (a, b) => a * b };
const INTEGER_FOLDS = {
  ...FLOAT_FOLDS,
  product: Math.imul,
  band: (a, b) => a & b,
  bor: (a, b) => a | b,
  bxor: (a, b) => a ^ b,
};
const DTYPES = Object.keys(ARRAYS);
const NOTHING = Buffer.alloc(0);

export const range = (length) => Array.from({ length }, (_, index) => index);

/** The first shares take one more each of what does not divide. */
export function share(count, size, rank) {
  const start = (index) => index * Math.floor(count / size) + Math.min(index, count % size);
  return [start(rank), start(rank + 1)];
}

/** Each of these gives every rank's part in the call, and `results`. A part is as callers.ts describes it. */
function reduction(random, size, limit, root) {
  const verb = random.pick(["allreduce", "allreduce", "reduce", "reduce_scatter"]);
  const dtype = random.pick(DTYPES);
  const folds = dtype.startsWith("float") ? FLOAT_FOLDS : INTEGER_FOLDS;
  const op = random.pick(Object.keys(folds));
  const width = ARRAYS[dtype].BYTES_PER_ELEMENT;
  const count = Math.ceil(limit / width);
  const bytes = count * width;
  const offsets = range(size).map(() => randomOffset(random, dtype, bytes));
  const [whole, fold] = [elementsAt(dtype, offsets[0], bytes).slice(), folds[op]];
  for (const offset of offsets.slice(1)) {
    const next = elementsAt(dtype, offset, bytes);
    for (let index = 0; index < count; index++) whole[index] = fold(whole[index], next[index]);
  }
  const isScattered = verb === "reduce_scatter";
  const results = range(size).map((rank) => {
    if (isScattered) return whole.subarray(...share(count, size, rank));
    return verb === "allreduce" || rank === root ? whole : NOTHING;
  });
  const sizes = isScattered ? results.map(({ length }) => length) : undefined;
  const peer = verb === "reduce" ? root : undefined;
  const inPlace = () => !isScattered && random.chance(0.6);
  return {
    results,
    parts: offsets.map((offset) => ({ verb, dtype, op, peer, offset, bytes, sizes, inPlace: inPlace() })),
  };
}

function broadcast(random, size, bytes, root) {
  const offsets = range(size).map(() => randomOffset(random, "uint8", bytes));
  return {
    results: Array(size).fill(pool.subarray(offsets[root], offsets[root] + bytes)),
    parts: offsets.map((offset) => ({ verb: "broadcast", peer: root, offset, bytes, inPlace: true })),
  };
}

function gather(random, size, limit, root) {
  const [verb, isEven, each] = [random.pick(["allgather", "gather"]), random.chance(0.6), Math.ceil(limit / size)];
  const sizes = range(size).map(() => (isEven ? each : 1 + random.below(each)));
  const peer = verb === "gather" ? root : undefined;
  const parts = sizes.map((bytes) => ({ verb, peer, offset: randomOffset(random, "uint8", bytes), bytes, sizes }));
  const whole = Buffer.concat(parts.map(({ offset, bytes }) => pool.subarray(offset, offset + bytes)));
  return { parts, results: range(size).map((rank) => (verb === "allgather" || rank === root ? whole : NOTHING)) };
}

function deal(random, size, limit, root) {
  const [verb, each] = [random.pick(["alltoall", "scatter"]), Math.ceil(limit / size)];
  const [sizes, peer] = [Array(size).fill(each), verb === "scatter" ? root : undefined];
  const parts = range(size).map((rank) => {
    const bytes = verb === "alltoall" || rank === root ? each * size : 0;
    return { verb, peer, offset: randomOffset(random, "uint8", bytes), bytes, sizes };
  });
  const givers = parts.filter(({ bytes }) => bytes > 0);
  const sliceFor = (rank, { offset }) => pool.subarray(offset + rank * each, offset + (rank + 1) * each);
  return { parts, results: range(size).map((rank) => Buffer.concat(givers.map((part) => sliceFor(rank, part)))) };
}

function barrier(_, size) {
  return { parts: range(size).map(() => ({ verb: "barrier" })), results: Array(size).fill(NOTHING) };
}

function randomBytes(random, shareOfLarge) {
  if (random.chance(shareOfLarge)) return Math.floor(LARGEST_BYTES / 200 ** Math.sqrt(random.fraction()));
  return 1 + random.magnitude(random.chance(0.05) ? 2 ** 16 : 2 ** 10);
}

function fromParts({ parts, results }, name) {
  const { verb, dtype = "bytes", op = "" } = parts[0];
  const what = `${verb} ${op} of ${parts.map(({ bytes = 0 }) => bytes)} bytes (${dtype})`;
  return {
    what,
    kinds: new Set(),
    /** `choices` override the member's own, such as the `kind` of caller. */
    async run(member, choices) {
      const result = results[member.rank];
      const part = { ...parts[member.rank], room: result.byteLength, name, ...choices };
      part.kind ??= member.nextKind();
      this.kinds.add(part.kind);
      const got = (await member.inTurn(part)).digest;
      if (got === digest(result)) return;
      assert.fail(
        `rank ${member.rank}, from ${part.kind}, got a wrong result of ${what}: ${got}, not ${digest(result)}`,
      );
    },
  };
}

export function randomArrays(random, { size }, shareOfLarge) {
  const make = random.pick([
    reduction,
    reduction,
    reduction,
    reduction,
    broadcast,
    gather,
    gather,
    deal,
    deal,
    barrier,
  ]);
  const name = random.chance(0.1) ? `n${random.below(1000)}` : undefined;
  return fromParts(make(random, size, randomBytes(random, shareOfLarge), random.below(size)), name);
}

export function namedBarrier({ size }, name) {
  return fromParts(barrier(undefined, size), name);
}
