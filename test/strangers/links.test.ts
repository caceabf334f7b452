/** Clients that are no ranks, on the ports of a job's links. */
import { expect, test } from "bun:test";
import { mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { startAgent } from "../support/job.ts";
import { scratch, until } from "../support/muster.ts";

const ENV = { MUSTER_TRANSPORT: "tcp", MUSTER_INTERFACE: "lo" };
const HELLO_BYTES = 48;
const CHALLENGE_BYTES = 28;
const PROOF_BYTES = 36;

async function startRank(rank, rendezvous, env) {
  const agent = await startAgent(rank, 2, rendezvous, { ...ENV, ...env });
  const sum = agent.call("allreduce", { value: rank + 1 });
  sum.catch(() => {});
  return { ...agent, sum, [Symbol.asyncDispose]: () => agent.stop() };
}

/** Rank 0 of two, waiting for the other, and the file in which it says where it listens. */
async function waitingLeader(env) {
  const rendezvous = scratch();
  const agent = await startRank(0, rendezvous, env);
  const name = await until(() => readdirSync(rendezvous, { recursive: true }).find((each) => /leader$/.test(each)));
  const text = readFileSync(join(rendezvous, name), "utf8");
  return { ...agent, rendezvous, name, text, port: Number(/"port":(\d+)/.exec(text)[1]) };
}

/** `closed` resolves to all that the listener said before it hung up. */
async function visit(port, bytes) {
  const { promise, resolve } = Promise.withResolvers();
  const heard = [];
  const socket = await Bun.connect({
    hostname: "127.0.0.1",
    port,
    socket: { data: (_, chunk) => void heard.push(Buffer.from(chunk)), close: () => resolve(Buffer.concat(heard)) },
  });
  if (bytes) socket.write(bytes);
  return { socket, closed: promise };
}

test("a browser, garbage and hundreds of idle connections change nothing, before a world forms or after", async () => {
  await using leader = await waitingLeader();
  const pester = async () => {
    for (const bytes of [
      "GET / HTTP/1.1\r\nHost: x\r\n\r\n",
      Buffer.from([0x16, 3, 1, 2, 0]),
      Buffer.alloc(70_000, 255),
    ]) {
      expect(await (await visit(leader.port, bytes)).closed).toHaveLength(0);
    }
    (await visit(leader.port)).socket.end();
    // Some say nothing, and some begin a greeting that they never finish.
    return Promise.all(Array.from({ length: 600 }, (_, index) => visit(leader.port, index % 2 ? "must" : undefined)));
  };
  const idle = await pester();
  await using member = await startRank(1, leader.rendezvous);
  expect(await Promise.all([leader.sum, member.sum])).toEqual([3, 3]);
  idle.push(...(await pester()));
  expect(await Promise.all([leader, member].map((agent) => agent.call("allreduce", { value: 5 })))).toEqual([10, 10]);
  expect(readdirSync(`/proc/${leader.pid}/fd`).length).toBeLessThan(300);
  for (const { socket } of idle) socket.terminate();
});

test.each([
  ["another token", { MUSTER_TOKEN: "right" }, { MUSTER_TOKEN: "wrong" }],
  ["no token", { MUSTER_TOKEN: "right" }, {}],
  ["a token that rank 0 lacks", {}, { MUSTER_TOKEN: "right" }],
])("a rank with %s is told so, and the job forms without it", async (_, right, wrong) => {
  await using leader = await waitingLeader(right);
  await using refused = await startRank(1, leader.rendezvous, wrong);
  expect(await refused.sum.catch(({ message }) => message)).toContain("has a different MUSTER_TOKEN");
  await using member = await startRank(1, leader.rendezvous, right);
  expect(await Promise.all([leader.sum, member.sum])).toEqual([3, 3]);
});

test("a recorded handshake holds no token, and is refused when it is played again", async () => {
  const env = { MUSTER_TOKEN: "a secret of this test" };
  await using leader = await waitingLeader(env);
  const recordings = [];
  using recorder = Bun.listen({
    hostname: "127.0.0.1",
    port: 0,
    socket: {
      open(socket) {
        const data = (_, chunk) => void socket.write(chunk);
        socket.data = { said: [], onward: Bun.connect({ hostname: "127.0.0.1", port: leader.port, socket: { data } }) };
        recordings.push(socket.data.said);
      },
      async data({ data }, chunk) {
        const copy = Buffer.from(chunk);
        data.said.push(copy);
        (await data.onward).write(copy);
      },
    },
  });
  // The other rank reads a copy of the entry that names the recorder's port.
  const copy = scratch();
  mkdirSync(join(copy, leader.name, ".."), { recursive: true, mode: 0o700 });
  await Bun.write(join(copy, leader.name), leader.text.replace(`"port":${leader.port}`, `"port":${recorder.port}`));
  await using member = await startRank(1, copy, env);
  expect(await Promise.all([leader.sum, member.sum])).toEqual([3, 3]);

  const recording = Buffer.concat(recordings[0]);
  expect(recording.toString("latin1")).toContain('"report"');
  expect(recording.toString("latin1")).not.toContain(env.MUSTER_TOKEN);
  const answer = await (await visit(leader.port, recording.subarray(0, HELLO_BYTES + PROOF_BYTES))).closed;
  const [challengeRefused, proofRefused] = [8, CHALLENGE_BYTES].map((offset) => answer.readUInt32LE(offset));
  expect({ challengeRefused, proofRefused }).toEqual({ challengeRefused: 0, proofRefused: 1 });
});
