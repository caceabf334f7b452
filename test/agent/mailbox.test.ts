import { describe, expect, test } from "bun:test";
import { readdirSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { LIMITS } from "../../src/util/limits.ts";
import { track } from "../failures/processes.ts";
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

describe.each(TRANSPORTS)("when a sender is lost in the middle of a message, over %s", (transport) => {
  test("a recv from any rank gets another's message, and nothing of the first", async () => {
    await using agents = await formed(3, transport);
    const [directory, sender] = [scratch(), track(agents[1].pid)];
    const [out, file] = [join(directory, "out"), fileOf(256 * 2 ** 20)];
    const receiver = track(agents[0].pid);
    // A first message opens the route, so that the offer can be made while the receiver is frozen.
    await agents[1].call("send", { to: 0, value: "first" });
    await agents[0].call("recv", { from: 1 });
    await receiver.freeze();
    const sending = attempt(agents[1], "send", { to: 0, file });
    await begun([agents[1]]);
    await Bun.sleep(200);
    await sender.freeze();
    receiver.signal("SIGCONT");
    const receiving = agents[0].call("recv", { from: "any", out });
    const hasRoom = () => readdirSync(directory).some((name) => statSync(join(directory, name)).size > 0);
    // A sender that was frozen before its offer gets there in short steps.
    for (await Bun.sleep(200); !hasRoom(); await Bun.sleep(200)) {
      sender.signal("SIGCONT");
      await Bun.sleep(1);
      await sender.freeze();
    }
    sender.signal();
    await sending;
    await agents[2].call("send", { to: 0, value: "short" });
    expect(await receiving).toEqual({ bytes: 5, from: 2 });
    expect(statSync(out).size).toBe(5);
  });

  test("its room goes to a sender that waits", async () => {
    await using agents = await formed(3, transport);
    const [receiver, sender, file] = [track(agents[0].pid), track(agents[1].pid), fileOf(40 * 2 ** 20)];
    await agents[1].call("send", { to: 0, value: "first" });
    await receiver.freeze();
    const lost = attempt(agents[1], "send", { to: 0, file });
    // The pauses only make the wanted order likely: the offer, its grant, and then the second offer.
    await Bun.sleep(200);
    await sender.freeze();
    receiver.signal("SIGCONT");
    await Bun.sleep(200);
    const waiting = attempt(agents[2], "send", { to: 0, file });
    await Bun.sleep(200);
    sender.signal();
    await lost;
    expect(await waiting).toEqual({ result: null });
  });
});

test("bytes that are no whole number of the receiver's elements stay", async () => {
  await using agents = await formed(2, "shm");
  await agents[1].call("send", { to: 0, file: fileOf(6) });
  await expectErrors([attempt(agents[0], "recv", { from: 1, out: fileOf(8), dtype: "float32" })], "mismatch", [0]);
  expect(await agents[0].call("recv", { from: 1, out: fileOf(8) })).toEqual({ bytes: 6 });
});
