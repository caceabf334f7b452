import { expect, test } from "bun:test";
import { readdirSync } from "node:fs";
import { startAgents } from "../support/job.ts";
import { MUSTER, muster, scratch, start, until } from "../support/muster.ts";
import { onTerminal } from "../support/terminal.ts";

const statusOf = async (env, ...args) => JSON.parse((await muster(["status", "--json", ...args], { env })).stdout);
const waiting = (status) => status.ranks.filter(({ doing }) => doing).map(({ rank }) => rank);

/** A job under `muster run` that waits in a barrier for rank 1, which waits for `finish`. */
async function stuckJob(env, name) {
  const directory = scratch();
  const script = `muster barrier; [ $MUSTER_RANK != 1 ] || until [ -e go ]; do sleep 0.02; done; muster barrier ${name}`;
  const job = start([MUSTER, "run", "-n", "3", "--job", name, "sh", "-c", script], { env, cwd: directory });
  await until(async () =>
    (await muster(["status", "--job", name], { env })).stdout.match(/waiting +0,2 .* 2 +in barrier/),
  );
  const finish = () => Bun.write(`${directory}/go`, "").then(() => job.done);
  return { finish, [Symbol.asyncDispose]: finish };
}

test("a rank sees who waits, who is late and who is gone, in every world", async () => {
  await using agents = await startAgents(4);
  await agents.all("barrier", { world: "node" });
  for (const rank of [0, 1, 3]) agents[rank].call("barrier", { name: "epoch\x1b[2J\x9b" }).catch(() => {});
  const { env } = agents[3];
  await until(async () => waiting(await statusOf(env)).length === 3);
  expect(await statusOf(env)).toMatchObject({
    world: "worker",
    size: 4,
    state: "formed",
    seenFrom: { rank: 3 },
    late: [2],
    otherWorlds: [{ world: "node", late: [] }],
  });
  expect(await statusOf(env, "--world", "node")).toMatchObject({ world: "node", otherWorlds: [] });
  const { stdout } = await muster(["status"], { env });
  expect(stdout).toMatch(/late +2 +\S+ +0 +last called barrier \(world node\), [\d.]+ s ago\n/);
  expect(stdout).toMatch(/waiting +0-1,3 +\S+ +1 +in barrier "epoch.*" for [\d.]+ s/);
  expect(stdout).not.toMatch(/[^\P{Cc}\n]/u);

  await agents[2].stop();
  await until(async () => (await statusOf(env)).state === "failed");
  expect((await muster(["status"], { env })).stdout).toMatch(
    /world worker: failed.*\n +rank 2 on \S+ has died.*\n +lost rank 2 on .*\n.*\n +gone +2 /,
  );
});

test("a world that is forming names who has not come, and looking does not join it", async () => {
  await using agents = await startAgents(3);
  agents[0].call("barrier").catch(() => {});
  expect(await statusOf(agents[1].env)).toMatchObject({ state: "unused", ranks: [] });
  expect(await statusOf(agents[0].env)).toMatchObject({ state: "forming", missing: [1, 2] });
  expect((await muster(["status"], { env: agents[0].env })).stdout).toContain("waiting for rank 1 and rank 2");
});

test("it starts no agent", async () => {
  const directory = scratch();
  const env = { MUSTER_RUNTIME_DIR: directory };
  expect(await muster(["status"], { env })).toMatchObject({ status: 0, stdout: expect.stringContaining("No job") });
  const rank = { ...env, MUSTER_RANK: "1", MUSTER_SIZE: "2", MUSTER_JOB: "j" };
  expect(await statusOf(rank)).toMatchObject({ job: "j", size: 2, state: "unused" });
  expect(readdirSync(directory, { recursive: true })).toHaveLength(1);
});

test("a rank that has no agent yet asks another of its job", async () => {
  const env = { MUSTER_RUNTIME_DIR: scratch(), MUSTER_SIZE: "2", MUSTER_JOB: "j", MUSTER_RENDEZVOUS: scratch() };
  const first = start(["sh", "-c", "muster barrier; true"], { env: { ...env, MUSTER_RANK: "0" } });
  const second = { ...env, MUSTER_RANK: "1" };
  await until(async () => (await statusOf(second)).state === "forming");
  expect(await statusOf({ MUSTER_RUNTIME_DIR: env.MUSTER_RUNTIME_DIR })).toMatchObject({ job: "j", missing: [1] });
  expect((await start(["sh", "-c", "muster barrier; true"], { env: second }).done).stderr).toBe("");
  await first.done;
});

test("another shell finds the job, and chooses among several", async () => {
  const env = { MUSTER_RUNTIME_DIR: scratch() };
  await using _train = await stuckJob(env, "train");
  expect(await statusOf(env)).toMatchObject({ job: "train", late: [1] });
  await using _evaluate = await stuckJob(env, "evaluate");
  const several = await muster(["status"], { env });
  expect(several).toMatchObject({ status: 2, stdout: "" });
  expect(several.stderr).toMatch(/--job "evaluate" +\(3 ranks, formed; here: 0-2\)\n +--job "train"/);
  expect(await statusOf(env, "--job", "eval")).toMatchObject({ job: "evaluate", late: [1] });
  expect(await muster(["status", "--job", "other"], { env })).toMatchObject({
    status: 2,
    stderr: expect.stringContaining("train"),
  });
});

test("--watch redraws in colour on a terminal, until the job ends", async () => {
  const env = { MUSTER_RUNTIME_DIR: scratch() };
  await using job = await stuckJob(env, "train");
  const plain = await onTerminal(["status"], { ...env, NO_COLOR: "1" }).done;
  expect(plain.screen).toContain("late");
  expect(plain.screen).not.toContain("\x1b");
  const watch = onTerminal(["status", "--watch"], env);
  await until(() => watch.screen().split("\x1b[H").length > 2);
  expect(watch.screen()).toContain("\x1b[33mlate");
  await job.finish();
  expect(await watch.done).toMatchObject({ status: 0, screen: expect.stringContaining("any more") });
});
