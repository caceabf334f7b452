/** A connection that is reset between two ranks that both live. */
import { dlopen } from "bun:ffi";
import { expect, test } from "bun:test";
import { closeSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { attempt, expectErrors, formed } from "../../failures/support.ts";

const [PIDFD_OPEN, PIDFD_GETFD, ESTABLISHED] = [434, 438, "01"];
const libc = dlopen("libc.so.6", {
  syscall: { args: ["i64", "i64", "i64", "i64"], returns: "i32" },
  connect: { args: ["i32", "ptr", "u32"], returns: "i32" },
}).symbols;

/** The descriptors of an agent's TCP connections. */
function connections({ pid }) {
  const rows = ["tcp", "tcp6"].flatMap((table) => readFileSync(`/proc/${pid}/net/${table}`, "utf8").split("\n"));
  const open = new Set(
    rows
      .map((row) => row.trim().split(/\s+/))
      .filter((cells) => cells[3] === ESTABLISHED)
      .map((cells) => `socket:[${cells[9]}]`),
  );
  return readdirSync(`/proc/${pid}/fd`)
    .filter((name) => open.has(readlinkSync(`/proc/${pid}/fd/${name}`)))
    .map(Number);
}

/** To connect a socket to no address resets it, at both ends. */
function reset({ pid }, descriptor) {
  const process = libc.syscall(PIDFD_OPEN, pid, 0, 0);
  const socket = libc.syscall(PIDFD_GETFD, process, descriptor, 0);
  expect(libc.connect(socket, Buffer.alloc(16), 16)).toBe(0);
  for (const each of [process, socket]) closeSync(each);
}

/** The connection that an action makes. */
async function madeBy(agent, action) {
  const before = connections(agent);
  await action();
  const made = connections(agent).filter((descriptor) => !before.includes(descriptor));
  expect(made).toHaveLength(1);
  return made[0];
}

test("a data link that is reset is named, and neither rank is said to have died", async () => {
  await using agents = await formed(2, "tcp");
  const [world] = await agents.all("split", { color: 0 });
  reset(agents[0], await madeBy(agents[0], () => agents.all("barrier", { world })));
  const outcomes = agents.map((agent) => attempt(agent, "barrier", { world }));
  await expectErrors(outcomes, "system", [0, 1], "the link between rank 0 on", "broke, though both are alive");
  expect(await agents.all("allreduce", { value: 1 })).toEqual([2, 2]);
});

test("so is a message link", async () => {
  await using agents = await formed(2, "tcp");
  reset(agents[0], await madeBy(agents[0], () => agents[0].call("send", { to: 1, value: "first" })));
  await expectErrors([attempt(agents[0], "send", { to: 1, value: "second" })], "system", [0, 1], "the link between");
  expect(await agents[1].call("recv", { from: 0 })).toBe("first");
  await expectErrors([attempt(agents[1], "recv", { from: 0 })], "system", [0, 1], "the link between");
});

test("control links that are reset are made again, and still tell of a death", async () => {
  await using agents = await formed(2, "tcp");
  const [world] = await agents.all("split", { color: 0 });
  const older = connections(agents[0]);
  await agents.all("barrier", { world });
  // The root world's data link is among these, and is not used again.
  for (const descriptor of older) reset(agents[0], descriptor);
  await Bun.sleep(1000);
  expect(await agents.all("allreduce", { world, value: 1 })).toEqual([2, 2]);
  const waiting = attempt(agents[0], "recv", { world, from: 1 });
  await agents[1].stop();
  await expectErrors([waiting], "peer_lost", [1], "has died or left");
});
