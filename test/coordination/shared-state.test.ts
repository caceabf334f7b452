import { expect, test } from "bun:test";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { track } from "../failures/processes.ts";
import { attempt, begun, command, expectErrors, formed, HOST, untilDoing } from "../failures/support.ts";
import { connect, shellJob } from "../support/job.ts";
import { MUSTER, scratch, start, until } from "../support/muster.ts";

/** A command that holds a lock until it is killed. Resolves, once it does, with its program's child. */
async function holder(agent, name) {
  const file = join(scratch(), "pid");
  const started = command(
    agent,
    "lock",
    name,
    "--",
    "sh",
    "-c",
    `sleep 600 >&- 2>&- & echo $$ $! >${file}.new; mv ${file}.new ${file}; wait`,
  );
  await until(() => existsSync(file));
  const [program, child] = readFileSync(file, "utf8").split(" ").map(track);
  return { ...started, program, grandchild: child };
}

test("keys, counters and locks in a shell", async () => {
  const { status, stderr, outputs } = await shellJob(
    3,
    `if [ $RANK = 0 ]; then muster set 'a key' "two words"; printf 'a\\0b' | muster set raw -; fi
    muster get 'a key' --from 0; muster get raw | tr '\\0' 0; echo; muster get none --default ''
    muster allgather $(muster set --if-absent first $RANK) | sort | xargs
    muster allgather $(muster add n) | sort | xargs
    muster allgather $(muster set n 9 --expect 3) | sort | xargs
    muster lock l -- sh -c 'mkdir $DIR/held; sleep 0.02; rmdir $DIR/held; exit 7' || echo $?
    muster once -- sh -c 'muster delete first; muster add n -- -10'
    muster get first --default gone`,
  );
  const lines = (sum) => `two words\na0b\n\nfalse false true\n1 2 3\nfalse false true\n7\n${sum}gone\n`;
  expect({ status, stderr, outputs }).toEqual({ status: 0, stderr: "", outputs: ["-1\n", "", ""].map(lines) });
});

test("bad input is refused and changes nothing", async () => {
  await using agents = await formed(2, "shm");
  const [agent] = agents;
  const refused = (method, params, words) => expectErrors([attempt(agent, method, params)], "usage", [], words);
  await agent.call("set", { key: "word", value: "x" });
  await agent.call("add", { key: "most", value: "9223372036854775807" });
  await refused("add", { key: "word" }, 'holds "x"');
  await refused("add", { key: "most" }, "exceeds 64 bits");
  await refused("add", { key: "n", value: 0.5 }, "an integer");
  await refused("set", { key: "", value: 1 }, "is a variable unset");
  await refused("set", { key: "word" }, "needs a value");
  await refused("get", { key: "word", from: 2 }, "from 0 to 1");
  await refused("lock", { name: "l", slots: 0 }, "at least 1");
  await refused("unlock", { token: "x" }, "holds no lock");
  await refused("split", { color: 0, key: "x" }, "an integer");
  const endless = await start(["sh", "-c", `yes | ${MUSTER} set word -`], { env: agent.env }).done;
  expect((await start(["sh", "-c", `yes | ${MUSTER} add n -`], { env: agent.env }).done).status).toBe(2);
  expect(endless).toMatchObject({ status: 2, stderr: expect.stringContaining("1048576 bytes") });
  const value = "v".repeat(2 ** 20);
  await Promise.all(Array.from({ length: 15 }, (_, key) => agent.call("set", { key, value })));
  await refused("set", { key: "word", value }, "no room");
  expect(await agents.all("get", { key: "word" })).toEqual(["x", "x"]);

  await agent.call("set", { key: "typed", value: null });
  expect(await agent.call("set", { key: "typed", value: 1, expect: "null" })).toBe(false);
  expect(await agent.call("set", { key: "typed", value: 1, expect: null })).toBe(true);
  expect(await agent.call("get", { key: "unset", default: null })).toBe(null);
  await expectErrors([attempt(agent, "get", { key: "unset", from: 1, timeout: 0.05 })], "timeout", [1], "to set it");
  await agents.all("barrier");
});

