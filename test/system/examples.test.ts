import { beforeAll, expect, test } from "bun:test";
import { readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { clientDirectory, linesOfJob } from "../clients/support.ts";
import { asLines, attemptsIn, doneIn, linesOf, numbers } from "../map/support.ts";
import { cleanEnv, muster, ROOT, scratch, start, until } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";
import { HOST_LOCAL, succeed } from "./support/job.ts";
import { installed } from "./support/programs.ts";
import { startSlurm } from "./support/slurm.ts";

const example = (name) => join(ROOT, "examples", name);
const env = { PATH: `${dirname(installed("python", "bin/python3"))}:${cleanEnv().PATH}` };

beforeAll(async () => {
  env.PYTHONPATH = await clientDirectory();
});

test.each([
  ["shared memory", {}],
  ["the TCP ring", { MUSTER_TRANSPORT: "tcp", MUSTER_ALGORITHM: "ring" }],
])("100 MB in a memfd, over %s", async (_, settings) => {
  const lines = await linesOfJob(["-n", "3"], [example("memfd_allreduce.py")], { env: { ...env, ...settings } });
  expect(lines).toEqual([0, 1, 2].map((rank) => `rank ${rank}: 100000000 bytes match numpy's sum`));
});

test("the memfd example, under a Python that has no os.memfd_create", async () => {
  const python = installed("torch", "bin/python3");
  expect(await succeed(start([python, "-c", "import os; print(hasattr(os, 'memfd_create'))"]))).toEqual(["False\n"]);
  const lines = await linesOfJob(["-n", "2"], [python, example("memfd_allreduce.py")]);
  expect(lines).toEqual([0, 1].map((rank) => `rank ${rank}: 100000000 bytes match numpy's sum`));
});

/** The same descent in one process, with no muster in it. */
const PLAIN_TRAINING = `import numpy
random = numpy.random.default_rng(0)
x = random.normal(size=(1000, 8))
y = x @ numpy.arange(8) + random.normal(size=1000)
weights = numpy.zeros(8)
for _ in range(50):
    weights -= 0.1 * x.T @ (x @ weights - y) / 1000
print("weights", *weights)`;

test.each([
  ["train.py", ["-n", "3"]],
  ["parameter_server.py", ["--server-num", "2", "--trainer-num", "3"]],
])("%s finds the weights that a single process does", async (name, flags) => {
  const weightsIn = (line) => line.split(" ").slice(1).map(Number);
  const [plain] = await succeed(start(["python3", "-c", PLAIN_TRAINING], { env }));
  const lines = await linesOfJob(flags, [example(name)], { env });
  expect(weightsIn(lines.at(-1))).toEqual(weightsIn(plain).map((weight) => expect.closeTo(weight, 12)));
  expect(weightsIn(plain).map((weight) => Math.abs(Math.round(weight)))).toEqual([0, 1, 2, 3, 4, 5, 6, 7]);
});

test("resilient.py ends with the weights of an undisturbed run: to the bit if ranks are replaced", async () => {
  const train = (flags, ...words) => muster(["run", "-n", "4", ...flags, example("resilient.py"), ...words], { env });
  const undisturbed = await train([]);
  expect(undisturbed.stdout).toStartWith("weights ");
  const replaced = await train(["--on-failure", "replace", "--max-restarts", "9"], "--crash");
  expect([replaced.status, replaced.stdout]).toEqual([0, undisturbed.stdout]);
  expect(replaced.stderr).toContain("(4 of 9)");
  const shrunk = await train(["--on-failure", "continue"], "--crash");
  const weightsOf = ({ stdout }) => stdout.split(" ").slice(1).map(Number);
  expect(weightsOf(shrunk)).toEqual(weightsOf(undisturbed).map((weight) => expect.closeTo(weight, 12)));
});

test("curl", async () => {
  const results = (await linesOfJob(["-n", "3"], [example("curl.sh")])).map((line) => JSON.parse(line).result);
  const greetings = [0, 1, 2].map((rank) => `hello from ${rank}`);
  expect(results).toEqual([...Array(3).fill(greetings), ...Array(3).fill({ ranks: 3, sum: 3 })]);
});

test("Go", async () => {
  const cwd = scratch();
  const settings = { GOCACHE: join(installed("runtimes", "."), "go-cache"), CGO_ENABLED: "0" };
  await succeed(start(["go", "build", example("client.go")], { cwd, env: settings }));
  const lines = await linesOfJob(["-n", "3"], ["./client"], { cwd });
  expect(lines).toEqual([0, 1, 2].map((rank) => `rank ${rank} of 3: the total is ${3n * 2n ** 60n + 3n}`));
});

test("a Slurm job stages what only its first node can see, then runs a head and workers", async () => {
  await using network = await createNetwork(["login", "node-1", "node-2"]);
  const [login, ...nodes] = network.hosts;
  const settings = { ...env, ...HOST_LOCAL, ...(await startSlurm(login, nodes)) };
  await nodes[0].shell(`mkdir -p "/dev/shm/my texts/inner"; cd "/dev/shm/my texts"
    for count in {1..20}; do seq "$count" >"inner/text $count"; done`);

  const log = join(scratch(), "log");
  const submit = ["sbatch", `--output=${log}`, "job.sbatch", "/dev/shm/my texts"];
  await succeed(login.start(submit, { env: settings, cwd: example("slurm") }));
  await until(async () => (await login.shell("squeue --noheader", { env: settings })) === "");
  expect(readFileSync(log, "utf8")).toBe('{"files":20,"words":210}\n');
  expect(await login.shell("scontrol show job", { env: settings })).toContain("ExitCode=0:0");
  for (const node of nodes) expect(await node.shell("ls /dev/shm")).not.toContain("corpus");
});

test("a Slurm job counts the words of a file", async () => {
  await using network = await createNetwork(["login", "node-1", "node-2"]);
  const [login, ...nodes] = network.hosts;
  const settings = { ...env, ...HOST_LOCAL, ...(await startSlurm(login, nodes)) };
  // Later words come more often, and most of them in the shares of only some ranks.
  const words = [..."abcdefghijkl"].map((letter, index) => [`word${letter}`, 1000 * (index + 1)]);
  const [text, log] = ["a text", "log"].map((name) => join(scratch(), name));
  writeFileSync(text, words.map(([word, count]) => `${word}, ${word.toUpperCase()}!\r\n`.repeat(count / 2)).join(""));

  await succeed(
    login.start(["sbatch", `--output=${log}`, example("slurm/word-count.sbatch"), text], { env: settings }),
  );
  await until(async () => (await login.shell("squeue --noheader", { env: settings })) === "");
  const commonest = words.toReversed().slice(0, 10);
  expect(readFileSync(log, "utf8")).toBe(commonest.map((row) => `${row.join("\t")}\n`).join(""));
  expect(await login.shell("scontrol show job", { env: settings })).toContain("ExitCode=0:0");
});

test("under Slurm, a farm outlives a rank and a bad node and then resumes, and a sweep stops early", async () => {
  await using network = await createNetwork(["login", "node-1", "node-2"]);
  const [login, ...nodes] = network.hosts;
  const DIR = scratch();
  const settings = { ...env, ...HOST_LOCAL, ...(await startSlurm(login, nodes)), DIR };
  const submit = async (...words) => {
    const output = join(scratch(), "output");
    await succeed(login.start(["sbatch", `--output=${output}`, ...words], { env: settings, cwd: example("slurm") }));
    await until(async () => (await login.shell("squeue --noheader", { env: settings })) === "");
    return readFileSync(output, "utf8");
  };
  const items = join(DIR, "some commands");
  const good = numbers(20).map((number) => `sleep 0.05; [ $SLURMD_NODENAME = node-2 ] && echo ${number} >>$DIR/ran`);
  const fatal = "if mkdir $DIR/once 2>&-; then kill -9 $SLURM_TASK_PID; sleep 600; fi";
  writeFileSync(items, asLines([...good, "test -e $DIR/mended", fatal]));
  const first = await submit("farm.sbatch", items);
  expect(first.match(/1 of 22 items failed:\n {2}"test -e \$DIR\/mended": status 1/g), first).toHaveLength(1);
  const attempts = attemptsIn(`${items}.jsonl`);
  expect(attempts.filter(({ cause }) => cause === "lost")).toHaveLength(1);
  expect(attempts.filter(({ item, status }) => good.includes(item) && status === 1).length).toBeGreaterThan(0);
  writeFileSync(join(DIR, "mended"), "");
  expect(await submit("farm.sbatch", items)).toBe("muster: skipping 21 of 22 items, which the log shows done\n");
  expect(doneIn(`${items}.jsonl`)).toHaveLength(22);
  expect(new Set(linesOf(DIR, "ran"))).toEqual(new Set(numbers(20)));

  const sweep = await submit("sweep.sbatch");
  const [, loss, trials] = /^best rate \S+ loss (\S+), after (\d+) of 100 trials\n$/.exec(sweep) ?? [];
  expect([Number(loss) < 1e-6, Number(trials) < 100], sweep).toEqual([true, true]);
});
