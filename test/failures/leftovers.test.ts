import { describe, expect, test } from "bun:test";
import { cpSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { startAgent } from "../support/job.ts";
import { scratch, until } from "../support/muster.ts";
import { freePort } from "../support/ports.ts";
import { attempt, begun, expectErrors, outputs, Scripts } from "./support.ts";

const SUM = "muster allreduce 1";

/** Starts ranks that wait to form, and resolves once rank 0 has them all. */
async function forming(ranks, size, rendezvous) {
  const agents = await Promise.all(ranks.map((rank) => startAgent(rank, size, rendezvous)));
  const outcomes = agents.map((agent) => attempt(agent, "allreduce", { value: 1 }));
  await until(async () => (await agents[0].call("status")).missing?.length === size - ranks.length);
  const stop = () => Promise.all(agents.map((agent) => agent.stop()));
  return { agents, outcomes, stop, [Symbol.asyncDispose]: stop };
}

describe.concurrent.each(["file", "http"])("with a %s store", (kind) => {
  function scripts(size) {
    const job = new Scripts(size);
    if (kind === "http") job.rendezvous = `127.0.0.1:${freePort()}`;
    return job;
  }

  test("a job runs straight after itself, and leaves nothing behind", async () => {
    using job = scripts(3);
    for (const _ of [1, 2]) expect(await outputs(job.startAll(SUM))).toEqual(["3", "3", "3"]);
    await until(() => job.runtimeFiles().length === 0);
    if (kind === "file") expect(readdirSync(job.rendezvous)).toEqual([]);
  });

  test("a job runs after one that was killed while it formed", async () => {
    using job = scripts(3);
    await (await forming([0, 1], 3, job.rendezvous)).stop();
    expect(await outputs([2, 1, 0].map((rank) => job.start(rank, SUM)))).toEqual(["3", "3", "3"]);
    if (kind === "file") expect(readdirSync(job.rendezvous)).toEqual([]);
  });

  test("a job runs while the last one's rank 0 is still giving up", async () => {
    using job = scripts(3);
    await using old = await forming([0, 1], 3, job.rendezvous);
    await old.agents[1].stop();
    const gaveUp = attempt(old.agents[0], "join", { timeout: 0 });
    await begun([old.agents[0]]);
    expect(await outputs(job.startAll(SUM))).toEqual(["3", "3", "3"]);
    await expectErrors([gaveUp], "timeout", [2]);
  });

  test.each([0, 1])("rank %d, killed while the world forms, can be started again", async (rank) => {
    using job = scripts(3);
    await using first = await forming([0, 1], 3, job.rendezvous);
    await first.agents[rank].stop();
    const again = await startAgent(rank, 3, job.rendezvous);
    first.agents.push(again);
    const sum = again.call("allreduce", { value: 1 });
    await until(async () => `${(await again.call("status")).missing}` === "2");
    expect(await outputs([job.start(2, SUM)])).toEqual(["3"]);
    expect([await sum, await first.outcomes[1 - rank]]).toEqual([3, { result: 3 }]);
  });

  test("ranks leave a failed world and join again, each in its own time", async () => {
    using job = scripts(2);
    const again = `muster leave; mark $MUSTER_RANK; ${SUM}`;
    const early = job.start(1, `muster abort; ${again}`);
    const late = job.start(0, `muster barrier 2>&-; echo $?; await 1; ${again}`);
    expect(await outputs([late, early])).toEqual(["4\n2", "2"]);
  });
});

test.concurrent("the file store bears a directory that shows a dead run's entry, and new files late", async () => {
  using job = new Scripts(2);
  const view = scratch();
  const show = () => {
    for (const name of readdirSync(view)) rmSync(`${view}/${name}`, { recursive: true });
    cpSync(job.rendezvous, view, { recursive: true });
  };
  const untilEntry = () =>
    until(() => readdirSync(job.rendezvous, { recursive: true }).some((name) => name.endsWith("leader")));
  await using dead = await forming([0], 2, job.rendezvous);
  await untilEntry();
  show();
  await dead.stop();
  job.rendezvous = scratch();
  await using member = await forming([1], 2, view);
  await until(async () => (await member.agents[0].call("status")).waitingFor.includes("does not answer"));
  const leader = job.start(0, SUM);
  await untilEntry();
  await Bun.sleep(1000);
  show();
  expect([await outputs([leader]), await member.outcomes[0]]).toEqual([["2"], { result: 2 }]);
});

test.concurrent("the memory that ranks share has no name, so no crash can leave it behind", async () => {
  await using job = await forming([0], 2, scratch());
  const rendezvous = job.agents[0].env.MUSTER_RENDEZVOUS;
  job.agents.push(await startAgent(1, 2, rendezvous));
  expect(await job.agents[1].call("allreduce", { value: 1 })).toBe(2);
  const maps = readFileSync(`/proc/${job.agents[1].pid}/maps`, "utf8").split("\n");
  const shared = maps.filter((line) => line.includes(" rw-s "));
  expect(shared.length).toBeGreaterThan(0);
  for (const line of shared) expect(line).toEndWith("(deleted)");
});
