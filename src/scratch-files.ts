/** The files that muster keeps beside a user's for a moment: drafts and markers. */
import { rmSync } from "node:fs";
import { randomHex } from "./random.ts";

export function scratchName(hex = randomHex(8)): string {
  return `.muster-${hex}`;
}

export function isScratchName(name: string): boolean {
  return /^\.muster-[0-9a-f]{16}$/.test(name);
}

/** Never fails, since it runs after a call has ended, where an error would have nobody to go to. */
export function removeScratch(path: string | Buffer): void {
  try {
    rmSync(path, { force: true });
  } catch {
    // Its directory has become unreachable or read-only.
  }
}
