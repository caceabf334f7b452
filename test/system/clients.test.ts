/** The clients under real interpreters, and how they come by an agent. */
import { beforeAll, describe, expect, test } from "bun:test";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { clientDirectory, linesOfJob, PASSED } from "../clients/support.ts";
import { startAgents } from "../support/job.ts";
import { scratch, start } from "../support/muster.ts";
import { installed } from "./support/programs.ts";

const PYTHON = installed("python", "bin/python3");
const NODE = installed("runtimes", "bin/node");
let cwd = "";

beforeAll(async () => {
  cwd = await clientDirectory();
  const transpiler = new Bun.Transpiler({ loader: "ts", target: "node" });
  for (const name of ["muster", "checks"]) {
    const source = readFileSync(join(cwd, `${name}.ts`), "utf8").replace("./muster.ts", "./muster.mjs");
    writeFileSync(join(cwd, `${name}.mjs`), transpiler.transformSync(source));
  }
});

test.each([
  ["Python", [PYTHON, "checks.py"], {}],
  ["Python 3.8, over TCP", [installed("runtimes", "bin/python3"), "checks.py"], { MUSTER_TRANSPORT: "tcp" }],
  ["Python, through the socket", [PYTHON, "checks.py"], { MUSTER_CLIENT: "socket" }],
  ["Node 20", [NODE, "checks.mjs"], {}],
])("every call from %s", async (_, argv, env) => {
  expect(await linesOfJob(["-n", "3"], argv, { cwd, env })).toEqual(PASSED);
});

test("a torch tensor over a mapped array is reduced in place", async () => {
  const program = `import muster, torch
job = muster.connect()
flat = torch.from_numpy(job.empty(4, "float32")).fill_(job.rank + 1)
job.allreduce(flat[1:3].numpy())
half = torch.ones(1, dtype=torch.bfloat16)
job.allreduce(half.view(torch.int16).numpy(), dtype="bfloat16")
print(flat.tolist(), half.item(), job.allreduce(flat[:1]).item())`;
  const lines = await linesOfJob(["-n", "2"], [installed("torch", "bin/python3"), "-c", program], { cwd });
  expect(lines).toEqual(["[1.0, 3.0, 3.0, 1.0] 2.0 3.0", "[2.0, 3.0, 3.0, 2.0] 2.0 3.0"]);
});

test("Python's exit handlers can still call", async () => {
  const program = `import atexit, muster
atexit.register(lambda: print(job.allreduce(array)))
job = muster.connect()
array = job.empty(1, "int32")
array[:] = 2`;
  expect(await linesOfJob(["-n", "2"], [PYTHON, "-c", program], { cwd })).toEqual(["[4]", "[4]"]);
});

test("Python, Node and a shell are ranks of one job", async () => {
  const python = `import muster; job = muster.connect(); print(job.allreduce(2**60), job.broadcast(root=2))`;
  const node = `import { connect } from "./muster.mjs"; const job = await connect();
    console.log(\`\${await job.allreduce(1n)} \${await job.broadcast(null, { root: 2 })}\`)`;
  const script = `case $MUSTER_RANK in
    0) "$0" -c "$1" ;; 1) "$2" --input-type=module -e "$3" ;; 2) echo "$(muster allreduce 2) $(muster broadcast --root 2 hi)" ;;
  esac`;
  const lines = await linesOfJob(["-n", "3"], ["bash", "-ec", script, PYTHON, python, NODE, node], { cwd });
  expect(lines).toEqual(Array(3).fill("1152921504606846979 hi"));
});

/** Each prints the number of ranks, or the kind of its error. With DIE set, it kills itself once it has joined. */
const COUNTERS = {
  // Without site packages, and so without numpy.
  Python: [
    PYTHON,
    "-S",
    "-c",
    `import muster, os
try:
    job = muster.connect(timeout=os.environ.get("PATIENCE"))
    job.barrier()
    if "DIE" in os.environ: os.kill(os.getpid(), 9)
    print(job.allreduce(1))
except muster.Error as error:
    print(error.kind)`,
  ],
  Node: [
    NODE,
    "--input-type=module",
    "-e",
    `import { connect } from "./muster.mjs";
try {
  const job = await connect({ timeout: process.env.PATIENCE });
  await job.barrier();
  if (process.env.DIE) process.kill(process.pid, 9);
  console.log(await job.allreduce(1));
} catch (error) {
  console.log(error.kind);
}`,
  ],
};

describe.each(Object.entries(COUNTERS))("%s finds its agent", (_, counter) => {
  const output = async (argv, env) => (await start(argv, { cwd, env }).done).stdout;
  const rankOf = (rank, MUSTER_RENDEZVOUS) => ({ MUSTER_RANK: `${rank}`, MUSTER_SIZE: "2", MUSTER_RENDEZVOUS });

  test("alone", async () => {
    expect(await output(counter)).toBe("1\n");
  });

  test("in a script that calls muster before and after it", async () => {
    const [meeting, script] = [
      scratch(),
      'before=$(muster join); "$@"; test "$(muster join)" = "$before" && echo same',
    ];
    const ranks = [0, 1].map((rank) =>
      output(["bash", "-c", script, "-", ...counter], { ...rankOf(rank, meeting), PATIENCE: "20" }),
    );
    expect(await Promise.all(ranks)).toEqual(["2\nsame\n", "2\nsame\n"]);
  });

  test("which ends with it, though its shell lives on", async () => {
    const meeting = scratch();
    const env = { ...rankOf(1, meeting), DIE: "1" };
    const shell = start(["bash", "-c", '"$@"; exec sleep infinity', "-", ...counter], { cwd, env });
    try {
      expect(await output(counter, rankOf(0, meeting))).toBe("peer_lost\n");
    } finally {
      shell.child.kill();
    }
  });

  test("under a launcher inside muster run, whose socket is not its own", async () => {
    const mpiexec = [installed("mpich", "bin/mpiexec"), "-n", "2"];
    expect(await linesOfJob([], [...mpiexec, ...counter], { cwd })).toEqual(["2", "2"]);
  });

  test("by MUSTER_SOCKET alone, however long", async () => {
    const directory = join(scratch(), "long".repeat(40));
    mkdirSync(directory);
    await using agents = await startAgents(1);
    const MUSTER_SOCKET = join(directory, "agent");
    symlinkSync(agents[0].path, MUSTER_SOCKET);
    expect(await output(counter, { PATH: "/nonexistent", MUSTER_SOCKET })).toBe("1\n");
  });

  test("or says why not", async () => {
    expect(await output(counter, { PATH: "/nonexistent" })).toBe("usage\n");
    expect(await output(counter, { ...rankOf(0, scratch()), PATIENCE: "0.1" })).toBe("timeout\n");
  });
});
