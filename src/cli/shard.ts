import { resolveRole } from "../identity/role.ts";
import { shareOf, sharer } from "../identity/shard.ts";
import type { Seat } from "../identity/types.ts";
import { isSplitName, readWorld } from "../identity/world-names.ts";
import { usageError } from "../util/errors.ts";
import { textOrBase64 } from "../values/text.ts";
import { operandBytes } from "./arguments.ts";
import type { Command, Invocation } from "./command.ts";
import { checkWholeJob } from "./enclosing-job.ts";
import { type Lines, readInputLines } from "./input-lines.ts";
import { print, warn } from "./output.ts";
import { askSeat } from "./split-seat.ts";
import { isOwnInput, isRedirected, peekInput } from "./unread-input.ts";

/** Items are held as Latin-1 text, one character a byte, so that bytes that are not UTF-8 pass unchanged. */
const BYTES = "latin1";
/** How long the command before this one in a pipeline has to show that it writes something. */
const PIPE_MILLISECONDS = 1000;

/** An empty list is legal, and the input may be meant for a loop around this command, or never end, as under srun. */
async function checkIgnoredInput(hasItems: boolean): Promise<void> {
  if (!isRedirected()) return;
  const isOwn = isOwnInput();
  if (hasItems && !isOwn) return;
  const state = await peekInput(isOwn && !hasItems ? PIPE_MILLISECONDS : 0);
  if (hasItems) {
    if (state === "data") warn("shard was given items, so it does not read the data on standard input");
  } else if (state === "data" && isOwn) {
    throw usageError(
      "shard was given no items, but standard input holds data; to share its lines, use: muster shard -",
    );
  } else if (state !== "ended") {
    warn("shard was given no items, and reads standard input only as: muster shard -");
  }
}

function listed(items: string[]): Lines {
  return { count: items.length, slice: (start, end) => [items.slice(start, end)] };
}

function printJson(batches: Iterable<string[]>): void {
  let isFirst = true;
  for (const batch of batches) {
    if (batch.length === 0) continue;
    const list = JSON.stringify(batch.map((item) => textOrBase64(Buffer.from(item, BYTES))));
    print(`${isFirst ? "[" : ","}${list.slice(1, -1)}`);
    isFirst = false;
  }
  print(isFirst ? "[]\n" : "]\n");
}

function* dealOut(items: Lines, { rank, size }: Seat): Generator<string[]> {
  let index = 0;
  for (const batch of items.slice(0, items.count)) yield batch.filter(() => index++ % size === rank);
}

function checkSources({ flags, operands }: Invocation): void {
  if (flags.file !== undefined && operands.length > 0) throw usageError("shard takes items or a --file, but not both");
  if (operands.includes("-") && operands.length > 1) {
    throw usageError("shard takes items or -, for standard input, but not both");
  }
  const stray = flags.header === "true" ? "header" : ["lines", "record-start"].find((name) => name in flags);
  if (stray && flags.file === undefined) throw usageError(`--${stray} is about a --file, but none was given`);
}

async function run(invocation: Invocation): Promise<number> {
  const { env, flags, operands } = invocation;
  const fromInput = operands.includes("-");
  checkSources(invocation);
  const world = readWorld(flags, env);
  const role = resolveRole(env, flags);
  await checkWholeJob(role, env);
  const seat = (await askSeat(invocation, world)) ?? sharer(role, isSplitName(world) ? undefined : world);
  if (flags.file !== undefined) {
    (await import("./shard-file.ts")).shardFile(flags.file, flags, seat);
    return 0;
  }
  if (!fromInput) await checkIgnoredInput(operands.length > 0);
  const end = flags.null === "true" ? "\0" : "\n";
  const items = fromInput ? readInputLines(end === "\0") : listed(operandBytes(operands));
  const share = flags.cyclic === "true" ? dealOut(items, seat) : items.slice(...shareOf(items.count, seat));
  if (flags.json === "true") printJson(share);
  else for (const batch of share) if (batch.length > 0) print(Buffer.from(batch.join(end) + end, BYTES));
  return 0;
}

export const shardCommand: Command = {
  summary: "Print this rank's share of some items",
  operands: "ITEM… | -",
  details:
    "Cuts the items, or the non-empty lines of standard input, into one consecutive block for each rank. " +
    "With --file, each rank prints about the same number of bytes, in whole records.\n" +
    "It contacts no other rank, so every rank must be given the same items in the same order.",
  example: "ls data/* | muster shard - | xargs ./process\nmuster shard --file table.csv --header | ./process",
  flags: [
    { name: "cyclic", help: "deal the items or records out in turn" },
    { name: "null", aliases: ["0"], help: "items end with a zero byte, on input and output" },
    { name: "file", value: "FILE", help: "share this file's records, which by default are lines" },
    { name: "lines", value: "N", help: "a record is N lines" },
    { name: "record-start", value: "TEXT", help: "a record starts at each line that starts with TEXT" },
    { name: "header", help: "print the file's first line on every rank" },
  ],
  run,
};
