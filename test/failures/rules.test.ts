/** What a lost rank, a timeout and an interrupt may and may not do. */
import { describe, expect, test } from "bun:test";
import { readdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { connect, startAgents } from "../support/job.ts";
import { scratch, until } from "../support/muster.ts";
import { attempt, begun, command, expectErrors, formed, outputs, Scripts, TRANSPORTS, untilDoing } from "./support.ts";

const MIB = 2 ** 20;

function fileOf(contents) {
  const path = join(scratch(), "file");
  writeFileSync(path, contents);
  return path;
}

describe.each(TRANSPORTS)("over %s", (transport) => {
  test("a recv from a lost rank is peer_lost whatever its timeout, and recv any goes on while a sender lives", async () => {
    await using agents = await formed(3, transport);
    await agents[2].call("send", { to: 0, value: "before" });
    await agents[2].stop();
    expect(await agents[0].call("recv", { from: 2, timeout: 0 })).toBe("before");
    await until(async () => (await attempt(agents[0], "recv", { from: 2, timeout: 0.01 })).data.kind !== "timeout");
    for (const timeout of [0, 0.01])
      await expectErrors([attempt(agents[0], "recv", { from: 2, timeout })], "peer_lost", [2]);
    await expectErrors([attempt(agents[0], "send", { to: 2, value: 1 })], "peer_lost", [2]);

    const any = agents[0].call("recv", { from: "any", tag: 5 });
    await agents[1].call("send", { to: 0, tag: 5, value: [1] });
    expect(await any).toEqual({ from: 1, value: [1] });
    const last = attempt(agents[0], "recv", { from: "any" });
    await agents[1].stop();
    await expectErrors([last], "peer_lost", [1, 2], "no rank is left to send");
  });

  test("an interrupted caller fails the messages of its own rank, and an abort all", async () => {
    await using agents = await formed(3, transport);
    const caller = await connect(agents[2].path);
    void attempt(caller, "barrier");
    await begun([caller]);
    caller.close();
    await expectErrors([attempt(agents[0], "recv", { from: 2 })], "peer_lost", [2], "killed or disconnected");
    await agents[1].call("send", { to: 0, value: "between the living" });
    expect(await agents[0].call("recv", { from: 1 })).toBe("between the living");
    const waiting = attempt(agents[0], "recv", { from: "any" });
    await agents[1].call("abort", { message: "stop" });
    await expectErrors([waiting, attempt(agents[1], "send", { to: 0, value: 1 })], "peer_lost", [1], "stop");
  });

  test("no message is lost or reordered when receives are cancelled at any moment", async () => {
    await using agents = await formed(2, transport);
    const sizes = Array.from({ length: 60 }, (_, index) => [4, 3000, 70_000, 3 * MIB][index % 4]);
    const sending = (async () => {
      for (const [index, bytes] of sizes.entries()) {
        await agents[0].call("send", { to: 1, file: fileOf(Buffer.alloc(bytes, index)) });
        await Bun.sleep(index % 3);
      }
    })();
    const out = join(scratch(), "out");
    let cancelled = 0;
    for (let [index, tries] = [0, 0]; index < sizes.length; tries++) {
      const id = `try ${tries}`;
      rmSync(out, { force: true });
      const reply = agents[1].raw(JSON.stringify({ jsonrpc: "2.0", id, method: "recv", params: { from: 0, out } }), id);
      if (tries % 3) await Bun.sleep(tries % 2);
      await agents[1].call("cancel", { id });
      if (JSON.parse(await reply).error) cancelled++;
      else expect(readFileSync(out).equals(Buffer.alloc(sizes[index], index++))).toBe(true);
    }
    await sending;
    expect(cancelled).toBeGreaterThan(0);
    expect(await agents[1].call("cancel", { id: "try 0" })).toBe(false);
  });

  test("after a call has timed out, nothing writes its file, and no peer gets a wrong sum", async () => {
    await using agents = await formed(2, transport);
    const [ones, sevens, twos] = [1, 7, 2].map((value) => Buffer.from(new Int32Array(4 * MIB).fill(value).buffer));
    const files = [fileOf(ones), fileOf(ones)];
    const early = attempt(agents[0], "allreduce", { file: files[0], dtype: "int32", timeout: 0.02 });
    await Bun.sleep(18);
    const late = attempt(agents[1], "allreduce", { file: files[1], dtype: "int32" });
    await early;
    writeFileSync(files[0], sevens, { flag: "r+" });
    const { result } = await late;
    expect(readFileSync(files[0]).equals(sevens)).toBe(true);
    expect(!result || readFileSync(files[1]).equals(twos)).toBe(true);
  });

  test.each([
    ["reduce", () => ({})],
    ["reduce_scatter", () => ({})],
    ["allreduce", (rank) => (rank === 0 ? {} : { out: join(scratch(), "out") })],
    ["allgather", (rank, file) => (rank === 0 ? { file: fileOf("1234"), out: file } : { out: join(scratch(), "out") })],
    [
      "alltoall",
      (rank, file) => (rank === 0 ? { file: fileOf("12345678"), out: file } : { out: join(scratch(), "out") }),
    ],
  ])("%s refuses to write a file that another rank reads", async (method, more) => {
    await using agents = await formed(2, transport);
    const file = fileOf(new Int32Array(1024).fill(1));
    // The writer comes first over one transport, and the reader over the other.
    const [first, second] = transport === "shm" ? agents : agents.toReversed();
    const params = (rank) => ({ file, dtype: "int32", ...more(rank, file) });
    void attempt(first, method, params(first.rank));
    await until(async () => (await first.call("status")).ranks[first.rank].calls === 1);
    await expectErrors([attempt(second, method, params(second.rank))], "usage", [], "another process is working on");
  });

  test("a message is received whole into the file that it is sent from", async () => {
    await using agents = await formed(2, transport);
    const before = Buffer.from(Uint32Array.from({ length: MIB }, (_, index) => index).buffer);
    const file = fileOf(before);
    const receiving = agents[1].call("recv", { from: 0, file, offset: MIB, count: 3 * MIB });
    await begun(agents);
    await agents[0].call("send", { to: 1, file, count: 3 * MIB });
    await receiving;
    expect(
      readFileSync(file)
        .subarray(MIB)
        .equals(before.subarray(0, 3 * MIB)),
    ).toBe(true);
  });

  test("elements of one type are not received as another, and never as text", async () => {
    await using agents = await formed(2, transport);
    await agents[0].call("send", { to: 1, file: fileOf("text"), dtype: "float32" });
    const wrong = attempt(agents[1], "recv", { from: 0, file: fileOf("12345678"), dtype: "float64" });
    await expectErrors([wrong], "mismatch", [0, 1], "for float64", "sent float32");
    expect(await agents[1].call("recv", { from: 0 })).toEqual({ base64: btoa("text") });
    await agents[0].call("send", { to: 1, file: fileOf("12345678") });
    expect(await agents[1].call("recv", { from: 0, file: fileOf("--------"), dtype: "float64" })).toEqual({ bytes: 8 });
  });
});

test("a command's timeout holds though its own agent is frozen", async () => {
  await using agents = await formed(2, "shm");
  const waiting = command(agents[0], "barrier", "--timeout", "1");
  await untilDoing(agents[0], "barrier");
  agents[0].child.kill("SIGSTOP");
  expect(await waiting.done).toMatchObject({ status: 3, stderr: expect.stringContaining("barrier") });
  const later = await command(agents[0], "recv", "1", "--timeout", "0.1").done;
  expect(later).toMatchObject({ status: 3, stderr: expect.stringContaining("does not answer") });
});

test("a collective that was given up while the agent was frozen cannot be made again as the next one", async () => {
  await using agents = await formed(2, "shm");
  const first = attempt(agents[1], "allreduce", { value: 1 });
  await untilDoing(agents[1], "allreduce");
  agents[0].child.kill("SIGSTOP");
  expect(await command(agents[0], "allreduce", "1", "--timeout", "0.01").done).toMatchObject({ status: 3 });
  agents[0].child.kill("SIGCONT");
  await expectErrors([first], "peer_lost", [0], "has left its call");
  const again = [1, 100].map((value, rank) => attempt(agents[rank], "allreduce", { value }));
  await expectErrors(again, "peer_lost", [0], "has left its call");
});

test("time for which the whole job was suspended does not count", async () => {
  await using agents = await formed(2, "shm");
  const waiting = command(agents[0], "barrier", "--timeout", "3");
  await untilDoing(agents[0], "barrier");
  const processes = [waiting.child, ...agents.map(({ child }) => child)];
  for (const child of processes) child.kill("SIGSTOP");
  await Bun.sleep(3200);
  for (const child of processes) child.kill("SIGCONT");
  await Bun.sleep(200);
  await agents[1].call("barrier");
  expect(await waiting.done).toMatchObject({ status: 0, stderr: "" });
});

test("a repeated failure says so, and a world of one does not stay failed", async () => {
  await using agents = await formed(2, "shm");
  const first = await attempt(agents[0], "barrier", { timeout: 0.01 });
  expect(first.message).not.toContain("earlier");
  await expectErrors(
    [attempt(agents[0], "barrier")],
    "timeout",
    [1],
    first.message,
    "an earlier failure",
    "leave and join",
  );

  await using alone = await formed(1, "shm");
  const tooLarge = { to: 0, file: fileOf(Buffer.alloc(65 * MIB)), timeout: 0.01 };
  await expectErrors([attempt(alone[0], "send", tooLarge)], "timeout", [0]);
  await alone[0].call("send", { to: 0, value: "the next" });
  expect(await alone[0].call("recv", { from: 0 })).toBe("the next");
  expect(await alone[0].call("allreduce", { value: 2 })).toBe(2);
  expect(await alone[0].call("add", { key: "n" })).toBe(1);
});

test("a call sent before a leave never runs after it, and no recv holds a leave up", async () => {
  using job = new Scripts(1);
  const script = job.startWith(
    {},
    `muster run -n 1 bash -c 'muster join >"$DIR/path"; : >"$DIR/joined"; until [ -e "$DIR/done" ]; do sleep 0.02; done'`,
  );
  await job.await("joined");
  const link = await connect(readFileSync(join(job.directory, "path"), "utf8").trim());
  await link.call("send", { to: 0, file: fileOf(Buffer.alloc(8 * MIB)) });
  // Nobody reads what this command prints.
  const stalled = job.startWith(
    { MUSTER_SOCKET: readFileSync(join(job.directory, "path"), "utf8").trim() },
    `muster recv 0 | { head -c 1 >/dev/null; mark printing; await done; }`,
  );
  await job.await("printing");
  const requests = [
    ["recv", { from: 0, tag: 1 }],
    ["leave", {}],
    ["send", { to: 0, tag: 1, value: "of the next generation" }],
  ];
  const batch = requests.map(([method, params], id) => ({ jsonrpc: "2.0", id: `${id}`, method, params }));
  const replies = batch.map((request) => link.raw(JSON.stringify(request), request.id));
  expect((await Promise.all(replies)).map((reply) => JSON.parse(reply).error?.data.kind)).toEqual([
    "peer_lost",
    undefined,
    undefined,
  ]);
  job.mark("done");
  await Promise.all([script.done, stalled.done]);
});

test("a job goes on after its runtime directory is emptied", async () => {
  using job = new Scripts(2);
  const scripts = job.startAll(
    `muster barrier; mark formed.$MUSTER_RANK; await emptied; bash -c 'muster allreduce --timeout 30 1; exit'`,
  );
  await job.await("formed.0", "formed.1");
  for (const name of readdirSync(job.runtime)) rmSync(join(job.runtime, name), { recursive: true });
  job.mark("emptied");
  expect(await outputs(scripts)).toEqual(["2", "2"]);
  await until(() => job.runtimeFiles().length === 0);
});

test("the agent keeps few of the large files that its callers have dropped", async () => {
  await using agents = await startAgents(1);
  const directory = scratch();
  for (let index = 0; index < 12; index++) {
    const file = join(directory, `dropped-${index}`);
    writeFileSync(file, "");
    truncateSync(file, 32 * MIB);
    await agents[0].call("allreduce", { file, dtype: "float32", count: 1 });
    rmSync(file);
  }
  expect(readFileSync(`/proc/${agents[0].pid}/maps`, "utf8").match(/dropped-/g).length).toBeLessThanOrEqual(4);
});
