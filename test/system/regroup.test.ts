/** Carrying on, with real launchers and between hosts. */
import { expect, test } from "bun:test";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { clientDirectory } from "../clients/support.ts";
import { track } from "../failures/processes.ts";
import { MUSTER, scratch, start, until } from "../support/muster.ts";
import { firewall, outputs, startRanks } from "./faults/support.ts";
import { createNetwork } from "./support/hosts.ts";
import { installed } from "./support/programs.ts";
import { startSlurm } from "./support/slurm.ts";

const HOSTS = ["alpha", "beta", "gamma", "delta", "epsilon"];
const PRELUDE = `await() { until [ -e "$DIR/$1" ]; do sleep 0.05; done; }; muster barrier; touch "$DIR/up.$MUSTER_RANK";`;

function awaitMarks(directory, names) {
  return until(() => names.every((name) => existsSync(join(directory, name))));
}

test("on five hosts, a rank and its agent are killed, then the next, down to one", async () => {
  await using network = await createNetwork(HOSTS);
  const script = `
    for victim in 0 3 1 2; do
      muster barrier
      if [ $MUSTER_RANK = $victim ]; then kill -9 $(ss -Hltnp | grep -oP 'pid=\\K\\d+' | sort -u) $$; fi
      if muster barrier 2>&-; then exit 9; fi
      MUSTER_WORLD=$(muster regroup); export MUSTER_WORLD
      echo $(muster allgather $MUSTER_RANK)
    done`;
  const ranks = startRanks(network.hosts, script, { MUSTER_RENDEZVOUS: scratch() });
  expect(outputs([await ranks[4].done])).toEqual(["1 2 3 4\n1 2 4\n2 4\n4\n"]);
});

test.concurrent.each([
  ["drops packets", "drop", 5, [2, 3, 4]],
  ["rejects them", "reject with tcp reset", 5, [2, 3, 4]],
  ["drops packets between equal halves", "drop", 4, [0, 3]],
])("a partition that %s leaves one side going, also once it has healed", async (_, verdict, size, side) => {
  await using network = await createNetwork(HOSTS.slice(0, size));
  const { hosts } = network;
  const DIR = scratch();
  const script = `${PRELUDE} await cut
    if world=$(muster regroup); then echo $(muster allgather --world $world $MUSTER_RANK); fi
    touch "$DIR/tried.$MUSTER_RANK"; await healed
    if [ -z "$world" ]; then await ended; muster regroup; fi`;
  const ranks = startRanks(hosts, script, { MUSTER_RENDEZVOUS: scratch(), MUSTER_LIVENESS: "4", DIR });
  const marks = (name) => hosts.map((_, rank) => `${name}.${rank}`);
  await awaitMarks(DIR, marks("up"));
  const across = (rank) => hosts.filter((_, other) => side.includes(other) !== side.includes(rank));
  const rules = (rank) => across(rank).map(({ ipv4 }) => `ip saddr ${ipv4} tcp flags != rst ${verdict}`);
  await Promise.all(hosts.map((host, rank) => firewall(host, ...rules(rank))));
  writeFileSync(join(DIR, "cut"), "");
  await awaitMarks(DIR, marks("tried"));
  await Promise.all(hosts.map((host) => host.shell("nft flush ruleset")));
  writeFileSync(join(DIR, "healed"), "");
  const going = await Promise.all(side.map((rank) => ranks[rank].done));
  expect(outputs(going)).toEqual(side.map(() => `${side.join(" ")}\n`));
  writeFileSync(join(DIR, "ended"), "");
  for (const { done } of ranks.filter((_, rank) => !side.includes(rank))) {
    expect(await done).toMatchObject({ status: 4, stdout: "", stderr: expect.stringMatching(/no majority|left out/) });
  }
});

test.concurrent("a host that was frozen stays out when it wakes, though the other has ended since", async () => {
  await using network = await createNetwork(HOSTS.slice(0, 2));
  const DIR = scratch();
  const script = `${PRELUDE} await go.$MUSTER_RANK; muster regroup --json`;
  const ranks = startRanks(network.hosts, script, { MUSTER_RENDEZVOUS: scratch(), MUSTER_LIVENESS: "2", DIR });
  await awaitMarks(DIR, ["up.0", "up.1"]);
  const agent = track(/pid=(\d+)/.exec(await network.hosts[1].shell("ss -Hltnp"))[1]);
  await agent.freeze();
  writeFileSync(join(DIR, "go.0"), "");
  expect(JSON.parse(outputs([await ranks[0].done])[0])).toMatchObject({ size: 1, lost: [1] });
  agent.signal("SIGCONT");
  writeFileSync(join(DIR, "go.1"), "");
  expect(await ranks[1].done).toMatchObject({ status: 4, stderr: expect.stringContaining("is left out") });
});

