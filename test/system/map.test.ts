/** `muster map` and `job.queue`, where that takes too long for the quick suite. */
import { expect, test } from "bun:test";
import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { clientDirectory, linesOfJob } from "../clients/support.ts";
import { track } from "../failures/processes.ts";
import { command, formed } from "../failures/support.ts";
import { asLines, attemptsIn, doneIn, FAMILY, families, linesOf, numbers } from "../map/support.ts";
import { MUSTER, muster, scratch, start, until } from "../support/muster.ts";
import { onTerminal } from "../support/terminal.ts";
import { installed } from "./support/programs.ts";

/** A map with a log on each agent's rank. Each task notes its item in `ran`, and prints it. */
function farm(agents, directory, count, ...flags) {
  writeFileSync(join(directory, "items"), asLines(numbers(count)));
  const files = ["--items", join(directory, "items"), "--log", join(directory, "log")];
  const task = ["sh", "-c", 'echo $1 >>"$0/ran"; sleep 0.01; echo $1', directory];
  return agents.map((agent) => command(agent, "map", ...files, ...flags, ...task));
}

function untilRan(directory, count) {
  return until(() => linesOf(directory, "ran").length >= count);
}

test.each([
  ["shm", []],
  ["tcp", ["--keep-order"]],
])("with ranks killed at random over %s %j, only what was in flight is repeated", async (transport, flags) => {
  const [directory, count, slots] = [scratch(), 400, 2];
  await using agents = await formed(6, transport);
  const maps = farm(agents, directory, count, `-j${slots}`, ...flags);
  const others = [1, 2, 3, 4, 5].sort(() => Math.random() - 0.5).slice(0, 3);
  const victims = others.toSpliced(Math.floor(4 * Math.random()), 0, 0);
  for (const rank of victims) {
    // Far enough apart that no item is likely to be on two of them.
    await untilRan(directory, linesOf(directory, "ran").length + 40 + 30 * Math.random());
    const parts = [[maps[rank]], [agents[rank]], [maps[rank], agents[rank]]][Math.floor(3 * Math.random())];
    for (const { child } of parts) child.kill("SIGKILL");
  }
  const ends = await Promise.all(maps.map(({ done }) => done));
  const told = JSON.stringify([victims, ends.map(({ status, stderr }) => [status, stderr])]);
  expect(
    ends.filter((_, rank) => !victims.includes(rank)),
    told,
  ).toMatchObject([{ status: 0 }, { status: 0 }]);
  expect(new Set(doneIn(directory, "log"))).toEqual(new Set(numbers(count)));
  const lost = attemptsIn(directory, "log").flatMap(({ item, cause }) => (cause === "lost" ? item : []));
  const repeated = linesOf(directory, "ran").filter((item, at, all) => all.indexOf(item) < at);
  // With --keep-order, so is a finished task whose output waits, of which there is no fixed number.
  if (flags.length === 0) expect(lost.length).toBeLessThanOrEqual(slots * victims.length);
  expect(lost).toEqual(expect.arrayContaining(repeated));
  const printed = ends.map(({ stdout }) => stdout.split("\n").slice(0, -1).map(Number));
  if (flags.length > 0) for (const items of printed) expect(items).toEqual(items.toSorted((a, b) => a - b));
  expect(new Set(printed.flat()).size, told).toBe(count);
});

test("ordered output that only a lost root had is made again", async () => {
  const directory = scratch();
  await using agents = await formed(2, "shm");
  const script = `cd ${directory}; exec muster map --items items --keep-order --log log -j2`;
  writeFileSync(join(directory, "items"), asLines(["muster get go", "echo a", "echo b", ":"]));
  const root = start(["sh", "-c", script], { env: agents[0].env });
  await until(() => doneIn(directory, "log").length === 1);
  const other = start(["sh", "-c", script], { env: agents[1].env });
  for (const { child } of [agents[0], root]) child.kill("SIGKILL");
  await agents[1].call("set", { key: "go", value: "first" });
  expect(await other.done).toMatchObject({ status: 0, stdout: "first\na\nb\n", stderr: "" });
  expect(doneIn(directory, "log").sort()).toEqual([":", "echo a", "echo b", "muster get go"]);
});

