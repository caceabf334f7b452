import { describe, expect, test } from "bun:test";
import { existsSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { cleanEnv, MUSTER, scratch } from "../support/muster.ts";
import { freePort } from "../support/ports.ts";
import { awaitFiles, launch, lines, run, untilExists, words } from "./support.ts";

const HOST = hostname();
const REPORT = 'echo "$GROUP_RANK $RANK $(muster allreduce 1)"';

/** A launcher on loopback for each item of `own`, which holds that one's flags. */
function nodes(own, script, { port = freePort(), ...options } = {}) {
  return own.map((flags) => launch(`--nnodes ${own.length} --master 127.0.0.1:${port} ${flags}`, script, options));
}

function ranked(count, flags = "") {
  return Array.from({ length: count }, (_, rank) => `--node-rank ${rank} ${flags}`);
}

function results(launchers) {
  return Promise.all(launchers.map(({ done }) => done));
}

async function outputs(launchers) {
  const all = await results(launchers);
  expect(all.map(({ status, stderr }) => [status, stderr])).toEqual(all.map(() => [0, ""]));
  return all.map(({ stdout }) => lines(stdout));
}

describe.concurrent("joining", () => {
  test("ranks follow the launchers' order, whatever their counts", async () => {
    const all = await outputs(nodes(["--node-rank 1 -n 1", "--node-rank 2 -n 1", "--node-rank 0 -n 2"], REPORT));
    expect(all).toEqual([["1 2 4"], ["2 3 4"], ["0 0 4", "0 1 4"]]);
  });

  test("without --node-rank they are ranked by arrival", async () => {
    expect((await outputs(nodes(["", "", ""], REPORT))).flat().sort()).toEqual(["0 0 3", "1 1 3", "2 2 3"]);
  });

  test("--sort_ip orders them by address", async () => {
    const own = ["--rank 0 --host 127.0.0.10 --sort_ip true", "--rank 1 --host 127.0.0.9 --sort_ip true"];
    expect(await outputs(nodes(own, REPORT))).toEqual([["1 1 2"], ["0 0 2"]]);
  });

  test("the master's port is the framework's once the ranks run", async () => {
    const port = freePort();
    const listen =
      "Bun.listen({hostname:process.env.MASTER_ADDR,port:+process.env.MASTER_PORT,socket:{data(){}}}).stop()";
    const script = `muster barrier; [ $RANK = 1 ] || '${process.execPath}' -e '${listen}' && echo $MASTER_ADDR:$MASTER_PORT`;
    expect(await outputs(nodes(ranked(2), script, { port }))).toEqual([[`127.0.0.1:${port}`], [`127.0.0.1:${port}`]]);
  });

  test("launchers on one host never share a port", async () => {
    const env = { PORT_RANGE: "19100:19900" };
    const [[first], [second]] = await outputs(nodes(ranked(2, "-n 2"), "echo $PADDLE_TRAINER_ENDPOINTS", { env }));
    expect([new Set(first.split(",")).size, second]).toEqual([4, first]);
  });

  test("through a directory", async () => {
    const directory = scratch();
    const launchers = ranked(2).map((flags) => launch(`--nnodes 2 --rendezvous ${directory} ${flags}`, REPORT));
    expect(await outputs(launchers)).toEqual([["0 0 2"], ["1 1 2"]]);
  });

  test("with no master, the first launcher says where the others find it", async () => {
    const argv = [MUSTER, ...words("run --nnodes 2 --host 127.0.0.1 muster allreduce 1")];
    const first = Bun.spawn(argv, { env: cleanEnv(), stdout: "pipe", stderr: "pipe" });
    const { value } = await first.stderr.getReader().read();
    const [flag] = /--master \S+/.exec(Buffer.from(value).toString());
    expect((await run(`--nnodes 2 ${flag}`, "muster allreduce 1")).stdout).toBe("2\n");
    expect(await first.stdout.text()).toBe("2\n");
  });

  test("as a scheduler's tasks", async () => {
    const step = { SLURM_JOB_ID: `${process.pid}`, SLURM_STEP_ID: "0", SLURM_STEP_NUM_TASKS: "2", SLURM_NODEID: "0" };
    const env = (rank) => ({
      ...step,
      SLURM_STEP_NODELIST: "localhost",
      SLURM_STEP_TASKS_PER_NODE: "2",
      SLURM_PROCID: `${rank}`,
    });
    const all = await outputs([0, 1].map((rank) => launch("-n 2", REPORT, { env: env(rank) })));
    expect(all).toEqual([
      ["0 0 4", "0 1 4"],
      ["1 2 4", "1 3 4"],
    ]);
    expect((await run("--standalone", REPORT, { env: env(1) })).stdout).toBe("0 0 1\n");
  });

  test("as the ranks of another launcher", async () => {
    const { stdout } = await run("-n 2", `muster run -n 2 sh -c '${REPORT}'; muster allreduce 10`);
    expect(lines(stdout)).toEqual(["0 0 4", "0 1 4", "1 2 4", "1 3 4", "20", "20"]);
  });

  test("from --ips", async () => {
    const flags = `--ips 127.0.0.2,127.0.0.3 --start_port ${freePort()}`;
    const all = await outputs(["127.0.0.3", "127.0.0.2"].map((host) => launch(`${flags} --host ${host}`, REPORT)));
    expect(all).toEqual([["1 1 2"], ["0 0 2"]]);
  });

  test("from lists of servers and trainers, where the first node has no worker", async () => {
    const flags = `--servers 127.0.0.2:${freePort()} --trainers 127.0.0.3:7001,127.0.0.3:7002 --label`;
    const script = 'echo "$(muster allreduce 1) $(muster allreduce --world all 1)"';
    const all = await outputs(["127.0.0.2", "127.0.0.3"].map((host) => launch(`${flags} --host ${host}`, script)));
    expect(all).toEqual([["[server 0] 1 3"], ["[worker 0] 2 3", "[worker 1] 2 3"]]);
  });

  test("launchers that disagree start nothing, and show both sides", async () => {
    for (const { status, stdout, stderr } of await results(
      nodes(["--max-restarts 1", "--max-restarts 2"], "echo ran"),
    )) {
      expect(stderr).toContain("--max-restarts 1");
      expect(stderr).toContain("--max-restarts 2");
      expect([status, stdout]).toEqual([5, ""]);
    }
  });

  test("launchers of different commands are warned, unless they name one job", async () => {
    const pair = (flags, port = freePort()) =>
      results(["true a", "true b"].map((script) => launch(`--nnodes 2 --master 127.0.0.1:${port} ${flags}`, script)));
    const [unnamed, named] = await Promise.all([pair(""), pair("--job both")]);
    for (const { status, stderr } of unnamed) {
      for (const word of ["different commands", "sh -c 'true a'", "sh -c 'true b'"]) expect(stderr).toContain(word);
      expect(status).toBe(0);
    }
    expect(named.map(({ stderr }) => stderr)).toEqual(["", ""]);
  });

  test.each([
    ["count if they differ", [2, 0, 1], [2, 0, 1], (all) => all],
    ["are passed over if they are the same", [0, 0, 0], [0, 1, 2], (all) => all.sort()],
  ])("with c10d, node ranks %s", async (_, ranks, order, arrange) => {
    const flags = `--nnodes 3 --rdzv-backend c10d --master 127.0.0.1:${freePort()}`;
    const all = await outputs(ranks.map((rank) => launch(`${flags} --node-rank ${rank}`, REPORT)));
    expect(arrange(all.flat())).toEqual(order.map((rank) => `${rank} ${rank} 3`));
  });

  test("the pods of an elastic PyTorchJob join", async () => {
    const env = { PET_NNODES: "2:2", PET_RDZV_BACKEND: "c10d", PET_RDZV_ENDPOINT: `127.0.0.1:${freePort()}` };
    const all = await outputs([0, 1].map(() => launch("", REPORT, { env })));
    expect(all.flat().sort()).toEqual(["0 0 2", "1 1 2"]);
  });

  test("join_timeout bounds the wait for the other nodes", async () => {
    const flags = `--nnodes 2 --rdzv_backend c10d --master 127.0.0.1:${freePort()} --rdzv_conf join_timeout=1,other=2`;
    const { status, stderr } = await run(flags, "true");
    expect(stderr).toContain("waiting for node 1");
    expect(status).toBe(3);
  });

  test("a timeout names the nodes that are missing", async () => {
    const { status, stderr } = await run(
      `--nnodes 2 --node-rank 0 --master 127.0.0.1:${freePort()} --timeout 0.5`,
      "true",
    );
    expect(stderr).toContain("waiting for node 1");
    expect(status).toBe(3);
  });
});

describe.concurrent("failure", () => {
  test("every launcher names the first failure with its last lines, also one whose ranks have ended", async () => {
    const script = `case $RANK in 0) touch done ;; 3) ${awaitFiles("done")}; echo disk full; exit 7 ;; *) exec sleep 600 ;; esac`;
    for (const { status, stderr } of await results(nodes(ranked(4), script, { cwd: scratch() }))) {
      expect(stderr).toBe(`muster: rank 3 on ${HOST} exited with status 7; its last output:\n  | disk full\n`);
      expect(status).toBe(7);
    }
  });

  test.each([4, 1])("a culprit is blamed even if its victim on another node ends first, with %d", async (own) => {
    const culprit =
      "muster abort broken; until [ -s victim ] && ! kill -0 $(cat victim); do sleep 0.01; done; sleep 0.3; exit 9";
    const script = `muster barrier; [ $RANK = 1 ] && { ${culprit}; }; echo $$ >victim; muster barrier || exit ${own}`;
    for (const { status, stderr } of await results(nodes(ranked(2, "--grace 30"), script, { cwd: scratch() }))) {
      expect(stderr).toContain(`muster: rank 1 on ${HOST} exited with status 9`);
      expect(status).toBe(9);
    }
  });

  test("a restart takes in every node", async () => {
    const script = "n=$TORCHELASTIC_RESTART_COUNT; muster barrier; [ $RANK = $n ] && kill -9 $$; muster allreduce $n";
    for (const { status, stdout, stderr } of await results(nodes(ranked(2, "--max-restarts 2"), script))) {
      expect(stderr).toMatch(
        /rank 0 on \S+ was killed by SIGKILL[\s\S]*rank 1 on \S+ was killed by SIGKILL[\s\S]*\(2 of 2\)/,
      );
      expect([status, stdout]).toEqual([0, "4\n"]);
    }
  });

  test.each([
    ["SIGTERM", 143, `the launcher on ${HOST} got SIGTERM`],
    ["SIGKILL", 4, "lost the launcher of rank 1: node 1"],
  ])("%s to one launcher stops the others for good", async (signal, expected, message) => {
    const cwd = scratch();
    const script = "touch $RANK.$TORCHELASTIC_RESTART_COUNT; exec sleep 600";
    const launchers = nodes(ranked(3, "--max-restarts 1"), script, { cwd });
    await untilExists(cwd, "0.0", "1.0", "2.0");
    launchers[1].child.kill(signal);
    const [first, , last] = await results(launchers);
    for (const { status, stderr } of [first, last]) {
      expect(stderr).toContain(message);
      expect(status).toBe(expected);
    }
    expect(existsSync(join(cwd, "0.1"))).toBe(false);
  });
});
