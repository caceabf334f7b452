/** The paths that a command is given. The runtime replaces bytes that are not UTF-8, which would name another file. */
import { badValue } from "../util/errors.ts";
import { fs } from "../util/lazy-fs.ts";
import type { Environment, Flags } from "../util/parse.ts";
import { escapeBytes } from "../util/path-bytes.ts";
import { operandBytes } from "./arguments.ts";

const REPLACEMENT = "\uFFFD";

const EXACT_FLAGS = ["file", "out", "into", "record-start", "items", "log"];

/** muster's own files go in these, under names that are passed on as text. */
const TEXT_FLAGS = ["rendezvous", "log-dir"];
const TEXT_VARIABLES = ["MUSTER_RENDEZVOUS", "MUSTER_RUNTIME_DIR", "MUSTER_SOCKET", "MUSTER_TOKEN_FILE"];

function workingDirectory(): string {
  const named = process.cwd();
  return named.includes(REPLACEMENT) ? escapeBytes(fs().readlinkSync("/proc/self/cwd", "latin1")) : named;
}

function refuseBytes(name: string, path: string): void {
  const whole = /^[/~]|:/.test(path) ? path : `${workingDirectory()}/${path}`;
  if (!whole.isWellFormed()) throw badValue(name, whole, "a path that is UTF-8");
}

function exactVariable(name: string, value: string): string {
  if (!value.includes(REPLACEMENT)) return value;
  const variables = fs().readFileSync("/proc/self/environ", "latin1").split("\0");
  return escapeBytes(variables.find((each) => each.startsWith(`${name}=`))?.slice(name.length + 1) ?? "");
}

/** The flags of a command line, with the very bytes of those that name users' data. Other paths must be UTF-8. */
export function withExactPaths(
  flags: Flags,
  env: Environment,
  words: string[],
  parse: (words: string[]) => Flags,
): Flags {
  const isDamaged = words.some((word) => word.includes(REPLACEMENT));
  const exact = isDamaged ? parse(operandBytes(words).map(escapeBytes)) : flags;
  for (const name of TEXT_FLAGS) if (exact[name]) refuseBytes(`--${name}`, exact[name]);
  for (const name of TEXT_VARIABLES) if (env[name]) refuseBytes(name, exactVariable(name, env[name]));
  const paths = Object.entries(exact).filter(([name]) => EXACT_FLAGS.includes(name));
  return { ...flags, ...Object.fromEntries(paths) };
}

/** The agent has another working directory and other descriptors. `..` is left for the kernel, which knows of links. */
export function pathForAgent(path: string): string {
  const own = `/proc/${process.pid}/`;
  return (path.startsWith("/") ? path : `${workingDirectory()}/${path}`)
    .replace(/^\/dev\/stdin$/, `${own}fd/0`)
    .replace(/^\/dev\/fd\//, `${own}fd/`)
    .replace(/^\/proc\/(thread-)?self\//, own);
}
