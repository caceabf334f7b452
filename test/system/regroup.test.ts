/** Carrying on, with real launchers and between hosts. */
import { describe, expect, test } from "bun:test";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { track } from "../failures/processes.ts";
import { ElasticJob } from "../launch/elastic-support.ts";
import { MUSTER, muster, ROOT, scratch, until } from "../support/muster.ts";
import { firewall, outputs, startRanks } from "./faults/support.ts";
import { createNetwork } from "./support/hosts.ts";
import { startSlurm } from "./support/slurm.ts";

const HOSTS = ["alpha", "beta", "gamma", "delta", "epsilon"];
const [TCP_HEADERS_BYTES, CHALLENGE_BYTES] = [52, 28];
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

/** Two ranks on two hosts, whose agents' ports and processes are known. They tie, so only rank 0 may go on alone. */
async function startPair(network, script, launch = startRanks) {
  const DIR = scratch();
  const settings = { MUSTER_RENDEZVOUS: scratch(), MUSTER_LIVENESS: "4", DIR };
  const ranks = launch(network.hosts, `${PRELUDE} await go.$MUSTER_RANK; ${script}`, settings);
  await awaitMarks(DIR, ["up.0", "up.1"]);
  const listeners = await Promise.all(network.hosts.map((host) => host.shell("ss -Hltnp")));
  const agents = listeners.map((text) =>
    [...text.matchAll(/:(\d+) .*pid=(\d+)/g)]
      .map(([, port, pid]) => ({ port, pid }))
      .find(({ pid }) => readFileSync(`/proc/${pid}/cmdline`, "utf8").includes("\0agent")),
  );
  const mark = (name) => writeFileSync(join(DIR, name), "");
  return { ranks, agents, mark, awaitMark: (name) => awaitMarks(DIR, [name]) };
}

const STAYS_OUT = { status: 4, stdout: "", stderr: expect.stringMatching(/no majority|left out/) };

describe.concurrent("there is no second world", () => {
  test("if a dialer gives up a link for lack of its welcome, which looks like an orderly close", async () => {
    await using network = await createNetwork(HOSTS.slice(0, 2));
    const script = `muster recv $((1 - MUSTER_RANK)) 2>&- || true; muster regroup --json`;
    const { ranks, agents, mark } = await startPair(network, script);
    const ports = agents.map(({ port }) => port);
    const linked = (await network.hosts[0].shell("ss -Htn")).match(/(?<=:)\d+(?=\s)/g);
    const dialers = linked.filter((port) => !ports.includes(port));
    // Of a listener's packets, only those that are no longer than its challenge get through.
    const rules = [
      ...["sport", "dport"].map((end) => `tcp ${end} { ${dialers} } tcp flags != rst reject with tcp reset`),
      `tcp sport { ${ports} } ip length > ${TCP_HEADERS_BYTES + CHALLENGE_BYTES} drop`,
    ];
    await Promise.all(network.hosts.map((host) => firewall(host, ...rules)));
    for (const name of ["go.0", "go.1"]) mark(name);
    expect(await ranks[1].done).toMatchObject(STAYS_OUT);
    expect(JSON.parse(outputs([await ranks[0].done])[0])).toMatchObject({ size: 1, lost: [1] });
  });

  test("if a rank goes on and is killed while its news waits behind a large value", async () => {
    await using network = await createNetwork(HOSTS.slice(0, 2));
    const script = `[ $MUSTER_RANK = 1 ] || head -c 1000000 /dev/zero | tr '\\0' x | muster set key - || true
      muster regroup; touch $DIR/on; await end`;
    const { ranks, agents, mark, awaitMark } = await startPair(network, script);
    await Promise.all(network.hosts.map((host) => firewall(host, "meta l4proto tcp drop")));
    mark("go.0");
    await awaitMark("on");
    track(agents[0].pid).signal();
    await track(agents[0].pid).ended();
    // What the kernel still holds gets through, before a heartbeat from the other side can reset the link.
    await Promise.all(network.hosts.map((host) => host.shell("nft flush ruleset")));
    await firewall(network.hosts[0], "tcp flags & psh == psh drop");
    await until(async () => !(await network.hosts[0].shell("ss -Htn state fin-wait-1")));
    for (const name of ["go.1", "end"]) mark(name);
    expect(await ranks[1].done).toMatchObject(STAYS_OUT);
  });

  test("if a firewall parts the ranks but not their launchers, which tell of the end of one that has gone on", async () => {
    await using network = await createNetwork(HOSTS.slice(0, 2));
    const flags = ["run", "--on-failure=continue", "--nnodes=2", "--master=alpha:29500"];
    const launch = (hosts, script, { MUSTER_RENDEZVOUS, ...env }) =>
      hosts.map((host, node) => host.start([MUSTER, ...flags, `--node-rank=${node}`, "bash", "-c", script], { env }));
    const { ranks, agents, mark } = await startPair(network, "muster regroup", launch);
    const ports = agents.map(({ port }) => port);
    const rules = ["sport", "dport"].map((end) => `tcp ${end} { ${ports} } tcp flags != rst reject with tcp reset`);
    await Promise.all(network.hosts.map((host) => firewall(host, ...rules)));
    for (const name of ["go.0", "go.1"]) mark(name);
    expect((await ranks[0].done).stdout).toStartWith("worker-");
    expect(await ranks[1].done).toMatchObject(STAYS_OUT);
  });
});

