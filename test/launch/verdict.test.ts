import { expect, test } from "bun:test";
import type { Fault } from "../../src/launch/blame.ts";
import { judge } from "../../src/launch/verdict.ts";

const ARRIVAL: Fault = { account: "arrival", status: 0, at: -1000, isArrival: true };
const SIGNAL: Fault = { account: "signal", status: 143, at: -900, final: true, isSignal: true };

function failure(at: number): Fault {
  return { account: "failure", status: 1, at };
}

test.each([
  ["an arrival as the last ranks end restarts nothing", [ARRIVAL], true, undefined],
  [
    "a rank that fails as the others are stopped for an arrival uses no restart",
    [ARRIVAL, failure(-990)],
    false,
    ARRIVAL,
  ],
  ["one that had failed before does", [ARRIVAL, failure(-2000)], false, { ...failure(-2000), final: false }],
  ["so does a signalled node, which does not end the job", [ARRIVAL, SIGNAL], false, { ...SIGNAL, final: false }],
])("in an elastic job, %s", (_, faults, hasSucceeded, expected) => {
  expect(judge([{ faults, hasSucceeded }], true)).toEqual(expected);
});
