import { expect, test } from "bun:test";
import { simulateMany } from "./simulator.ts";

test("in 1,500 histories there are never two worlds from one, and one forms whenever the rule allows", () => {
  const { formed, unformed } = simulateMany(1500);
  expect(formed).toBeGreaterThan(750);
  expect(unformed).toBeGreaterThan(30);
});

const counts = (size, losses) => {
  const silent = [...losses.values()].filter((hasEnded) => !hasEnded).length;
  return [size - losses.size, silent];
};

test("the simulator notices a tie that both sides win", () => {
  const quorumRule = (size, losses) => counts(size, losses)[0] >= counts(size, losses)[1];
  expect(() => simulateMany(1500, { quorumRule })).toThrow("two worlds from one");
});

test("the simulator notices a tie that neither side wins", () => {
  const quorumRule = (size, losses) => counts(size, losses)[0] > counts(size, losses)[1];
  expect(() => simulateMany(1500, { quorumRule })).toThrow("no world, though the rule allows one");
});

test("the simulator notices a member that is left out without being told", () => {
  expect(() => simulateMany(1500, { tellsExcluded: false })).toThrow("two worlds from one");
});
