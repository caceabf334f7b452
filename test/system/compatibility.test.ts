/** What was written against a release keeps working with today's binary. Everything "released" is from that commit. */
import { beforeAll, describe, expect, test } from "bun:test";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { compileChecks } from "../clients/c-support.ts";
import { linesOfJob, PASSED } from "../clients/support.ts";
import { startAgents } from "../support/job.ts";
import { cleanEnv, MUSTER, muster, scratch, start, until } from "../support/muster.ts";
import { succeed } from "./support/job.ts";
import { installed } from "./support/programs.ts";
import { buildRelease, RELEASES } from "./support/releases.ts";

const PYTHON = installed("python", "bin/python3");

/** Lines of a release's checks that expect a refusal of something that now works. */
const LIFTED_REFUSALS = ['await rejects(job.allreduce(new Int16Array(2)), { kind: "usage", message: /int16/ });'];

async function printed(argv, options) {
  const [stdout] = await succeed(start(argv, options));
  return stdout;
}

/** Each flag in a help text, under its long name and its letter. */
function flagsIn(help) {
  return [...help.matchAll(/^ {2}(?:(-\w), )?(--[\w-]+)( \S+)? {2,}(refused:)?/gm)].flatMap(
    ([, letter, name, value, refused]) =>
      (letter ? [letter, name] : [name]).map((word) => ({ word, takesValue: !!value, isRefused: !!refused })),
  );
}