async function killAtRandom(launch, size, kills) {
  const cwd = await clientDirectory();
  const program = [installed("python", "bin/python3"), join(import.meta.dir, "jobs/random_kills.py")];
  const flags = ["run", "--on-failure", "replace", "--max-restarts", `${kills}`];
  const launchers = launch(flags, program, { cwd, env: { PYTHONPATH: cwd } });
  const files = Array.from({ length: size }, (_, rank) => join(cwd, `pid.${rank}`));
  let hasEnded = false;
  for (const { done } of launchers) done.then(() => (hasEnded = true));
  const living = () => files.filter((file) => existsSync(file));
  const untilLiving = (count) => until(() => hasEnded || living().length >= count);
  await untilLiving(size);
  for (let kill = 0; kill < kills && !hasEnded; kill++) {
    // Often the next dies while the others regroup, or wait for the last one's replacement.
    await untilLiving(2);
    await Bun.sleep(Math.random() < 0.5 ? 30 * Math.random() : 600 * Math.random());
    const file = living()[Math.floor(Math.random() * living().length)];
    const victim = track(readFileSync(file, "utf8"));
    rmSync(file);
    victim.signal();
  }
  await untilLiving(size);
  writeFileSync(join(cwd, "stop"), "");
  const printed = outputs(await Promise.all(launchers.map(({ done }) => done)));
  const all = [...files.keys()];
  expect(printed.join("").split("\n").slice(0, -1).sort()).toEqual(all.map((rank) => `${rank} ${all.join(" ")}`));
}

test("ranks that are killed at random all get their places back", async () => {
  await killAtRandom((flags, program, options) => [start([MUSTER, ...flags, "-n", "4", ...program], options)], 4, 20);
});

test("the same on two hosts", async () => {
  await using network = await createNetwork(HOSTS.slice(0, 2));
  const layout = ["-n", "2", "--nnodes", "2", "--master", "alpha:29500"];
  const launch = (flags, program, options) =>
    network.hosts.map((host, node) =>
      host.start([MUSTER, ...flags, ...layout, "--node-rank", `${node}`, ...program], options),
    );
  await killAtRandom(launch, 4, 12);
});

test("a shell's replacement has the new world as its own, and its place in that", async () => {
  const script = `set -eu
    if [ -z "\${MUSTER_REPLACEMENT-}" ]; then
      muster barrier
      case $RANK in 0) exit 0 ;; 2) exit 3 ;; esac
      muster barrier 2>&- || MUSTER_WORLD=$(muster regroup); export MUSTER_WORLD
    fi
    all=$(muster allgather $RANK)
    echo $RANK: $all: $(muster role rank) $(muster shard a b c)`;
  const flags = ["run", "-n", "4", "--on-failure", "replace", "--max-restarts", "1"];
  const [printed] = outputs([await start([MUSTER, ...flags, "bash", "-c", script]).done]);
  expect(printed.split("\n").sort()).toEqual(["", "1: 1 2 3: 0 a", "2: 1 2 3: 1 b", "3: 1 2 3: 2 c"]);
});

test("under Slurm, with the manual's flags, the other tasks go on without a killed one", async () => {
  await using network = await createNetwork(["login", "node-1", "node-2"]);
  const [login, ...nodes] = network.hosts;
  const env = await startSlurm(login, nodes);
  const script = `muster barrier; [ $SLURM_PROCID = 0 ] && kill -9 $$
    until total=$(muster allreduce 1 2>&-); do MUSTER_WORLD=$(muster regroup) || exit; export MUSTER_WORLD; done
    echo $total`;
  const flags = ["--no-kill", "--kill-on-bad-exit=0", "--wait=0", "-N2", "-n4"];
  expect((await login.start(["srun", ...flags, "bash", "-c", script], { env }).done).stdout).toBe("3\n3\n3\n");
});
