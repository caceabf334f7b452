import { expect, test } from "bun:test";
import { appendFileSync, copyFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { track } from "../failures/processes.ts";
import { attempt, expectErrors, formed, HOST } from "../failures/support.ts";
import { executable } from "../launch/support.ts";
import { request } from "../rpc/support.ts";
import { connect, shellJob } from "../support/job.ts";
import { cleanEnv, MUSTER, muster, scratch, start, until } from "../support/muster.ts";
import { asLines, attemptsIn, doneIn, FAMILY, families, HEADER, linesOf, numbers } from "./support.ts";

test("an item stays text, in the command, its variables and the log", async () => {
  const cwd = scratch();
  const items = ["two words", "$(touch bad) $& {} '\"\\", "-n", "é"];
  const stdin = `\uFEFF${items.join("\r\n\r\n")}`;
  const task = 'cat; printf "%s|%s|%s|%s\\n" "$0" "$MUSTER_ITEM" $MUSTER_ITEM_INDEX $MUSTER_SLOT';
  const { status, stdout, stderr } = await muster(["map", "--log", "log", "sh", "-c", task, "<{}>"], { cwd, stdin });
  expect({ status, stderr }).toEqual({ status: 0, stderr: "" });
  expect(stdout).toBe(asLines(items.map((item, index) => `<${item}>|${item}|${index}|0`)));
  expect(linesOf(cwd, "log")[0]).toBe(HEADER);
  const times = { start: expect.closeTo(Date.now() / 1000, -3), seconds: expect.any(Number) };
  expect(attemptsIn(cwd, "log")).toEqual(
    items.map((item, index) => ({ item, status: 0, rank: 0, host: HOST, ...times, index, occurrence: 1, attempt: 1 })),
  );
  const odd = Buffer.from("a\nb\0\xff\0", "latin1");
  expect((await muster(["map", "-0", "printf", "%s\\0"], { stdin: odd })).bytes).toEqual(odd);
});

test("a log of version 1 resumes, by text and occurrence, and loses a last line that was cut short", async () => {
  const cwd = scratch();
  const fixture = readFileSync(join(import.meta.dir, "log-version-1.jsonl"), "utf8");
  writeFileSync(join(cwd, "log"), `${fixture}{"item":"new","status":0,"ra`);
  const stdin = Buffer.concat([
    Buffer.from('new\ntwice\n"é" \\ '),
    Buffer.of(255),
    Buffer.from("\nretried\ntwice\nfailed\ndone\ntwice\n"),
  ]);
  const args = ["map", "--json", "--log", "log", "sh", "-c", "echo $MUSTER_ITEM_INDEX $0"];
  expect(await muster(args, { cwd, stdin })).toMatchObject({
    status: 0,
    stdout: '0 new\n1 twice\n5 failed\n7 twice\n{"items":8,"skipped":4,"done":4,"failed":0}\n',
    stderr: "muster: skipping 4 of 8 items, which the log shows done\n",
  });
  expect(readFileSync(join(cwd, "log"), "utf8")).toStartWith(fixture);
  expect(attemptsIn(cwd, "log").length).toBe(11);
  appendFileSync(join(cwd, "log"), fixture.replaceAll("\n", "\r\n"));
  expect((await muster(args, { cwd, stdin })).stdout).toBe('{"items":8,"skipped":8,"done":0,"failed":0}\n');
});

test("ranks share the items, retry, keep the order, and name what has failed once", async () => {
  const directory = scratch();
  // The first item can end only once another rank has done the last.
  const lines = [
    "muster get last",
    "echo early; echo why >/dev/stderr; [ $(muster add tries) = 2 ]",
    "exit 3",
    "seq 200000",
    "muster set last first",
  ];
  writeFileSync(join(directory, "items"), asLines(lines));
  const script = `muster map --items $DIR/items --retries 1 --keep-order --log $DIR/log || echo $?
    echo 'echo again' | muster map --root 1 --keep-order`;
  const { status, stderr, outputs } = await shellJob(2, script, { directory });
  expect(outputs).toEqual([`first\nearly\n${asLines(numbers(200_001).slice(1))}6\n`, "6\nagain\n"]);
  expect(stderr.replace(/rank \d/, "rank R")).toBe(
    `early\nwhy\nwhy\nmuster: 1 of 5 items failed:\n  "exit 3": status 3, on rank R on ${HOST}, in attempt 2\n`,
  );
  const logged = attemptsIn(directory, "log").map(({ index, attempt, status }) => `${index} ${attempt} ${status}`);
  expect([status, logged.sort()]).toEqual([0, ["0 1 0", "1 1 1", "1 2 0", "2 1 3", "2 2 3", "3 1 0", "4 1 0"]]);
});

test("a task that overruns is ended with all that it started, and --halt hands out no more", async () => {
  const cwd = scratch();
  const stdin = asLines([`trap 'exit 0' TERM; ${FAMILY}`, "touch later"]);
  const { status, stderr } = await muster(["map", "--task-timeout", "0.3", "--halt", "--log", "log"], { cwd, stdin });
  expect(stderr).toMatch(/1 of 2 items failed, and --halt left 1 undone:\n.*: timed out/);
  expect([status, existsSync(join(cwd, "later"))]).toEqual([6, false]);
  expect(attemptsIn(cwd, "log")).toMatchObject([{ status: 124, cause: "timeout" }]);
  expect((await families(cwd, 0)).filter(({ isAlive }) => isAlive())).toEqual([]);
});

test.concurrent.each(["SIGINT", "SIGKILL"])("%s ends the tasks, and leaves a log that resumes", async (signal) => {
  const cwd = scratch();
  const stdin = asLines([`[ -e again ] || { trap 'exit 0' TERM; ${FAMILY}; }`, "echo held", ":"]);
  const args = ["map", "-j2", "--keep-order", "--log", "log"];
  const map = start([MUSTER, ...args], { cwd, stdin });
  const family = await families(cwd, 1);
  await until(() => doneIn(cwd, "log").length === 1);
  map.child.kill(signal);
  const { stdout } = await map.done;
  await Promise.all(family.map(({ ended }) => ended()));
  // Output that waits for an earlier item is printed at an interrupt, and otherwise its item is not done.
  const [first, again] = signal === "SIGINT" ? ["held\n", ""] : ["", "held\n"];
  expect([map.child.signalCode, stdout]).toEqual([signal, first]);
  writeFileSync(join(cwd, "again"), "");
  expect(await muster(args, { cwd, stdin })).toMatchObject({ status: 0, stdout: again });
  expect(doneIn(cwd, "log").length).toBe(3);
});

test.concurrent.each(["", "--keep-order"])("an item whose output cannot be written is not done %s", async (flag) => {
  const cwd = scratch();
  const script = `echo a | muster map --log log ${flag} echo >/dev/full`;
  const { status, stderr } = await start(["sh", "-c", script], { cwd }).done;
  expect([status, stderr.match(/no space left/g)?.length, doneIn(cwd, "log")], stderr).toEqual([1, 1, []]);
});

test.concurrent("what a task leaves running may finish within a second, and is otherwise named and killed", async () => {
  const cwd = scratch();
  const stdin = asLines(["(sleep 0.05; touch late) >&- 2>&- &", "sleep 600 &"]);
  const { status, stderr } = await muster(["map", "-j2"], { cwd, stdin });
  expect([status, existsSync(join(cwd, "late"))]).toEqual([0, true]);
  expect(stderr).toContain('muster: killed what the task for "sleep 600 &" left running');
});

test.concurrent("bad input is said once, runs nothing and changes nothing", async () => {
  const directory = scratch();
  const files = {
    items: "a\nb\n",
    zeros: "a\0b\0",
    newer: '{"muster":"map-log","version":2}\n{"cut',
    damaged: `${HEADER}\nx\n`,
  };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(directory, name), text);
  const cases = [
    ["--items missing --log new touch", 1, 'cannot read the items file "missing"'],
    ["--items items no-such-program", 1, "cannot find no-such-program"],
    ["--items items ./items", 1, "cannot run ./items: Permission denied"],
    ["--items zeros touch", 2, "give -0"],
    ["--items items --log items touch", 2, "is not a log of muster map"],
    ["--items items --log newer touch", 2, "has version 2"],
    ["--items items --log damaged touch", 2, "line 2 of the log"],
    ["--items /dev/null --root $MUSTER_RANK touch", 5, "mismatch: rank"],
  ];
  const script = `cd $DIR; ${cases.map(([flags]) => `muster map ${flags} || echo $?`).join("\n")}`;
  const { stderr, outputs } = await shellJob(2, script, { directory });
  expect(outputs).toEqual(Array(2).fill(asLines(cases.map(([, status]) => status))));
  expect(stderr.split("\n").slice(0, -1).toSorted().length).toBe(cases.length);
  for (const [, , words] of cases) expect(stderr).toContain(words);
  for (const [name, text] of Object.entries(files)) expect(readFileSync(join(directory, name), "utf8")).toBe(text);
  expect(["a", "new"].filter((name) => existsSync(join(directory, name)))).toEqual([]);
});