describe.concurrent("a rank that stays frozen", () => {
  const FREEZE = `kill -STOP $(ss -Hlxp src $MUSTER_SOCKET | grep -oP 'pid=\\K\\d+') $$`;
  const env = { MUSTER_LIVENESS: "2" };
  const FROZEN = /rank 1 on \S+ is frozen: its agent has not run for 2 s/;

  test.each(["continue", "replace"])("is left out, and under %s killed once the others have ended", async (way) => {
    await using network = await createNetwork(HOSTS.slice(0, 2));
    const script = `muster barrier; [ $RANK = 1 ] && { ${FREEZE}; echo woken; }
      muster allreduce 1 --world $(muster regroup)`;
    const flags = ["run", `--on-failure=${way}`, "--nnodes=2", "--master=alpha:29500"];
    const launchers = network.hosts.map((host, node) =>
      host.start([MUSTER, ...flags, `--node-rank=${node}`, "bash", "-c", script], { env }),
    );
    const results = await Promise.all(launchers.map(({ done }) => done));
    expect(outputs(results)).toEqual(["1\n", ""]);
    for (const { stderr } of results) {
      expect(stderr).toMatch(FROZEN);
      expect(stderr).toEndWith("rank 1 on beta was killed: it was frozen, and the other ranks have ended\n");
    }
  });

  test("fails the job if it froze after the last success", async () => {
    const script = `[ $RANK = 0 ] || { until grep -q rank $MUSTER_ENDS; do sleep 0.05; done; ${FREEZE}; }`;
    const { status, stderr } = await muster(["run", "-n2", "--on-failure=continue", "bash", "-c", script], { env });
    expect([status, stderr]).toEqual([137, expect.stringMatching(FROZEN)]);
  });

  test("is only named under stop", async () => {
    using job = new ElasticJob("-n 2", env);
    const launcher = job.add("a", "", { script: `[ $RANK = 0 ] || { echo $$ >pid; ${FREEZE}; }` });
    await job.untilSaid("a", "is frozen");
    track(readFileSync(join(job.directory, "pid"), "utf8")).signal("SIGCONT");
    expect(await launcher.done).toMatchObject({ status: 0, stderr: expect.stringMatching(FROZEN) });
  });
});

test("under a Slurm that ends steps early, the manual's flags let tasks, or launchers' ranks, outlive one", async () => {
  await using network = await createNetwork(["login", "node-1", "node-2"]);
  const [login, ...nodes] = network.hosts;
  const env = await startSlurm(login, nodes, { settings: ["KillOnBadExit=1", "WaitTime=1"] });
  const manual = readFileSync(join(ROOT, "docs/fault-tolerance.md"), "utf8");
  const flags = /^srun (--no-kill.*) \S+$/m.exec(manual)[1].split(" ");
  const script = (victim, pause) => `muster barrier; [ $(muster role rank) = 0 ] && kill -9 ${victim}
    until total=$(muster allreduce 1 2>&-); do MUSTER_WORLD=$(muster regroup) || exit; export MUSTER_WORLD; done
    sleep ${pause} && echo $total`;
  const srun = (...words) => login.start(["srun", "-N2", ...words], { env }).done;
  const tasks = (pause) => ["-n4", "bash", "-c", script("$$", pause)];
  const launchers = ["--ntasks-per-node=1", "muster", "run", "-n2", "--on-failure=continue", "bash", "-c"];
  const without = (flag) => flags.filter((each) => !each.startsWith(flag));
  const results = await Promise.all([
    srun(...flags, ...tasks(3)),
    srun(...flags, ...launchers, script("$$", 3)),
    // The parent is the launcher, so the node's other rank is lost too.
    srun(...flags, ...launchers, script("$PPID $$", 3)),
    srun(...without("--kill-on-bad-exit"), ...tasks(600)),
    srun(...without("--wait"), ...tasks(600)),
  ]);
  expect(results.map(({ status, stdout }) => [status === 0, stdout])).toEqual([
    [false, "3\n3\n3\n"],
    [true, "3\n3\n3\n"],
    [false, "2\n2\n"],
    [false, ""],
    [false, ""],
  ]);
});
