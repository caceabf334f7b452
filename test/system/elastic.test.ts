/** Jobs that lose and gain nodes. */
import { describe, expect, test } from "bun:test";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { childrenOf } from "../../src/util/processes.ts";
import { ElasticJob } from "../launch/elastic-support.ts";
import { awaitFiles, untilExists, words } from "../launch/support.ts";
import { scratch, start, until } from "../support/muster.ts";
import { freePort } from "../support/ports.ts";
import { startEtcd } from "./support/etcd.ts";
import { createNetwork } from "./support/hosts.ts";
import { jobFile } from "./support/job.ts";
import { installed } from "./support/programs.ts";

test("an unchanged DDP script in a PyTorchJob loses its first node, goes on with two, and grows back", async () => {
  await using network = await createNetwork(["alpha", "beta", "gamma"]);
  const env = { PET_NNODES: "2:3", PET_RDZV_BACKEND: "c10d", PET_RDZV_ENDPOINT: "alpha:23456", PET_MAX_RESTARTS: "1" };
  using job = new ElasticJob("", env);
  const script = `exec ${installed("torch", "bin/python3")} ${jobFile("ddp_checkpoints.py")}`;
  const path = join(job.directory, "progress");
  const progress = (): string[][] =>
    (existsSync(path) ? readFileSync(path, "utf8") : "").split("\n").slice(0, -1).map(words);
  const untilTraining = (state: string): Promise<unknown> =>
    until(() => progress().filter(([, ...rest]) => rest.join(" ") === state).length >= 3);

  const [first, ...others] = network.hosts.map((host) => job.add(host.name, "", { host, script }));
  await untilTraining("3 0");
  first.child.kill("SIGKILL");
  await untilTraining("2 1");
  others.push(job.add("again", "", { host: network.hosts[0], script }));
  await untilTraining("3 1");
  await job.finish();
  for (const { status, stdout, stderr } of await Promise.all(others.map(({ done }) => done))) {
    expect([status, stdout], stderr).toEqual([0, "the weights are those of an undisturbed run\n"]);
  }
  const steps = progress().map(([step]) => Number(step));
  expect(steps, "no step is made twice").toEqual([...new Set(steps)]);
});

describe.concurrent("a cut in the network", () => {
  const env = { MUSTER_LIVENESS: "4" };

  test("the majority restarts, the node that is cut off starts nothing, and it rejoins once it can", async () => {
    await using network = await createNetwork(["alpha", "beta", "gamma"]);
    using job = new ElasticJob(`--nnodes 1:3 --max-restarts 1 --rendezvous ${scratch()}`, env);
    const all = network.hosts.map((host, rank) => job.add(host.name, `--node-rank ${rank}`, { host }));
    await job.untilRunning(["alpha", "beta", "gamma"], 0);
    await network.bridge.shell(`ip link set ${network.hosts[0].port} nomaster`);
    await job.untilRunning(["beta", "gamma"], 1);
    await job.untilSaid("alpha", "waiting to be taken in again");
    await Bun.sleep(3000);
    await network.bridge.shell(`ip link set ${network.hosts[0].port} master bridge`);
    await job.untilRunning(["alpha", "beta", "gamma"], 1);
    expect(await job.finish(...all)).toEqual([0, 0, 0]);
    expect([job.startsOf("alpha"), job.startsOf("beta")]).toEqual([
      ["3/3:0", "3/3:1"],
      ["3/3:0", "2/2:1", "3/3:1"],
    ]);
  });

  test("under continue the majority's ranks regroup, and hear that the other has only fallen silent", async () => {
    await using network = await createNetwork(["alpha", "beta", "gamma"]);
    using job = new ElasticJob("--nnodes 3 --master alpha:6000 --on-failure continue", env);
    const script = `muster barrier; touch $NODE; ${awaitFiles("cut")}; world=$(muster regroup) || exit
      until grep '"rank":0' $MUSTER_ENDS; do sleep 0.1; done; muster allreduce 1 --world $world`;
    const all = network.hosts.map((host, rank) => job.add(host.name, `--node-rank ${rank}`, { host, script }));
    await untilExists(job.directory, "alpha", "beta", "gamma");
    await network.bridge.shell(`ip link set ${network.hosts[0].port} nomaster`);
    writeFileSync(join(job.directory, "cut"), "");
    const printed = '{"role":"worker","rank":0,"start":0,"hasEnded":false,"isReplaced":false}\n2\n';
    const results = await Promise.all(all.map(({ done }) => done));
    expect(results.map(({ status, stdout }) => [status, stdout])).toEqual([
      [4, ""],
      [0, printed],
      [0, printed],
    ]);
  });
});