test.concurrent("a second job on a log is refused", async () => {
  const cwd = scratch();
  copyFileSync(join(import.meta.dir, "log-version-1.jsonl"), join(cwd, "log"));
  const first = start([MUSTER, "map", "--log", "log"], { cwd, stdin: FAMILY });
  await families(cwd, 1);
  const second = await muster(["map", "--log", "log", "echo"], { cwd, stdin: "new" });
  first.child.kill();
  await first.done;
  expect(second).toMatchObject({ status: 2, stdout: "", stderr: expect.stringContaining("another map is using") });
});

test("a queue outlives its root, fails an item that two ranks were lost on, and names whom it waits for", async () => {
  await using agents = await formed(4, "shm");
  const log = join(scratch(), "log");
  const loops = await Promise.all(agents.map(({ path }) => connect(path)));
  await loops[0].call("queue", { items: [{ n: 1 }, "fatal", null], log });
  await expectErrors([attempt(agents[0], "queue", {})], "usage", [], "another map or queue");
  expect(await loops[0].call("next")).toEqual({ index: 0, item: { n: 1 } });
  expect(await loops[0].call("next")).toEqual({ index: 1, item: "fatal" });
  await agents[1].call("add", { key: "confirmed" });
  expect((await agents[0].call("status")).queue.longest).toMatchObject({ item: '"fatal"', rank: 0 });
  await agents[0].stop();
  await expectErrors([attempt(agents[1], "barrier")], "peer_lost", [0]);
  await loops[1].call("queue");
  expect(await loops[1].call("next")).toEqual({ index: 1, item: "fatal" });
  loops[1].close();
  await loops[2].call("queue");
  expect(await loops[2].call("next")).toEqual({ index: 2, item: null });
  const last = attempt(loops[2], "next");
  await until(async () => (await agents[2].call("status")).queue.waitingFor === `rank 3 on ${HOST} to call queue`);
  await loops[3].call("queue");
  await expectErrors([last, attempt(loops[3], "next")], "task_failed", [], '"fatal": two ranks were lost or left');
  const logged = attemptsIn(log).map(({ index, rank, status }) => `${index} ${rank} ${status}`);
  expect(logged.sort()).toEqual(["0 0 0", "1 0 137", "1 1 137", "2 2 0"]);

  await loops[2].call("queue", { root: 1, timeout: 0.05 });
  await expectErrors([attempt(loops[2], "next")], "timeout", [1], "the items of rank 1");
});

