import { describe, expect, test } from "bun:test";
import { until } from "../support/muster.ts";
import { track } from "./processes.ts";
import { attempt, begun, command, expectErrors, formed, HOST, TRANSPORTS, untilDoing } from "./support.ts";

/** Regroups these agents, checks that they agree and that the new world works, and returns its name. */
async function expectRegroup(agents, world, lost) {
  const results = await Promise.all(agents.map((agent) => agent.call("regroup", { world })));
  const next = results[0].world;
  expect(results).toEqual(agents.map((_, rank) => ({ world: next, rank, size: agents.length, lost })));
  const gathered = await Promise.all(
    agents.map((agent) => agent.call("allgather", { world: next, value: agent.rank })),
  );
  expect(gathered).toEqual(agents.map(() => agents.map(({ rank }) => rank)));
  return next;
}

describe.each(TRANSPORTS)("over %s", (transport) => {
  test("ranks are killed one after another, rank 0 first, and the last has as few descriptors as after two", async () => {
    await using agents = await formed(5, transport);
    let [living, world, descriptors] = [[...agents], undefined, []];
    for (const victim of [0, 2, 2, 0]) {
      const waiting = living.filter((_, rank) => rank !== victim).map((agent) => attempt(agent, "barrier", { world }));
      await living.splice(victim, 1)[0].stop();
      await expectErrors(waiting, "peer_lost", [victim]);
      world = await expectRegroup(living, world, [victim]);
      descriptors.push(track(living.at(-1).pid).descriptors());
    }
    await until(() => track(living[0].pid).descriptors() <= descriptors[1]);
  });

  test("a frozen rank is left out, and stays out when it wakes, even after the others have ended", async () => {
    await using agents = await formed(3, transport, { MUSTER_LIVENESS: "1" });
    const frozen = track(agents[0].pid);
    await frozen.freeze();
    await expectRegroup(agents.slice(1), undefined, [0]);
    await Promise.all(agents.slice(1).map((agent) => agent.stop()));
    frozen.signal("SIGCONT");
    await expectErrors([attempt(agents[0], "regroup")], "peer_lost", [0], "is left out");
    expect(await attempt(agents[0], "barrier")).toMatchObject({ data: { kind: "peer_lost" } });
  });
});

test("one rank's call ends the others' waits, spares a message that has arrived, and names who has not called", async () => {
  await using agents = await formed(3, "shm");
  await agents[0].call("send", { to: 1, value: "early" });
  const waiting = [attempt(agents[1], "recv", { from: 2 }), attempt(agents[2], "barrier")];
  await begun(agents);
  const early = attempt(agents[0], "regroup", { timeout: 0.2 });
  await expectErrors(waiting, "peer_lost", [0], `rank 0 on ${HOST} has called regroup`);
  await expectErrors([early], "timeout", [1, 2], "regroup timed out");
  await expectErrors([attempt(agents[1], "regroup", { timeout: 0.2 })], "timeout", [2], "last called barrier");
  const world = await expectRegroup(agents, undefined, []);
  expect(await agents[1].call("recv", { from: 0 })).toBe("early");
  await expectErrors([attempt(agents[1], "barrier")], "peer_lost", [0], `use the world ${world}`);
  expect((await agents[2].call("regroup")).world).toBe(world);
});

test("ranks that die during it are left out, the coordinator too; and too few fail with min", async () => {
  await using agents = await formed(4, "shm");
  const calls = agents.slice(0, 3).map((agent) => attempt(agent, "regroup", { min: 3 }));
  await untilDoing(agents[2], "regroup");
  await agents[0].stop();
  await agents[3].stop();
  await expectErrors(calls.slice(1), "peer_lost", [0, 3], "regroup has 2 ranks, but needs at least 3");
  const printed = await Promise.all(agents.slice(1, 3).map((agent) => command(agent, "regroup", "--json").done));
  const [{ world }] = printed.map(({ stdout }) => JSON.parse(stdout));
  expect(JSON.parse(printed[1].stdout)).toEqual({ world, rank: 1, size: 2, lost: [0, 3] });
  expect((await command(agents[2], "regroup").done).stdout).toBe(`${world}\n`);
  expect((await command(agents[2], "role", "rank", "--world", world).done).stdout).toBe("1\n");

  const { lost, successor } = await agents[1].call("status");
  expect([lost.map(({ rank, host }) => [rank, host]), successor]).toEqual([
    [
      [0, HOST],
      [3, HOST],
    ],
    world,
  ]);
  expect(Date.parse(lost[0].at)).toBeWithin(performance.timeOrigin, Date.now() + 1);
  const shown = (await command(agents[1], "status").done).stdout;
  expect(shown).toMatch(/lost ranks? 0.* at \d\d:\d\d:\d\d, .* ago/);
  expect(shown).toContain(`regrouped as the world ${world}`);
});

test("on a tie the side with the lowest rank goes on; the other has no majority until it learns of an end", async () => {
  await using agents = await formed(2, "tcp", { MUSTER_LIVENESS: "1" });
  await track(agents[0].pid).freeze();
  await expectErrors([attempt(agents[1], "regroup")], "peer_lost", [0], "no majority", "gone silent");
  await agents[0].stop();
  await until(async () => (await attempt(agents[1], "regroup")).result);
  await expectRegroup([agents[1]], undefined, [0]);
});

test("a split regroups by itself after a mismatch, without a rank that has freed it, and can be split and freed", async () => {
  await using agents = await formed(4, "shm");
  const [, part] = await agents.all("split", (rank) => ({ color: rank > 0, key: -rank }));
  const members = agents.slice(1).reverse();
  await Promise.all(members.map((agent) => attempt(agent, "barrier", { world: part, name: `${agent.rank}` })));
  await members.shift().call("leave", { world: part });
  const world = await expectRegroup(members, part, [0]);
  await agents.all("barrier");

  const [inner] = await Promise.all(members.map((agent) => agent.call("split", { world, color: 1 })));
  await members[0].call("leave", { world });
  await expectErrors([attempt(members[1], "barrier", { world })], "peer_lost", [0], "has left the world");
  await expectRegroup([members[1]], world, [0]);
  expect(await Promise.all(members.map((agent) => agent.call("allreduce", { world: inner, value: 1 })))).toEqual([
    2, 2,
  ]);
  await expectErrors([attempt(members[0], "regroup", { world })], "usage", [], "has freed it");
});