describe.concurrent("on one host", () => {
  test.each([
    ["Paddle's", "--nnodes 2:3 --elastic_timeout 1 --elastic_level 1 --job_id a --master etcd://"],
    [
      "torchrun's",
      "--nnodes 2:3 --max-restarts 1 --rdzv-conf last_call_timeout=1 --rdzv-backend etcd-v2 --rdzv-endpoint ",
    ],
  ])("on etcd, in %s spelling, a job starts with two, grows, and outlives its first two nodes", async (_, flags) => {
    await using etcd = await startEtcd();
    using job = new ElasticJob(`${flags}127.0.0.1:${etcd.members[0].port}`);
    const [a, b] = [job.add("a", "--node-rank 0"), job.add("b", "--node-rank 1")];
    await job.untilRunning(["a", "b"], 0);
    const c = job.add("c");
    await job.untilRunning(["a", "b", "c"], 0);
    for (const { child } of [a, b]) child.kill("SIGKILL");
    await job.untilSaid("c", "needs 2 nodes, and has 1 left");
    const d = job.add("d");
    await job.untilRunning(["c", "d"], 1);
    expect(await job.finish(c, d)).toEqual([0, 0]);
    expect(await etcd.keys()).toEqual([]);
  });

  test("a spare takes the place of a node that is signalled, and the next one ends with the job", async () => {
    using job = new ElasticJob(`--nnodes 2:2 --max-restarts 1 --rendezvous ${scratch()}`);
    const [a, b] = [job.add("a"), job.add("b")];
    await job.untilRunning(["a", "b"], 0);
    const [c, d] = [job.add("c", "--node-rank 0"), job.add("d")];
    await job.untilSaid("d", "a place in the job");
    a.child.kill("SIGTERM");
    await job.untilRunning(["b", "c"], 1);
    expect(await job.finish(a, b, c, d)).toEqual([143, 0, 0, 0]);
    expect([job.startsOf("b"), job.startsOf("d")]).toEqual([["2/2:0", "2/2:1"], []]);
  });

  test("at a muster store, a first node that was frozen wakes to a job without it, and is taken in again", async () => {
    const port = freePort();
    const store = start(["muster", "store", `127.0.0.1:${port}`]);
    try {
      await until(() => fetch(`http://127.0.0.1:${port}`).catch(() => undefined));
      using job = new ElasticJob(`--nnodes 1:3 --max-restarts 1 --rendezvous 127.0.0.1:${port}`, {
        MUSTER_LIVENESS: "4",
      });
      const all = ["a", "b", "c"].map((name, rank) => job.add(name, `--node-rank ${rank}`));
      await job.untilRunning(["a", "b", "c"], 0);
      const [supervisor] = childrenOf(all[0].pid);
      process.kill(supervisor.pid, "SIGSTOP");
      await job.untilRunning(["b", "c"], 1).finally(() => process.kill(supervisor.pid, "SIGCONT"));
      await job.untilRunning(["a", "b", "c"], 1);
      expect([await job.finish(...all), job.startsOf("a")]).toEqual([
        [0, 0, 0],
        ["3/3:0", "3/3:1"],
      ]);
    } finally {
      store.child.kill();
    }
  });

  test("a loss ends a job that has no restart left, or that no node joins within the timeout", async () => {
    const lose = async (flags: string): Promise<number> => {
      using job = new ElasticJob(`${flags} --master 127.0.0.1:${freePort()}`);
      const [a, b] = [job.add("a", "--node-rank 0"), job.add("b", "--node-rank 1")];
      await job.untilRunning(["a", "b"], 0);
      b.child.kill("SIGKILL");
      return (await a.done).status;
    };
    const flags = ["--nnodes 1:2 --settle 60", "--nnodes 2:2 --max-restarts 1 --timeout 10"];
    expect(await Promise.all(flags.map(lose))).toEqual([4, 3]);
  });

  test("a launcher with other terms or another command is refused, and the job is not disturbed", async () => {
    using job = new ElasticJob(`--nnodes 1:3 --settle 0 --master 127.0.0.1:${freePort()}`);
    const a = job.add("a");
    await job.untilRunning(["a"], 0);
    const strangers = [job.add("b", "--max-restarts 7"), job.add("c", "", { script: "true" })];
    expect(await Promise.all(strangers.map(({ done }) => done))).toMatchObject([
      { status: 5, stderr: expect.stringContaining("--max-restarts 7") },
      { status: 5, stderr: expect.stringContaining("another command") },
    ]);
    expect([await job.finish(a), job.startsOf("a")]).toEqual([[0], ["1/1:0"]]);
  });

  test("what a killed job left in a directory does not stop the next", async () => {
    const flags = `--nnodes 1:2 --max-restarts 1 --settle 60 --rendezvous ${scratch()}`;
    for (const isKilled of [true, false]) {
      using job = new ElasticJob(flags);
      const all = [job.add("a"), job.add("b")];
      await job.untilRunning(["a", "b"], 0);
      if (!isKilled) expect(await job.finish(...all)).toEqual([0, 0]);
      // The supervisors, which would otherwise clear up.
      else await job.killSupervisors();
    }
  });

  test("a scheduler's tasks start at once with any number in the range, and end when too few are left", async () => {
    const step = {
      SLURM_JOB_ID: `${process.pid}`,
      SLURM_STEP_ID: "0",
      SLURM_STEP_NODELIST: "localhost",
      SLURM_NODEID: "0",
    };
    const tasks = { SLURM_STEP_NUM_TASKS: "3", SLURM_STEP_TASKS_PER_NODE: "3" };
    using job = new ElasticJob("--nnodes 2:4 --max-restarts 5 --settle 600", { ...step, ...tasks });
    const [a, b, c] = ["a", "b", "c"].map((name, rank) => job.add(name, "", { env: { SLURM_PROCID: `${rank}` } }));
    await job.untilRunning(["a", "b", "c"], 0);
    a.child.kill("SIGKILL");
    await job.untilRunning(["b", "c"], 1);
    b.child.kill("SIGKILL");
    expect(await c.done).toMatchObject({ status: 4, stderr: expect.stringContaining("needs 2 nodes, and has 1 left") });
  });

  test("launchers that are killed amid a stream of replacements leave the others with one history", async () => {
    using job = new ElasticJob(`--nnodes 5 --master 127.0.0.1:${freePort()} --on-failure replace --max-restarts 30`);
    const script = `[ $RANK != 4 ] && exit 9; until [ $(grep -c 'isReplaced":false' $MUSTER_ENDS) = 4 ]; do sleep 0.1; done`;
    const all = [0, 1, 2, 3, 4].map((rank) => job.add(`n${rank}`, `--node-rank ${rank}`, { script }));
    for (const [rank, count] of [5, 12].entries()) {
      await job.untilSaid("n4", `(${count} of 30)`);
      all[rank].child.kill("SIGKILL");
    }
    const results = (await Promise.all(all.slice(2).map(({ done }) => done))).map(({ status, stderr }) => [
      status,
      stderr,
    ]);
    expect(results).toEqual(Array(3).fill([0, results[0][1]]));
    expect(results[0][1].match(/starting rank \d again/g)).toHaveLength(30);
  });

  test("a launcher whose reader has stalled still replaces ranks and ends on a signal", async () => {
    const cwd = scratch();
    const script = `case $RANK$MUSTER_START in 0) yes >&2 ;; 1) sleep 1; exit 3 ;; *) touch again; exec sleep 600 ;; esac`;
    const line = `mkfifo pipe; exec 2<>pipe; exec muster run -n 2 --on-failure replace sh -c '${script}'`;
    const { child, done } = start(["sh", "-c", line], { cwd });
    await untilExists(cwd, "again");
    child.kill("SIGTERM");
    expect((await done).status).toBe(143);
  });

  test("under continue, ranks that have no world yet hear of one that has ended", async () => {
    using job = new ElasticJob("-n 3 --on-failure continue");
    const { status, stderr } = await job.add("a", "", { script: "[ $RANK = 0 ] && exit 7; muster barrier" }).done;
    expect(stderr).toContain("rank 0 has ended without joining the world worker");
    expect(status).toBe(7);
  });
});