test("tasks wait for a reader of ordered output that has stalled, and status says so", async () => {
  const directory = scratch();
  await using agents = await formed(2, "shm");
  writeFileSync(join(directory, "items"), asLines(Array(20).fill("20000000")));
  const reader = "{ until [ -e go ]; do sleep 0.05; done; wc -c; }";
  const script = `muster map --items items --keep-order --log log head -c {} /dev/zero | ${reader}`;
  const maps = agents.map(({ env }) => start(["sh", "-c", script], { env, cwd: directory }));
  const queue = async () => (await agents[1].call("status")).queue;
  await until(async () => /^rank 0 .* to print the output$/.test((await queue())?.waitingFor));
  expect([(await queue()).done < 20, doneIn(directory, "log")]).toEqual([true, []]);
  writeFileSync(join(directory, "go"), "");
  expect(await Promise.all(maps.map(({ done }) => done))).toMatchObject([{ stdout: "400000000\n" }, { stdout: "0\n" }]);
  expect(doneIn(directory, "log").length).toBe(20);
});

test("a job that is killed whole resumes from its log", async () => {
  const [directory, count] = [scratch(), 150];
  {
    await using agents = await formed(3, "shm");
    const maps = farm(agents, directory, count);
    await untilRan(directory, 60);
    for (const { child } of [...agents, ...maps]) child.kill("SIGKILL");
    await Promise.all(maps.map(({ done }) => done));
  }
  const done = doneIn(directory, "log").length;
  await using agents = await formed(2, "shm");
  expect(await Promise.all(farm(agents, directory, count).map((map) => map.done))).toMatchObject([
    { status: 0, stderr: `muster: skipping ${done} of ${count} items, which the log shows done\n` },
    { status: 0, stderr: "" },
  ]);
  expect(doneIn(directory, "log").sort()).toEqual(numbers(count).sort());
  // A rank may have finished one that the root had yet to write, and begun another.
  expect(linesOf(directory, "ran").length).toBeLessThanOrEqual(count + 2 * 3);
});

test("a frozen root is left behind, and is told so when it wakes", async () => {
  const [directory, count] = [scratch(), 100];
  await using agents = await formed(3, "tcp", { MUSTER_LIVENESS: "2" });
  const [root, ...others] = farm(agents, directory, count);
  await untilRan(directory, 30);
  const frozen = track(agents[0].pid);
  await frozen.freeze();
  expect(await Promise.all(others.map(({ done }) => done))).toMatchObject([{ status: 0 }, { status: 0 }]);
  expect(doneIn(directory, "log").sort()).toEqual(numbers(count).sort());
  frozen.signal("SIGCONT");
  expect((await root.done).status).toBe(4);
});

test("abort ends a map with its tasks, and so does SIGTERM for the launcher", async () => {
  const cwd = scratch();
  const stdin = asLines([FAMILY, "until [ -s pids ]; do sleep 0.01; done; muster abort enough; sleep 600"]);
  const aborted = await muster(["run", "-n2", "muster", "map"], { cwd, stdin });
  expect(aborted).toMatchObject({ status: 4, stderr: expect.stringContaining("enough") });
  const trapping = `trap 'exit 0' TERM; ${FAMILY}`;
  const job = start([MUSTER, "run", "-n2", "muster", "map", "--log", "log"], {
    cwd,
    stdin: asLines([":", trapping, trapping]),
  });
  const processes = await families(cwd, 3);
  job.child.kill();
  expect((await job.done).status).toBe(143);
  expect([processes.filter(({ isAlive }) => isAlive()), doneIn(cwd, "log")]).toEqual([[], [":"]]);
});

