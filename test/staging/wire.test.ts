/** What crosses the wire, seen and tampered with between two ranks of this process. */
import { expect, test } from "bun:test";
import { readdirSync } from "node:fs";
import { OP_ALLREDUCE, OP_BROADCAST } from "../../src/native/bindings.ts";
import { Arena } from "../../src/native/memory.ts";
import { stage } from "../../src/staging/stage.ts";
import { scratch } from "../support/muster.ts";
import { inodes, MIB, noise, picture, plant } from "./support.ts";

/** Stages from rank 0 to rank 1 of another host. `onBroadcast` sees each of the bytes that rank 1 is about to get. */
async function stageAcross(source, destination, onBroadcast = () => {}) {
  const world = { peers: [{ hostId: "a" }, { hostId: "b" }] };
  const failure = Promise.withResolvers();
  failure.promise.catch(() => {});
  let waiting = undefined as unknown;
  const step = (rank, call) => {
    if (!waiting) {
      waiting = { call, ...Promise.withResolvers() };
      return Promise.race([waiting.promise, failure.promise]);
    }
    const [root, other] = rank === 0 ? [call, waiting.call] : [waiting.call, call];
    const given = root.input?.bytes();
    const taken = (other.room?.(given.length) ?? other.output)?.bytes();
    if (call.operation === OP_ALLREDUCE) for (const at of given.keys()) given[at] = Math.max(given[at], taken[at]);
    given?.copy(taken);
    if (call.operation === OP_BROADCAST) onBroadcast(taken);
    waiting.resolve({ form: root.form });
    waiting = undefined;
    return { form: root.form };
  };
  const arena = new Arena();
  const ranks = [{ source }, { destination }].map((paths, rank) => {
    const call = { world, rank, size: 2, step: async (each) => step(rank, each), wait: (promise) => promise };
    return stage(call, { root: 0, arena, ...paths }).catch(failure.reject);
  });
  await Promise.all(ranks);
  arena.release();
  return Promise.race([failure.promise, undefined]);
}

test("small files travel together, and identical ones not at all", async () => {
  const [source, copy] = [scratch(), scratch()];
  plant(source, Object.fromEntries(Array.from({ length: 50 }, (_, index) => [index, noise(20_000)])));
  const largeSizes = async () => {
    const sizes = [];
    await stageAcross(source, copy, (bytes) => sizes.push(bytes.length));
    expect(picture(copy)).toEqual(picture(source));
    return sizes.filter((size) => size > 10_000);
  };
  expect(await largeSizes()).toEqual([1_000_008]);
  expect(await largeSizes()).toEqual([]);
  plant(copy, { 7: noise(20_000) });
  expect(await largeSizes()).toEqual([20_008]);
});

test("one wrong bit in a later batch keeps the file from appearing", async () => {
  const [source, copy] = [scratch(), scratch()];
  plant(source, { data: noise(9 * MIB) });
  const damage = (bytes) => {
    if (bytes.length === MIB + 8) bytes[12345] ^= 1;
  };
  await expect(stageAcross(source, copy, damage)).rejects.toThrow(`"${copy}/data" was damaged`);
  expect(readdirSync(copy)).toEqual([]);
});

test.each(["/../escape", "/x/../../e", "//////////", "-neighbour"])("the listed name %s is refused", async (name) => {
  const [source, parent] = [scratch(), scratch()];
  plant(source, { innocuous: "data" });
  const rename = (bytes) => bytes.includes("/innocuous") && bytes.write(name, bytes.indexOf("/innocuous"));
  await expect(stageAcross(source, `${parent}/copy`, rename)).rejects.toThrow("which is not inside");
  expect(Object.keys(picture(parent))).toEqual(["", "/copy"]);
});

test("another host that shares the root's path neither compares nor writes", async () => {
  const source = scratch();
  plant(source, { a: "a", b: "b", c: "c", d: "d", e: "e", f: "f", g: "g" });
  const [before, sizes] = [inodes(source), []];
  await stageAcross(source, source, (bytes) => sizes.push(bytes.length));
  expect(inodes(source)).toEqual(before);
  expect(sizes).not.toContain(7 * 8);
});
