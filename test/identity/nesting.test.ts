import { expect, test } from "bun:test";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { effectiveEnvironment, launcherMark } from "../../src/identity/launcher-mark.ts";
import { resolveRole } from "../../src/identity/role.ts";
import { ROOT, scratch, start } from "../support/muster.ts";
import { BATCH, HYDRA, OPEN_MPI, PS_SERVER, STEP, TORCHRUN, vars } from "./support.ts";

const marked = (env) => ({ ...env, ...launcherMark(env) });
const own = (rank) =>
  vars(`MUSTER_RANK=${rank} MUSTER_SIZE=2 MUSTER_SOCKET=/s${rank} MUSTER_JOB=outer MUSTER_RENDEZVOUS=/meet`);
const torch = (rank) =>
  vars(`TORCHELASTIC_RUN_ID=none RANK=${rank} WORLD_SIZE=2 LOCAL_RANK=${rank} LOCAL_WORLD_SIZE=2 GROUP_RANK=0
    GROUP_WORLD_SIZE=1 MASTER_ADDR=a MASTER_PORT=29500`);

/** A rank's environment under `muster run -n 2`. */
function child(rank, outer = {}) {
  const paddle = vars(`PADDLE_TRAINER_ENDPOINTS=a:1,a:2 PADDLE_TRAINER_ID=${rank} PADDLE_LOCAL_RANK=${rank}`);
  return marked({ ...outer, ...own(rank), ...torch(rank), ...paddle });
}

const role = (env, flags = {}) => resolveRole(env, flags);

test.each([[{}], [STEP], [BATCH], [OPEN_MPI], [HYDRA], [TORCHRUN], [{ ...BATCH, MUSTER_SOURCE: "slurm-array" }]])(
  "muster run wins over outer launcher %#",
  (outer) => {
    const env = child(1, outer);
    expect(role(env)).toMatchObject({ source: "muster", rank: 1, size: 2, launched: true, job: "outer" });
    expect(role(env)).toMatchObject({ localRank: 1, localSize: 2, nodeRank: 0, nodeNum: 1, hosts: ["a"] });
    expect(effectiveEnvironment(env).MUSTER_SOCKET).toBe("/s1");
  },
);

test("a parameter-server job under muster run is Paddle's", () => {
  const found = role(marked({ ...STEP, ...PS_SERVER, ...own(1) }));
  expect(found).toMatchObject({ source: "paddle", role: "server", rank: 1, launched: true, job: "outer" });
});

const NESTED = {
  torchrun: (rank) => ({ ...torch(rank), TORCHELASTIC_ERROR_FILE: `/tmp/torchelastic_x/${rank}/error.json` }),
  env: (rank) => vars(`RANK=${rank} LOCAL_RANK=${rank} WORLD_SIZE=2 LOCAL_SIZE=2 CROSS_SIZE=1`),
  paddle: (rank) => vars(`PADDLE_TRAINER_ENDPOINTS=a:7,a:8 PADDLE_TRAINER_ID=${rank}`),
  openmpi: (rank) => vars(`OMPI_COMM_WORLD_RANK=${rank} OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE=n`),
  hydra: (rank) => vars(`PMI_RANK=${rank} PMI_SIZE=2 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1`),
  slurm: (rank) => vars(`SLURM_PROCID=${rank} SLURM_STEP_NUM_TASKS=2 SLURM_STEP_ID=4`),
};

test.each(Object.keys(NESTED))("a nested %s wins on every rank, even one whose numbers do not change", (source) => {
  for (const outerRank of [0, 1]) {
    const envs = [0, 1].map((rank) => ({ ...child(outerRank, STEP), ...NESTED[source](rank) }));
    for (const [rank, env] of envs.entries()) {
      expect(role(env)).toMatchObject({ source, rank, size: 2, launched: false });
      const effective = effectiveEnvironment(env);
      for (const name of Object.keys(own(0))) expect(effective[name]).toBeUndefined();
      expect(role(effective)).toEqual(role(env));
    }
    expect(role(envs[0]).job).toBe(role(envs[1]).job);
    expect(role(envs[0]).job).not.toBe("outer");
  }
});

