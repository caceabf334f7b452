import type { Stats } from "node:fs";

/** Another user could have made a directory first, to plant a socket in it. `found` must come from lstat. */
export function isPrivateDirectory(found: Stats): boolean {
  return found.isDirectory() && found.uid === process.geteuid?.() && (found.mode & 0o077) === 0;
}
