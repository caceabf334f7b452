import { describe, expect, test } from "bun:test";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { startAgents } from "../support/job.ts";
import { scratch } from "../support/muster.ts";
import { freePort } from "../support/ports.ts";
import { attempt, expectErrors, formed, TRANSPORTS } from "./support.ts";

function thenKilled(agents, method, paramsOf) {
  return Promise.all(agents.map((agent) => agent.call(method, paramsOf(agent.rank)).finally(() => agent.stop())));
}

describe.concurrent.each(TRANSPORTS)("over %s, ranks killed as their call returns fail nobody", (transport) => {
  const env = { MUSTER_TRANSPORT: transport };

  test("when that call also formed the world, and its root hosted the store", async () => {
    await using agents = await startAgents(4, { env, rendezvous: `127.0.0.1:${freePort()}` });
    expect(await thenKilled(agents, "broadcast", (value) => ({ value }))).toEqual([0, 0, 0, 0]);
  });

  test.each(["broadcast", "allreduce"])("after a %s of more than the links buffer", async (method) => {
    await using agents = await startAgents(3, { env });
    const directory = scratch();
    const filled = (number) => Buffer.alloc(2 ** 23, number);
    const files = agents.map(({ rank }) => join(directory, `${rank}`));
    for (const [rank, file] of files.entries()) writeFileSync(file, filled(rank + 1));
    await thenKilled(agents, method, (rank) => ({ file: files[rank], dtype: "uint8" }));
    for (const file of files) expect(readFileSync(file).equals(filled(method === "broadcast" ? 1 : 6))).toBe(true);
  });

  test("after a gather, whose root is the last to finish", async () => {
    await using agents = await startAgents(3, { env });
    const values = agents.map(({ rank }) => `${rank}`.repeat(2 ** 20));
    const [, gathered] = await thenKilled(agents, "gather", (rank) => ({ value: values[rank], root: 1 }));
    expect(gathered.join() === values.join()).toBe(true);
  });

  test("and what they sent outlives them", async () => {
    await using agents = await formed(2, transport);
    const large = "x".repeat(2 ** 21);
    await agents[0].call("send", { to: 1, value: "first" });
    await thenKilled([agents[0]], "send", () => ({ to: 1, value: large }));
    expect(await agents[1].call("recv", { from: 0 })).toBe("first");
    expect((await agents[1].call("recv", { from: 0 })) === large).toBe(true);
    await expectErrors([attempt(agents[1], "recv", { from: 0 })], "peer_lost", [0]);
  });
});
