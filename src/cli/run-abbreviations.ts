/** Python's argparse takes any beginning of a long flag that fits only one, so job scripts hold such as `--nnode`. */
import { CALL_FLAGS, JOB_FLAGS } from "./command.ts";
import type { FlagSpec } from "./flags.ts";
import { FALSE, PARSERS, RUN_FLAGS } from "./run-flags.ts";

function namesOf({ name, aliases = [] }: FlagSpec): string[] {
  return [name, ...aliases];
}

function completeIn(parser: readonly string[], beginning: string): string | undefined {
  const fitting = parser.filter((name) => name.startsWith(beginning));
  return fitting.length === 1 ? fitting[0] : undefined;
}

function withDashes(written: string): string {
  return written.replaceAll("_", "-");
}

/** Undefined also where torchrun and Paddle would read it differently. */
function complete(written: string): string | undefined {
  const beginning = withDashes(written);
  const [torchrun, paddle] = [completeIn(PARSERS.torchrun, beginning), completeIn(PARSERS.paddle, beginning)];
  if (torchrun && paddle) {
    // Paddle spells with underscores only. Where its flag begins torchrun's, the two mean the same.
    if (written.includes("-") || torchrun.startsWith(paddle)) return torchrun;
    // torchrun has both spellings, so it finds a beginning ambiguous that stops before they part.
    return written.includes("_") ? undefined : paddle;
  }
  if (torchrun ?? paddle) return torchrun ?? paddle;
  const reachesOlder = !PARSERS.paddle.some((name) => name.startsWith(beginning));
  return reachesOlder ? completeIn(PARSERS.olderPaddle, beginning) : undefined;
}

/** The flags of `run`, with the abbreviations among these words as further aliases. A whole name always wins. */
export function runFlagsFor(words: readonly string[]): FlagSpec[] {
  const whole = new Set([...RUN_FLAGS, ...CALL_FLAGS, ...JOB_FLAGS].flatMap(namesOf));
  const written = words.flatMap((word) => /^--([\w-]+)/.exec(word)?.[1] ?? []);
  const byMeaning = Map.groupBy(
    written.filter((name) => !whole.has(withDashes(name))),
    complete,
  );
  // It is a switch to muster, but Paddle wants a value after it.
  const legacyIsOff = words.some(
    (word, index) =>
      word.startsWith("--") && complete(word.slice(2)) === "legacy" && FALSE.test(words[index + 1] ?? ""),
  );
  return RUN_FLAGS.map((spec) => ({
    ...spec,
    ...(spec.name === "legacy" && legacyIsOff && { value: "BOOL" }),
    aliases: [...(spec.aliases ?? []), ...namesOf(spec).flatMap((name) => byMeaning.get(name)?.map(withDashes) ?? [])],
  }));
}
