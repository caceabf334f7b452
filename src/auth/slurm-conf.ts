/** A Slurm cluster may name MUNGE's socket in its configuration. */
import { readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";

/** Where packages put it, and where a node without one keeps the controller's copy. */
const USUAL_PATHS = ["/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf"];

/** Without comments, and with the included files' lines in place. */
function readLines(path: string, seen: Set<string>): string[] {
  if (seen.has(path)) return [];
  seen.add(path);
  let text: string;
  try {
    text = readFileSync(path, "utf8");
  } catch {
    return [];
  }
  const lines = text
    .replace(/#.*/g, "")
    .replace(/\\\s*\n/g, "")
    .split("\n");
  return lines.flatMap((line) => {
    const included = /^\s*include\s+(\S+)/i.exec(line)?.[1];
    return included ? readLines(resolve(dirname(path), included), seen) : line;
  });
}

/** `AuthInfo` is a list of options with `socket=PATH` among them, or in its old form just the path. */
export function slurmMungeSocket(configuration: string | undefined): string | undefined {
  for (const path of configuration ? [configuration] : USUAL_PATHS) {
    const settings = readLines(path, new Set()).flatMap((line) => [
      ...line.matchAll(/\bAuthInfo\s*=\s*("[^"]*"|\S+)/gi),
    ]);
    const options = settings.at(-1)?.[1]?.replaceAll('"', "");
    if (options) return /(?:^|,)socket=([^,]+)/.exec(options)?.[1] ?? /^\/[^=]*$/.exec(options)?.[0];
  }
  return undefined;
}
