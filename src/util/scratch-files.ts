/** muster's own short-lived files, such as the drafts and markers that it keeps beside a user's. */
import { rmSync } from "node:fs";
import { randomHex } from "./random.ts";

export function scratchName(hex = randomHex(8)): string {
  return `.muster-${hex}`;
}

export function isScratchName(name: string): boolean {
  return /^\.muster-[0-9a-f]{16}$/.test(name);
}

/** For clearing up after a call or an agent, where an error would have nobody to go to and would stop the rest. */
export function removeQuietly(path: string | Buffer): void {
  try {
    rmSync(path, { force: true });
  } catch {
    // Its directory has become unreachable or read-only.
  }
}
