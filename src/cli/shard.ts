import { resolveRole } from "../identity/role.ts";
import { shardOf } from "../identity/shard.ts";
import { requireWholeJob } from "../identity/worlds.ts";
import { systemError, usageError } from "../util/errors.ts";
import { nonBlankLines, textOrBase64 } from "../values/text.ts";
import { operandBytes } from "./arguments.ts";
import type { Command, Invocation } from "./command.ts";
import { print, warn } from "./output.ts";
import { readWorld } from "./role.ts";

/** Items are held as Latin-1 text, one character a byte, so that bytes that are not UTF-8 pass unchanged. */
const BYTES = "latin1";

async function readLines(): Promise<string[]> {
  const input = await Bun.stdin.arrayBuffer().catch((cause: unknown) => {
    throw systemError("cannot read standard input", cause);
  });
  return nonBlankLines(Buffer.from(input));
}

async function run({ env, flags, operands }: Invocation): Promise<number> {
  const fromInput = operands.includes("-");
  if (fromInput && operands.length > 1) throw usageError("shard takes items or -, for standard input, but not both");
  const world = readWorld(flags);
  const role = resolveRole(env, flags);
  const notice = requireWholeJob(role);
  if (notice) warn(notice);
  const items = fromInput ? await readLines() : operandBytes(operands);
  const share = shardOf(items, role, world);
  if (flags.json === "true") print(`${JSON.stringify(share.map((item) => textOrBase64(Buffer.from(item, BYTES))))}\n`);
  else if (share.length > 0) print(Buffer.from(`${share.join("\n")}\n`, BYTES));
  return 0;
}

export const shardCommand: Command = {
  summary: "Print this rank's share of some items",
  operands: "ITEM… | -",
  details:
    "Cuts the items, or the non-empty lines of standard input, into one consecutive run for each rank.\n" +
    "Contacts nothing, so every rank must be given the same items in the same order.",
  example: "ls data/* | muster shard - | xargs ./process",
  run,
};