test.each(["torchrun", "env", "hydra"])("%s under two ranks of one run makes two jobs", (source) => {
  const [first, second] = [0, 1].map((outerRank) => role({ ...child(outerRank, BATCH), ...NESTED[source](0) }).job);
  expect(first).not.toBe(second);
});

test("one torchrun job that spans two ranks of a run stays one job", () => {
  const [first, second] = [0, 1].map((node) =>
    role({ ...child(node), ...TORCHRUN, TORCHELASTIC_ERROR_FILE: "/e", RANK: `${2 * node}`, GROUP_RANK: `${node}` }),
  );
  expect(first).toMatchObject({ source: "torchrun", job: second.job });
});

test("what a script exports for its framework is no nested launcher", () => {
  const exported = vars("MASTER_PORT=1234 MASTER_ADDR=b LOCAL_RANK=0 LOCAL_SIZE=2 TF_CONFIG={ PET_NODE_RANK=1");
  expect(role({ ...child(1), ...exported })).toMatchObject({ source: "muster", launched: true, localRank: 1 });
});

test("settings made after muster run apply to the nested job", () => {
  const env = { ...child(0), ...NESTED.openmpi(1), MUSTER_JOB: "inner", MUSTER_RENDEZVOUS: "/other" };
  expect(role(env).job).toBe("inner");
  expect(effectiveEnvironment(env).MUSTER_RENDEZVOUS).toBe("/other");
});

test("an identity is the launched one only while it comes out the same", () => {
  const env = child(1, STEP);
  expect(role(env, { rank: "1" }).launched).toBe(true);
  expect(role(env, { mode: "collective" })).toMatchObject({ source: "paddle", launched: true, job: "outer" });
  expect(role(env, { rank: "0" }).launched).toBe(false);
  expect(role(env, { source: "slurm" })).toMatchObject({ rank: 4, size: 5, launched: false, job: "77.3" });
  expect(role({ ...env, ...NESTED.openmpi(0) }, { source: "muster" })).toMatchObject({ rank: 1, launched: true });
  expect(role({ ...env, MUSTER_RANK: "0" })).toMatchObject({ source: "muster", rank: 0, launched: false });
  expect(effectiveEnvironment({ ...env, MUSTER_RANK: "0" }).MUSTER_SOCKET).toBeUndefined();
});

/** A shell under the name of Hydra's proxy; the ranks that it starts are its children. */
function standInProxy() {
  const path = join(scratch(), "hydra_pmi_proxy");
  symlinkSync("/bin/sh", path);
  return path;
}

const hydraRank = (rank) => `PMI_RANK=${rank} PMI_SIZE=2 MPI_LOCALRANKID=${rank} MPI_LOCALNRANKS=2`;

test("on one host, Hydra's job is its launcher's process", async () => {
  const script = `${hydraRank(0)} muster role job; ${hydraRank(1)} sh -c 'muster role job; true'; true`;
  const runs = await Promise.all([standInProxy(), "sh"].map((shell) => start([shell, "-c", script]).done));
  const jobs = runs.map(({ stdout }) => stdout.trim().split("\n"));
  for (const [first, second] of jobs)
    expect([first, second]).toEqual([expect.stringMatching(/^hydra-\d+-\d+$/), first]);
  expect(jobs[0][0]).not.toBe(jobs[1][0]);
});

test("Hydra inside muster run inside Hydra is told apart by its proxy", async () => {
  const mark = `import { launcherMark } from ${JSON.stringify(join(ROOT, "src/identity/launcher-mark.ts"))};
    console.log(launcherMark(process.env).MUSTER_LAUNCH)`;
  const script = `export ${hydraRank(0)} MUSTER_RANK=0 MUSTER_SIZE=2
    MUSTER_LAUNCH=$("$1" -e "$2"); export MUSTER_LAUNCH
    muster role source; "$3" -c 'muster role source; true'; true`;
  const proxy = standInProxy();
  const { stdout } = await start([proxy, "-c", script, "sh", process.execPath, mark, proxy]).done;
  expect(stdout).toBe("muster\nhydra\n");
});
