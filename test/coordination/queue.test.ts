import { expect, test } from "bun:test";
import { itemLine } from "../../src/coordination/item-list.ts";
import { Queue } from "../../src/coordination/queue.ts";
import { simulateQueues } from "./queue-simulator.ts";

test("in 300 histories every item is done or has failed, and none runs again without a loss", () => {
  const { ended, lostTasks, lostOutputs } = simulateQueues(300);
  expect(ended).toBeGreaterThan(50);
  expect(lostTasks).toBeGreaterThan(5);
  expect(lostOutputs).toBeGreaterThan(0);
});

test("the simulator notices a queue that forgets a lost rank's tasks", () => {
  const plant = ({ queues }) => Object.assign(queues, { lose() {} });
  expect(() => simulateQueues(150, plant)).toThrow("stands still");
});

/** A queue of one rank, which has asked for two tasks. */
function started(count) {
  const [queue, tasks] = [new Queue(0, [0]), []];
  const apply = (step) => queue.apply(0, step, ({ task }) => task && tasks.push(task));
  const text = Array.from({ length: count }, (_, index) => itemLine({ index, occurrence: 1, json: "0" })).join("");
  apply({ step: "join", host: "", root: 0, keepsOrder: true });
  apply({ step: "list", text, count });
  apply({ step: "start", at: 0, rules: { skipped: 0, retries: 0, halts: false } });
  apply({ step: "next", at: 0 });
  apply({ step: "next", at: 0 });
  const finish = ({ ticket }, bytes) =>
    apply({ step: "next", at: 0, result: { ticket, status: 0, output: { bytes, keeper: 0 } } });
  return { queue, tasks, apply, finish };
}

test("tasks run ahead of a slow task by 100,000 outputs, and of a slow reader by 64 MiB", () => {
  const { queue, tasks, apply, finish } = started(100_010);
  while (tasks.length > 1) finish(tasks.pop(), 2 ** 26);
  expect(queue.done).toBe(100_000);
  finish(tasks.pop(), 1);
  const printed = [...queue.unprinted.turns.keys()];
  apply({ step: "mark", recorded: 0, printed: printed.slice(0, -1) });
  expect(tasks.length).toBe(0);
  apply({ step: "mark", recorded: 0, printed: printed.slice(-1) });
  expect(tasks.length).toBe(2);
});

test("a queue does not close on a failure that its reporter has yet to show", () => {
  const { queue, apply } = started(0);
  apply({ step: "fail", failure: { kind: "system", message: "late" } });
  apply({ step: "close", hasFailure: false });
  expect(queue.isOver).toBe(false);
  apply({ step: "close", hasFailure: true });
  expect(queue.isOver).toBe(true);
});

test.each([
  ["at once, on one host", ["a", "a", "a"], [[0, 1]]],
  ["one after the other, with their host", ["a", "a", "b"], [[0], [1]]],
])("an item that ran once does not fail when two ranks are lost %s", (_, hosts, batches) => {
  const [queue, takers] = [new Queue(0, [0, 1, 2]), []];
  const emit = ({ task, rank }) => task && takers.push(rank);
  for (const [rank, host] of hosts.entries())
    queue.apply(rank, { step: "join", host, root: 2, keepsOrder: false }, emit);
  queue.apply(2, { step: "list", text: itemLine({ index: 0, occurrence: 1, json: "0" }), count: 1 }, emit);
  queue.apply(2, { step: "start", at: 0, rules: { skipped: 0, retries: 0, halts: false } }, emit);
  for (const rank of hosts.keys()) queue.apply(rank, { step: "next", at: 0 }, emit);
  for (const lost of batches) queue.lose(lost, emit);
  expect({ takers, failed: queue.failed }).toEqual({ takers: [0, 2], failed: 0 });
});
