/** Numbers that this user's processes on one host draw in turn, so that no two get the same one. */
import { appendFileSync, closeSync, fstatSync, openSync, readSync } from "node:fs";
import { join } from "node:path";
import type { Environment } from "../util/parse.ts";
import { runtimeDirectory } from "../util/runtime-directory.ts";

const MARK_BYTES = 8;

/** Appending is atomic, so the place where a random mark lands in the file is this caller's alone. */
function draw(file: number): number {
  const before = fstatSync(file).size;
  const mark = crypto.getRandomValues(Buffer.alloc(MARK_BYTES));
  appendFileSync(file, mark);
  const { size, ino } = fstatSync(file);
  const added = Buffer.alloc(size - before);
  readSync(file, added, 0, added.length, before);
  // Other users and containers have files of their own, and should start elsewhere.
  return Bun.hash.crc32(`${ino}`) + Math.floor((before + added.indexOf(mark)) / MARK_BYTES);
}

/** One more than the last that was drawn under this name; undefined if the runtime directory cannot be written. */
export function nextTurn(name: string, env: Environment): number | undefined {
  let file: number | undefined;
  try {
    file = openSync(join(runtimeDirectory(env), name), "a+", 0o600);
    return draw(file);
  } catch {
    return undefined;
  } finally {
    if (file !== undefined) closeSync(file);
  }
}
