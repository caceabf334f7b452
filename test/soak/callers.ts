/**
 * The kinds of caller. Each makes a rank's `part` in a call:
 *
 *   verb, world, name, dtype, op, tag, timeout   as in the call
 *   peer                    the root, a message's other end (-1 is any) or a split's colour, whose key is `tag`
 *   offset, bytes           the input, in the pool
 *   room, inPlace, sizes    the output's bytes, whether it lies on the input, and the share of each rank
 *   how                     in a program: block, announce (and block), start (a request), or cancel after `pause` µs
 *   file                    in a program: a file to map as the output, which can be read after a kill
 *
 * `make` gives `begun`, which for a request says that it has its place in the order, and `ended`. That resolves to the
 * result's digest, or rejects as JSON-RPC does. Every caller overwrites its buffers the moment that a call returns, and
 * checks later that nothing has written to them since.
 */
import assert from "node:assert/strict";
import { closeSync, fstatSync, mkdirSync, openSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { track } from "../failures/processes.ts";
import { MUSTER, start } from "../support/muster.ts";
import { ARRAYS, digest, elementsAt, pool } from "./pool.ts";

const KINDS_OF_STATUS = { 1: "system", 2: "usage", 3: "timeout", 4: "peer_lost", 5: "mismatch" };
const ENDINGS = { ...KINDS_OF_STATUS, 130: "interrupted", 131: "cancelled", 137: "killed" };
const DTYPE_NUMBERS = { int8: 0, uint8: 1, int32: 2, uint32: 3, float32: 8, float64: 9, int16: 11, uint16: 12 };
const OP_NUMBERS = { sum: 0, min: 1, max: 2, product: 3, band: 7, bor: 8, bxor: 9 };
const POISON = 0xa5;
const RETIRED_FILES = 8;
const INLINE_BYTES = 512;

const programs = {};

/** Builds the programs from what `muster client` prints. */
export async function preparePrograms(directory) {
  const outputOf = async (argv) => {
    const { status, stdout, stderr } = await start(argv, { cwd: directory }).done;
    assert.equal(status, 0, `${argv.join(" ")}: ${stderr}`);
    return stdout;
  };
  mkdirSync(directory);
  const [poolFile, program] = [join(directory, "pool"), join(directory, "caller")];
  writeFileSync(poolFile, pool);
  writeFileSync(join(directory, "muster.h"), await outputOf([MUSTER, "client", "c"]));
  writeFileSync(join(directory, "muster.py"), await outputOf([MUSTER, "client", "python"]));
  writeFileSync(`${program}.py`, readFileSync(join(import.meta.dir, "caller.py")));
  await outputOf([
    "cc",
    "-O2",
    "-D_GNU_SOURCE",
    "-I.",
    join(import.meta.dir, "caller.c"),
    "-o",
    program,
    "-ldl",
    "-lpthread",
  ]);
  const python = (await outputOf(["python3", "-c", "import muster, sys; print(sys.executable)"])).trim();
  Object.assign(programs, { c: [program, poolFile], python: [python, "-S", `${program}.py`, poolFile] });
}

/** C and the shell name ranks only in the message. */
function failure(status, message, ranks) {
  return { message, data: { kind: ENDINGS[status] ?? `status ${status}`, ranks } };
}

/**
 * caller.c or caller.py. It reads a line for each call, or `wait ID`. It answers with `ID begun` and with
 * `ID ended STATUS SOURCE BYTES CRC RANKS TEXT`, but holds these lines back until it reads `flush`.
 */
export class Program {
  worlds = new Set();
  #calls = new Map();
  #lastId = 0;
  #lines = [];
  #unawaited = [];
  #child;
  #ending;

  constructor(kind, socket) {
    // With no muster on the PATH, connecting costs no process.
    const env = { MUSTER_SOCKET: socket, PATH: "/nonexistent" };
    this.#child = Bun.spawn(programs[kind], { env, stdin: "pipe", stderr: "pipe" });
    this.process = track(this.#child.pid);
    this.gone = this.#read(kind);
  }

  async #read(kind) {
    const stderr = this.#child.stderr.text();
    let rest = "";
    for await (const chunk of this.#child.stdout) {
      const lines = (rest + Buffer.from(chunk).latin1Slice()).split("\n");
      rest = lines.pop();
      for (const line of lines) this.#take(line);
    }
    const message = `the ${kind} caller ended with status ${await this.#child.exited}: ${await stderr}`;
    this.#ending ??= new assert.AssertionError({ message });
    for (const { begun, ended } of this.#calls.values()) {
      begun?.resolve();
      ended.reject(this.#ending);
    }
    this.#calls = undefined;
  }

  #take(line) {
    const [id, event, status, source, bytes, crc, ranks, ...words] = line.split(" ");
    const { begun, ended } = this.#calls.get(id);
    begun?.resolve();
    if (event === "begun") return;
    this.#calls.delete(id);
    const text = words.join(" ");
    if (status === "0") ended.resolve({ digest: `${bytes} bytes with the CRC ${crc}`, source: Number(source), text });
    else ended.reject(failure(status, text, ranks === "?" ? undefined : JSON.parse(ranks)));
  }

  /** Requests are waited for last, and the newest first. */
  #flush() {
    const waits = this.#unawaited.splice(0).map((id) => `wait ${id}\n`);
    const text = [...this.#lines.splice(0), "flush\n", ...waits.reverse(), "flush\n"].join("");
    if (this.#ending) return;
    // If the program has ended, its reader says why.
    const { stdin } = this.#child;
    Promise.try(() => Promise.all([stdin.write(text), stdin.flush()])).catch(() => {});
  }

  make(part) {
    if (!this.#calls) return { ended: Promise.reject(this.#ending) };
    const {
      verb,
      world = "-",
      how = "block",
      name = "-",
      file = "-",
      timeout = -1,
      dtype = "uint8",
      op = "sum",
    } = part;
    const { peer = 0, tag = 0, inPlace, pause = 0, offset = 0, bytes = 0, room = 0, sizes = [] } = part;
    const id = `${++this.#lastId}`;
    const call = { part, begun: how === "block" ? undefined : Promise.withResolvers(), ended: Promise.withResolvers() };
    this.#calls.set(id, call);
    if (verb !== "audit") this.worlds.add(part.world);
    if (this.#lines.length === 0) setImmediate(() => this.#flush());
    const numbers = `${DTYPE_NUMBERS[dtype]} ${OP_NUMBERS[op]} ${peer} ${tag} ${inPlace ? 1 : 0} ${pause}`;
    const place = `${offset} ${bytes} ${room} ${sizes.join(" ")}`;
    this.#lines.push(`${id} ${verb} ${world} ${how} ${name} ${file} ${timeout} ${numbers} ${place}\n`);
    if (how === "start") this.#unawaited.push(id);
    return { begun: call.begun?.promise, ended: call.ended.promise, process: this.process };
  }

  async close(world) {
    if (!this.worlds.has(world)) return;
    await this.make({ verb: "close", world }).ended;
    this.worlds.delete(world);
  }

  get unfinished() {
    return [...(this.#calls?.values() ?? [])].map(({ part }) => `${part.kind ?? ""} ${part.verb} ${part.how ?? ""}`);
  }

  audit() {
    return this.make({ verb: "audit" }).ended;
  }

  kill() {
    this.#ending ??= failure(137, "killed");
    this.process.signal();
    return this.gone;
  }
}

function paramsOf({ verb, world, name, timeout, dtype, op, peer, tag }) {
  const params = { world, name, timeout, dtype, op };
  if (verb === "split") return { ...params, color: peer < 0 ? null : `${peer}`, key: tag };
  if (verb === "send") return { ...params, to: peer, tag };
  if (verb === "recv") return { ...params, from: peer < 0 ? "any" : peer, tag };
  return { ...params, root: peer };
}

const asValue = (data) => ({ base64: data.toString("base64") });
const fromValue = (value) => (typeof value === "string" ? Buffer.from(value) : Buffer.from(value.base64, "base64"));

let files = 0;

/** For these the agent makes the calls, and their buffers are files. */
class FileCaller {
  #retired = [];

  constructor(directory) {
    this.directory = directory;
  }

  audit(keep = 0) {
    while (this.#retired.length > keep) {
      const { path, bytes, verb } = this.#retired.shift();
      const isIntact = readFileSync(path).equals(Buffer.alloc(bytes, POISON));
      assert(isIntact, `a file was written after its ${verb} had returned`);
      rmSync(path);
    }
  }

  /** Returns what the file held. */
  #overwrite(path, verb) {
    const descriptor = openSync(path, "r+");
    const { size: bytes } = fstatSync(descriptor);
    const held = readFileSync(path);
    writeFileSync(descriptor, Buffer.alloc(bytes, POISON));
    closeSync(descriptor);
    this.#retired.push({ path, bytes, verb });
    return held;
  }

  async onFiles(part, call) {
    const { verb, offset, bytes, room, inPlace } = part;
    const stem = join(this.directory, `data-${files++}`);
    const file = bytes === undefined || (verb === "scatter" && bytes === 0) ? undefined : stem;
    const hasOutput = room > 0 || verb === "reduce_scatter";
    const out = hasOutput && !inPlace ? `${stem}.out` : undefined;
    if (file) writeFileSync(file, pool.subarray(offset, offset + bytes));
    // A count makes a broadcast fill the file as an array, in place.
    const count = verb === "broadcast" ? bytes : undefined;
    const result = await call(verb, { ...paramsOf(part), file, out, count }).catch((cause) => {
      // A call whose caller is killed has not returned.
      if (file && Object.values(KINDS_OF_STATUS).includes(cause.data?.kind)) this.#overwrite(file, verb);
      throw cause;
    });
    const held = [file, out].filter(Boolean).map((path) => this.#overwrite(path, verb));
    this.audit(RETIRED_FILES);
    const text = typeof result === "string" ? result : "";
    return { digest: digest(hasOutput ? held.at(-1) : Buffer.alloc(0)), source: result?.from ?? part.peer, text };
  }
}

export class SocketCaller extends FileCaller {
  constructor(directory, call) {
    super(directory);
    this.call = call;
  }

  async #inline(part) {
    const { verb, dtype, offset, bytes, sizes } = part;
    const params = paramsOf(part);
    const input = pool.subarray(offset, offset + bytes);
    if (dtype) {
      const numbers = await this.call(verb, { ...params, value: [...elementsAt(dtype, offset, bytes)] });
      return { digest: digest(ARRAYS[dtype].from(numbers ?? [])) };
    }
    if (verb !== "scatter" && verb !== "alltoall") params.value = asValue(input);
    else if (bytes > 0)
      params.items = sizes.map((each, rank) => asValue(input.subarray(rank * each, (rank + 1) * each)));
    const values = [(await this.call(verb, params)) ?? []].flat();
    return { digest: digest(Buffer.concat(values.map(fromValue))) };
  }

  make(part) {
    const isInline = part.bytes <= INLINE_BYTES && part.offset % 64 !== 0;
    return { ended: isInline ? this.#inline(part) : this.onFiles(part, this.call) };
  }
}

export class ShellCaller extends FileCaller {
  constructor(directory, env) {
    super(directory);
    this.env = env;
  }

  make(part) {
    const made = {};
    made.ended = this.onFiles(part, async (verb, { color, ...params }) => {
      const flags = Object.entries(params).flatMap(([name, value]) =>
        value === undefined ? [] : `--${name}=${value}`,
      );
      const argv = [MUSTER, verb.replace("_", "-"), "--json", ...flags, ...(color ? [color] : [])];
      const { pid, done } = start(argv, { env: this.env });
      made.process = track(pid);
      const { status, stdout, stderr } = await done;
      if (status !== 0) throw failure(status, stderr.trim().split("\n").at(-1));
      return JSON.parse(stdout || "null");
    });
    return made;
  }
}
