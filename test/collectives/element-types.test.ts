import { expect, test } from "bun:test";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { startAgents } from "../support/job.ts";
import { scratch } from "../support/muster.ts";
import { command, expectRefusal, printed } from "./support.ts";

function npy(descr, shape, data) {
  const text = `{'descr': ${descr}, 'fortran_order': False, 'shape': (${shape}), }`.padEnd(181);
  return Buffer.concat([Buffer.from(`\x93NUMPY\x01\0\xb6\0${text}\n`, "latin1"), Buffer.from(data)]);
}

function saved(contents) {
  const path = join(scratch(), "array.npy");
  writeFileSync(path, contents);
  return path;
}

function parts(path) {
  const bytes = readFileSync(path);
  const end = 10 + bytes.readUInt16LE(8);
  return [bytes.toString("latin1", 10, end).trim(), bytes.toString("latin1", end)];
}

test.each([
  ["'<u2'", 2],
  ["'>f8'", 8],
  ["'<U3'", 12],
  ["'|S5'", 5],
  ["'<M8[ns]'", 8],
  ["[('id', '<i4'), ('it\\'s (x)', [('a', '|u1', (2, 3)), ('', '|V2')])]", 12],
])("arrays of %s are gathered and scattered with their type", async (descr, width) => {
  await using agents = await startAgents(2);
  const header = (shape) => `{'descr': ${descr}, 'fortran_order': False, 'shape': (${shape}), }`;
  const inputs = [npy(descr, "1, 2", "a".repeat(2 * width)), npy(descr, "3, 2", "b".repeat(6 * width))].map(saved);
  const [wholes, halves] = [0, 1].map(() => inputs.map(() => join(scratch(), "out.npy")));
  await printed(agents, (rank) => ["allgather", "--file", inputs[rank], "--out", wholes[rank]]);
  expect(parts(wholes[1])).toEqual([header("4, 2"), "a".repeat(2 * width) + "b".repeat(6 * width)]);
  await printed(agents, (rank) => ["scatter", ...(rank ? [] : ["--file", wholes[0]]), "--out", halves[rank]]);
  expect(parts(halves[1])).toEqual([header("2, 2"), "b".repeat(4 * width)]);
});

test("such arrays are not reduced, nor joined with another type, and objects are not moved", async () => {
  await using agents = await startAgents(2);
  const [big, text] = ["'>i4'", "'<U1'"].map((descr) => saved(npy(descr, "1,", "1234")));
  expectRefusal(await command(agents[0], ["allreduce", "--file", big]), "'>i4'");
  expectRefusal(await command(agents[0], ["allgather", "--file", saved(npy("'|O'", "1,", "12345678"))]), "fixed size");
  for (const result of await Promise.all(
    [big, text].map((file, rank) => command(agents[rank], ["allgather", "--file", file])),
  )) {
    expectRefusal(result, "allgather of '>i4', but", 5);
  }
});
