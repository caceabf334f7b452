import { describe, expect, test } from "bun:test";
import { statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { LIMITS } from "../../src/util/limits.ts";
import { attempt, begun, expectErrors, formed, TRANSPORTS } from "../failures/support.ts";
import { connect, startAgents } from "../support/job.ts";
import { scratch } from "../support/muster.ts";

function fileOf(bytes) {
  const file = join(scratch(), "letter");
  writeFileSync(file, "");
  truncateSync(file, bytes);
  return file;
}

async function expectWaiting(sender) {
  // It follows the earlier send over the same link, so that one has been offered, and refused room.
  await sender.call("send", { to: 1, tag: 9, value: "" });
  expect((await sender.call("status")).ranks[0].doing?.description).toBe("send to rank 1");
}

describe.concurrent.each(TRANSPORTS)("over %s", (transport) => {
  test("a send past the mailbox's limit waits for a recv, and holds up nothing else", async () => {
    await using agents = await formed(2, transport);
    const bytes = LIMITS.mailboxBytes / 4;
    await agents[0].call("send", { to: 1, file: fileOf(bytes) });
    const second = agents[0].call("send", { to: 1, file: fileOf(LIMITS.mailboxBytes - bytes + 1) });
    await expectWaiting(agents[0]);
    await agents.all("barrier");
    const out = join(scratch(), "out");
    await agents[1].call("recv", { from: 0, out });
    expect(statSync(out).size).toBe(bytes);
    expect(await second).toBeNull();
  });

  test("a send that waits fails if its receiver dies", async () => {
    await using agents = await formed(2, transport);
    const outcome = attempt(agents[0], "send", { to: 1, file: fileOf(LIMITS.mailboxBytes + 1) });
    await expectWaiting(agents[0]);
    await agents[1].stop();
    await expectErrors([outcome], "peer_lost", [1]);
  });

  test("messages keep their order within a tag", async () => {
    await using agents = await formed(2, transport);
    const numbers = [...Array(200).keys()];
    const odd = numbers.slice(100).map(() => agents[1].call("recv", { from: 0, tag: 1 }));
    await begun([agents[1]]);
    await Promise.all(numbers.map((value) => agents[0].call("send", { to: 1, tag: value % 2, value })));
    const even = odd.map(() => agents[1].call("recv", { from: 0 }));
    expect(await Promise.all(even)).toEqual(numbers.filter((number) => number % 2 === 0));
    expect(await Promise.all(odd)).toEqual(numbers.filter((number) => number % 2 === 1));
  });
});

test.concurrent("a message larger than the mailbox goes to a recv that asks for it", async () => {
  await using agents = await formed(2, "shm");
  const [file, out] = [fileOf(LIMITS.mailboxBytes + 1), join(scratch(), "out")];
  await Promise.all([agents[0].call("send", { to: 1, file }), agents[1].call("recv", { from: 0, out })]);
  expect(statSync(out).size).toBe(LIMITS.mailboxBytes + 1);
});

test("a recv whose caller has hung up before the agent reads it consumes nothing", async () => {
  await using agents = await startAgents(1);
  const [agent] = agents;
  await agent.call("send", { to: 0, value: "kept" });
  const caller = await connect(agent.path);
  await caller.call("role");
  agent.child.kill("SIGSTOP");
  caller.socket.write('{"jsonrpc":"2.0","id":1,"method":"recv","params":{"from":0}}\n');
  caller.socket.close();
  agent.child.kill("SIGCONT");
  await agent.call("role");
  expect(await agent.call("recv", { from: 0, timeout: 5 })).toBe("kept");
});
