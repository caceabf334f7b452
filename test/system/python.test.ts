/** The Python client under several Pythons, with numpy and torch, and under real launchers. */
import { describe, expect, test } from "bun:test";
import { clientDirectory, linesOfJob, PASSED } from "../clients/support.ts";
import { scratch, start } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";
import { HOST_LOCAL, succeed } from "./support/job.ts";
import { installed } from "./support/programs.ts";
import { remoteShell } from "./support/remote-shell.ts";
import { startSlurm } from "./support/slurm.ts";

const PYTHON = installed("python", "bin/python3");
const OLDEST = installed("runtimes", "bin/python3");
const NEWEST = installed("newest-python", "bin/python3");
const TORCH = installed("torch", "bin/python3");
const [SOCKET, TCP] = [{ MUSTER_CLIENT: "socket" }, { MUSTER_TRANSPORT: "tcp" }];

const run = async (ranks, argv, env) => linesOfJob(["-n", `${ranks}`], argv, { cwd: await clientDirectory(), env });

describe.each([
  ["Python 3.8 in the process, over TCP", OLDEST, TCP],
  ["Python 3.8 through the socket", OLDEST, SOCKET],
  ["the newest Python in the process", NEWEST, {}],
  ["the newest Python through the socket, over TCP", NEWEST, { ...SOCKET, ...TCP }],
])("%s", (_, python, env) => {
  test.each(["plain.py", "arrays.py"])("%s", async (program) => {
    expect(await run(3, [python, "-X", "dev", program], env)).toEqual(PASSED);
  });
});

describe.each([
  ["in the process", {}],
  ["through the socket", SOCKET],
])("%s", (_, env) => {
  test("tensors", async () => {
    expect(await run(3, [TORCH, "tensors.py"], env)).toEqual(PASSED);
  });

  test("nothing writes an array once its call has timed out or been interrupted", async () => {
    expect(await run(2, [PYTHON, "late_write.py"], env)).toEqual(["left alone", "left alone"]);
  });

  test("an interrupted recv from another host consumes nothing", async () => {
    expect(await run(2, [PYTHON, "lost_message.py", "1000"], { ...env, ...TCP })).toEqual(["none lost"]);
  });

  test("a timeout holds though the agent is stopped", async () => {
    expect(await run(2, [PYTHON, "stopped_agent.py"], env)).toEqual(["bounded"]);
  });
});

test("a long wait says whom it waits for, on either path", async () => {
  const program = `import muster, os, time
job = muster.connect()
while job.rank == 1 and "waiting" not in open("said").read():
    time.sleep(0.05)
job.barrier()`;
  const said = [{}, SOCKET].map(async (env) => {
    const script = 'touch said; "$0" -c "$1" 2>>said; [ "$MUSTER_RANK" = 1 ] || cat said';
    return run(2, ["bash", "-ec", script, PYTHON, program], env);
  });
  for (const lines of await Promise.all(said)) {
    expect(lines).toEqual([expect.stringMatching(/^muster: after 10 s, .*barrier.* is still waiting for rank 1\b/)]);
  }
});

test("connect takes the rank's identity, and finds its place on the host", async () => {
  const [cwd, meeting] = [await clientDirectory(), scratch()];
  const program = `import muster, pathlib, sys
with muster.connect(rank=int(sys.argv[1]), size=2, rendezvous=pathlib.Path(sys.argv[2]), job="by hand") as job:
    print(job.allgather(job.local_rank), job.local_size, job.call("role")["job"], job.in_process)
    job.barrier()`;
  const ranks = ["0", "1"].map((rank) => start([PYTHON, "-c", program, rank, meeting], { cwd }));
  expect(await succeed(...ranks)).toEqual(Array(2).fill("[0, 1] 2 by hand True\n"));
  const { stderr } = await start([PYTHON, "-c", program, "2", meeting], { cwd }).done;
  expect(stderr).toMatch(/UsageError: connect's rank /);
});

test("a program may end with requests under way, and with a thread in a call", async () => {
  const program = `import array, muster, threading
job = muster.connect()
job.recv(0, tag=1, out=array.array("i", [0]), wait=False)
threading.Thread(target=job.recv, args=(0,), kwargs={"out": array.array("i", [0])}, daemon=True).start()
print(job.allreduce(1))`;
  for (const python of [OLDEST, NEWEST]) expect(await run(1, [python, "-c", program])).toEqual(["1"]);
});

/** Ranks 0 and 1 share a host. The last rank is a shell in the first call. */
const ACROSS_HOSTS = `import muster, numpy, os, subprocess
job = muster.connect()
total = subprocess.check_output(["muster", "allreduce", "5"]) if job.rank == 2 else job.allreduce(1)
array = numpy.arange(1_000_000) * job.rank
assert (job.allreduce(array) == numpy.arange(1_000_000) * 3).all()
sent = job.send((job.rank + 1) % 3, array + job.rank, wait=False)
source, received = job.recv_any(out=numpy.empty_like(array))
sent.wait()
assert (received == array + source).all()
os.write(1, f"{job.rank} {int(total)} {source} {job.local_rank}/{job.local_size} {job.in_process}\\n".encode())
job.barrier()`;

test.each([
  [
    "srun",
    async ({ hosts: [login, ...nodes] }, argv, cwd) =>
      login.start(["srun", "-N2", "-n3", ...argv], {
        cwd,
        env: { ...HOST_LOCAL, ...(await startSlurm(login, nodes)) },
      }),
  ],
  [
    "mpirun",
    ({ hosts }, argv, cwd) => {
      const flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--host", "alpha:2,beta:1"];
      const shell = ["--prtemca", "plm_ssh_agent", remoteShell(hosts, HOST_LOCAL)];
      return hosts[1].start([installed("openmpi", "bin/mpirun"), ...flags, ...shell, ...argv], {
        cwd,
        env: HOST_LOCAL,
      });
    },
  ],
])("under %s on two hosts, ordinary arrays are worked on in the process", async (_, launch) => {
  await using network = await createNetwork(["login", "alpha", "beta"]);
  const cwd = await clientDirectory();
  await Bun.write(`${cwd}/across.py`, ACROSS_HOSTS);
  const [printed] = await succeed(await launch(network, [PYTHON, `${cwd}/across.py`], cwd));
  expect(printed.trim().split("\n").sort()).toEqual(["0 7 2 0/2 True", "1 7 0 1/2 True", "2 7 1 0/1 True"]);
});
