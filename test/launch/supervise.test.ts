import { describe, expect, test } from "bun:test";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { MUSTER, muster, scratch, start, until } from "../support/muster.ts";
import { awaitFiles, executable, isAlive, launch, lines, pidsIn, run, untilExists } from "./support.ts";

const HOST = hostname();
const IDLE = "while :; do sleep 0.05; done";
/** Each rank leaves its own pid, and that of a daemon which has detached itself and ignores SIGTERM. */
const WITH_DAEMON = `(setsid sh -c 'trap "" TERM; echo $$ >daemon$RANK; exec sleep 600' >/dev/null 2>&1 &); echo $$ >rank$RANK`;

function runDirectories(parent) {
  return readdirSync(join(parent, `muster-${process.getuid()}`)).filter((name) => name.startsWith("run-"));
}

describe.concurrent("starting", () => {
  test("two runs at once each form their own job, even under one name", async () => {
    const jobs = await Promise.all([3, 4].map((ranks) => run(`-n ${ranks} --job same`, "muster allreduce 1")));
    expect(jobs.map(({ stdout }) => stdout)).toEqual(["3\n3\n3\n", "4\n4\n4\n4\n"]);
  });

  test("children find muster when the binary has another name", async () => {
    const copy = join(scratch(), "renamed");
    await start(["cp", MUSTER, copy]).done;
    const { stdout } = await start([copy, "run", "-n", "2", "muster", "role", "size"], {
      env: { PATH: "/usr/bin:/bin" },
    }).done;
    expect(stdout).toBe("2\n2\n");
  });

  test("an outer job's identity does not reach the children, and a proxy does", async () => {
    const env = { PADDLE_PSERVERS_IP_PORT_LIST: "a:1", MUSTER_SOURCE: "single", http_proxy: "p", KEPT: "kept" };
    const { stdout } = await run("-n 2", 'echo "$(muster role rank)$http_proxy $KEPT"', { env });
    expect(lines(stdout)).toEqual(["0p kept", "1p kept"]);
  });

  test("with Paddle's flags the proxies are set aside, as Paddle does", async () => {
    const script = 'echo "$http_proxy$https_proxy$no_proxy,$https_proxy_original"';
    const { stdout } = await run("--job_id a", script, { env: { http_proxy: "p", https_proxy: "s" } });
    expect(stdout).toBe(",s\n");
  });

  test("a script without #! runs; a missing or forbidden program has the shell's status", async () => {
    const cwd = scratch();
    expect((await muster(["run", executable(cwd, "plain", "echo ran")])).stdout).toBe("ran\n");
    writeFileSync(join(cwd, "data"), "");
    for (const [program, status] of [
      ["no-such-program", 127],
      ["./absent", 127],
      ["./data", 126],
    ]) {
      const result = await muster(["run", "-n", "2", "--max-restarts", "5", program], { cwd });
      expect(lines(result.stderr)).toEqual([expect.stringContaining(program)]);
      expect(result.status).toBe(status);
    }
  });

  test("more children than descriptors", async () => {
    const cwd = scratch();
    const job = "touch $RANK; until [ $(ls | wc -l) = 24 ]; do sleep 0.2; done; echo $RANK";
    const { stdout } = await start(["sh", "-c", 'ulimit -n 40; muster run -n 24 sh -c "$0"', job], { cwd }).done;
    expect(new Set(lines(stdout)).size).toBe(24);
  });

  test("a parameter-server job's roles meet in their worlds", async () => {
    const script = 'echo "$(muster allreduce 1) $(muster allreduce --world all 1)"';
    const { stdout } = await run("--server_num 1 --trainer_num 2 --label", script);
    expect(lines(stdout)).toEqual(["[server 0] 1 3", "[worker 0] 2 3", "[worker 1] 2 3"]);
  });

  test("with --worker-num, the other roles are stopped once the workers have ended", async () => {
    const flags = "--server_num 1 --worker_num 1 --coordinator_num 1";
    const worker = `${awaitFiles("PSERVER", "COORDINATOR")}; exit`;
    const script = `[ $TRAINING_ROLE = TRAINER ] && { ${worker}; }; muster role role; touch $TRAINING_ROLE; exec sleep 600`;
    const { status, stdout } = await run(flags, script, { cwd: scratch() });
    expect([status, ...lines(stdout)]).toEqual([0, "coordinator", "server"]);
  });
});

