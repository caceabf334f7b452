/** `shard --file`: this rank's share of a file's records, byte for byte. */
import { fstatSync, openSync, type Stats } from "node:fs";
import { shareOf } from "../identity/shard.ts";
import type { Seat } from "../identity/types.ts";
import { badValue, MusterError, quote, systemReason, usageError } from "../util/errors.ts";
import { type Flags, parseInteger } from "../util/parse.ts";
import { systemPath } from "../util/path-bytes.ts";
import { print, warn } from "./output.ts";
import { RecordReader, type Sink } from "./record-reader.ts";

const OUTPUT_BYTES = 2 ** 16;
const LONGEST_START_BYTES = 4096;

/** By their first bytes: files that a cut at a line's end would only damage. */
const UNCUTTABLE: [start: RegExp, what: string, command: string][] = [
  [/^1f8b08/, "is compressed with gzip", "zcat"],
  [/^28b52ffd/, "is compressed with zstd", "zstdcat"],
  [/^fd377a585a00/, "is compressed with xz", "xzcat"],
  [/^425a683.314159265359/, "is compressed with bzip2", "bzcat"],
  [/^(fffe|feff)/, "is UTF-16", "iconv -f UTF-16 -t UTF-8"],
];

interface Format {
  lineEnd: Buffer;
  /** A record ends at the `repeats`-th of these. */
  boundary: Buffer;
  repeats: number;
}

function readFormat(flags: Flags, first: Buffer): Format {
  const { lines, "record-start": text } = flags;
  if (lines !== undefined && text !== undefined)
    throw usageError("shard takes --lines or --record-start, but not both");
  const start = Buffer.from(systemPath(text ?? ""));
  if (text === "" || start.length > LONGEST_START_BYTES) {
    throw badValue(
      "--record-start",
      text ?? "",
      `the text with which a record's first line starts, of at most ${LONGEST_START_BYTES} bytes`,
    );
  }
  const isOldMac = !first.includes("\n") && first.includes("\r");
  const lineEnd = Buffer.from(flags.null === "true" ? "\0" : isOldMac ? "\r" : "\n");
  const repeats = lines === undefined ? 1 : parseInteger({ name: "--lines", text: lines }, 1, Number.MAX_SAFE_INTEGER);
  return { lineEnd, boundary: Buffer.concat([lineEnd, start]), repeats };
}

function openInput(path: string): { descriptor: number; stats: Stats } {
  let descriptor: number;
  try {
    descriptor = path === "-" ? 0 : openSync(systemPath(path), "r");
  } catch (cause) {
    throw usageError(`--file is ${quote(path)}, which cannot be opened: ${systemReason(cause)}`);
  }
  const stats = fstatSync(descriptor);
  if (stats.isDirectory())
    throw usageError(`--file is ${quote(path)}, a directory; to share its files: muster shard DIR/*`);
  return { descriptor, stats };
}

function refuseUncuttable(path: string, first: Buffer): void {
  const [, what, command] = UNCUTTABLE.find(([start]) => start.test(first.toString("hex", 0, 10))) ?? [];
  if (what)
    throw usageError(`${quote(path)} ${what}; to share its records: ${command} FILE | muster shard --cyclic --file -`);
}

/** Records are mostly short, and a write for each would take most of the time. */
function bufferedOutput(): { sink: Sink; flush(): void } {
  const held = Buffer.allocUnsafe(OUTPUT_BYTES);
  let length = 0;
  const flush = (): void => {
    print(held.subarray(0, length));
    length = 0;
  };
  const sink: Sink = (buffer, start, end) => {
    if (length + end - start > OUTPUT_BYTES) flush();
    if (end - start > OUTPUT_BYTES) print(buffer.subarray(start, end));
    else length += buffer.copy(held, length, start, end);
  };
  return { sink, flush };
}

function passRecord(reader: RecordReader, { boundary, repeats }: Format, sink?: Sink): void {
  for (let count = 0; count < repeats && reader.hasMore(); count++) reader.passBoundary(boundary, sink);
}

function dealOut(reader: RecordReader, format: Format, { rank, size }: Seat, sink: Sink): void {
  for (let turn = 0; reader.hasMore(); turn = (turn + 1) % size)
    passRecord(reader, format, turn === rank ? sink : undefined);
}

/**
 * The bytes are cut evenly, and a record goes to the rank that has its first byte. So a rank reads only its own part,
 * except that records of several lines can be told only by counting from the start. Returns whether all was there.
 */
function printRun(reader: RecordReader, format: Format, length: number, seat: Seat, sink: Sink): boolean {
  const body = reader.position;
  const [start, end] = shareOf(length - body, seat).map((offset) => {
    const wanted = body + offset;
    if (format.repeats === 1 && reader.position < wanted) reader.seek(wanted - 1);
    while (reader.position < wanted && reader.hasMore()) passRecord(reader, format);
    return Math.max(reader.position, wanted);
  }) as [number, number];
  reader.seek(start);
  reader.passTo(end, sink);
  return reader.position === end;
}

/** A wrong --record-start makes one record of the whole file, and only rank 0 would get any. */
function checkFirstRecord(path: string, reader: RecordReader, { boundary }: Format): void {
  const start = boundary.subarray(1);
  if (start.length === 0 || !reader.hasMore()) return;
  const text = reader.ahead.toString("latin1", 0, start.length + 3).replace(/^\xef\xbb\xbf/, "");
  if (start.toString("latin1").startsWith(text.slice(0, start.length))) return;
  warn(
    `${quote(path)} does not start with ${quote(start.toString())}; all before the first line that does goes to rank 0`,
  );
}

export function shardFile(path: string, flags: Flags, seat: Seat): void {
  if (flags.json === "true") throw usageError("shard --file prints records byte for byte, and so has no --json");
  const { descriptor, stats } = openInput(path);
  const isSeekable = path !== "-" && stats.isFile();
  const isCyclic = flags.cyclic === "true";
  const unmeasured = (): Error =>
    usageError(`${quote(path)} has no length to cut by; name a regular file, or deal the records out with --cyclic`);
  if (!isSeekable && !isCyclic) throw unmeasured();
  const reader = new RecordReader(descriptor, path, isSeekable);
  // The sizes of the files of /proc and /sys mean nothing.
  const length = reader.length ?? stats.size;
  if (length < reader.ahead.length && !isCyclic) throw unmeasured();
  refuseUncuttable(path, reader.ahead);
  const format = readFormat(flags, reader.ahead);

  const { sink, flush } = bufferedOutput();
  if (flags.header === "true") reader.passBoundary(format.lineEnd, sink);
  if (seat.rank === 0) checkFirstRecord(path, reader, format);
  if (isCyclic) dealOut(reader, format, seat, sink);
  const isWhole = isCyclic || printRun(reader, format, length, seat, sink);
  flush();
  if (!isWhole || (isSeekable && fstatSync(descriptor).size !== stats.size)) {
    throw new MusterError(
      "system",
      `${quote(path)} changed its size while it was read, so the ranks' shares may not fit together`,
    );
  }
}