test("ordered output of 200 MB waits on disk, and arrives whole", async () => {
  const directory = scratch();
  await using agents = await formed(2, "shm");
  const measure = `for pid in ${agents.map(({ pid }) => pid).join(" ")} $(ps -o ppid= $PPID); do grep VmHWM /proc/$pid/status; done >&2`;
  const large = "head -c 200000000 /dev/zero";
  writeFileSync(join(directory, "items"), asLines(["muster get sent", large, `muster set sent yes; ${measure}`]));
  // Whichever rank has the first item, the other has the rest.
  const script = "muster map --items items --keep-order >out.$MUSTER_RANK";
  const ends = await Promise.all(agents.map(({ env }) => start(["sh", "-c", script], { env, cwd: directory }).done));
  expect(ends).toMatchObject([{ status: 0 }, { status: 0, stderr: "" }]);
  expect(statSync(join(directory, "out.0")).size).toBe(200_000_004);
  const peaks = ends[0].stderr.match(/\d+/g).map(Number);
  expect([peaks.length, Math.max(...peaks) < 190_000], ends[0].stderr).toEqual([3, true]);
});

test("a terminal shows progress, also under muster run, and so does status", async () => {
  const DIR = scratch();
  writeFileSync(
    join(DIR, "items"),
    asLines(["sleep 0.1", "until [ -e $DIR/seen ]; do sleep 0.02; done; muster status"]),
  );
  const job = onTerminal(["run", "-n2", "muster", "map", "--items", join(DIR, "items")], { DIR });
  await until(() => /50% {2}1 of 2 done, 1 running, \d+ s left/.test(job.screen()));
  writeFileSync(join(DIR, "seen"), "");
  expect(await job.done).toMatchObject({ status: 0, screen: expect.stringContaining("items: 1 of 2 done, 1 running") });
  const script = "echo sleep 0.5 | muster map 2>$DIR/errors";
  expect((await onTerminal(["run", "-n1", "sh", "-c", script], { DIR }).done).status).toBe(0);
  expect(statSync(join(DIR, "errors")).size).toBe(0);
});

test("loops in Python and TypeScript share a queue, leave it, resume it, and learn of an item that failed", async () => {
  const cwd = await clientDirectory();
  const python = `
import muster
job = muster.connect()
items = [{"n": 2**70}, 1.0, 1, "1", None, b"\\xff", *range(20_000)]
seen = list(job.queue(iter(items), log="all"))
assert sorted(sum(job.allgather(list(map(repr, seen))), [])) == sorted(map(repr, items))
assert job.allreduce(len(list(job.queue([*items, 1.5], log="all")))) == 1
for item in job.queue(["a", "b", "c", "d"], log="left"):
    break
assert job.allreduce(len(list(job.queue(["a", "b", "c", "d"], log="left")))) == 4
try:
    for item in job.queue(["fatal"]):
        break
    print("left")
except muster.TaskFailedError as error:
    print(error.kind)
`;
  const lines = await linesOfJob(["-n3"], [installed("python", "bin/python3"), "-c", python], { cwd });
  expect(lines).toEqual(["left", "left", "task_failed"]);
  writeFileSync(
    join(cwd, "loop.ts"),
    `import { connect, TaskFailedError } from "./muster.ts";
    const job = await connect();
    let sum = 0;
    for await (const item of job.queue(Array(1000).keys(), { log: "numbers" })) sum += item;
    console.log(await job.allreduce(sum));
    try {
      for await (const _ of job.queue(["fatal"])) break;
    } catch (error) {
      console.log(error instanceof TaskFailedError);
    }`,
  );
  expect(await linesOfJob(["-n3"], [process.execPath, "loop.ts"], { cwd })).toEqual([
    ...Array(3).fill("499500"),
    "true",
  ]);
  expect(doneIn(cwd, "numbers")).toHaveLength(1000);
});