describe.concurrent("failure", () => {
  test("the first failure stops the job, and is named with its last lines", async () => {
    const other = `trap 'echo stopped; exit 9' TERM; touch ready; ${IDLE}`;
    const script = `[ $RANK = 0 ] && { ${other}; }; ${awaitFiles("ready")}; seq 30; exit 7`;
    const { status, stdout, stderr } = await run("-n 2", script, { cwd: scratch() });
    expect(stderr).toContain(`muster: rank 1 on ${HOST} exited with status 7; its last output:\n  | 21\n`);
    expect(stderr).toEndWith("  | 30\n");
    expect(stdout).toContain("stopped\n");
    expect(status).toBe(7);
  });

  test("a killed rank is blamed, not the peers that lose it", async () => {
    const { status, stderr } = await run("-n 4", "muster barrier; [ $RANK = 2 ] && kill -9 $$; muster barrier");
    expect(stderr).toContain(`muster: rank 2 on ${HOST} was killed by SIGKILL`);
    expect(status).toBe(137);
  });

  test("a culprit is blamed even if its victim ends first", async () => {
    const culprit = "muster abort broken; until [ -s victim ] && ! kill -0 $(cat victim); do sleep 0.01; done; exit 9";
    const script = `muster barrier; [ $RANK = 1 ] && { ${culprit}; }; echo $$ >victim; muster barrier`;
    const { status, stderr } = await run("-n 2 --grace 30", script, { cwd: scratch() });
    expect(stderr).toContain(`muster: rank 1 on ${HOST} exited with status 9`);
    expect(status).toBe(9);
  });

  test("a culprit that outlasts a victim of any status gets to say why", async () => {
    const gone = "until [ -s victim ] && ! kill -0 $(cat victim) 2>&-; do sleep 0.01; done";
    const culprit = `muster abort broken; ${gone}; sleep 1.3; echo Traceback >&2; exit 9`;
    const script = `muster barrier; [ $RANK = 1 ] && { ${culprit}; }; echo $$ >victim; muster barrier; muster leave; exit 1`;
    const { status, stderr } = await run("-n 2", script, { cwd: scratch() });
    expect(stderr).toContain(`muster: rank 1 on ${HOST} exited with status 9; its last output:\n  | Traceback`);
    expect(status).toBe(9);
  });

  test("a culprit that ends well is named as the first cause", async () => {
    const script = "muster barrier; [ $RANK = 1 ] && exec muster abort broken; muster barrier 2>&-; exit 1";
    const { status, stderr } = await run("-n 2", script);
    expect(stderr).toContain(`the first cause: rank 1 on ${HOST} aborted the world worker: broken`);
    expect(status).toBe(1);
  });

  test("a rank that leaves early fails those that wait for it", async () => {
    const { status, stderr } = await run("-n 2", "muster barrier; [ $RANK = 1 ] || muster barrier");
    expect(stderr).toMatch(/rank 0 on .* exited with status 4; its last output:\n.*rank 1/);
    expect(status).toBe(4);
  });

  test("a rank that ignores SIGTERM is killed after the grace", async () => {
    const cwd = scratch();
    const script = `[ $RANK = 0 ] && { trap '' TERM; echo $$ >pid; exec sleep 600; }; ${awaitFiles("pid")}; exit 3`;
    const { status, stderr } = await run("-n 2 --grace 0.1", script, { cwd });
    expect(stderr).toBe(
      `muster: killed rank 0 on ${HOST}: still running 0.1 s after SIGTERM; --grace TIME allows longer\n` +
        `muster: rank 1 on ${HOST} exited with status 3\n`,
    );
    expect(status).toBe(3);
    expect(isAlive(Number(readFileSync(join(cwd, "pid"), "utf8")))).toBe(false);
  });

  test("a command that is still saving when its script has ended is named as it is killed", async () => {
    const cwd = scratch();
    const saver = `sh -c 'trap "" TERM; echo $$ >pid; exec sleep 600'; true`;
    const { child, done } = launch("--grace 0.1", saver, { cwd });
    const [pid] = await pidsIn(cwd, 1);
    child.kill("SIGTERM");
    expect((await done).stderr).toMatch(`killed process ${pid} ("sleep") of rank 0 on ${HOST}: still running 0.1 s`);
  });

  test("a restart is a new generation of every rank", async () => {
    const script =
      "muster barrier; [ $RANK$TORCHELASTIC_RESTART_COUNT = 10 ] && exit 6; muster allreduce $TORCHELASTIC_RESTART_COUNT";
    const { status, stdout, stderr } = await run("-n 2 --max-restarts 3", script);
    expect(stderr).toContain("restarting the job (1 of 3)");
    expect([status, stdout]).toEqual([0, "2\n2\n"]);
  });

  test("--max_restart 2 allows three runs, each a job of its own", async () => {
    const { status, stdout } = await run("--max_restart 2", "echo $MUSTER_JOB; exit 6");
    expect([status, new Set(lines(stdout)).size]).toEqual([6, 3]);
  });
});

