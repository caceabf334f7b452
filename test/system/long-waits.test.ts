/** What takes more than ten seconds to show. */
import { describe, expect, test } from "bun:test";
import { track } from "../failures/processes.ts";
import { attempt, command, expectErrors, formed, HOST, TRANSPORTS, untilDoing } from "../failures/support.ts";
import { shellJob, startAgents } from "../support/job.ts";
import { muster } from "../support/muster.ts";

const WAIT_SECONDS = 12;

/** An agent that polled or spun would use many times this much. */
async function expectThrift(pids) {
  const processes = pids.map(track);
  const before = processes.map((each) => each.cpuSeconds());
  await Bun.sleep(WAIT_SECONDS * 1000);
  for (const [index, each] of processes.entries())
    expect(each.cpuSeconds() - before[index]).toBeLessThan(0.03 * WAIT_SECONDS);
}

describe.concurrent.each(TRANSPORTS)("over %s", (transport) => {
  test("a long wait says whom it is for, and neither it nor an idle agent uses the CPU", async () => {
    await using agents = await formed(3, transport);
    const waiting = [command(agents[0], "barrier"), command(agents[1], "recv", "2")];
    await Promise.all([untilDoing(agents[0], "barrier"), untilDoing(agents[1], "recv")]);
    await expectThrift([...agents, ...waiting].map(({ pid }) => pid));
    await Promise.all([
      agents[2].call("send", { to: 1, value: "" }),
      ...[1, 2].map((rank) => agents[rank].call("barrier")),
    ]);
    for (const { status, stderr } of await Promise.all(waiting.map(({ done }) => done))) {
      expect(status).toBe(0);
      expect(stderr).toMatch(/^muster: after 10 s, .* is still waiting for .*\n$/);
      expect(stderr).toContain(`rank 2 on ${HOST}`);
    }
  });

  test("a rank that is frozen for less than the liveness limit is waited for, on a new link too", async () => {
    await using agents = await formed(4, transport);
    const paused = track(agents[2].pid);
    await paused.freeze();
    const sent = attempt(agents[0], "send", { to: 2, value: "late" });
    await Bun.sleep(WAIT_SECONDS * 1000);
    paused.signal("SIGCONT");
    expect(await sent).toEqual({ result: null });
    expect(await agents.all("allreduce", { value: 1 })).toEqual([4, 4, 4, 4]);
  });

  test("one that stays frozen is silent, and not unreachable", async () => {
    await using agents = await formed(4, transport, { MUSTER_LIVENESS: "16" });
    await track(agents[2].pid).freeze();
    await expectErrors([attempt(agents[0], "recv", { from: 2 })], "peer_lost", [2], "silent");
  });
});

test.concurrent("waiting for a world to form uses no CPU to speak of", async () => {
  await using agents = await startAgents(3);
  await using leaderless = await startAgents(3);
  const waiting = [agents[0], agents[1], leaderless[1]];
  for (const agent of waiting) void attempt(agent, "join");
  // Polling slows down as the wait grows.
  await Bun.sleep(4000);
  await expectThrift(waiting.map(({ pid }) => pid));
});

test.concurrent.each([0, 2])(
  "under run, nobody waits on for rank %d once it has ended without joining",
  async (rank) => {
    // Rank 1 looks at its neighbours only after another has given up, which it must not blame.
    const call = `[ $MUSTER_RANK = ${rank} ] || muster barrier 2>&1 || echo "status $?"`;
    const { outputs } = await shellJob(3, `[ $MUSTER_RANK != 1 ] || sleep 1; ${call}`);
    const ending = `rank ${rank} on ${HOST} has ended without joining the world worker\nstatus 4\n`;
    expect(outputs).toEqual([0, 1, 2].map((other) => (other === rank ? "" : expect.stringContaining(ending))));
  },
);

test.concurrent("under run, a rank that has ended is missed before rank 0 has called", async () => {
  const first = 'until [ -e "$DIR/failed" ]; do sleep 0.1; done';
  const { outputs } = await shellJob(
    3,
    `case $RANK in 0) ${first};; 1) muster barrier 2>&1 || touch "$DIR/failed";; esac`,
  );
  expect(outputs[1]).toContain(`rank 2 on ${HOST} has ended without joining the world worker`);
});

test.concurrent("under run, a server that has ended fails the world that needs it", async () => {
  const script = "[ $TRAINING_ROLE = PSERVER ] || muster barrier --world all";
  const { status, stderr } = await muster(["run", "--server_num=1", "--worker_num=2", "sh", "-c", script]);
  expect(stderr).toContain(`rank 2 on ${HOST} has ended without joining the world all`);
  expect(status).toBe(4);
});

test.concurrent("under run, the stand-in for a rank 0 that has ended fails no world that had formed", async () => {
  const script = `muster barrier; [ $RANK = 0 ] || { sleep ${WAIT_SECONDS + 2}; muster send $((3 - RANK)) x; muster recv $((3 - RANK)); }`;
  const { status, outputs } = await shellJob(3, script);
  expect([status, outputs]).toEqual([0, ["", "x\n", "x\n"]]);
});

test.concurrent("under run, a server that has ended does not fail the workers' slow forming", async () => {
  const script = `[ $TRAINING_ROLE = TRAINER ] || exit 0; [ $MUSTER_RANK = 0 ] || sleep ${WAIT_SECONDS + 1}; muster allreduce 1`;
  const { status, stdout } = await muster(["run", "--server_num=1", "--worker_num=2", "sh", "-c", script]);
  expect([status, stdout]).toEqual([0, "2\n2\n"]);
});
