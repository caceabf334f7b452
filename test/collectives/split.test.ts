import { describe, expect, test } from "bun:test";
import { attempt, begun, expectErrors, formed, TRANSPORTS } from "../failures/support.ts";
import { shellJob } from "../support/job.ts";
import { until } from "../support/muster.ts";
import { command, expectRefusal, expectUsage, printed } from "./support.ts";

describe.each(TRANSPORTS)("over %s", (transport) => {
  test("a split orders its ranks by key and then by rank, and can be split again", async () => {
    await using agents = await formed(5, transport);
    const colors = ["a", "a", null, "a", 7];
    const names = await agents.all("split", (rank) => ({ color: colors[rank], key: rank === 3 ? -1 : 0 }));
    expect(names).toEqual([names[0], names[0], null, names[0], expect.not.stringMatching(names[0])]);
    const members = [0, 1, 3].map((rank) => agents[rank]);
    const inPart = (method, params) => Promise.all(members.map((agent) => agent.call(method, params(agent.rank))));
    const world = names[0];
    expect(await inPart("allgather", (value) => ({ world, value }))).toEqual(members.map(() => [3, 0, 1]));
    expect(await agents[4].call("allreduce", { world: names[4], value: 9 })).toBe(9);
    expect(await agents[0].call("role", { world })).toMatchObject({ rank: 1, size: 3 });
    expect(await agents[3].call("shard", { world, items: [1, 2, 3, 4] })).toEqual([1, 2]);
    await expectUsage(agents[2].call("barrier", { world }), `no world ${world}`);

    const inner = await inPart("split", (rank) => ({ world, color: rank === 0 }));
    const sums = await inPart("allreduce", (rank) => ({ world: inner[[0, 1, 3].indexOf(rank)], value: rank + 1 }));
    expect(sums).toEqual([1, 6, 6]);
  });

  test("messages keep to their world", async () => {
    await using agents = await formed(2, transport);
    const [world] = await agents.all("split", (rank) => ({ color: "x", key: -rank }));
    await agents[0].call("send", { world, to: 0, value: "in the part" });
    await agents[0].call("send", { world: "node", to: 1, value: "on the node" });
    await agents[0].call("send", { to: 1, value: "in the whole" });
    await agents[0].stop();
    expect(await agents[1].call("recv", { from: 0 })).toBe("in the whole");
    expect(await agents[1].call("recv", { world, from: "any" })).toEqual({ from: 1, value: "in the part" });
    expect(await agents[1].call("recv", { world: "node", from: 0 })).toBe("on the node");
  });

  test("a mismatch, a timeout and an abort in one world leave the others alone", async () => {
    await using agents = await formed(4, transport);
    const parts = [];
    for (let count = 0; count < 3; count++) parts.push(await agents.all("split", (rank) => ({ color: rank % 2 })));
    const named = [0, 2].map((rank) =>
      attempt(agents[rank], "allgather", { world: parts[0][0], value: 1, name: `${rank}` }),
    );
    await expectErrors(named, "mismatch", [0, 1], 'allgather named "0"', 'allgather named "2"');
    await expectErrors([attempt(agents[0], "barrier", { world: parts[1][0], timeout: 0.05 })], "timeout", [1]);
    await agents[2].call("abort", { world: parts[2][0], message: "enough" });
    await expectErrors([attempt(agents[0], "recv", { world: parts[2][0], from: 1 })], "peer_lost", [1], "enough");
    await expectErrors(
      [attempt(agents[0], "barrier", { world: parts[0][0] })],
      "mismatch",
      [0, 1],
      "an earlier failure",
      "split again",
    );
    for (const names of parts)
      await Promise.all([1, 3].map((rank) => agents[rank].call("barrier", { world: names[1] })));
    expect(await agents.all("allreduce", { value: 1 })).toEqual([4, 4, 4, 4]);
  });

  test("freeing waits for nobody, and ends the calls that need that rank", async () => {
    await using agents = await formed(3, transport);
    const [world] = await agents.all("split", { color: 0 });
    await agents[2].call("send", { world, to: 0, value: "last words" });
    const own = attempt(agents[2], "recv", { world, from: 0 });
    const waiting = [0, 1].map((rank) => attempt(agents[rank], "barrier", { world }));
    await begun(agents);
    await agents[2].call("leave", { world });
    await expectErrors([own, ...waiting], "peer_lost", [2], `has left the world ${world}`);
    expect(await agents[0].call("recv", { world, from: 2 })).toBe("last words");
    await expectErrors([attempt(agents[0], "recv", { world, from: 2 })], "peer_lost", [2]);
    await expectUsage(agents[2].call("barrier", { world }), "has freed it");
    await agents.all("barrier");
  });

  test("a lost rank fails the worlds that have it, and no other", async () => {
    await using agents = await formed(4, transport);
    const names = await agents.all("split", (rank) => ({ color: rank < 2 }));
    const waiting = attempt(agents[2], "barrier", { world: names[2] });
    await agents[3].stop();
    await expectErrors([waiting], "peer_lost", [1], "has died or left");
    await expectErrors([attempt(agents[0], "barrier")], "peer_lost", [3]);
    const pair = [0, 1].map((rank) => agents[rank].call("allreduce", { world: names[0], value: 2 }));
    expect(await Promise.all(pair)).toEqual([4, 4]);
  });
});

test("status shows a split, and who is late in it", async () => {
  await using agents = await formed(2, "shm");
  const [world] = await agents.all("split", { color: "" });
  const waiting = agents[0].call("barrier", { world });
  await until(async () => (await agents[1].call("status")).otherWorlds[0]?.late[0] === 1);
  expect((await agents[1].call("status")).otherWorlds).toMatchObject([{ world, size: 2, state: "formed" }]);
  await Promise.all([waiting, agents[1].call("barrier", { world })]);
});

test("MUSTER_WORLD chooses a script's world, for all but leave", async () => {
  const { outputs, stderr } = await shellJob(
    3,
    `MUSTER_WORLD=$(muster split "part $((MUSTER_RANK / 2))" --key=-"$MUSTER_RANK"); export MUSTER_WORLD
     echo $(muster role rank) $(muster role size) $(muster shard a b) $(muster allreduce 1) $(muster allreduce --world worker 1)
     muster barrier --world worker
     muster leave
     muster barrier 2>&- || echo $?`,
  );
  expect({ outputs, stderr }).toEqual({
    outputs: ["1 2 b 2 3\n2\n", "0 2 a 2 3\n2\n", "0 1 a b 1 3\n2\n"],
    stderr: "",
  });
});

test("an empty name is refused, wherever it is given", async () => {
  await using agents = await formed(1, "shm");
  for (const args of [["barrier"], ["role"], ["shard", "a"]]) {
    expectRefusal(await command(agents[0], args, { env: { MUSTER_WORLD: "" } }), 'MUSTER_WORLD is ""');
    expectRefusal(await command(agents[0], [...args, "--world="]), '--world is ""');
  }
  expectRefusal(await command(agents[0], ["leave", "--world", ""]), '--world is ""');
  expectRefusal(await command(agents[0], ["split"]), "needs a COLOR");
  await expectUsage(agents[0].call("barrier", { world: "" }), "world");
  expect(await printed(agents, ["allreduce", "1"])).toEqual(["1\n"]);
});