test("what is confirmed outlives its writer and each coordinator, down to the last rank", async () => {
  await using agents = await formed(4, "tcp");
  const waiting = attempt(agents[3], "get", { key: "never", from: 1 });
  for (const agent of agents.slice(0, 3)) {
    const others = agents.slice(agent.rank + 1).map((other) => other.call("add", { key: "n" }));
    await agent.call("set", { key: `from ${agent.rank}`, value: agent.rank });
    await agent.stop();
    await Promise.all(others);
  }
  await expectErrors([waiting], "peer_lost", [1], "is not set");
  await expectErrors([attempt(agents[3], "get", { key: "never", from: 0 })], "peer_lost", [0]);
  await expectErrors([attempt(agents[3], "barrier")], "peer_lost", [expect.any(Number)]);
  const keys = ["from 0", "from 1", "from 2", "n"];
  expect(await Promise.all(keys.map((key) => agents[3].call("get", { key, from: 0 })))).toEqual([0, 1, 2, 6]);
});

test("a lock has its slots, goes in the order of asking, and passes on when a holder is killed or disconnects", async () => {
  await using agents = await formed(3, "shm");
  const [order, connection] = [[], await connect(agents[1].path)];
  await connection.call("lock", { name: "two", slots: 2 });
  await agents[0].call("lock", { name: "two", slots: 2 });
  await expectErrors([attempt(agents[2], "lock", { name: "two" })], "mismatch", [2], "in use with 2 slots");
  await expectErrors(
    [attempt(agents[2], "lock", { name: "two", slots: 2, timeout: 0.05 })],
    "timeout",
    [1, 0],
    `rank 0 on ${HOST}`,
  );
  const waiting = [0, 1].map((turn) => agents[2].call("lock", { name: "two", slots: 2 }).then(() => order.push(turn)));
  await begun(agents);
  connection.close();
  await waiting[0];
  await agents[2].call("get", { key: "sync", default: 0 });
  expect(order).toEqual([0]);
  await agents[0].stop();
  await waiting[1];

  const killed = await holder(agents[1], "one");
  killed.child.kill("SIGKILL");
  await agents[2].call("lock", { name: "one" });
  await killed.program.ended();
  killed.grandchild.signal();
});

test("a holder that loses touch has its command killed, and a frozen one is told on leaving", async () => {
  await using agents = await formed(3, "shm", { MUSTER_LIVENESS: "1" });
  const held = await holder(agents[2], "l");
  const token = await agents[0].call("lock", { name: "m" });
  const frozen = agents.slice(0, 2).map(({ pid }) => track(pid));
  await Promise.all(frozen.map((each) => each.freeze()));
  expect(await held.done).toMatchObject({ status: 4, stderr: expect.stringContaining('the lock "l" is lost') });
  await Promise.all([held.program.ended(), held.grandchild.ended()]);
  await expectErrors([attempt(agents[2], "add", { key: "n" })], "peer_lost", [0, 1], "no majority");
  for (const each of frozen) each.signal("SIGCONT");
  expect(await attempt(agents[0], "unlock", { token })).toMatchObject({ data: { kind: "peer_lost" } });
});

