/** Histories of real processes' calls on keys and a lock, judged by Porcupine with the model in porcupine/. */
import { beforeAll, expect, test } from "bun:test";
import { cpSync, existsSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { clientDirectory, linesOfJob } from "../clients/support.ts";
import { track } from "../failures/processes.ts";
import { cleanEnv, MUSTER, ROOT, scratch, start, until } from "../support/muster.ts";
import { firewall, startRanks } from "./faults/support.ts";
import { createNetwork } from "./support/hosts.ts";
import { jobFile, succeed } from "./support/job.ts";
import { installed, untilServing } from "./support/programs.ts";

const PROGRAM = [installed("python", "bin/python3"), jobFile("shared_state_history.py")];
const CHECKER = join(scratch(), "check");
const verdicts = (verdict) => ({ a: verdict, b: verdict, tickets: verdict, lock: verdict });

beforeAll(async () => {
  const [GOMODCACHE, GOCACHE] = ["modules", "cache"].map((name) => installed("porcupine", name));
  const env = { GOMODCACHE, GOCACHE, GOPROXY: "off", CGO_ENABLED: "0" };
  const cwd = join(import.meta.dir, "porcupine");
  await succeed(start(["go", "build", "-buildvcs=false", "-o", CHECKER], { cwd, env }));
});

/** The calls of one rank's processes, or of all. A last line without its end is still being written. */
function callsIn(directory, rank) {
  const prefix = rank === undefined ? "history." : `history.${rank}.`;
  return readdirSync(directory)
    .filter((name) => name.startsWith(prefix))
    .flatMap((name) => {
      const lines = readFileSync(join(directory, name), "utf8").split("\n").slice(0, -1);
      const notes = lines.map((line) => JSON.parse(line));
      return [...Map.groupBy(notes, ({ serial }) => serial).values()].map((parts) => Object.assign({}, ...parts));
    });
}

async function check(directory) {
  const calls = callsIn(directory).filter(({ method, ended }) => ended || method !== "get");
  const outcomes = calls.filter(({ method, ended }) => ended && method === "compare-and-set");
  expect(new Set(outcomes.map(({ result }) => result))).toEqual(new Set([0, 1]));
  const [printed] = await succeed(start([CHECKER], { stdin: JSON.stringify(calls) }));
  return JSON.parse(printed);
}

/** A rank on each host, which goes on calling whatever happens. */
async function startOnHosts({ hosts }, binary = MUSTER) {
  const cwd = await clientDirectory();
  const env = {
    MUSTER_SIZE: `${hosts.length}`,
    MUSTER_RENDEZVOUS: scratch(),
    MUSTER_LIVENESS: "3",
    PYTHONPATH: cwd,
    PATH: `${dirname(binary)}:${cleanEnv().PATH}`,
  };
  const started = hosts.map((host, rank) => host.start(PROGRAM, { cwd, env: { ...env, MUSTER_RANK: `${rank}` } }));
  const failureOf = (rank) => Bun.file(join(cwd, `failed.${rank}`));
  const confirmed = (rank) => callsIn(cwd, rank).filter(({ ended }) => ended).length;
  const killed = new Set();
  return {
    /** Waits until each of these ranks has had many more calls confirmed. */
    async goOn(ranks) {
      const goals = ranks.map((rank) => confirmed(rank) + 100);
      await untilServing(
        ranks.map((rank) => started[rank]),
        async () => {
          for (const rank of ranks) if (failureOf(rank).size > 0) throw new Error(await failureOf(rank).text());
          await Bun.sleep(100);
          return ranks.every((rank, index) => confirmed(rank) >= goals[index]);
        },
      );
    },
    fail: (ranks) => until(() => ranks.every((rank) => failureOf(rank).size > 0)),
    async kill(rank) {
      track(/pid=(\d+)/.exec(await hosts[rank].shell("ss -Hltnp"))[1]).signal();
      started[rank].child.kill("SIGKILL");
      killed.add(rank);
    },
    /** The side stops hearing all others at once. If it lost them one by one, it could win a vote against each. */
    async cutOff(side, verdict) {
      const across = (rank) => hosts.filter((_, other) => side.includes(other) !== side.includes(rank));
      const rules = (rank) => across(rank).map(({ ipv4 }) => `ip saddr ${ipv4} tcp flags != rst ${verdict}`);
      for (const ranks of [side, [...hosts.keys()].filter((rank) => !side.includes(rank))])
        await Promise.all(ranks.map((rank) => firewall(hosts[rank], ...rules(rank))));
    },
    heal: () => Promise.all(hosts.map((host) => host.shell("nft flush ruleset"))),
    async finish() {
      writeFileSync(join(cwd, "stop"), "");
      await succeed(...started.filter((_, rank) => !killed.has(rank)));
      return check(cwd);
    },
  };
}

const HOSTS = ["alpha", "beta", "gamma", "delta", "epsilon", "zeta"];

test("calls are linearizable while ranks are killed and cut off, the coordinator first, down to one", async () => {
  await using network = await createNetwork(HOSTS);
  const job = await startOnHosts(network);
  await job.goOn([0, 1, 2, 3, 4, 5]);
  await job.kill(0);
  await job.goOn([1, 2, 3, 4, 5]);
  await job.cutOff([1, 2], "drop");
  await job.fail([1, 2]);
  await job.goOn([3, 4, 5]);
  await job.heal();
  await job.goOn([3, 4, 5]);
  await job.cutOff([3], "reject with tcp reset");
  await job.fail([3]);
  await job.goOn([4, 5]);
  await job.heal();
  await job.kill(5);
  await job.goOn([4]);
  expect(await job.finish()).toEqual(verdicts("Ok"));
});

/** Builds a copy of the source in which one piece of text is replaced, and returns the binary. */
async function buildWithFault(file, right, wrong) {
  const tree = scratch();
  for (const name of ["src", "package.json", "tsconfig.json"])
    cpSync(join(ROOT, name), join(tree, name), { recursive: true });
  for (const name of ["build", "ffi", "node_modules"]) symlinkSync(join(ROOT, name), join(tree, name));
  const source = readFileSync(join(tree, file), "utf8");
  expect(source).toContain(right);
  writeFileSync(join(tree, file), source.replace(right, wrong));
  const script = 'source "$0/scripts/toolchain.sh"; cd "$1"; compile_binary "$1/muster"';
  await succeed(start(["bash", "-ec", script, ROOT, tree]));
  return join(tree, "muster");
}

test("they are not, in a build that lets both sides of a partition go on", async () => {
  const binary = await buildWithFault("src/membership/view.ts", "return living > silent", "return living > 0");
  await using network = await createNetwork(HOSTS.slice(0, 4));
  const job = await startOnHosts(network, binary);
  await job.goOn([0, 1, 2, 3]);
  await job.cutOff([0, 1], "drop");
  await job.goOn([0, 1, 2, 3]);
  await job.goOn([0, 1, 2, 3]);
  expect(await job.finish()).toEqual(verdicts("Illegal"));
});

test("calls are linearizable across regroups, while ranks are killed and replaced", async () => {
  const cwd = await clientDirectory();
  const flags = ["run", "-n", "4", "--on-failure", "replace", "--max-restarts", "8"];
  const job = start([MUSTER, ...flags, ...PROGRAM, "--regroup"], { cwd, env: { PYTHONPATH: cwd } });
  const files = [0, 1, 2, 3].map((rank) => join(cwd, `pid.${rank}`));
  const untilAllLive = () => untilServing([job], () => files.every((file) => existsSync(file)));
  for (const victims of [[0], [2], [0, 1], [3], [1, 2, 3]]) {
    await untilAllLive();
    await Bun.sleep(200);
    for (const rank of victims) {
      await Bun.sleep(20 * Math.random());
      const victim = track(readFileSync(files[rank], "utf8"));
      rmSync(files[rank]);
      victim.signal();
    }
  }
  await untilAllLive();
  writeFileSync(join(cwd, "stop"), "");
  await succeed(job);
  expect(await check(cwd)).toEqual(verdicts("Ok"));
});

test("a replacement receives the most state that a world can hold, and hands it on to the next", async () => {
  const script = `set -eu
    if [ -z "\${MUSTER_REPLACEMENT-}" ]; then
      if [ $RANK = 0 ]; then
        head -c 1048576 /dev/urandom >value
        for key in {1..16}; do muster set $key - <value; done
      fi
      muster barrier
      if [ $RANK = 0 ]; then exit 3; fi
      muster barrier 2>&- || muster regroup >/dev/null
      until [ -e checked ]; do sleep 0.05; done
      exit 3
    fi
    for key in {1..16}; do muster get $key --default none | cmp - value; done
    if [ $RANK = 0 ]; then
      touch checked
      muster barrier 2>&- || MUSTER_WORLD=$(muster regroup); export MUSTER_WORLD
    fi
    muster barrier
    echo $RANK has all`;
  const flags = ["-n", "2", "--on-failure", "replace", "--max-restarts", "2"];
  expect(await linesOfJob(flags, ["bash", "-c", script], { cwd: scratch() })).toEqual(["0 has all", "1 has all"]);
});

test("a value is confirmed over a link on which its trip takes several seconds", async () => {
  await using network = await createNetwork(HOSTS.slice(0, 2));
  await network.hosts[0].shell("tc qdisc add dev eth0 root tbf rate 4mbit burst 32kb latency 50ms");
  const script = `[ $MUSTER_RANK = 1 ] || head -c 1048576 /dev/zero | tr '\\0' x | muster set big -
    muster get big | tr -d '\\n' | wc -c; muster barrier`;
  const ranks = startRanks(network.hosts, script, { MUSTER_RENDEZVOUS: scratch() });
  expect(await succeed(...ranks)).toEqual(["1048576\n", "1048576\n"]);
});
