/** Random calls, each with the result that every rank must get, worked out here without any of muster's code. */
import assert from "node:assert/strict";
import { randomArrays, range, share } from "./arrays.ts";
import { tally } from "./worlds.ts";

const FOLDS = { sum: (a, b) => a + b, min: Math.min, max: Math.max, product: (a, b) => a * b };

/** Small enough for every sum and product of eight to be exact in any of the types. */
function numbers(random, size, count) {
  const salt = random.below(1000);
  return range(size).map((rank) => range(count).map((index) => ((((index + salt) * (rank + 3)) % 97) % 7) - 3 || 4));
}

function fold(inputs, op) {
  return inputs.reduce((left, right) => left.map((number, index) => FOLDS[op](number, right[index])));
}

function text(random) {
  const length = random.magnitude(random.chance(0.05) ? 300_000 : 200);
  return "".padEnd(length, `${random.below(1e9)}é`);
}

function inline(method, paramsOf, expectedOf) {
  return {
    what: method,
    kinds: new Set(["socket"]),
    async run({ rank, call, callers }) {
      const result = await callers.inOrder("socket", () => ({ ended: call(method, paramsOf(rank)) }));
      assert.deepEqual(result, expectedOf(rank));
      tally.collectives.socket = (tally.collectives.socket ?? 0) + 1;
    },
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

/** A collective on JSON values, which every rank makes over its socket. */
export function randomValues(random, world) {
  return random.pick([reduction, reduction, values, values, barrier])(random, world);
}

/** `run(member)` takes its place in the rank's order at once. It rejects with muster's error, or an AssertionError. */
export function randomCollective(random, world, shareOfLarge, shareOfValues = 0.25) {
  return random.chance(shareOfValues) ? randomValues(random, world) : randomArrays(random, world, shareOfLarge);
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