test("a timeout's SIGTERM reaches a process in another session, below one that lives on", async () => {
  const cwd = scratch();
  writeFileSync(join(cwd, "saves"), "trap 'touch saved; exit' TERM; touch ready; sleep 600 & wait");
  const stdin = "trap wait TERM; setsid sh saves & wait";
  expect((await muster(["map", "--task-timeout", "2"], { cwd, stdin })).status).toBe(6);
  expect(["ready", "saved"].map((name) => existsSync(join(cwd, name)))).toEqual([true, true]);
});

test("a task that is killed with its rank prints nothing to standard output", async () => {
  await using agents = await formed(1, "shm");
  const cwd = scratch();
  const { done } = start([MUSTER, "map"], { cwd, env: agents[0].env, stdin: "echo half; touch began; sleep 600" });
  await until(() => existsSync(join(cwd, "began")));
  track(agents[0].pid).signal();
  expect(await done).toMatchObject({ status: 4, stdout: "" });
});

test("a signal that map was told to ignore stays ignored", async () => {
  const cwd = scratch();
  const stdin = "touch began; until [ -e signalled ]; do sleep 0.02; done; sleep 0.2; echo done";
  const { child, done } = start(["sh", "-c", "trap '' INT; exec muster map"], { cwd, stdin });
  await until(() => existsSync(join(cwd, "began")));
  child.kill("SIGINT");
  writeFileSync(join(cwd, "signalled"), "");
  expect(await done).toMatchObject({ status: 0, stdout: "done\n" });
});

test("a cancel that comes with its next ends it", async () => {
  await using agents = await formed(2, "shm");
  const loop = await connect(agents[1].path);
  await loop.call("queue");
  const reply = await loop.raw([request(70, "next"), request(71, "cancel", '{"id":70}')].join("\n"), 70);
  expect(JSON.parse(reply).error).toBeDefined();
});

test("a program is looked for again on the PATH once it has gone", async () => {
  const [first, second, decoy] = [scratch(), scratch(), scratch()];
  executable(first, "task", '#!/bin/sh\necho first; rm "$0"');
  executable(second, "task", "echo second");
  writeFileSync(join(decoy, "task"), "echo not executable");
  const env = { PATH: `${decoy}:${first}::${second}:${cleanEnv().PATH}` };
  const { status, stdout } = await muster(["map", "task"], { cwd: scratch(), env, stdin: "1\n2\n3" });
  expect({ status, stdout }).toEqual({ status: 0, stdout: "first\nsecond\nsecond\n" });
});
