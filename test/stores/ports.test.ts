import { expect, test } from "bun:test";
import { freePort } from "../../src/store/ports.ts";
import { muster, scratch } from "../support/muster.ts";

test("commands that ask at once get different ports of MUSTER_PORTS", async () => {
  // Random choices would collide in nine runs of ten, and a few ports may be busy.
  const env = { MUSTER_PORTS: "29200-29215", MUSTER_RUNTIME_DIR: scratch() };
  const runs = await Promise.all(Array.from({ length: 8 }, () => muster(["port"], { env })));
  for (const { stdout } of runs) expect(Number(stdout)).toBeWithin(29200, 29216);
  expect(new Set(runs.map(({ stdout }) => stdout)).size).toBe(8);
});

test("a port comes again once the range is used up", () => {
  const env = { MUSTER_RUNTIME_DIR: scratch() };
  const ports = Array.from({ length: 6 }, () => freePort({ first: 29220, last: 29222 }, env));
  expect(ports.slice(0, 3).toSorted()).toEqual([29220, 29221, 29222]);
  expect(ports.slice(3)).toEqual(ports.slice(0, 3));
});

test("ports differ without a range too", () => {
  const env = { MUSTER_RUNTIME_DIR: scratch() };
  expect(new Set(Array.from({ length: 500 }, () => freePort(undefined, env))).size).toBe(500);
});

test("a port is found without a runtime directory", () => {
  expect(freePort({ first: 29230, last: 29239 }, { MUSTER_RUNTIME_DIR: "/dev/null" })).toBeWithin(29230, 29240);
});
