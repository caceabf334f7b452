/** Runs the user's program as the shell would have: with the same arguments, descriptors, limits and signals. */
import { readdirSync, readlinkSync } from "node:fs";
import { constants } from "node:os";
import { systemReason } from "../util/errors.ts";
import { withUmask } from "../util/file-context.ts";
import { RESTORER, wasIgnored } from "../util/starting-context.ts";
import { shellQuote } from "../util/wording.ts";
import { operandBytes } from "./arguments.ts";
import { warn } from "./output.ts";

export type Descriptors = ["inherit", "inherit", "inherit", ...(number | "ignore")[]];

/** Such as that of `<(…)`. Call before opening any: the runtime marks them all close-on-exec, just like its own. */
export function inheritedDescriptors(): Descriptors {
  const further: number[] = [];
  for (const name of attempt(() => readdirSync("/proc/self/fd")) ?? []) {
    const target = Number(name) > 2 ? attempt(() => readlinkSync(`/proc/self/fd/${name}`)) : undefined;
    if (target && !target.startsWith("anon_inode:")) further[Number(name) - 3] = Number(name);
  }
  return ["inherit", "inherit", "inherit", ...Array.from(further, (descriptor) => descriptor ?? ("ignore" as const))];
}

function attempt<Result>(read: () => Result): Result | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** The runtime can pass only UTF-8. Each word is quoted, then escaped for %b. */
function throughShell(argv: string[]): string[] {
  const octal = (byte: string): string => `\\0${byte.charCodeAt(0).toString(8)}`;
  const words = operandBytes(argv).map((word) => shellQuote(word).replace(/[\\\x80-\xff]/g, octal));
  return ["/bin/sh", "-c", `eval "exec $(printf '%b ' "$@")"`, "muster", ...words];
}

function spawn(argv: string[], stdio: Descriptors, argv0: string): Bun.Subprocess {
  const words = argv.some((word) => word.includes("\uFFFD")) ? throughShell(argv) : argv;
  return withUmask(undefined, () => Bun.spawn([process.execPath, ...words], { argv0, stdio }));
}

/** Resolves to the status as a shell would report it. */
export async function runProgram(
  argv: string[],
  descriptors: Descriptors,
  { endsWithThis, onStart }: { endsWithThis?: boolean; onStart?(pid: number): void } = {},
): Promise<number> {
  try {
    const child = spawn(argv, descriptors, endsWithThis ? `${RESTORER}:${process.pid}` : RESTORER);
    onStart?.(child.pid);
    const signals = (["SIGTERM", "SIGINT", "SIGHUP"] as const).filter((name) => !wasIgnored(constants.signals[name]));
    const passOn = (signal: NodeJS.Signals): void => child.kill(signal);
    for (const signal of signals) process.on(signal, passOn);
    const status = await child.exited;
    // The command may go on to wait for other ranks, and a signal must end that.
    for (const signal of signals) process.off(signal, passOn);
    return status;
  } catch (cause) {
    warn(`cannot run ${argv[0]}: ${systemReason(cause)}`);
    return 126;
  }
}
