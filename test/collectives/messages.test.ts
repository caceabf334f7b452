import { afterAll, describe, expect, test } from "bun:test";
import { mkdirSync, readdirSync, renameSync, symlinkSync } from "node:fs";
import { LIMITS } from "../../src/util/limits.ts";
import { startAgents } from "../support/job.ts";
import { scratch, until } from "../support/muster.ts";
import { expectBytes, inputOf, rankFiles } from "./arrays.ts";
import { command, expectRefusal, failure, printed } from "./support.ts";

describe.each(["auto", "tcp"])("over %s", async (transport) => {
  const agents = await startAgents(3, { env: { MUSTER_TRANSPORT: transport } });
  await agents.all("barrier");
  afterAll(() => agents[Symbol.asyncDispose]());

  test("messages are matched by peer and tag, in order", async () => {
    const routes = [0, 1, 2].flatMap((from) => [0, 7, 2 ** 32 - 1].map((tag) => ({ from, tag })));
    const numbers = [...Array(20).keys()];
    // A long one first must not be overtaken by the short ones.
    const text = ({ from, tag }, number) => `${from} ${tag} ${number}`.padEnd(number === 0 ? 300_000 : 0);
    const send = (route, number) =>
      agents[route.from].call("send", { to: 1, tag: route.tag, value: text(route, number) });
    await Promise.all(numbers.flatMap((number) => routes.map((route) => send(route, number))));
    for (const route of routes.toReversed()) {
      const received = await Promise.all(numbers.map(() => agents[1].call("recv", route)));
      expect(received).toEqual(numbers.map((number) => text(route, number)));
    }
  });

  test("a recv that times out consumes nothing and fails nothing", async () => {
    expect((await failure(agents[0].call("recv", { from: 2, timeout: "10ms" }))).code).toBe(1003);
    const waiting = agents[0].call("recv", { from: 2 });
    await agents[2].call("send", { to: 0, value: null });
    expect(await waiting).toBeNull();
    expect(await agents.all("allreduce", { value: 1 })).toEqual([3, 3, 3]);
  });

  test("sendrecv is the same line on every rank", async () => {
    const line = (from, to) => (rank) => ["sendrecv", "--from", from, "--to", to, "--tag", "3", `of ${rank}`];
    expect(await printed(agents, line("2", "0"))).toEqual(["of 2\n", "", ""]);
    expect(await printed(agents, line("1", "1"))).toEqual(["", "of 1\n", ""]);
  });

  test("commands pass standard input and files", async () => {
    const files = rankFiles();
    await command(agents[0], ["send", "2", "-", "--tag=1"], { stdin: "no newline" });
    await command(agents[0], ["send", "2", "--file", files.write("in", 0, "a file")]);
    expect((await command(agents[2], ["recv", "0", "--file", files.write("in", 2, "an older file")])).stdout).toBe("");
    expect(files.read("in", 2).toString()).toBe("a file");
    expect((await command(agents[2], ["recv", "--tag", "1", "0"])).stdout).toBe("no newline");
    expectRefusal(
      await command(agents[0], ["send", "3", "x"]),
      "RANK is 3; expected a rank of the world worker, from 0 to 2",
    );
  });

  test("past the mailbox's size, a send waits for its recv", async () => {
    const files = rankFiles();
    const to = transport === "tcp" ? 1 : 0;
    const data = inputOf("uint8", 0, LIMITS.mailboxBytes + 1);
    let isSent = false;
    const sending = agents[0].call("send", { to, file: files.write("in", 0, data) }).then(() => {
      isSent = true;
    });
    await agents[0].call("send", { to, tag: 1, value: "later" });
    expect(await agents[to].call("recv", { from: 0, tag: 1 })).toBe("later");
    expect(isSent).toBe(false);
    expect(await agents[to].call("recv", { from: 0, out: files.path("out", to) })).toEqual({ bytes: data.length });
    await sending;
    expectBytes(files.read("out", to), data, "the message");
  });
});

test("a result's directory that becomes unreachable fails the call, and the agent goes on", async () => {
  await using agents = await startAgents(1);
  const directory = `${scratch()}/out`;
  mkdirSync(directory);
  const receiving = command(agents[0], ["recv", "0", "--out", `${directory}/letter`]);
  await until(() => readdirSync(directory).length > 0);
  renameSync(directory, `${directory}.moved`);
  symlinkSync(directory, directory);
  await agents[0].call("send", { to: 0, value: "kept" });
  expectRefusal(await receiving, `cannot write ${directory}/letter`, 1);
  expect(await agents[0].call("recv", { from: 0 })).toBe("kept");
});
