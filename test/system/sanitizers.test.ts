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
  return Number.parseInt(await output(argv, { cwd: scratch() }), 10);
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
  ["ASan and UBSan", "worlds", MEMORY, []],
  ["TSan", "worlds-with-one-mapping", THREADS, ["-Wl,--wrap=map_shared,--wrap=munmap"]],
])(
  "worlds of threads are clean under %s",
  async (_, program, compiler, linkFlags) => {
    const seed = String(Math.floor(Math.random() * 1e6));
    expect(await count(program, compiler, [seed, "", ...TUNING], linkFlags)).toBeGreaterThan(240);
  },
  TIMEOUT,
);

/** A well-formed conversation for each of the target's roles, as wire.h, ring.h and channel.h lay them out. */
function seeds() {
  const words = (...values) => Buffer.from(new Uint32Array(values).buffer);
  const frame = (type, number, payload = Buffer.alloc(0)) => [words(type, payload.length, number, 0), payload];
  const greeting = Buffer.from("muster\x01\x00");
  const proof = Buffer.alloc(36);
  const loss = (comm, member, kind) => [comm, 0, member, kind, 1, 0];
  const notice = (comm, scope, member, rest) => frame(2, 0, words(comm, 0, 5, 0, scope, member, ...rest));
  const watches = [frame(3, 1), frame(4, 1), frame(5, 1), frame(3, 9)];
  const notices = [notice(0, 1, 2, [7]), notice(9, 2, 0, []), notice(1, 3, 0, loss(1, 1, 3))];
  const record = (kind, tag, length, number, bytes = 0) => [
    words(0, kind, tag, length, number, 0, bytes, 0),
    Buffer.alloc(32 + (length > 32 ? length : 0), 7),
  ];
  const offered = (tag, id, serial, bytes) => [
    ...record(1, tag, 0, id, bytes),
    ...record(0, 0, 8, 0),
    ...record(2, tag, bytes, serial),
    ...record(3, tag, 0, serial),
  ];
  const report = (id, serial, confirmed, full, records) => words(id, serial, confirmed, full, records, 0);
  const conversations = [
    [0, 40, greeting, words(1, 1), Buffer.alloc(32), proof],
    [1, 40, greeting, Buffer.alloc(20), proof],
    [2, 40, frame(0, 0), watches, notices, frame(1, 0, words(...loss(0, 2, 4))), frame(6, 1)],
    [3, 40, frame(7, 0, words(1))],
    [4, 40, frame(7, 0, words(1))],
    [5, 31, record(0, 0, 8, 0), record(0, 9, 200, 0), offered(9, 1, 1, 150), offered(2, 2, 2, 600)],
    [5, 31, record(0, 9, 600, 0), offered(1, 1, 1, 41), offered(3, 2, 3, 40)],
    [6, 23, report(0, 0, 0, 0, 2), report(1, 1, 0, 1, 4), report(0, 2, 0, 1, 4), report(1, 3, 3, 0, 9)],
    [7, 3, [0, 1, 2, 3].flatMap((want) => [0, 1, 2].map((rank) => words(1, want, rank, 0)))],
    [7, 159, words(3, 1, 0, 0), Buffer.alloc(624)],
  ];
  return conversations.map(([role, width, ...parts]) => Buffer.concat([Buffer.from([role, width]), ...parts.flat(3)]));
}

const REACHED = [
  ...["handshake_continue", "check_proof", "link_dispatch", "note_loss", "take_notice", "take_watch", "lose_rank"],
  ...["inbox_take_turn", "intake_confirm", "mailbox_reoffer", "mailbox_read", "deliver_directly"],
  ...["sends_look", "client_tend", "comm_wants"],
];

test(
  "the links and the clients' channels bear 20 s of fuzzing",
  async () => {
    const corpus = scratch();
    for (const [index, seed] of seeds().entries()) writeFileSync(join(corpus, `seed-${index}`), seed);
    const fuzzer = await compile("fuzz", MEMORY, ["-fsanitize=fuzzer"]);
    // A recv that allocates takes a message at any size, so a vast allocation is to fail and not to be reported.
    const env = { ASAN_OPTIONS: "allocator_may_return_null=1:max_allocation_size_mb=64" };
    const flags = ["-max_total_time=20", "-max_len=2048", "-malloc_limit_mb=2000000000", "-print_coverage=1"];
    const argv = ["setarch", "--addr-no-randomize", fuzzer, ...flags, corpus];
    const { status, stderr } = await start(argv, { env, cwd: corpus }).done;
    expect(status, stderr.replace(/^(#\d+\t|.*COVERED_|.*failed to allocate).*\n/gm, "")).toBe(0);
    for (const reached of REACHED) {
      expect(stderr).toMatch(new RegExp(`^COVERED_FUNC: .* ${reached} `, "m"));
    }
  },
  TIMEOUT,
);
