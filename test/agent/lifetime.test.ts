import { describe, expect, test } from "bun:test";
import { existsSync, readdirSync, readlinkSync } from "node:fs";
import { agentAt, track } from "../failures/processes.ts";
import { expectExits, outputs, results, Scripts } from "../failures/support.ts";
import { MUSTER, start, until } from "../support/muster.ts";

/** Each way to call muster from a script. */
const CALLS = {
  "a substitution": "x=$(muster join)",
  "a pipeline": "true | muster join | cat",
  timeout: "timeout 50 muster join",
  "timeout in a substitution in a subshell": "(x=$(timeout 50 muster join); true)",
  "a child script": "sh -c 'sh -c \"muster join; true\"; true'",
  xargs: "echo join | xargs muster",
  "a background job": "muster join & wait",
};

describe.concurrent("all commands of a rank find one agent", () => {
  test.each(Object.keys(CALLS))("if the first is in %s", async (name) => {
    using job = new Scripts(1);
    const text = `{ ${CALLS[name]}; } >/dev/null; ls $MUSTER_RUNTIME_DIR/*/*.lock; echo $(sh -c 'timeout 50 muster join | cat').lock`;
    const script = job.start(0, text);
    const [first, later, ...more] = (await outputs([script]))[0].split("\n");
    expect([later, more]).toEqual([first, []]);
    expect(first).toContain(`/agent-${script.pid}-`);
  });

  test("if they start at once", async () => {
    using job = new Scripts(2);
    const sender = job.start(0, "for tag in 1 2 3 4 5; do muster send 1 $tag --tag $tag & done; wait");
    const receiver = job.start(
      1,
      "{ for tag in 1 2 3 4 5; do echo $(muster recv 0 --tag $tag) & done; wait; } | sort | xargs",
    );
    expect(await outputs([sender, receiver])).toEqual(["", "1 2 3 4 5"]);
  });

  test("if the script sets its own rank and joins first", async () => {
    using job = new Scripts(2);
    const text = (rank) => `export MUSTER_RANK=${rank} MUSTER_SIZE=2 MUSTER_RENDEZVOUS=${job.rendezvous}
      muster join >/dev/null; sh -c 'muster send $((1 - MUSTER_RANK)) from$MUSTER_RANK; true'; muster recv ${1 - rank}`;
    expect(await outputs([0, 1].map((rank) => job.startWith({}, text(rank))))).toEqual(["from1", "from0"]);
  });

  test("and two ranks of one shell do not share theirs", async () => {
    using job = new Scripts(2);
    const text = `for rank in 0 1; do (for value in 1 2; do
      muster allreduce $value --rank $rank --size 2 --rendezvous ${job.rendezvous}; done | xargs) & done; wait`;
    expect(await outputs([job.startWith({}, text)])).toEqual(["2 4\n2 4"]);
  });

  test("and one may read what another prints", async () => {
    using job = new Scripts(2);
    const text = "muster barrier; (sleep 0.3; muster allreduce 1) | muster allreduce - | muster allgather - | xargs";
    expect(await outputs(job.startAll(text))).toEqual(["4 4", "4 4"]);
  });
});

