/** Checks the TypeScript client, as each of three ranks, under Bun or Node. */
import { deepStrictEqual as equal, ok, rejects } from "node:assert";
import { readdirSync } from "node:fs";
import { runInNewContext } from "node:vm";
import { connect, MismatchError, MusterError, PeerLostError, TimeoutError, UsageError } from "./muster.ts";

const job = await connect();
const { rank } = job;
const [next, previous] = [(rank + 1) % 3, (rank + 2) % 3];
equal([rank, job.size], [Number(process.env.MUSTER_RANK), 3]);

async function numbers() {
  equal(await job.allreduce({ loss: 0.25, seen: [rank, 1n] }), { loss: 0.75, seen: [3, 3n] });
  equal(await job.allreduce(2n ** 61n + BigInt(rank)), 3n * 2n ** 61n + 3n);
  equal(await job.allreduce(2n ** 64n - 1n, { op: "max", dtype: "uint64" }), 2n ** 64n - 1n);
  equal(await job.allreduce([2 ** 62, Infinity, -Infinity, NaN]), [3 * 2 ** 62, Infinity, -Infinity, NaN]);
  equal(await job.allreduce(rank === 1, { op: "any" }), true);
  equal(await job.reduce(rank, { op: "mean", root: 2 }), rank === 2 ? 1 : null);
  equal(await job.reduceScatter([1n, 2n, 3n]), [BigInt(3 * rank + 3)]);
  equal(await job.reduceScatter([1n, 1, 1n]), [[3n, 3, 3n][rank]]);
  equal(await job.allgather(Array(2_200_000).fill(0)).catch((error) => error.kind), "usage");
  let taken = 0;
  for await (const item of job.queue(Array(220).fill(Array(10_000).fill(0)))) taken += item.length;
  equal(await job.allreduce(taken), 2_200_000);
}

async function values() {
  const odd = {
    big: -(2n ** 63n),
    text: 'é "9007199254740993" \\',
    bytes: Buffer.of(255, 0),
    half: 0.12345678901234566,
  };
  equal(await job.broadcast(rank === 1 ? odd : undefined, { root: 1 }), odd);
  equal(await job.allgather(Buffer.of(rank)), [Buffer.of(0), Buffer.of(1), Buffer.of(2)]);
  equal(
    await job.gather(rank ? "é".repeat(300_000) : null),
    rank ? null : [null, ...Array(2).fill("é".repeat(300_000))],
  );
  equal(await job.scatter(rank ? undefined : ["a", "b", "c"]), "abc"[rank]);
  equal(await job.alltoall([0, 1, 2].map((to) => 10 * rank + to)), [rank, 10 + rank, 20 + rank]);
  equal(await job.shard(new Set([job, next, previous])), [[job, next, previous][rank]]);
  equal(await job.shard([0, 1, 2, 3, 4, 5], { cyclic: true }), [rank, rank + 3]);
  const counts = { all: 1, [`r${rank}`]: rank ? rank : Number.POSITIVE_INFINITY };
  equal(await job.allreduce(counts, { byKey: true }), { all: 3, r0: Number.POSITIVE_INFINITY, r1: 1, r2: 2 });
  equal(await job.reduce(rank ? { a: rank } : {}, { byKey: true, op: "min" }), rank ? null : { a: 1 });
  const waiting = job.recv(previous, { tag: 4 });
  await job.barrier("a recv holds up nothing");
  await job.send(next, { from: rank }, { tag: 4 });
  equal(await waiting, { from: previous });
}

/** Each call that moves values, made so that this rank has to give one. */
const MOVES = [
  (value) => job.broadcast(value, { root: rank }),
  (value) => job.allgather(value),
  (value) => job.gather(value),
  (value) => job.scatter([value, value, value], { root: rank }),
  (value) => job.alltoall([value, value, value]),
  (value) => job.send(next, value),
  (value) => job.call("allgather", { value: [value] }),
];

