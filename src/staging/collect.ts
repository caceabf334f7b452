/** Copies every rank's file or directory into one directory on the root, under the rank's number. */
import { mkdirSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import type { Call } from "../comm/calls.ts";
import { allreduceStep, BARRIER_STEP, broadcastJson } from "../comm/values.ts";
import { FLOAT64, SUM } from "../native/bindings.ts";
import { type Arena, Span } from "../native/memory.ts";
import { MusterError } from "../util/errors.ts";
import { type FileContext, forParents, withUmask } from "../util/file-context.ts";
import { randomHex } from "../util/random.ts";
import { scratchName } from "../util/scratch-files.ts";
import { type Channel, LOCAL_CHANNEL } from "./channel.ts";
import { Destination } from "./destination.ts";
import { attempt, parentOf, raw, show, toPath } from "./files.ts";
import { lookAt } from "./inspector.ts";
import { Collector, sendInRounds } from "./rounds.ts";
import { resolve } from "./sharing.ts";
import { Source } from "./source.ts";
import { failureCheck, paced } from "./supervision.ts";
import { Transfer } from "./transfer.ts";

export interface Collection {
  root: number;
  /** Paths are absolute. */
  source: string;
  /** Only the root's count, as do its `archive` and `exclude`. */
  into: string;
  archive?: boolean;
  exclude?: readonly string[];
  arena: Arena;
  files?: FileContext;
  note?(message: string): void;
  progress?(done: number, total: number): void;
}

/**
 * While the ranks list their sources, a file named `marker` lies in the root's directory. So a rank on any host can tell
 * whether its source overlaps that directory, where it would be written while it is read.
 */
type Terms = Pick<Collection, "archive" | "exclude"> & { marker: string };

function openDirectory({ into, files }: Collection, marker: string): Promise<string> {
  return attempt("write", toPath(into), async () => {
    const directory = (await resolve(toPath(into))).replace(/\/$/, "");
    withUmask(forParents(files), () => mkdirSync(raw(`${directory}/`), { recursive: true }));
    await writeFile(raw(`${directory}/${marker}`), "", { flag: "wx" });
    return directory;
  });
}

/** A source that already is its own copy is left as it is, since all its files compare equal. */
async function refuseInsideCopy({ rank, size }: Call, source: string, marker: string): Promise<void> {
  const real = await attempt("read", source, () => resolve(source));
  for (let path = real; path !== ""; path = parentOf(path)) {
    const name = path.slice(parentOf(path).length + 1);
    if (!/^(0|[1-9]\d*)$/.test(name) || Number(name) >= size || (path === real && Number(name) === rank)) continue;
    if (await lookAt(`${parentOf(path)}/${marker}`).catch(() => undefined)) {
      throw new MusterError(
        "system",
        `cannot gather ${show(source)}: the copy from rank ${name} goes to ${show(path)}`,
      );
    }
  }
}

/** A collective. Resolves to this rank's source, and the bytes of all ranks' files. */
async function survey(call: Call, collection: Collection, terms: Terms, check: () => void): Promise<[Source, number]> {
  const { marker, archive, exclude } = terms;
  const top = toPath(collection.source);
  const onScratch = (directory: string, name: string): void => {
    if (name !== marker) return;
    const reason = `cannot gather ${show(top)} into itself, as ${show(directory)}`;
    throw new MusterError("system", { reason, advice: "gather into another directory, or exclude that one" });
  };
  const source = new Source(top, { command: "gather", archive, exclude, onScratch, note: collection.note });
  await refuseInsideCopy(call, top, marker);
  const bytes = Float64Array.of(await source.measure(check));
  await call.step(allreduceStep(Span.of(new Uint8Array(bytes.buffer)), 1, FLOAT64, SUM));
  return [source, bytes[0] as number];
}

async function receiveAll(
  call: Call,
  collection: Collection,
  directory: string,
  own: Source,
  total: number,
): Promise<number> {
  const { archive, files, progress } = collection;
  const [check, report] = [failureCheck(call), paced(progress)];
  const collector = new Collector(call, collection.arena);
  let done = 0;
  const receive = async (rank: number, channel: Channel, source?: Source): Promise<void> => {
    const receiver = new Destination(`${directory}/${rank}`, {
      command: "gather",
      sender: `rank ${rank}`,
      archive,
      files,
    });
    let counted = 0;
    const advance = (bytes: number): void => {
      check();
      collector.check();
      done += bytes - counted;
      counted = bytes;
      report(done, total);
    };
    const arena = collection.arena.inner();
    advance(await new Transfer(channel, { source, receiver, arena, advance }).run().finally(() => arena.release()));
  };
  await receive(call.rank, LOCAL_CHANNEL, own);
  await collector.run(receive);
  progress?.(done, done);
  return done;
}

/** A collective, which returns once the root has everything. Resolves there to the bytes of all the files. */
export async function collect(call: Call, collection: Collection): Promise<number | undefined> {
  const { root, arena, archive, exclude } = collection;
  const check = failureCheck(call);
  // From its first step on, a rank's failure is the world's.
  await call.step(BARRIER_STEP);
  const marker = scratchName(randomHex(8));
  const directory = call.rank === root ? await openDirectory(collection, marker) : undefined;
  const [source, total] = await broadcastJson<Terms>(call, root, { marker, archive, exclude })
    .then((terms) => survey(call, collection, terms, check))
    .finally(() => directory !== undefined && rm(raw(`${directory}/${marker}`), { force: true }).catch(() => {}));
  if (directory !== undefined) return receiveAll(call, collection, directory, source, total);
  const party = { source, receiver: undefined, arena, advance: check };
  await sendInRounds(call, root, arena, (channel) => new Transfer(channel, party).run());
  return undefined;
}
