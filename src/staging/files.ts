/**
 * The file system as staging uses it. A path is a string with one character for each byte, since names need not be
 * UTF-8. Calls are asynchronous, because one call to a network file system can take seconds.
 */
import type { FileHandle } from "node:fs/promises";
import { errorCode, MusterError, systemError } from "../util/errors.ts";
import { systemPath } from "../util/path-bytes.ts";

/** Enough to hide a file server's latency, and few enough descriptors for any limit. */
const CONCURRENCY = 16;

export function toPath(text: string): string {
  return Buffer.from(systemPath(text)).toString("latin1");
}

export function raw(path: string): Buffer {
  return Buffer.from(path, "latin1");
}

/** Whole, because its end is what tells it from its neighbours, and escaped. */
export function show(path: string): string {
  return JSON.stringify(raw(path).toString());
}

export function parentOf(path: string): string {
  return path.slice(0, path.lastIndexOf("/"));
}

/** Words a system call's failure as "cannot `verb` `path`". */
export async function attempt<Result>(verb: string, path: string, work: () => Promise<Result>): Promise<Result> {
  try {
    return await work();
  } catch (cause) {
    throw cause instanceof MusterError ? cause : systemError(`cannot ${verb} ${show(path)}`, cause);
  }
}

export function unlessMissing(cause: unknown): undefined {
  if (errorCode(cause) !== "ENOENT") throw cause;
}

/** Resolves to the number of bytes read, which falls short only at the end of the file. */
export async function readFully(file: FileHandle, into: Buffer, position: number): Promise<number> {
  let done = 0;
  while (done < into.length) {
    const { bytesRead } = await file.read(into, done, into.length - done, position + done);
    if (bytesRead === 0) break;
    done += bytesRead;
  }
  return done;
}

/** Like Promise.all, but nothing is still at work when it rejects, so its caller may free what they used. */
export async function together(
  tasks: readonly (Promise<unknown> | undefined)[],
  onFailure?: () => void,
): Promise<void> {
  const causes: unknown[] = [];
  const note = (cause: unknown): void => {
    causes.push(cause);
    onFailure?.();
  };
  await Promise.all(tasks.map((task) => task?.catch(note)));
  if (causes.length > 0) throw causes[0];
}

export function inParallel<Item>(
  items: readonly Item[],
  work: (item: Item, index: number) => Promise<void>,
): Promise<void> {
  let next = 0;
  const worker = async (): Promise<void> => {
    while (next < items.length) await work(items[next] as Item, next++);
  };
  return together(Array.from({ length: Math.min(CONCURRENCY, items.length) }, worker), () => {
    next = items.length;
  });
}