async function unchanged() {
  const texts = ["", "NaN", "Infinity", "1", "null", "a\n", "\0", "\ufeffa", "\ud800", '{"base64":"AA=="}'];
  const numerals = [Infinity, -Infinity, -0, 2 ** 53, 1e21, 5e-324, 10n ** 400n];
  const objects = [{}, [], { base64: "AA==", more: 1 }, JSON.parse('{"__proto__":{"a":1}}'), { toJSON: 1 }];
  for (const part of [...texts, ...numerals, ...objects, null, false, Buffer.of(), Buffer.from("text")]) {
    for (const value of [part, { inner: [part] }]) {
      const three = [value, value, value];
      equal(await job.broadcast(value), value);
      equal(await job.allgather(value), three);
      equal(await job.gather(value), rank ? null : three);
      equal(await job.scatter(three), value);
      equal(await job.alltoall(three), three);
      await job.send(next, value);
      equal(await job.recv(previous), value);
    }
  }
  equal(await job.broadcast({ absent: undefined, list: Float32Array.of(1, Infinity) }), { list: [1, Infinity] });
  equal(await job.broadcast(Object.assign(Object.create(null), { a: 1 })), { a: 1 });
  equal(await job.broadcast(runInNewContext("({ a: [1] })")), { a: [1] });
  await job.barrier(undefined, { timeout: Infinity });
}

async function refused() {
  class Point {
    x = 1;
  }
  class Row extends Array {}
  const cases = [
    [new Map([["a", 1]]), /Map/],
    [new Set([1]), /Set/],
    [new Date(0), /Date/],
    [/a/, /RegExp/],
    [new Error("lost"), /Error/],
    [Promise.resolve(1), /Promise/],
    [new ArrayBuffer(1), /ArrayBuffer/],
    [[new DataView(new ArrayBuffer(1))], /DataView/],
    [Object(1), /Number/],
    [new Point(), /Point/],
    [Row.of(1), /Row/],
    [Object.create({ inherited: 1 }), /instance/],
    [{ a: [1, undefined] }, /\["a"\]\[1\] is undefined/],
    [new Array(2), /\[0\] is undefined/],
    [Object.assign([1], { unit: "s" }), /named properties/],
    [{ toJSON: () => 1 }, /function/],
    [Symbol("a"), /symbol/],
    [{ [Symbol("a")]: 1 }, /symbol/],
    [{ base64: "AA==" }, /base64/],
    [[{ base64: Infinity, absent: undefined }], /base64/],
  ];
  const reductions = [(value) => job.allreduce(value), (value) => job.reduceScatter([value, value, value])];
  for (const [value, message] of cases) {
    for (const call of [...MOVES, ...reductions]) await rejects(call(value), { kind: "usage", message });
  }
  for (const move of MOVES) {
    await rejects(move(undefined), { kind: "usage", message: /undefined/ });
    for (const value of [NaN, { loss: NaN }, [Float32Array.of(NaN)]]) {
      await rejects(move(value), { kind: "usage", message: /NaN/ });
    }
  }
  equal(await job.allreduce(1), 3);
}

async function arrays() {
  for (const Type of [Int8Array, Uint8Array, Int32Array, Uint32Array, Float32Array, Float64Array]) {
    const whole = Type.of(9, rank, 1, 9);
    await job.allreduce(whole.subarray(1, 3));
    equal(whole, Type.of(9, 3, 3, 9));
  }
  equal(await job.allreduce(BigInt64Array.of(2n ** 61n + 1n)), BigInt64Array.of(3n * 2n ** 61n + 3n));
  equal(await job.allreduce(new Float32Array(0)), new Float32Array(0));
  const several = [1, 2, 3].map((each) => job.allreduce(new Float32Array(each * 100_000).fill(each)));
  equal(
    await Promise.all(several),
    [1, 2, 3].map((each) => new Float32Array(each * 100_000).fill(3 * each)),
  );
  equal(await job.reduce(Int32Array.of(rank), { root: 1 }), rank === 1 ? Int32Array.of(3) : null);
  equal(await job.reduceScatter(Int32Array.of(1, 2, 3)), Int32Array.of(3 * rank + 3));
  equal(await job.broadcast(Int32Array.of(rank), { root: 2 }), Int32Array.of(2));
  equal(await job.allgather(Int32Array.of(rank), { out: new Int32Array(5) }), Int32Array.of(0, 1, 2));
  equal(await job.gather(Int32Array.of(rank), { out: new Int32Array(3) }), rank ? null : Int32Array.of(0, 1, 2));
  equal(await job.scatter(Int32Array.of(5, 6, 7), { out: new Int32Array(1) }), Int32Array.of(5 + rank));
  equal(await job.alltoall(new Int32Array(3).fill(rank), { out: new Int32Array(3) }), Int32Array.of(0, 1, 2));
  await job.send(next, Float64Array.of(rank, 0.5));
  equal(await job.recv(previous, { out: new Float64Array(2) }), Float64Array.of(previous, 0.5));

  const descriptors = readdirSync("/proc/self/fd").length;
  for (let step = 0; step < 20; step++) await job.allreduce(new Float32Array(step));
  ok(readdirSync("/proc/self/fd").length <= descriptors);
}

