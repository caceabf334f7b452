import { describe, expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { connect } from "../support/job.ts";
import { cleanEnv, MUSTER, scratch, start, until } from "../support/muster.ts";
import { track } from "./processes.ts";
import {
  attempt,
  begun,
  command,
  expectErrors,
  expectExits,
  formed,
  HOST,
  Scripts,
  TRANSPORTS,
  untilDoing,
} from "./support.ts";

describe.concurrent.each(TRANSPORTS)("over %s", (transport) => {
  test.each([0, 3])("all name the killed rank %d, whether they were waiting or call later", async (victim) => {
    await using agents = await formed(5, transport);
    const [late, ...waiting] = agents.filter(({ rank }) => rank !== victim);
    const outcomes = waiting.map((agent) => attempt(agent, "allreduce", { value: 1 }));
    await begun(waiting);
    await agents[victim].stop();
    await expectErrors(outcomes, "peer_lost", [victim], `rank ${victim} on ${HOST}`);
    // The late rank now has only dead neighbours, and must still name the first.
    await Promise.all(waiting.map((agent) => agent.stop()));
    await expectErrors([attempt(late, "allreduce", { value: 1 })], "peer_lost", [victim]);
  });

  test("a rank killed amid large transfers is named", async () => {
    await using agents = await formed(3, transport);
    const directory = scratch();
    let rounds = 0;
    const outcomes = agents.map(async (agent) => {
      const file = join(directory, `${agent.rank}`);
      writeFileSync(file, Buffer.alloc(2 ** 23));
      for (; ; rounds++) {
        const outcome = await attempt(agent, "allreduce", { file, dtype: "float32" });
        if (!("result" in outcome)) return outcome;
      }
    });
    await until(() => rounds >= 3);
    await agents[1].stop();
    await expectErrors([outcomes[0], outcomes[2]], "peer_lost", [1]);
  });

  test("a killed script takes its agent along, and its peers exit with 4", async () => {
    using job = new Scripts(3, { MUSTER_TRANSPORT: transport });
    const others = [0, 2].map((rank) => job.start(rank, "muster barrier && muster barrier"));
    const victim = job.start(1, "muster barrier; kill -KILL $$");
    await victim.done;
    await expectExits(others, 4, `rank 1 on ${HOST} has died or left`);
  });

  test("the rank of a killed launcher is named on the other node", async () => {
    using job = new Scripts(2, { MUSTER_TRANSPORT: transport });
    const script = `trap '' TERM; muster barrier; : >"$DIR/$RANK"; [ $RANK = 0 ] || exec sleep 600; muster barrier`;
    const [survivor, victim] = [0, 1].map((node) => {
      const flags = ["--nnodes=2", `--node-rank=${node}`, `--rendezvous=${job.rendezvous}`, "--grace=50"];
      return start([MUSTER, "run", ...flags, "sh", "-c", script], { env: { ...job.env, DIR: job.directory } });
    });
    await job.await("0", "1");
    victim.child.kill("SIGKILL");
    await expectExits([survivor], 4, `muster: rank 1 on ${HOST} has died or left`);
  });

  test("a frozen rank is named as silent, and learns so when it thaws", async () => {
    await using agents = await formed(4, transport, { MUSTER_LIVENESS: "4" });
    const victim = track(agents[2].pid);
    await victim.freeze();
    const outcomes = [
      attempt(agents[0], "recv", { from: 2 }),
      attempt(agents[1], "barrier"),
      attempt(agents[3], "barrier"),
    ];
    await expectErrors(outcomes, "peer_lost", [2], `rank 2 on ${HOST} has gone silent`, "MUSTER_LIVENESS");
    victim.signal("SIGCONT");
    await expectErrors([attempt(agents[2], "barrier")], "peer_lost", [2]);
  });

  test("a loss fails only the calls that need that rank", async () => {
    await using agents = await formed(3, transport);
    const waiting = agents[0].call("recv", { from: 1 });
    await agents[2].stop();
    await until(async () => (await agents[1].call("status")).ranks[2].unreached);
    await agents[1].call("send", { to: 0, value: "still here" });
    expect(await waiting).toBe("still here");
    await expectErrors([attempt(agents[0], "recv", { from: 2 })], "peer_lost", [2]);
    await agents[0].call("send", { to: 1, value: "after the failure" });
    expect(await agents[1].call("recv", { from: 0 })).toBe("after the failure");
    await expectErrors([attempt(agents[1], "barrier")], "peer_lost", [2]);
    await agents[1].call("send", { to: 0, value: "and after a collective's" });
    expect(await agents[0].call("recv", { from: "any" })).toEqual({ from: 1, value: "and after a collective's" });
  });

  test("a caller that disconnects fails the world, which then repeats that cause", async () => {
    await using agents = await formed(3, transport);
    const caller = await connect(agents[1].path);
    const outcome = attempt(agents[0], "barrier");
    void attempt(caller, "barrier");
    await begun([caller]);
    caller.close();
    await expectErrors([outcome], "peer_lost", [1], "killed or disconnected");
    const { message } = await outcome;
    for (const agent of agents) {
      await expectErrors([attempt(agent, "allgather", { value: 1 })], "peer_lost", [1], message);
      expect(await agent.call("status")).toMatchObject({ state: "failed", cause: message });
    }
  });

  test("abort reaches waiting and later calls, and spares earlier ones", async () => {
    await using agents = await formed(3, transport);
    const sums = agents.map((agent) => agent.call("allreduce", { value: agent.rank }));
    const waiting = attempt(agents[0], "barrier");
    await sums[2];
    await agents[2].call("abort", { message: "no data" });
    expect(await Promise.all(sums)).toEqual([3, 3, 3]);
    await expectErrors([waiting, attempt(agents[1], "barrier")], "peer_lost", [2], "rank 2", "no data");
  });
});

describe.concurrent("a killed command fails the world", () => {
  test("while it waits", async () => {
    await using agents = await formed(2, "shm");
    const waiting = command(agents[1], "barrier", "here");
    await untilDoing(agents[1], "here");
    waiting.child.kill("SIGKILL");
    await expectErrors([attempt(agents[0], "recv", { from: 1 })], "peer_lost", [1], "killed or disconnected");
  });

  test("while it reads its input", async () => {
    await using agents = await formed(2, "shm");
    const reading = Bun.spawn([MUSTER, "allgather", "-"], { env: cleanEnv(agents[1].env), stdin: "pipe" });
    // More than a pipe holds, so the command has begun to read.
    await reading.stdin.write(Buffer.alloc(2 ** 21));
    await reading.stdin.flush();
    reading.kill("SIGKILL");
    await expectErrors([attempt(agents[0], "allgather", { value: "" })], "peer_lost", [1], "killed or disconnected");
  });
});

test.concurrent("node does not wait to form for a rank that has died", async () => {
  await using agents = await formed(3, "shm");
  await track(agents[0].pid).freeze();
  const outcomes = [1, 2].map((rank) => attempt(agents[rank], "barrier", { world: "node" }));
  await begun(agents.slice(1));
  await agents[0].stop();
  await expectErrors(outcomes, "peer_lost", [0], "rank 0");
});

test.concurrent("a rank that leaves one world because another has failed is not given as the cause", async () => {
  await using agents = await formed(3, "shm");
  await agents.all("barrier", { world: "node" });
  await agents[2].call("abort", { message: "no data" });
  await expectErrors([attempt(agents[0], "barrier"), attempt(agents[1], "barrier")], "peer_lost", [2]);
  await agents[1].stop();
  await expectErrors([attempt(agents[0], "barrier", { world: "node" })], "peer_lost", [1], "rank 2", "no data");
});
