import { describe, expect, test } from "bun:test";
import { createNetwork } from "./support/hosts.ts";
import { HOST_LOCAL, newJob, succeed } from "./support/job.ts";
import { installed } from "./support/programs.ts";
import { remoteShell } from "./support/remote-shell.ts";

const openmpi = () => [
  installed("openmpi", "bin/mpirun"),
  "--allow-run-as-root",
  "--oversubscribe",
  "--bind-to",
  "none",
];
const mpich = () => [installed("mpich", "bin/mpiexec")];

/** The flags that place ranks as `slots` says, such as "alpha:2,beta:1". */
function openmpiAcross(network, slots) {
  return ["--prtemca", "plm_ssh_agent", remoteShell(network.hosts, HOST_LOCAL), "--host", slots];
}

function mpichAcross(network, slots) {
  return ["-launcher", "ssh", "-launcher-exec", remoteShell(network.hosts, HOST_LOCAL), "-hosts", slots];
}

describe.each([
  ["Open MPI", "openmpi", openmpi],
  ["MPICH", "hydra", mpich],
])("%s on one host", (_, source, mpiexec) => {
  test("two jobs at once never meet", async () => {
    await using network = await createNetwork(["alpha"]);
    const jobs = [newJob(), newJob()];
    await succeed(...jobs.map((job) => network.hosts[0].start([...mpiexec(), "-n", "3", ...job.argv])));
    for (const job of jobs) job.expectRanks(source, ["alpha", "alpha", "alpha"]);
  });

  test("inside muster run it is the nearer launcher", async () => {
    await using network = await createNetwork(["alpha"]);
    const job = newJob();
    await succeed(network.hosts[0].start(["muster", "run", ...mpiexec(), "-n", "2", ...job.argv]));
    job.expectRanks(source, ["alpha", "alpha"]);
  });

  test("muster run as each of its ranks makes one job", async () => {
    await using network = await createNetwork(["alpha"]);
    const job = newJob();
    await succeed(network.hosts[0].start([...mpiexec(), "-n", "2", "muster", "run", "-n", "2", ...job.argv]));
    job.expectRanks("muster", Array(4).fill("alpha"));
  });
});

test("Open MPI over two hosts meets in the shared home, two jobs at once", async () => {
  await using network = await createNetwork(["alpha", "beta"]);
  const launcher = [...openmpi(), ...openmpiAcross(network, "alpha:2,beta:1"), "-n", "3"];
  const jobs = [newJob(), newJob()];
  await succeed(...jobs.map((job) => network.hosts[0].start([...launcher, ...job.argv], { env: HOST_LOCAL })));
  for (const job of jobs) job.expectRanks("openmpi", ["alpha", "alpha", "beta"]);
  expect(jobs[0].identities("localRank")).toEqual([0, 1, 0]);
});

test("MPICH over two hosts has no job id, so muster asks for one", async () => {
  await using network = await createNetwork(["alpha", "beta"]);
  const job = newJob();
  const argv = [...mpich(), ...mpichAcross(network, "alpha:2,beta:1"), "-n", "3", ...job.argv];

  const unnamed = await network.hosts[0].start(argv, { env: HOST_LOCAL }).done;
  expect(unnamed.stderr).toContain("MUSTER_JOB");
  expect(unnamed.status).not.toBe(0);

  await succeed(network.hosts[0].start(argv, { env: { ...HOST_LOCAL, MUSTER_JOB: "named" } }));
  job.expectRanks("hydra", ["alpha", "alpha", "beta"]);
  expect(job.identities("localRank")).toEqual([0, 1, 0]);
});

test("MPICH in port mode gives no size, so it is set by hand", async () => {
  await using network = await createNetwork(["alpha"]);
  const job = newJob();
  const argv = [...mpich(), "-pmi-port", "-n", "2", ...job.argv];
  await succeed(network.hosts[0].start(argv, { env: { MUSTER_SIZE: "2" } }));
  job.expectRanks("hydra", ["alpha", "alpha"]);
});
