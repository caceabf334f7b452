import { describe, expect, test } from "bun:test";
import { connect, startAgent } from "../support/job.ts";
import { scratch, until } from "../support/muster.ts";
import { track } from "./processes.ts";
import { attempt, begun, command, expectErrors, expectExits, formed, HOST, TRANSPORTS } from "./support.ts";

describe.concurrent.each(TRANSPORTS)("over %s", (transport) => {
  test("a timeout names exactly the absent ranks, their host and what they last did", async () => {
    await using agents = await formed(5, transport);
    await agents.all("barrier", { name: "first" });
    const patient = [agents[0], agents[2]];
    const outcomes = patient.map((agent) => attempt(agent, "barrier"));
    await begun(patient);
    await expectExits([command(agents[3], "barrier", "--timeout", "0.1")], 3, "call 2", "rank 1 and rank 4");
    await expectErrors(outcomes, "timeout", [1, 4], `on ${HOST}`, 'last called barrier "first"');
    await expectErrors([attempt(agents[1], "barrier")], "timeout", [1, 4]);
  });

  test("a rank that is slower than the liveness limit is not dead", async () => {
    await using agents = await formed(3, transport, { MUSTER_LIVENESS: "4" });
    const early = [0, 1].map((rank) => agents[rank].call("allreduce", { value: 1 }));
    await Bun.sleep(4500);
    expect(await Promise.all([...early, agents[2].call("allreduce", { value: 1 })])).toEqual([3, 3, 3]);
  });

  test("a job that is stopped as a whole, for longer than the liveness limit, goes on", async () => {
    await using agents = await formed(2, transport, { MUSTER_LIVENESS: "4" });
    const early = agents[0].call("allreduce", { value: 1 });
    await begun(agents);
    const processes = agents.map(({ pid }) => track(pid));
    await Promise.all(processes.map((each) => each.freeze()));
    await Bun.sleep(4500);
    for (const each of processes) each.signal("SIGCONT");
    expect(await Promise.all([early, agents[1].call("allreduce", { value: 2 })])).toEqual([3, 3]);
    expect(await agents.all("allreduce", { value: 1 })).toEqual([2, 2]);
  });

  test("a recv that times out or is abandoned fails nothing else, and consumes nothing", async () => {
    await using agents = await formed(2, transport);
    await expectErrors([attempt(agents[0], "recv", { from: 1, timeout: 0.05 })], "timeout", [1], "rank 1");
    const caller = await connect(agents[0].path);
    void attempt(caller, "recv", { from: 1 });
    await begun([caller]);
    caller.close();
    await until(async () => !(await agents[0].call("status")).ranks[0].doing);
    await agents[1].call("send", { to: 0, value: "kept" });
    await agents.all("barrier");
    expect(await agents[0].call("recv", { from: 1 })).toBe("kept");
  });
});

describe.concurrent("a timeout while forming", () => {
  async function some(ranks, size) {
    const rendezvous = scratch();
    const agents = await Promise.all(ranks.map((rank) => startAgent(rank, size, rendezvous)));
    return Object.assign(agents, { [Symbol.asyncDispose]: () => Promise.all(agents.map((agent) => agent.stop())) });
  }

  test.each([
    ["at rank 0", [0, 1, 3], [2, 4]],
    ["at another rank", [3, 0, 1], [2, 4]],
  ])("%s names the missing ranks to all who have come", async (_, present, missing) => {
    await using agents = await some(present, 5);
    const outcomes = agents.map((agent) => attempt(agent, "join"));
    await until(async () => `${(await agents[0].call("status")).missing}` === `${missing}`);
    outcomes.push(attempt(agents[0], "join", { timeout: 0.05 }));
    await expectErrors(outcomes, "timeout", missing, "rank 2 and rank 4", "have not joined");
  });

  test("names the other missing ranks even if rank 0 is among them", async () => {
    await using agents = await some([1, 2], 4);
    for (const agent of agents) void attempt(agent, "join");
    await until(async () => `${(await agents[0].call("status")).missing}` === "0,3");
    await expectErrors([attempt(agents[0], "join", { timeout: 0.05 })], "timeout", [0, 3], "rank 0 and rank 3");
  });
});
