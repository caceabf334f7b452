import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { MUSTER, scratch, start } from "../support/muster.ts";

export const STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"];
export const SOURCES = ["main", "collectives", "messages", "worlds", "failures"].map(
  (name) => `${import.meta.dir}/c-${name}.c`,
);

/** What a program prints. A failure throws with its output. */
export async function outputOf(argv, options) {
  const { status, stdout, stderr } = await start(argv, options).done;
  if (status !== 0) throw new Error(`status ${status} from ${argv.join(" ")}:\n${stdout}${stderr}`);
  return stdout;
}

/** A directory with muster.h and libmuster.so, as the binary gives them. */
export async function headerDirectory() {
  const directory = scratch();
  writeFileSync(join(directory, "muster.h"), await outputOf([MUSTER, "client", "c"]));
  await outputOf([MUSTER, "client", "library", join(directory, "libmuster.so")]);
  return directory;
}

/** Compiles the program that runs the checks of c-*.c by name, with the header alone or against the library. */
export async function compileChecks({ usesLibrary = false } = {}) {
  const cwd = await headerDirectory();
  const linking = usesLibrary ? ["-DMUSTER_DECLARATIONS_ONLY", "-L.", "-lmuster", `-Wl,-rpath,${cwd}`] : ["-ldl"];
  const flags = ["-std=c99", "-D_GNU_SOURCE", ...STRICT, "-I.", ...linking, "-lpthread"];
  await outputOf(["cc", ...SOURCES, ...flags, "-o", "checks"], { cwd });
  return join(cwd, "checks");
}

/** The checks that need no more than a moment, in any world of up to 8 ranks, and the further ones for 2 or more. */
export const CALLS = [
  ...["collectives", "types", "requests", "bad_arguments", "messages", "recv_any", "too_little_capacity", "cancel"],
  ...["recv_timeout", "threads", "split", "closed", "forks", "no_handlers", "signals"],
];
export const FAILURES = [
  "mismatches",
  "aborts",
  "unwatched_timeout",
  "closed_inside_collective",
  "killed_callers",
  "regroup",
];

export const passed = (size) => Array.from({ length: size }, (_, rank) => `${rank} passed`);
