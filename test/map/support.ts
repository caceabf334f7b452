/** What the tests of `muster map` share. */
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { track } from "../failures/processes.ts";
import { until } from "../support/muster.ts";

export const HEADER = '{"muster":"map-log","version":1}';

export function numbers(count) {
  return Array.from({ length: count }, (_, index) => `${index}`);
}

export function asLines(items) {
  return items.map((item) => `${item}\n`).join("");
}

/** The whole lines of a file, or none if it is not there. */
export function linesOf(...path) {
  const file = join(...path);
  return existsSync(file) ? readFileSync(file, "utf8").split("\n").slice(0, -1) : [];
}

export function attemptsIn(...path) {
  return linesOf(...path)
    .slice(1)
    .map((line) => JSON.parse(line));
}

export function doneIn(...path) {
  return attemptsIn(...path)
    .filter(({ status }) => status === 0)
    .map(({ item }) => item);
}

/** A task that starts a process in its own group and one that detaches itself, notes all three in `pids`, and waits. */
export const FAMILY = `sleep 600 & near=$!; (setsid sleep 600 & echo $$ $near $! >>pids); wait`;

/** The processes of so many such tasks, once they have started. */
export async function families(directory, count) {
  await until(() => linesOf(directory, "pids").length >= count);
  return linesOf(directory, "pids").flatMap((line) => line.split(" ").map(track));
}
