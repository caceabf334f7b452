/** Ranks that end before a world has formed, and jobs that Slurm ends, under the real launchers. */
import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { clientDirectory } from "../clients/support.ts";
import { scratch, until } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";
import { HOST_LOCAL } from "./support/job.ts";
import { installed } from "./support/programs.ts";
import { startSlurm } from "./support/slurm.ts";

let [network, login, env] = [];

beforeAll(async () => {
  network = await createNetwork(["login", "a", "b"]);
  login = network.hosts[0];
  env = { ...HOST_LOCAL, ...(await startSlurm(login, network.hosts.slice(1))) };
});
afterAll(() => network?.close());

const srun = (flags, script, cwd) => login.start(["srun", ...flags.split(" "), "bash", "-c", script], { env, cwd });
const RANK = "rank=$(muster role rank)";
/** The timeout only keeps a failing test short. */
const CALL = 'set -o pipefail; muster barrier --timeout 60 2>&1 | tail -1; echo "status $?"';
const endsEarly = (rank) => `${RANK}; [ $rank != ${rank} ] || exit 0; ${CALL}`;
const ended = (who) => `muster: ${who} has ended without joining the world worker`;

async function expectAll({ done }, count, message) {
  const { stdout, stderr } = await done;
  const expected = [...Array(count).fill(message), ...Array(count).fill("status 4")];
  expect(stdout.trim().split("\n").sort(), stderr).toEqual(expected);
}

describe.concurrent("a trap can still call its peers", () => {
  const trap = `trap 'trap "" TERM; muster gather "saved $rank"; exit' TERM`;
  const script = `${RANK}; ${trap}; muster barrier; touch $rank; while :; do sleep 600 & wait; done`;
  const untilReady = (directory) => until(() => [0, 1, 2, 3].every((rank) => existsSync(join(directory, `${rank}`))));

  async function expectSaved({ done }) {
    const { stdout, stderr } = await done;
    expect(stdout, stderr).toBe("saved 0\nsaved 1\nsaved 2\nsaved 3\n");
    expect(stderr).not.toContain("muster: killed");
  }

  test.each(["-N2 -n4", "-N2 muster run -n 2 --grace 20"])("at the time limit of srun %s", async (flags) => {
    const [name, directory] = [crypto.randomUUID(), scratch()];
    const job = srun(`--job-name=${name} --time=5 ${flags}`, script, directory);
    await untilReady(directory);
    await login.shell(`scontrol update job "$(squeue --noheader --name=${name} --format=%i)" EndTime=now+1`, { env });
    await expectSaved(job);
  });

  test("after a SIGTERM for one launcher alone", async () => {
    const directory = scratch();
    const launcher = `echo $$ >launcher.$SLURM_PROCID; exec muster run -n 2 --grace 20 bash -c "$0"`;
    const job = login.start(["srun", "-N2", "bash", "-c", launcher, script], { env, cwd: directory });
    await untilReady(directory);
    process.kill(Number(await Bun.file(join(directory, "launcher.1")).text()), "SIGTERM");
    await expectSaved(job);
  });
});

describe.concurrent("under srun", () => {
  test.each([
    [0, "-N2 -n4 --ntasks-per-node=2", "a", 3],
    [0, "-N2 -n6 --ntasks-per-node=3", "a", 5],
    [1, "-N2 -n4 --ntasks-per-node=2 --distribution=cyclic", "b", 3],
  ])("the end of task %d of %s reaches every node", (rank, flags, host, others) =>
    expectAll(srun(flags, endsEarly(rank)), others, ended(`rank ${rank} on ${host}`)),
  );

  test("a task that ends on a usage error is missed, though it was alone on its node", async () => {
    const { stdout } = await srun("-N2", 'muster broadcast --timeout 60 --file typo 2>&1; echo "status $?"').done;
    expect(stdout).toMatch(/rank 0 on a has (died or )?left/);
    expect(stdout.match(/status \d/g).sort()).toEqual(["status 2", "status 4"]);
  });

  test("a slow task is waited for, also if it hides its variables", async () => {
    const script = `[ $SLURM_PROCID != 0 ] || exec env -i bash -c "sleep 15; $(export -p); muster allreduce 1"; muster allreduce 1`;
    const { status, stdout, stderr } = await srun("-N2 -n3", script).done;
    expect([status, stdout]).toEqual([0, "3\n3\n3\n"]);
    expect(stderr).toContain("call muster join first, or use srun -K");
  });

  test("a heterogeneous job waits for a slow task, and names one that has ended", async () => {
    const job = (script) => {
      const command = ["bash", "-c", script];
      return login.start(["srun", "-n1", "-w", "a", ...command, ":", "-n2", "-w", "b", ...command], { env });
    };
    const slow = job("[ $SLURM_PROCID != 2 ] || sleep 15; muster allreduce 1");
    await expectAll(job(endsEarly(2)), 2, ended("rank 2 on b"));
    expect((await slow.done).stdout).toBe("3\n3\n3\n");
  });

  test("a launcher that waits for another says how to make its end known", async () => {
    const { stderr } = await srun("-N2", "[ $SLURM_PROCID = 1 ] || muster run --timeout 3 true").done;
    expect(stderr).toMatch(/waiting for node 1.*use srun -K/);
  });

  test("the error of a client's connect holds the cause alone, after a note", async () => {
    const directory = await clientDirectory();
    const python = "import muster\ntry: muster.connect()\nexcept muster.Error as error: print('muster:', error)";
    const typescript =
      "await (await import('./muster.ts')).connect().catch((error) => console.log('muster:', error.message))";
    const script = `case $SLURM_PROCID in 0) python3 -c "${python}";; 1) '${process.execPath}' -e "${typescript}";; esac`;
    const { stdout, stderr } = await srun("-n3 -w a -N1", script, directory).done;
    expect(stdout, stderr).toBe(`${ended("rank 2 on a")}\n`.repeat(2));
    expect(stderr).toContain("is still waiting for");
  });

  test.each([0, 1])("muster run answers for rank %d, the only one of its node", (rank) =>
    expectAll(srun("-N2 muster run", endsEarly(rank)), 1, ended(`rank ${rank} on ${"ab"[rank]}`)),
  );
});

describe.concurrent("a rank that ends is missed under", () => {
  test.each([
    ["openmpi", "bin/mpiexec", "--allow-run-as-root --oversubscribe -n 3"],
    ["mpich", "bin/mpiexec", "-n 3"],
    ["torch", "bin/torchrun", "--nproc-per-node 3 --no-python"],
  ])("%s", (program, path, flags) => {
    const argv = [installed(program, path), ...flags.split(" "), "bash", "-c", endsEarly(1)];
    return expectAll(login.start(argv), 2, ended("rank 1 on login"));
  });
});
