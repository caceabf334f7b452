/** The C interface at its limits, under real launchers, between hosts, and from other languages. */
import { beforeAll, describe, expect, test } from "bun:test";
import { join } from "node:path";
import {
  CALLS,
  compileChecks,
  FAILURES,
  headerDirectory,
  outputOf,
  passed,
  SOURCES,
  STRICT,
} from "../clients/c-support.ts";
import { clientDirectory, linesOfJob } from "../clients/support.ts";
import { MUSTER, ROOT, scratch } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";
import { HOST_LOCAL, succeed } from "./support/job.ts";
import { installed } from "./support/programs.ts";
import { startSlurm } from "./support/slurm.ts";

const sorted = (outputs) => outputs.join("").trim().split("\n").sort();

const PYTHON_RANK = `import muster, numpy
job = muster.connect()
print("python", job.in_process, job.allreduce(numpy.array([job.rank + 1], "int32"))[0])`;

/** Three ranks, in C, Python and a shell, that add up 1, 2 and 3. */
const mixedRanks = () => [
  "bash",
  "-c",
  `case $SLURM_PROCID$OMPI_COMM_WORLD_RANK$PMI_RANK in
    0) exec "$0" sum ;;
    1) PYTHONPATH=$1 exec "$2" -c "$3" ;;
    2) muster allreduce --dtype int32 3 ;;
  esac`,
  ...[checks, clients, installed("python", "bin/python3"), PYTHON_RANK],
];
const MIXED_LINES = ["0 passed", "6", "python True 6"];

let [checks, clients] = ["", ""];
beforeAll(async () => {
  [checks, clients] = await Promise.all([compileChecks(), clientDirectory()]);
});

describe.each([
  ["shared memory", {}],
  ["TCP", { MUSTER_TRANSPORT: "tcp" }],
])("over %s", (_, env) => {
  test.each(["mailbox_limit", "many_tags", "killed_while_receiving", "stopped_agent", "thousand_worlds"])(
    "%s",
    async (name) => {
      expect(await linesOfJob(["-n", "2"], [checks, name], { env })).toEqual(passed(2));
    },
  );

  test("64 worlds fit in 1,024 descriptors", async () => {
    const limited = ["bash", "-c", 'ulimit -n 1024 && exec "$@"', "-", MUSTER, "run", "-n", "4"];
    expect(sorted([await outputOf([...limited, checks, "live_worlds"], { env })])).toEqual(passed(4));
  });
});

test.each([
  "split_with_stopped_agent",
  "too_little_room_with_stopped_agent",
  "suspended_in_transfer",
  "killed_at_any_instruction",
])("%s", async (name) => {
  expect(await linesOfJob(["-n", "2"], [checks, name])).toEqual(passed(2));
});

test("the library does all that the header does", async () => {
  const linked = await compileChecks({ usesLibrary: true });
  expect(await linesOfJob(["-n", "2"], [linked, ...CALLS, ...FAILURES])).toEqual(passed(2));
});

test.each([
  ["address,undefined", []],
  // It cannot follow a child that starts threads.
  ["thread", ["forks", "killed_callers"]],
])("a client's engine is clean under -fsanitize=%s", async (sanitizers, leftOut) => {
  const program = join(scratch(), "checks");
  const engine = [...new Bun.Glob("ffi/*/*.c").scanSync(ROOT)].filter((file) => !/control|python/.test(file));
  const flags = [`-fsanitize=${sanitizers}`, "-fno-sanitize-recover=all", "-gline-tables-only", "-Ddlsym=linked_dlsym"];
  const sources = [...SOURCES, "test/clients/c-linked.c", ...engine, "-Iffi", "-Iffi/include", "-lm"];
  await outputOf(["clang", "@ffi/compile_flags.txt", ...flags, ...sources, "-o", program], { cwd: ROOT });
  // The sanitizers handle signals themselves.
  const names = [...CALLS, ...FAILURES].filter((name) => name !== "no_handlers" && !leftOut.includes(name));
  for (const MUSTER_TRANSPORT of ["auto", "tcp"]) {
    const argv = ["setarch", "--addr-no-randomize", program, ...names];
    expect(await linesOfJob(["-n", "2"], argv, { env: { MUSTER_TRANSPORT } })).toEqual(passed(2));
  }
});