describe.concurrent("an agent", () => {
  async function joined(job, text = "await end") {
    const script = job.start(0, `muster join >/dev/null; mark joined; ${text}`);
    await job.await("joined");
    return { script, agent: agentAt(job.sockets()[0]) };
  }

  test("has a session of its own, and none of the descriptors of the command that started it", async () => {
    using job = new Scripts(1);
    job.start(0, 'exec 3>"$DIR/a" 200>"$DIR/b"; muster join <"$DIR/a" >"$DIR/c" 2>"$DIR/d"; mark joined; await end');
    await job.await("joined");
    const { pid } = agentAt(job.sockets()[0]);
    const open = readdirSync(`/proc/${pid}/fd`).map((name) => readlinkSync(`/proc/${pid}/fd/${name}`));
    expect(open.filter((target) => target.startsWith(job.directory))).toEqual([]);
    expect((await Bun.file(`/proc/${pid}/stat`).text()).split(") ")[1].split(" ")[3]).toBe(`${pid}`);
  });

  test.each(["ends", "is killed"])("goes, with its files, when its owner %s", async (how) => {
    using job = new Scripts(1);
    const { script, agent } = await joined(job);
    if (how === "ends") job.mark("end");
    else script.child.kill("SIGKILL");
    await agent.ended();
    expect(job.runtimeFiles()).toEqual([]);
  });

  test("goes on leave", async () => {
    using job = new Scripts(1);
    const { agent } = await joined(job, "await leave; muster leave; muster leave; mark left; await end");
    job.mark("leave");
    await Promise.all([agent.ended(), job.await("left")]);
    expect(job.runtimeFiles()).toEqual([]);
  });

  test("lives as long as the process that --owner names", async () => {
    using job = new Scripts(1);
    const owner = job.startWith({}, "await end");
    const [socket] = await outputs([job.start(0, `muster join --owner ${owner.pid}`)]);
    const agent = agentAt(socket);
    expect(await outputs([job.start(0, `muster join --owner ${owner.pid}`)])).toEqual([socket]);
    expect(agent.isAlive()).toBe(true);
    job.mark("end");
    await agent.ended();
    await owner.done;
    await expectExits([job.start(0, `muster join --owner ${owner.pid}`)], 2, "--owner", "a running process");
  });

  test("outlasts the signals that a scheduler sends to every process", async () => {
    using job = new Scripts(1);
    const { script, agent } = await joined(job, "await end; muster allreduce 7");
    for (const signal of ["SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU"])
      agent.signal(signal);
    job.mark("end");
    expect(await outputs([script])).toEqual(["7"]);
    await agent.ended();
  });

  test("that is killed is reported, and not replaced until join", async () => {
    using job = new Scripts(1);
    const { script, agent } = await joined(
      job,
      "await end; muster barrier; echo $?; muster join >/dev/null; muster allreduce 7",
    );
    agent.signal("SIGKILL");
    await agent.ended();
    job.mark("end");
    const [{ stdout, stderr }] = await results([script]);
    expect(stdout).toBe("4\n7\n");
    expect(stderr).toContain("the agent of rank 0");
  });

  test("that is killed fails the command that waits in it", async () => {
    using job = new Scripts(2);
    const script = job.start(
      0,
      "muster barrier & until muster status --json | grep -q forming; do sleep 0.05; done; mark waiting; wait $!",
    );
    await job.await("waiting");
    agentAt(job.sockets()[0]).signal();
    await expectExits([script], 4, "agent");
  });

  test("sweeps what a killed one left, and nothing of a live one", async () => {
    using job = new Scripts(1);
    const { script, agent } = await joined(job);
    const [dead] = job.sockets();
    job.start(0, "muster barrier; mark other; await end");
    await job.await("other");
    // These scripts have one environment, and so one link, which goes with the last to have used it.
    const files = () => job.runtimeFiles().filter((name) => name.includes("/agent-"));
    const live = files().filter((name) => !name.includes(`agent-${script.pid}-`));
    agent.signal();
    await agent.ended();
    script.child.kill("SIGKILL");
    await track(script.pid).ended();
    expect(existsSync(dead)).toBe(true);
    await outputs([job.start(0, "muster barrier")]);
    await until(() => files().length <= live.length);
    expect(files().sort()).toEqual(live.sort());
  });

  test("in the foreground refuses a socket that is served, and cleans up on SIGTERM", async () => {
    using job = new Scripts(1);
    const env = { MUSTER_SOCKET: `${job.directory}/socket` };
    const first = start([MUSTER, "agent"], { env });
    await job.await("socket");
    await expectExits([start([MUSTER, "agent"], { env })], 2, "already serving");
    first.child.kill("SIGTERM");
    expect(await outputs([first])).toEqual([env.MUSTER_SOCKET]);
    expect(readdirSync(job.directory)).toEqual([]);
  });
});