/** The other long names of a command's flags, which only the reference lists. */
function aliasesIn(reference, command) {
  const section = reference.split(/^#+ /m).find((text) => text.startsWith(`${command}\n`));
  return [...section.matchAll(/^\| `(?:-\w, )?--[\w-]+( \S+)?`((?:, `--[\w-]+`)+)/gm)].flatMap(([, value, others]) =>
    others.match(/--[\w-]+/g).map((word) => ({ word, takesValue: !!value })),
  );
}

/** Values that a parameter's schema in rpc.discover allows, with each of its choices and bounds. */
function samplesOf({ type, enum: choices, minimum, maximum }) {
  if (choices) return choices;
  if (type === "integer") return [minimum, maximum];
  return [type].flat().map((each) => ({ string: "5", number: 5 })[each] ?? [4]);
}

describe.each(RELEASES.map((commit) => [commit.slice(0, 7), commit]))("the release %s", (_, commit) => {
  let [tree, released, cwd] = ["", "", ""];

  beforeAll(async () => {
    tree = await buildRelease(commit);
    released = join(tree, "dist/muster");
    cwd = scratch();
    writeFileSync(join(cwd, "muster.py"), await printed([released, "client", "python"]));
    writeFileSync(join(cwd, "muster.ts"), await printed([released, "client", "typescript"]));
    for (const name of ["checks.py", "checks.ts"]) {
      const lines = readFileSync(join(tree, "test/clients", name), "utf8").split("\n");
      writeFileSync(join(cwd, name), lines.filter((line) => !LIFTED_REFUSALS.includes(line.trim())).join("\n"));
    }
    const transpiler = new Bun.Transpiler({ loader: "ts", target: "node" });
    for (const name of ["muster", "checks"]) {
      const source = readFileSync(join(cwd, `${name}.ts`), "utf8").replace("./muster.ts", "./muster.mjs");
      writeFileSync(join(cwd, `${name}.mjs`), transpiler.transformSync(source));
    }
  });

  test.each([
    ["Python", [PYTHON, "checks.py"], {}],
    ["Python 3.8, over TCP", [installed("runtimes", "bin/python3"), "checks.py"], { MUSTER_TRANSPORT: "tcp" }],
    ["Bun", [process.execPath, "checks.ts"], {}],
    ["Node 20", [installed("runtimes", "bin/node"), "checks.mjs"], {}],
  ])("its client passes its checks under %s", async (_, argv, env) => {
    expect(await linesOfJob(["-n", "3"], argv, { cwd, env })).toEqual(PASSED);
  });

  test("today's Python client works with its agent", async () => {
    const own = scratch();
    writeFileSync(join(own, "muster.py"), await printed([MUSTER, "client", "python"]));
    const program = "import muster; job = muster.connect(); print(job.allreduce(job.rank + 1))";
    const env = { PATH: `${dirname(released)}:${cleanEnv().PATH}` };
    expect(await printed([released, "run", "-n", "2", PYTHON, "-c", program], { cwd: own, env })).toBe("3\n3\n");
  });

  // Its own tests compile them, with the header and the library that its own binary gives.
  test("its C programs pass their checks, or if it had no header its agent is refused", async () => {
    const support = join(tree, "test/clients/c-support.ts");
    if (!existsSync(support)) {
      const env = { PATH: `${dirname(released)}:${cleanEnv().PATH}` };
      const result = await start([await compileChecks()], { env }).done;
      expect(result).toMatchObject({ status: 1, stdout: expect.stringContaining("too old for the C interface") });
      return;
    }
    const theirs = await import(support);
    for (const usesLibrary of [false, true]) {
      const checks = await theirs.compileChecks({ usesLibrary });
      expect(await linesOfJob(["-n", "3"], [checks, ...theirs.CALLS, ...theirs.FAILURES])).toEqual(PASSED);
    }
  });

  describe("its example", () => {
    const example = (name) => join(tree, "examples", name);
    const settings = (binary) => ({
      PATH: `${dirname(binary)}:${dirname(PYTHON)}:${cleanEnv().PATH}`,
      PYTHONPATH: cwd,
    });
    /** The lines that a job prints, sorted, with `binary` as its launcher and as `muster` on its PATH. */
    const linesUnder = async (binary, flags, program) =>
      (await printed([binary, "run", ...flags, "--", program], { env: settings(binary) })).trim().split("\n").sort();

    async function expectSameLines(flags, program, read = (line) => line, expected = read) {
      const before = await linesUnder(released, flags, program);
      expect(before[0]).not.toBe("");
      expect((await linesUnder(MUSTER, flags, program)).map(read)).toEqual(before.map(expected));
    }

    test.each(["curl.sh", "memfd_allreduce.py"])("%s prints what it did", (name) =>
      expectSameLines(["-n", "3"], example(name)),
    );

    test("client.go prints what it did", async () => {
      const env = { GOCACHE: join(installed("runtimes", "."), "go-cache"), CGO_ENABLED: "0" };
      await printed(["go", "build", example("client.go")], { cwd, env });
      await expectSameLines(["-n", "3"], join(cwd, "client"));
    });

    // The order in which floats are added may change.
    test.each([
      ["train.py", ["-n", "3"]],
      ["parameter_server.py", ["--server-num", "2", "--trainer-num", "3"]],
    ])("%s finds the weights that it did", (name, flags) => {
      const wordsAs = (number) => (line) => line.split(" ").map((word) => (/^-?\d/.test(word) ? number(word) : word));
      const near = (word) => expect.closeTo(Number(word), 10);
      return expectSameLines(flags, example(name), wordsAs(Number), wordsAs(near));
    });

    test("primes.sh counts the primes", async () => {
      const [summary, ...counts] = await linesUnder(MUSTER, ["-n", "3"], example("primes.sh"));
      expect(summary).toStartWith("3 ranks took part, on: ");
      const rows = counts.map((line) => line.match(/\d+/g).map(Number));
      const limit = rows[0][2];
      const total = Number(await printed(["sh", "-c", `seq 2 ${limit} | factor | awk 'NF == 2' | wc -l`]));
      expect(rows).toEqual(Array(3).fill([expect.any(Number), total, limit]));
      expect(rows.reduce((sum, [found]) => sum + found, 0)).toBe(total);
    });

    test("slurm/task.sh counts the words", async () => {
      const texts = scratch();
      for (const count of [1, 2, 3, 4]) writeFileSync(join(texts, `text ${count}`), "word ".repeat(count));
      const env = { ...settings(MUSTER), TMPDIR: scratch(), SLURM_JOB_ID: "1", MUSTER_INTERFACE: "lo" };
      const lines = await linesOfJob(["-n", "3"], ["./task.sh", texts], { cwd: example("slurm"), env });
      expect(lines).toEqual(['{"files":4,"words":10}']);
    });
  });

  test("every command and flag is still accepted", async () => {
    const overview = await printed([released, "--help"]);
    const commands = overview.match(/(?<=^ {2})[a-z][a-z-]*(?= {2})/gm);
    expect(commands).toContain("allreduce");
    const reference = readFileSync(join(tree, "docs/reference.md"), "utf8");
    expect(aliasesIn(reference, "run")).toContainEqual({ word: "--np", takesValue: true });
    const topics = (await printed([MUSTER, "help", "torchrun"])) + (await printed([MUSTER, "help", "paddle"]));
    const lost = [];
    for (const command of commands) {
      const own = flagsIn(await printed([released, command, "--help"]));
      expect(own.map(({ word }) => word)).toContain("-h");
      const today = flagsIn((await printed([MUSTER, command, "--help"])) + (command === "run" ? topics : ""));
      const all = [...flagsIn(overview), ...own, ...aliasesIn(reference, command)];
      const flags = new Map(all.map((flag) => [flag.word, flag]));
      const tries = [...flags.values()].map(async ({ word, takesValue, isRefused }) => {
        // With --help the line is parsed but not run. A switch refuses this value, and any other flag needs one.
        const { status, stderr } = await muster([command, "--help", takesValue ? `${word}=text` : word]);
        if (status !== 0) lost.push(`${command} ${word}: ${stderr}`);
        if (!isRefused && today.some((flag) => flag.word === word && flag.isRefused)) {
          lost.push(`${command} ${word} is refused`);
        }
      });
      await Promise.all(tries);
    }
    expect(lost).toEqual([]);
    expect(await printed([MUSTER, "--version"])).toMatch(/^muster \d+\.\d+\.\d+/);
  });

  test("every JSON-RPC method, parameter and error code is still there", async () => {
    const discover = "import json, muster; print(json.dumps(muster.connect().call('rpc.discover', world=None)))";
    const env = { PATH: `${dirname(released)}:${cleanEnv().PATH}` };
    const before = JSON.parse(await printed([released, "run", PYTHON, "-c", discover], { cwd, env }));
    expect(before.methods.map(({ name }) => name)).toContain("allreduce");
    await using agents = await startAgents(1);
    const today = await agents[0].call("rpc.discover");
    expect(today.components.errors).toMatchObject(before.components.errors);

    const names = (list) => list.map(({ name }) => name);
    const required = (params) => names(params.filter((each) => each.required));
    expect(names(today.methods)).toEqual(expect.arrayContaining(names(before.methods)));
    for (const { name: method, params } of before.methods) {
      const now = today.methods.find(({ name }) => name === method).params;
      expect(names(now), method).toEqual(expect.arrayContaining(names(params)));
      expect(required(params), method).toEqual(expect.arrayContaining(required(now)));
      // Parameters are checked in order, so an unknown last one is reached only past good ones, and nothing is run.
      const refusal = (given) => agents[0].call(method, { ...given, unheardOf: 1 }).catch(({ message }) => message);
      expect(await refusal({ timeout: [] })).not.toContain("unheardOf");
      for (const { name, schema } of params) {
        for (const sample of samplesOf(schema)) expect(await refusal({ [name]: sample })).toContain('"unheardOf"');
      }
    }
  });

  describe("in one job with today's binary", () => {
    /** A rank that nobody tells of the mismatch waits this long, and so ends with the status of a timeout. */
    const PATIENCE = { MUSTER_TIMEOUT: "15" };

    function expectSumOrMismatch(results, sum) {
      const worked = { status: 0, stdout: `${sum}\n` };
      const failed = { status: 5, stdout: "", stderr: expect.stringMatching(/version/) };
      const outcomes = results.map(({ status, stdout, stderr }) => ({ status, stdout, stderr }));
      expect(outcomes).toMatchObject(outcomes.map(() => (outcomes[0].status === 0 ? worked : failed)));
    }

    function freeAddress() {
      using listener = Bun.listen({ hostname: "127.0.0.1", port: 0, socket: { data() {} } });
      return `127.0.0.1:${listener.port}`;
    }

    const binaries = (order) => order.split(", ").map((age) => (age === "old" ? released : MUSTER));
    const startRank = (binary, rank, size, MUSTER_RENDEZVOUS) => {
      const identity = { MUSTER_RANK: `${rank}`, MUSTER_SIZE: `${size}`, MUSTER_INTERFACE: "lo" };
      const env = { ...PATIENCE, ...identity, MUSTER_RENDEZVOUS, MUSTER_RUNTIME_DIR: scratch() };
      // The shell owns the rank's agent, which so ends with it.
      return start(["bash", "-c", '"$0" allreduce 1; exit', binary], { env });
    };

    const ORDERS = ["old, new", "new, old"];
    const LONGER_ORDERS = ["old, new, old", "new, old, new"];

    describe.each([
      ["a directory", scratch],
      ["rank 0's store", freeAddress],
    ])("through %s", (_, meetingPlace) => {
      test.each([...ORDERS, ...LONGER_ORDERS])(
        "ranks that are %s all work, or all name the mismatch",
        async (order) => {
          const [ranks, place] = [binaries(order), meetingPlace()];
          const started = ranks.map((binary, rank) => startRank(binary, rank, ranks.length, place));
          expectSumOrMismatch(await Promise.all(started.map(({ done }) => done)), ranks.length);
        },
      );
    });

    test.each(ORDERS)("launchers that are %s both work, or both name the mismatch", async (order) => {
      const flags = ["--nnodes=2", `--master=${freeAddress()}`];
      const env = { ...PATIENCE, MUSTER_INTERFACE: "lo" };
      const launchers = binaries(order).map(
        (binary, node) =>
          start([binary, "run", ...flags, `--node-rank=${node}`, binary, "allreduce", "1"], { env }).done,
      );
      expectSumOrMismatch(await Promise.all(launchers), 2);
    });

    test.each(ORDERS)("an agent and a command that are %s work, or name the mismatch", async (order) => {
      const [launcher, command] = binaries(order);
      expectSumOrMismatch([await start([launcher, "run", command, "allreduce", "1"], { env: PATIENCE }).done], 1);
    });

    test("the entry of its dead rank 0 does not fail a job of today's", async () => {
      const place = scratch();
      const identity = { MUSTER_RANK: "0", MUSTER_SIZE: "2", MUSTER_RENDEZVOUS: place, MUSTER_INTERFACE: "lo" };
      const env = { ...identity, MUSTER_SOCKET: join(scratch(), "agent") };
      const agent = start([released, "agent", `--owner=${process.pid}`], { env });
      await until(() => existsSync(env.MUSTER_SOCKET));
      const joining = start([released, "join"], { env });
      await until(() => readdirSync(place, { recursive: true }).some((name) => name.endsWith("leader")));
      agent.child.kill("SIGKILL");
      await Promise.all([agent.done, joining.done]);

      const early = startRank(MUSTER, 1, 2, place);
      // Time for rank 1 to try the old entry. The job must work whether or not it has.
      await Bun.sleep(1000);
      expect(await succeed(early, startRank(MUSTER, 0, 2, place))).toEqual(["2\n", "2\n"]);
    });
  });
});
