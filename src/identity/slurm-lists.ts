/** Slurm's two compressed notations, expanded without `scontrol`. Both are counted before anything is built. */
import { badValue } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";
import type { Setting } from "../util/parse.ts";

/** The longest name that DNS allows. With the limit on names, it bounds the memory of an expansion. */
const HOST_NAME_LENGTH = 253;

interface Range {
  first: number;
  count: number;
  /** Numbers are padded with zeros to this width. */
  width: number;
  longest: number;
}

/** Literal text, or a bracket group. */
type Part = string | Range[];

function parseRanges(group: string, malformed: () => never): Range[] {
  return group.split(",").map((range) => {
    const [, low, high = low] = /^(\d{1,15})(?:-(\d{1,15}))?$/.exec(range.trim()) ?? [];
    if (low === undefined || high === undefined || Number(high) < Number(low)) return malformed();
    const count = Number(high) - Number(low) + 1;
    return { first: Number(low), count, width: low.length, longest: Math.max(low.length, high.length) };
  });
}

function* parsePatterns(text: string, malformed: () => never): Generator<Part[]> {
  const token = /([^[\],\s]+)|\[([^[\]]*)\]|[,\s]+/y;
  let parts: Part[] = [];
  while (token.lastIndex < text.length) {
    const [, literal, group] = token.exec(text) ?? malformed();
    if (literal !== undefined) parts.push(literal);
    else if (group !== undefined) parts.push(parseRanges(group, malformed));
    else if (parts.length > 0) {
      yield parts;
      parts = [];
    }
  }
  if (parts.length > 0) yield parts;
}

function choicesIn(part: Part): number {
  return typeof part === "string" ? 1 : part.reduce((sum, range) => sum + range.count, 0);
}

function longestOf(part: Part): number {
  return typeof part === "string" ? part.length : part.reduce((most, range) => Math.max(most, range.longest), 0);
}

function spellings(part: Part): string[] {
  if (typeof part === "string") return [part];
  return part.flatMap(({ first, count, width }) =>
    Array.from({ length: count }, (_, step) => String(first + step).padStart(width, "0")),
  );
}

function expand(parts: Part[]): string[] {
  let names = [""];
  for (const part of parts) {
    const endings = spellings(part);
    names = names.flatMap((name) => endings.map((ending) => name + ending));
  }
  return names;
}

/** `a,gpu-[08-10,15]` is a, gpu-08, gpu-09, gpu-10, gpu-15. The order and repeats are kept. */
export function expandHostList({ name, text }: Setting): string[] {
  const malformed = (): never => {
    throw badValue(name, text, "a host list such as a,gpu-[08-10,15]");
  };
  const patterns: Part[][] = [];
  let total = 0;
  for (const parts of parsePatterns(text, malformed)) {
    total += parts.reduce((product, part) => product * choicesIn(part), 1);
    if (total > LIMITS.hostListNames) throw badValue(name, text, `a list of at most ${LIMITS.hostListNames} hosts`);
    if (parts.reduce((sum, part) => sum + longestOf(part), 0) > HOST_NAME_LENGTH) {
      throw badValue(name, text, `host names of at most ${HOST_NAME_LENGTH} characters`);
    }
    patterns.push(parts);
  }
  return total === 0 ? malformed() : patterns.flatMap(expand);
}

/** `2(x3),1` is 2, 2, 2, 1: the number of tasks on each node. */
export function expandTaskCounts({ name, text }: Setting): number[] {
  const counts: number[] = [];
  for (const run of text.split(",")) {
    const [, tasks, nodes = "1"] = /^(\d{1,15})(?:\(x(0*[1-9]\d*)\))?$/.exec(run.trim()) ?? [];
    if (tasks === undefined) throw badValue(name, text, "task counts such as 2(x3),1");
    if (counts.length + Number(nodes) > LIMITS.hostListNames) {
      throw badValue(name, text, `counts for at most ${LIMITS.hostListNames} nodes`);
    }
    for (let node = 0; node < Number(nodes); node++) counts.push(Number(tasks));
  }
  return counts;
}
