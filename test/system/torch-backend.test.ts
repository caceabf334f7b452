/** muster as a backend of torch.distributed. Importing torch takes seconds, so each job checks many things. */
import { expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { scratch } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";
import { jobFile, reports, succeed } from "./support/job.ts";
import { installed } from "./support/programs.ts";
import { NO_GLOO, NOTICE } from "./support/torch.ts";

const LONG = 900_000;
const script = (name) => jobFile(`torch/${name}.py`);

function launch(host, flags, argv, { torch = "torch", env = {} } = {}) {
  const packages = ["torch-extras", "lightning"].map((name) => installed(name, "packages")).join(":");
  const variables = { PYTHON_EXEC: installed(torch, "bin/python3"), PYTHONPATH: packages, OMP_NUM_THREADS: "1" };
  return host.start(["muster", "run", ...flags.split(" "), ...argv], {
    env: { ...variables, ...(flags.includes("--torch") && NO_GLOO), ...env },
    cwd: scratch(),
  });
}

async function onOneHost(...given) {
  await using network = await createNetwork(["alpha"]);
  const { status, stdout, stderr } = await launch(network.hosts[0], ...given).done;
  expect(status, stdout + stderr).toBe(0);
  return { stdout, stderr };
}

test.each(["torch", "oldest-torch"])("every call gives torch's own result, with %s", async (torch) => {
  const { stdout } = await onOneHost("--torch -n 3", [script("calls")], { torch });
  expect(stdout).toBe("checked\n".repeat(3));
});

test(
  "unchanged scripts train Gloo's weights bit for bit, on one host and on two",
  async () => {
    const ways = "ddp compiled sparse fsdp tensor_parallel pipeline zero checkpoint accelerate fabric trainer".split(
      " ",
    );
    const [onGloo, onMuster, onTwoHosts] = [scratch(), scratch(), scratch()];
    await onOneHost("-n 2", [script("training"), onGloo, ...ways], { env: { GLOO_SOCKET_IFNAME: "lo" } });
    const { stderr } = await onOneHost("--torch -n 2", [script("training"), onMuster, ...ways]);
    expect(stderr.split(NOTICE)).toHaveLength(2);
    const expected = reports(onGloo);
    expect(expected.map(({ backend }) => backend)).toEqual(["gloo", "gloo"]);
    expect(Object.keys(expected[0].digests)).toEqual(ways);
    expect(reports(onMuster)).toEqual(expected.map(({ digests }) => ({ backend: "muster", digests })));

    await using network = await createNetwork(["alpha", "beta"]);
    const flags = (node) => `--torch -n 1 --nnodes 2 --master-addr alpha --node-rank ${node}`;
    const argv = [script("training"), onTwoHosts, "ddp", "fsdp"];
    await succeed(...network.hosts.map((host, node) => launch(host, flags(node), argv)));
    expect(reports(onTwoHosts)).toEqual(
      expected.map(({ digests: { ddp, fsdp } }) => ({ backend: "muster", digests: { ddp, fsdp } })),
    );
  },
  LONG,
);

test("a failure names its rank, and status shows who is late", async () => {
  const { stdout } = await onOneHost("--torch -n 1", [script("failures"), scratch()]);
  const lines = stdout.trim().split("\n");
  const said = Object.fromEntries(lines.map((line) => JSON.parse(line)).map(([at, rank, text]) => [at + rank, text]));
  for (const rank of [0, 1, 2]) expect(said[`all_reduce${rank}`]).toMatch(/mismatch.*rank 2 on alpha.* 3 float32/);
  for (const rank of [0, 1]) expect(said[`all_gather${rank}`]).toMatch(/mismatch.*rank 2 gave 12 bytes/);
  expect(said.all_gather2).toMatch(/mismatch.*rank \d/);
  for (const at of ["typed broadcast0", "typed broadcast2", "typed gather0", "typed gather2", "typed recv2"])
    expect(said[at]).toMatch(/mismatch.*rank 2 on alpha.*float64/);
  for (const rank of [0, 2])
    expect(said[`killed new_group${rank}`]).toMatch(/peer lost in making the group.*rank 1 on alpha.* died or left/);
  expect(said.skipped0).toMatch(/timeout in all_reduce.*waiting for rank 1 on alpha.*is global rank 2/);
  expect(said.status1).toMatchObject({ world: "torch-group-0", size: 3, late: [1] });
  expect(said.status1.otherWorlds.map(({ size }) => size)).toEqual([3, 3, 3, 3, 2]);
  for (const at of ["killed0", "killed2", "killed recv0", "killed recv2"])
    expect(said[at]).toMatch(/peer lost.*rank 1 on alpha has died or left/);
});

async function runShippedSuite(torch, pattern) {
  const directory = scratch();
  await onOneHost("--torch -n 1", [script("shipped_suite"), join(directory, "outcomes.json"), pattern], { torch });
  const outcomes = Object.entries(reports(directory)[0]).filter(([, outcome]) => outcome !== "skipped");
  // That one compares the backend's name.
  const failed = outcomes.filter(([name, outcome]) => outcome !== "passed" && name !== "test_ddp_logging_data_cpu");
  expect(failed).toEqual([]);
  return outcomes.length;
}

test(
  "torch's own suite passes, with Gloo unusable",
  async () => {
    expect(await runShippedSuite("torch", "")).toBe(90);
  },
  LONG,
);

test(
  "some of it passes on the oldest torch",
  async () => {
    const pattern =
      "DistributedDataParallelCPU$|SparseGradients|_object|monitored_barrier_gloo$|any_source$|_group_sum$";
    expect(await runShippedSuite("oldest-torch", pattern)).toBeGreaterThan(8);
  },
  LONG,
);

test("a side group moves, one with another backend stays, and neither stale keys nor a late rank do harm", async () => {
  const { stdout } = await onOneHost("--torch -n 1", [script("groups"), scratch()]);
  expect(stdout).toBe("checked\n");
});

test("a torch that is too old gets a message, and is still imported", async () => {
  const directory = scratch();
  const program = join(directory, "old.py");
  writeFileSync(
    program,
    `import torch, muster_torch
torch.__version__ = "2.9.1"
muster_torch.register()
try:
    torch.distributed.init_process_group("muster")
except RuntimeError as error:
    print(error)`,
  );
  const { stdout, stderr } = await onOneHost("--torch -n 1", [program], {
    env: { TORCH_DEVICE_BACKEND_AUTOLOAD: "0" },
  });
  expect(stdout).toBe("muster needs torch 2.10 or later, and this is 2.9.1\n");
  expect(stderr).toContain(`muster: MUSTER_TORCH has no effect, and the job stays on Gloo: ${stdout}`);
});
