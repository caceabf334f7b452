import { test } from "bun:test";
import { createNetwork } from "./support/hosts.ts";
import { jobFile, newJob, succeed } from "./support/job.ts";
import { installed } from "./support/programs.ts";

function lightning(host, nodes, job, env) {
  const argv = [installed("torch", "bin/python3"), jobFile("lightning_job.py"), `${nodes}`, ...job.argv];
  return host.start(argv, { env: { PYTHONPATH: installed("lightning", "packages"), ...env } });
}

test("Lightning's launcher on one host", async () => {
  await using network = await createNetwork(["alpha"]);
  const job = newJob();
  await succeed(lightning(network.hosts[0], 1, job));
  job.expectRanks("lightning", ["alpha", "alpha"]);
});

test.each([
  ["told the ranks on a node", () => ({ LOCAL_WORLD_SIZE: "2" })],
  ["in the pods of a PyTorchJob", (node) => ({ RANK: node, WORLD_SIZE: "2", PET_NODE_RANK: node, PET_NNODES: "2" })],
])("Lightning's launcher on two hosts, %s", async (_, variables) => {
  await using network = await createNetwork(["alpha", "beta"]);
  const job = newJob();
  const env = (node) => ({ MASTER_ADDR: "alpha", MASTER_PORT: "29500", NODE_RANK: node, ...variables(node) });
  await succeed(...network.hosts.map((host, node) => lightning(host, 2, job, env(`${node}`))));
  job.expectRanks("lightning", ["alpha", "alpha", "beta", "beta"]);
});
