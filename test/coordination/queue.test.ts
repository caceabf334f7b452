import { expect, test } from "bun:test";
import { simulateQueues } from "./queue-simulator.ts";

test("in 150 histories every item is done or has failed, and none runs again without a loss", () => {
  const { ended, lostTasks } = simulateQueues(150);
  expect(ended).toBeGreaterThan(50);
  expect(lostTasks).toBeGreaterThan(5);
});

test("the simulator notices a queue that forgets a lost rank's tasks", () => {
  const plant = ({ queues }) => Object.assign(queues, { lose() {} });
  expect(() => simulateQueues(150, plant)).toThrow("stands still");
});