test("regroup ends what waits, and hands on the keys and the locks that survivors hold", async () => {
  await using agents = await formed(3, "shm");
  await agents[0].call("set", { key: "k", value: { a: 1 } });
  await agents[0].call("lock", { name: "dead" });
  const [kept, dropped] = await Promise.all(["kept", "dropped"].map((name) => agents[1].call("lock", { name })));
  const waiting = [attempt(agents[2], "get", { key: "never" }), attempt(agents[2], "lock", { name: "kept" })];
  await untilDoing(agents[2], "never");
  const early = agents[1].call("regroup");
  await expectErrors(waiting, "peer_lost", [1], "has called regroup");
  await agents[1].call("unlock", { token: dropped });
  await agents[0].stop();
  const [{ world }] = await Promise.all([early, agents[2].call("regroup")]);
  expect(await agents[2].call("get", { world, key: "k" })).toEqual({ a: 1 });
  for (const name of ["dead", "dropped"]) await agents[2].call("lock", { world, name });
  await expectErrors([attempt(agents[2], "lock", { world, name: "kept", timeout: 0.05 })], "timeout", [0]);
  await agents[1].call("unlock", { token: kept });
  await agents[2].call("lock", { world, name: "kept" });
});

test.each([true, false])(
  "a holder that is frozen across a regroup is told on leaving (it has called: %p)",
  async (calls) => {
    await using agents = await formed(3, "shm", { MUSTER_LIVENESS: "2" });
    const token = await agents[2].call("lock", { name: "l" });
    const revoked = attempt(agents[2], "get", { key: "never" });
    await untilDoing(agents[2], "never");
    const first = agents[0].call("regroup");
    await expectErrors([revoked], "peer_lost", [0]);
    const own = calls && attempt(agents[2], "regroup");
    await begun(agents);
    const frozen = track(agents[2].pid);
    await frozen.freeze();
    await until(async () => (await agents[1].call("status", { timeout: 0.5 })).lost?.length > 0);
    const [{ world }] = await Promise.all([first, agents[1].call("regroup")]);
    await agents[0].call("lock", { world, name: "l" });
    const unlocking = attempt(agents[2], "unlock", { token });
    frozen.signal("SIGCONT");
    expect(await unlocking).toMatchObject({ data: { kind: "peer_lost" }, message: expect.stringContaining("is lost") });
    await own;
  },
);

test("an unlock at any moment of a regroup ends, and frees the lock", async () => {
  await using agents = await formed(3, "shm");
  const names = Array.from({ length: 300 }, (_, index) => `${index}`);
  const tokens = await Promise.all(names.map((name) => agents[0].call("lock", { name })));
  const regrouping = agents.all("regroup");
  for (const token of tokens) await agents[0].call("unlock", { token });
  const [{ world }] = await regrouping;
  const taken = await Promise.all(names.map((name) => agents[1].call("lock", { world, name })));
  expect(new Set(taken).size).toBe(names.length);
});

test("a dead holder's lock passes on at once, however soon the others regroup, and however often", async () => {
  await using agents = await formed(3, "shm", { MUSTER_LIVENESS: "none" });
  await agents[2].call("lock", { name: "l" });
  const survive = async (agent) => {
    await expectErrors([attempt(agent, "barrier")], "peer_lost", [2]);
    const { world } = await agent.call("regroup");
    return (await agent.call("regroup", { world })).world;
  };
  const surviving = Promise.all([survive(agents[0]), survive(agents[1])]);
  await begun(agents);
  track(agents[2].pid).signal();
  const [world] = await surviving;
  expect(await agents[0].call("lock", { world, name: "l" })).toBeString();
});

test.each([
  ["once", "--", "touch"],
  ["lock", "l", "--", "sh", "-c", 'touch "$0"; until [ -e "$0.frozen" ]; do sleep 0.02; done'],
])("a signal ends %s once its program has ended", async (...words) => {
  await using agents = await formed(2, "shm", { MUSTER_LIVENESS: "none" });
  const [ran, other] = [join(scratch(), "ran"), track(agents[1].pid)];
  const { child, done } = command(agents[0], ...words, ran);
  await until(() => existsSync(ran));
  await other.freeze();
  writeFileSync(`${ran}.frozen`, "");
  await untilDoing(agents[0], words[0] === "lock" ? "unlock" : "once");
  await until(() => {
    child.kill("SIGTERM");
    return child.signalCode !== null;
  });
  other.signal("SIGCONT");
  await done;
  expect(child.signalCode).toBe("SIGTERM");
});
