/** The root's items, from a file or standard input. */
import { closeSync, openSync } from "node:fs";
import { quote, systemError, usageError } from "../util/errors.ts";
import { escapeBytes, systemPath } from "../util/path-bytes.ts";
import { type Input, readInputLines, STANDARD_INPUT } from "./input-lines.ts";

/** Linux takes no longer argument or variable, and MUSTER_ITEM has its name too. */
const LONGEST_ITEM_BYTES = 2 ** 17 - "MUSTER_ITEM=\0".length;

function open(path: string | undefined): Input {
  if (path === undefined || path === "-") return STANDARD_INPUT;
  const name = `the items file ${quote(path)}`;
  try {
    return { descriptor: openSync(systemPath(path), "r"), name };
  } catch (cause) {
    throw systemError(`cannot read ${name}`, cause);
  }
}

function toJson(item: string): string {
  if (item.includes("\0"))
    throw usageError(`the item ${quote(item)} holds a zero byte; if those end the items, give -0`);
  if (item.length <= LONGEST_ITEM_BYTES) return JSON.stringify(escapeBytes(item));
  throw usageError(`the item ${quote(item)} has ${item.length} bytes; a command can take ${LONGEST_ITEM_BYTES}`);
}

/** Batches of items, with a line of JSON for each. */
export function* readItems(path: string | undefined, areZeroEnded: boolean): Generator<Buffer> {
  const input = open(path);
  try {
    const { count, slice } = readInputLines(areZeroEnded, input);
    for (const items of slice(0, count)) yield Buffer.from(items.map(toJson).join("\n"));
  } finally {
    if (input !== STANDARD_INPUT) closeSync(input.descriptor);
  }
}