async function failures() {
  const circular = [];
  circular.push(circular);
  await rejects(job.allreduce(circular), UsageError);
  await rejects(job.allreduce(1, { op: "median" }), { name: "UsageError", kind: "usage", message: /median/ });
  await rejects(job.allreduce(new Float32Array(2), { op: "band" }), { kind: "usage", message: /float32/ });
  await rejects(job.allgather(new Int32Array(1), { out: new Float32Array(3) }), UsageError);
  await rejects(
    job.recv(previous, { timeout: 0.01 }),
    (error) => error instanceof TimeoutError && error.ranks[0] === previous,
  );
  await rejects(connect({ world: "server" }), UsageError);
  await rejects(connect({ path: "/nonexistent" }), (error) => error instanceof MusterError && error.kind === "system");

  const node = await connect({ world: "node" });
  await rejects(
    node.barrier(`name ${rank}`).then(() => node.barrier()),
    MismatchError,
  );
  node.close();
  await rejects(node.barrier(), { message: /closed/ });

  await job.barrier();
  if (rank === 1) await job.abort("out of disk");
  await rejects(
    job.barrier(),
    (error) => error instanceof PeerLostError && /out of disk/.test(error.message) && error.ranks[0] === 1,
  );
}

async function worlds() {
  const part = await job.split(rank === 1 ? null : "even", { key: -rank, name: "halves" });
  if (part) {
    equal([part.rank, part.size], [rank === 2 ? 0 : 1, 2]);
    equal(await part.allgather(rank, { name: "who" }), [2, 0]);
    equal([...(await part.allreduce(Int16Array.of(-3, 1 << rank), { op: "bor" }))], [-3, 5]);
    equal(await part.shard([1, 2, 3, 4]), rank === 2 ? [1, 2] : [3, 4]);
    await part.barrier();
    part.close();
    // The request to free it went on another connection.
    while (await job.call("role", { world: part.world }).catch(() => undefined)) await job.call("port");
  }
  equal(part === null, rank === 1);

  const all = await job.split(0);
  if (rank === 0) return all.close();
  const rest = await all.regroup({ minSize: 2 });
  equal([rest.rank, rest.size, rest.lost, rest.isReplacement], [rank - 1, 2, [0], false]);
  equal(await rest.allgather(rank), [1, 2]);
  await rejects(rest.regroup({ minSize: 3 }), PeerLostError);
}

async function sharedState() {
  const value = { big: 2n ** 60n, bytes: Buffer.of(0, 255), none: null };
  equal((await job.allgather(await job.set("first", value, { ifAbsent: true }))).sort(), [false, false, true]);
  equal([await job.get("first"), await job.get("unset", { default: null })], [value, null]);
  await job.lock("turn", async () => {
    equal(await job.add("inside"), 1);
    equal(await job.set("inside", 0, { expect: 1 }), true);
  });
  await job.barrier();
  await job.delete("first");
}

async function fromAny() {
  const giveUp = new AbortController();
  const cancelled = job.recv(previous, { tag: 40, signal: giveUp.signal });
  giveUp.abort(new Error("no more"));
  await rejects(cancelled, /no more/);
  await job.barrier();
  await job.send(next, { rank }, { tag: 40 });
  await job.send(next, Float32Array.of(rank), { tag: 41 });
  await job.send(next, Uint8Array.of(65), { tag: 42 });
  equal(await job.recvAny({ tag: 40 }), { from: previous, value: { rank: previous } });
  await rejects(job.recvAny({ tag: 41, out: new Float64Array(1) }), MismatchError);
  equal(await job.recvAny({ tag: 41, out: new Float32Array(1) }), { from: previous, value: Float32Array.of(previous) });
  equal(await job.recv(previous, { tag: 42 }), Buffer.from("A"));
}

for (const check of [numbers, values, unchanged, refused, arrays, worlds, sharedState, fromAny, failures])
  await check();
console.log(`${rank} passed`);