test("under srun, on two nodes", async () => {
  await using network = await createNetwork(["login", "node-1", "node-2"]);
  const [login, ...nodes] = network.hosts;
  const env = { ...HOST_LOCAL, ...(await startSlurm(login, nodes)) };
  expect(sorted(await succeed(login.start(["srun", "-N2", "-n3", checks, ...CALLS], { env })))).toEqual(passed(3));
  expect(sorted(await succeed(login.start(["srun", "-N2", "-n3", ...mixedRanks()], { env })))).toEqual(MIXED_LINES);
});

test.each([
  ["Open MPI", () => [installed("openmpi", "bin/mpirun"), "--allow-run-as-root", "--oversubscribe"]],
  ["MPICH", () => [installed("mpich", "bin/mpiexec")]],
])("under %s, beside Python and a shell", async (_, mpirun) => {
  await using network = await createNetwork(["alpha"]);
  expect(sorted(await succeed(network.hosts[0].start([...mpirun(), "-n", "3", ...mixedRanks()])))).toEqual(MIXED_LINES);
});

test("on two hosts, with two ranks each", async () => {
  await using network = await createNetwork(["alpha", "beta"]);
  const env = { MUSTER_SIZE: "4", MUSTER_RENDEZVOUS: scratch() };
  const argv = [checks, ...CALLS, ...FAILURES, "mailbox_limit"];
  const ranks = [0, 1, 2, 3].map((rank) =>
    network.hosts[rank % 2].start(argv, { env: { ...env, MUSTER_RANK: `${rank}` } }),
  );
  expect(sorted(await succeed(...ranks))).toEqual(passed(4));
});

describe("the examples", () => {
  const example = (name) => join(ROOT, "examples/native", name);
  const everyRank = (text) => [0, 1, 2].map((rank) => `rank ${rank} of 3: ${text}`);

  /** With the caller's variables, by which compilers find their own files. */
  async function linesOfExample(compiler, settings) {
    const cwd = await headerDirectory();
    await outputOf(compiler, { cwd, env: { ...process.env, CGO_CFLAGS: `-I${cwd}`, ...settings } });
    return linesOfJob(["-n", "3"], ["./example"], { cwd, env: { LD_LIBRARY_PATH: cwd } });
  }

  const flags = [...STRICT, "-O2", "-I.", "-o", "example", "-ldl", "-lpthread"];

  test.each(["cc", "clang"])("C, with %s", async (compiler) => {
    const lines = await linesOfExample([compiler, "-std=c99", example("pi.c"), ...flags]);
    expect(lines).toEqual(everyRank(`pi is ${Math.PI.toFixed(9)}`));
  });

  test.each([
    ["c++", "c++11"],
    ["clang++", "c++20"],
  ])("C++, with %s as %s", async (compiler, standard) => {
    let cells = Array.from({ length: 120 }, (_, cell) => (cell === 0 ? 1000 : 0));
    for (let step = 0; step < 2000; step++)
      cells = cells.map((heat, cell, all) => (all.at(cell - 1) + 2 * heat + all[(cell + 1) % 120]) / 4);
    const lines = await linesOfExample([compiler, `-std=${standard}`, example("heat.cc"), ...flags]);
    expect(lines).toEqual([`${cells[0].toFixed(6)} at the source, ${cells[60].toFixed(6)} opposite`]);
  });

  test("Go", async () => {
    const settings = { GOCACHE: join(installed("runtimes", "."), "go-cache"), CGO_ENABLED: "1" };
    const lines = await linesOfExample(["go", "build", "-o", "example", example("histogram.go")], settings);
    expect(lines).toEqual(everyRank("[100000 200000 0 0 200000 100000 200000 0 0 200000]"));
  });

  test("Rust", async () => {
    const lines = await linesOfExample([
      "rustc",
      "--edition=2021",
      "-Dwarnings",
      "-L.",
      "-oexample",
      example("ring.rs"),
    ]);
    expect(lines).toEqual(["visited 0 1 2"]);
  });
});
