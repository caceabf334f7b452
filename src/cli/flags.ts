import { quote, usageError } from "../util/errors.ts";
import { type Flags, parseBoolean } from "../util/parse.ts";
import { didYouMean } from "../util/suggest.ts";

export interface FlagSpec {
  /** The long name, with dashes. Users may write underscores. */
  name: string;
  /** The placeholder in help, such as `PATH`. A flag without one is a switch, which also takes `=false`. */
  value?: string;
  help: string;
  /** Other long names, and single letters for `-n`. */
  aliases?: readonly string[];
  /** It may be given several times. Its values are then joined by zero bytes, which no argument holds. */
  repeats?: boolean;
  /** The other program that it comes from, such as torchrun. Help lists such a flag only in that program's topic. */
  origin?: string;
}

export function flagsFrom(origin: string, specs: readonly FlagSpec[]): FlagSpec[] {
  return specs.map((spec) => ({ ...spec, origin }));
}

export interface CommandLine {
  flags: Flags;
  operands: string[];
}

const NEGATIVE_NUMBER = /^-(\d|\.\d|inf(inity)?$|nan$)/i;

function isOperand(word: string, specs: readonly FlagSpec[]): boolean {
  if (word === "-0" && specs.some(({ aliases }) => aliases?.includes("0"))) return false;
  return !word.startsWith("-") || word === "-" || NEGATIVE_NUMBER.test(word);
}

function findSpec(written: string, specs: readonly FlagSpec[], advice: string): FlagSpec {
  const name = written.replace(/^--?/, "").replaceAll("_", "-");
  const spec = specs.find((candidate) => candidate.name === name || candidate.aliases?.includes(name));
  if (spec) return spec;
  const known = specs.map((candidate) => `--${candidate.name}`);
  const shortened = known.findLast((flag) => `--${name}`.startsWith(flag));
  const hint = didYouMean(`--${name}`, known) || (shortened && `; did you mean ${shortened}?`) || `; ${advice}`;
  throw usageError(`unknown flag ${quote(written)}${hint}`);
}

/** `--name=value` and `-n4` carry their value with them. */
function splitFlag(word: string): [written: string, attached: string | undefined] {
  const match = /^(-[a-zA-Z])(\d.*)$/.exec(word) ?? /^([^=]+)=(.*)$/s.exec(word);
  return match ? [match[1] ?? word, match[2]] : [word, undefined];
}

/**
 * With `stopAtOperand`, everything from the first operand on is left as it is, for the program that it names.
 * `advice` is for an unknown flag that is like none of these.
 */
export function parseCommandLine(
  words: readonly string[],
  specs: readonly FlagSpec[],
  stopAtOperand = false,
  advice = "a value that starts with a dash goes after --",
): CommandLine {
  const flags: Record<string, string> = {};
  const operands: string[] = [];
  for (let index = 0; index < words.length; index++) {
    const word = words[index] ?? "";
    if (word === "--") return { flags, operands: operands.concat(words.slice(index + 1)) };
    if (isOperand(word, specs)) {
      if (stopAtOperand) return { flags, operands: words.slice(index) };
      operands.push(word);
      continue;
    }
    const [written, attached] = splitFlag(word);
    const spec = findSpec(written, specs, advice);
    if (spec.value === undefined) {
      flags[spec.name] = String(attached === undefined || parseBoolean({ name: written, text: attached }));
      continue;
    }
    const value = attached ?? words[++index];
    if (value === undefined) throw usageError(`${written} needs a value: ${written} ${spec.value}`);
    flags[spec.name] = spec.repeats && spec.name in flags ? `${flags[spec.name]}\0${value}` : value;
  }
  return { flags, operands };
}
