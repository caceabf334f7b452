import { expect, test } from "bun:test";
import { renameSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { attempt, begun } from "../failures/support.ts";
import { connect, startAgents } from "../support/job.ts";
import { scratch } from "../support/muster.ts";
import { exchange, request } from "./support.ts";

const read = async (path) => [...new Int32Array(await Bun.file(path).arrayBuffer())];

test("a repeated request follows its path to another file, and to another size", async () => {
  await using agents = await startAgents(2);
  const files = [0, 1].map((rank) => join(scratch(), `${rank}`));
  const reduce = () => agents.all("allreduce", (rank) => ({ file: files[rank], dtype: "int32" }));
  for (const file of files) await Bun.write(file, Int32Array.of(1, 2));
  for (let call = 0; call < 3; call++) expect(await reduce()).toEqual([{ bytes: 8 }, { bytes: 8 }]);
  expect(await read(files[0])).toEqual([8, 16]);

  await Bun.write(`${files[1]}.new`, Int32Array.of(100, 200));
  renameSync(`${files[1]}.new`, files[1]);
  await reduce();
  for (const file of files) expect(await read(file)).toEqual([108, 216]);

  for (const file of files) truncateSync(file, 4);
  expect(await reduce()).toEqual([{ bytes: 4 }, { bytes: 4 }]);
  expect(await read(files[1])).toEqual([216]);
});

test("a repeated request fails like any other, under its own id", async () => {
  await using agents = await startAgents(2);
  const files = [0, 1].map((rank) => join(scratch(), `${rank}`));
  for (const file of files) await Bun.write(file, Int32Array.of(1));
  const reduce = (rank) => agents[rank].call("allreduce", { file: files[rank], dtype: "int32" });
  await Promise.all([reduce(0), reduce(1)]);
  const outcomes = await Promise.allSettled([reduce(0), agents[1].call("barrier")]);
  expect(outcomes.map(({ reason }) => reason.data.kind)).toEqual(["mismatch", "mismatch"]);
  expect(outcomes[0].reason.message).toContain("call 2");
});

test("a collective whose file is also its out reads what the one before it wrote", async () => {
  await using agents = await startAgents(2);
  const files = [0, 1].map((rank) => join(scratch(), `${rank}`));
  for (const file of files) await Bun.write(file, Int32Array.of(1, 2));
  const thrice = ({ rank, call }) =>
    [0, 1, 2].map(() => call("allreduce", { file: files[rank], out: files[rank], dtype: "int32" }));
  const early = thrice(agents[0]);
  await agents[0].call("role");
  await Promise.all([...early, ...thrice(agents[1])]);
  for (const file of files) expect(await read(file)).toEqual([8, 16]);
});

test("a call is refused if the one before it replaces its file", async () => {
  await using agents = await startAgents(2);
  const [given, gathered] = ["given", "gathered"].map((name) => [0, 1].map(() => join(scratch(), name)));
  for (const path of given) await Bun.write(path, Int32Array.of(1));
  for (const path of gathered) await Bun.write(path, "");
  const both = async (rank) => [
    agents[rank].call("allgather", { file: given[rank], out: gathered[rank], dtype: "int32" }),
    attempt(agents[rank], "allreduce", { file: gathered[rank], dtype: "int32" }),
  ];
  const [, early] = await both(0);
  await begun(agents);
  await Promise.allSettled(await both(1));
  expect((await early).message).toContain("an earlier call has replaced");
});

test("integers that no float holds stay apart, as ids and as colours", async () => {
  await using agents = await startAgents(2);
  const colours = ["9007199254740992", "9007199254740993"];
  const replies = await Promise.all(
    agents.map((agent) => exchange(agent.path, `${request(1, "split", `{"color":${colours[agent.rank]}}`)}\n`)),
  );
  const worlds = replies.map((reply) => JSON.parse(reply).result);
  expect(await agents.all("allreduce", (rank) => ({ world: worlds[rank], value: 1 }))).toEqual([1, 1]);
  const [link, id] = [await connect(agents[0].path), "1758000000123456789"];
  const lines = [request(id, "recv", '{"from":1}'), request(2, "cancel", `{"id":${id}}`)];
  expect(JSON.parse(await link.raw(lines.join("\n"), 2)).result).toBe(true);
});
