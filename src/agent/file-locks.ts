/**
 * Ranks on one host may name the same file. If one wrote what another has yet to read, or two wrote different things, a
 * result would be wrong and nobody would know. So each locks its ranges for the whole call. No rank ends a call before
 * all have begun it, so of two that conflict the second is sure to find the first's lock.
 */
import { lockRange, type Span } from "../native/memory.ts";
import { quote, usageError } from "../util/errors.ts";
import type { Request } from "./request.ts";

/** Ranks that write the very same bytes do not conflict with each other. They lock this far past the file's end. */
const ALIKE_OFFSET = 2 ** 52;

export interface FileUse {
  reads?: Span;
  writes?: Span;
  /** What every rank that names these bytes writes alike. */
  writesAlike?: Span;
}

function tryLock(span: Span | undefined, action: Parameters<typeof lockRange>[3], shift = 0): boolean {
  if (!span?.backing || span.length === 0) return true;
  return lockRange(span.backing.descriptor, span.backing.offset + shift, span.length, action);
}

export function unlockFiles({ reads, writes, writesAlike }: FileUse): void {
  tryLock(reads, "unlock");
  tryLock(writes, "unlock");
  tryLock(writesAlike, "unlock", ALIKE_OFFSET);
}

/** Returns the span that another process is using, if there is one, and then holds no lock. */
export function lockFiles(use: FileUse): Span | undefined {
  const { reads, writes, writesAlike } = use;
  const checks: [Span | undefined, () => boolean][] = [
    [reads, () => tryLock(reads, "shared") && tryLock(reads, "test", ALIKE_OFFSET)],
    [writes, () => tryLock(writes, "exclusive") && tryLock(writes, "test", ALIKE_OFFSET)],
    [writesAlike, () => tryLock(writesAlike, "shared", ALIKE_OFFSET) && tryLock(writesAlike, "test")],
  ];
  const [taken] = checks.find(([, isFree]) => !isFree()) ?? [];
  if (taken) unlockFiles(use);
  return taken;
}

export async function withFiles<Result>(request: Request, use: FileUse, work: () => Promise<Result>): Promise<Result> {
  const path = lockFiles(use)?.backing?.path;
  if (path !== undefined) {
    const isOut = path === request.params.out;
    const advice = `give each rank its own file${isOut || !use.writes ? "" : `, or an ${request.spell("out")}`}`;
    throw usageError(
      `${request.spell(isOut ? "out" : "file")} is ${quote(path)}, which another process is working on; ${advice}`,
    );
  }
  try {
    return await work();
  } finally {
    unlockFiles(use);
  }
}
