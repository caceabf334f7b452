/** The C test programs under Clang's sanitizers, and the fuzzer. */
import { expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { tuningFor } from "../../src/comm/tuning.ts";
import { compile, output } from "../native/programs.ts";
import { scratch, start } from "../support/muster.ts";

const TIMEOUT = 300_000;
const clang = (...flags) => ["clang", "-O1", "-gline-tables-only", "-fno-sanitize-recover=all", ...flags];
// The fuzzer shares these objects, so they all carry its coverage counters.
const MEMORY = clang("-fsanitize=address,undefined,fuzzer-no-link", "-fno-sanitize-coverage=trace-cmp,stack-depth");
const THREADS = clang("-fsanitize=thread");
const TUNING = tuningFor("auto").map(String);

async function count(program, compiler, args = [], linkFlags = []) {
  // Older sanitizers cannot place their shadow memory under a newer kernel's wider address randomization.
  const argv = ["setarch", "--addr-no-randomize", await compile(program, compiler, linkFlags), ...args];
  return Number.parseInt(await output(argv), 10);
}

test.each([
  ["results", ["results"]],
  ["mismatches", ["mismatches"]],
])(
  "the plans' %s are clean under ASan and UBSan",
  async (_, args) => {
    expect(await count("plans", MEMORY, args)).toBeGreaterThan(10_000);
  },
  TIMEOUT,
);

test(
  "the kernels are clean under ASan and UBSan",
  async () => {
    expect(await count("kernels", MEMORY)).toBeGreaterThan(0);
  },
  TIMEOUT,
);

test(
  "the 64-byte-wide kernels are right, whatever the CPU",
  async () => {
    expect(await count("wide-kernels", clang())).toBe(1);
  },
  TIMEOUT,
);

test.each([
  ["ASan and UBSan", MEMORY],
  ["TSan", THREADS],
])(
  "worlds of threads are clean under %s",
  async (_, compiler) => {
    expect(await count("worlds", compiler, TUNING, ["-Wl,--wrap=segment_map,--wrap=segment_unmap"])).toBeGreaterThan(
      100,
    );
  },
  TIMEOUT,
);

/** One well-formed conversation for each of the target's roles, with the layouts and numbers of ffi/wire.h. */
function seeds() {
  const words = (...values) => Buffer.from(new Uint32Array(values).buffer);
  const frame = (type, number, payload = Buffer.alloc(0)) => [words(type, payload.length, number, 0), payload];
  const greeting = Buffer.from("muster\x01\x00");
  const proof = Buffer.alloc(36);
  const mail = [frame(3, 9, words(4, 0, 0, 0)), frame(5, 9, words(1)), frame(4, 1), frame(6, 1)];
  return [
    [greeting, words(1, 1), Buffer.alloc(32), proof],
    [greeting, Buffer.alloc(20), proof],
    [frame(0, 0), ...mail, frame(1, 1, words(2, 1, 1, 0)), frame(2, 1, words(7))].flat(),
    frame(7, 0, words(1)),
    frame(7, 0, words(1)),
  ].map((parts, role) => Buffer.concat([Buffer.from([role, 40]), ...parts]));
}

test(
  "the handshake and the frames bear 20 s of fuzzing",
  async () => {
    const corpus = scratch();
    for (const [role, seed] of seeds().entries()) writeFileSync(join(corpus, `seed-${role}`), seed);
    const fuzzer = await compile("fuzz", MEMORY, ["-fsanitize=fuzzer"]);
    // A recv that asks for a letter takes it at any size, so a vast allocation is to fail and not to be reported.
    const env = { ASAN_OPTIONS: "allocator_may_return_null=1:max_allocation_size_mb=64" };
    const flags = ["-max_total_time=20", "-max_len=1024", "-malloc_limit_mb=2000000000", "-print_coverage=1"];
    const argv = ["setarch", "--addr-no-randomize", fuzzer, ...flags, corpus];
    const { status, stderr } = await start(argv, { env, cwd: corpus }).done;
    expect(status, stderr.replace(/^(#\d+\t|.*COVERED_|.*failed to allocate).*\n/gm, "")).toBe(0);
    for (const reached of ["handshake_continue", "check_proof", "link_dispatch", "mail_receive", "note_loss"]) {
      expect(stderr).toMatch(new RegExp(`^COVERED_FUNC: .* ${reached} `, "m"));
    }
  },
  TIMEOUT,
);