describe.concurrent("signals", () => {
  test.each([
    ["TERM", 143],
    ["INT", 130],
    ["HUP", 129],
  ])("SIG%s reaches the ranks, whose agents still serve, and nothing restarts", async (name, expected) => {
    const cwd = scratch();
    const script = `trap 'muster allreduce 1; exit 1' ${name}; touch $RANK; ${IDLE}`;
    const { child, done } = launch("-n 2 --grace 50 --max-restarts 1", script, { cwd });
    await untilExists(cwd, "0", "1");
    child.kill(`SIG${name}`);
    const { status, stdout } = await done;
    expect([status, stdout]).toEqual([expected, "2\n2\n"]);
  });

  test("SIGUSR1 reaches each rank, and stops neither it nor the command that it is running", async () => {
    const cwd = scratch();
    const waiter = `sh -c '${awaitFiles("got0", "got1")}' &`;
    const script = `trap 'touch got$RANK' USR1; ${waiter} touch $RANK; wait $!; wait $! && muster allreduce 1`;
    const { child, done } = launch("-n 2", script, { cwd });
    await untilExists(cwd, "0", "1");
    child.kill("SIGUSR1");
    const { status, stdout } = await done;
    expect([status, stdout]).toEqual([0, "2\n2\n"]);
  });

  test("a signal that --signals-to-handle lists stops the job", async () => {
    const cwd = scratch();
    const script = `trap 'echo saved; exit' USR1; touch ready; ${IDLE}`;
    const { child, done } = launch("--grace 50 --signals-to-handle SIGTERM,SIGUSR1", script, { cwd });
    await untilExists(cwd, "ready");
    child.kill("SIGUSR1");
    expect(await done).toMatchObject({ status: 138, stdout: "saved\n" });
  });

  test("under nohup a hang-up stops nothing", async () => {
    const cwd = scratch();
    const job = `trap 'echo alive; exit' USR1; touch ready; ${IDLE}`;
    const { child, done } = start(["sh", "-c", `trap '' HUP; exec muster run sh -c "$0"`, job], { cwd });
    await untilExists(cwd, "ready");
    child.kill("SIGHUP");
    child.kill("SIGUSR1");
    expect(await done).toMatchObject({ status: 0, stdout: "alive\n" });
  });

  test("SIGTSTP suspends the ranks, and SIGCONT resumes them", async () => {
    const cwd = scratch();
    // A shell that is stopped in the middle of a vfork never shows as stopped, so this one starts nothing.
    const { child, done } = launch("", "echo $$ >pid; exec sleep 600", { cwd });
    const [pid] = await pidsIn(cwd, 1);
    const stopped = () =>
      [pid, child.pid].filter((each) => readFileSync(`/proc/${each}/stat`, "utf8").includes(") T "));
    child.kill("SIGTSTP");
    await until(() => stopped().length === 2);
    child.kill("SIGCONT");
    await until(() => stopped().length === 0);
    child.kill("SIGTERM");
    expect((await done).status).toBe(143);
  });

  test("SIGTERM ends a launcher whose reader has stalled", async () => {
    const cwd = scratch();
    const job = "yes & until grep -q ') S ' /proc/$!/stat; do :; done; touch ready; wait";
    const { child, done } = start(["sh", "-c", 'mkfifo out; exec muster run sh -c "$0" 1<>out 2>&1', job], { cwd });
    await untilExists(cwd, "ready");
    child.kill("SIGTERM");
    expect((await done).status).toBe(143);
  });
});

describe.concurrent("nothing outlives the launcher", () => {
  test("when the job succeeds", async () => {
    const [cwd, runtime] = [scratch(), scratch()];
    const script = `${WITH_DAEMON}; until [ -s daemon$RANK ]; do sleep 0.01; done`;
    expect((await run("-n 2 --grace 0.1", script, { cwd, env: { MUSTER_RUNTIME_DIR: runtime } })).status).toBe(0);
    expect((await pidsIn(cwd, 4)).filter(isAlive)).toEqual([]);
    expect(runDirectories(runtime)).toEqual([]);
  });

  test.each(["parent", "supervisor"])("when its %s is killed with SIGKILL", async (victim) => {
    const [cwd, runtime] = [scratch(), scratch()];
    const script = `${WITH_DAEMON}; echo $PPID >supervisor; trap '' TERM; exec sleep 600`;
    const { pid, done } = launch("-n 2 --grace 600", script, { cwd, env: { MUSTER_RUNTIME_DIR: runtime } });
    const pids = await pidsIn(cwd, 5);
    const supervisor = await until(() => Number(readFileSync(join(cwd, "supervisor"), "utf8")));
    process.kill(victim === "parent" ? pid : supervisor, "SIGKILL");
    // The agents hold the launcher's standard error, so its end shows that they have gone too.
    expect((await done).status).toBe(137);
    await until(() => !isAlive(supervisor));
    expect(pids.filter(isAlive)).toEqual([]);
    expect(runDirectories(runtime)).toEqual([]);
  });
});
