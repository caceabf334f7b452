/** Alice's jobs set nothing. Bob runs ordinary commands with a copy of her ranks' variables. */
import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { until } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";
import { succeed } from "./support/job.ts";
import { untilServing } from "./support/programs.ts";
import { startSlurm } from "./support/slurm.ts";
import { createUsers, publicScratch } from "./support/users.ts";

const REFUSED = /belongs to another user.*MUSTER_AUTH=none/;
let [network, login, a, b, alice, bob, slurm] = [];

beforeAll(async () => {
  network = await createNetwork(["login", "a", "b"]);
  [login, a, b] = network.hosts;
  [alice, bob] = await createUsers(network.hosts, ["alice", "bob"]);
  slurm = await startSlurm(login, [a, b]);
});
afterAll(() => network?.close());

const srun = (args, env) => alice.start(login, ["srun", ...args], { ...slurm, ...env });
const bobRuns = (host, env, command) => bob.start(host, ["bash", "-c", `${command}; exit`], env);

/** Holds each process back until `open` is called with its number, and shows its variables meanwhile. */
function gate(variable) {
  const directory = publicScratch();
  const file = (name, number) => join(directory, `${name}.${number}`);
  const [draft, shown, go] = ["draft", "env", "go"].map((name) => file(name, `$${variable}`));
  return {
    argv: ["bash", "-c", `env -0 >${draft}; mv ${draft} ${shown}; until [ -e ${go} ]; do sleep 0.02; done; "$@"`, "-"],
    open(...numbers) {
      for (const number of numbers) writeFileSync(file("go", number), "");
    },
    async variables(job, number) {
      await untilServing([job], () => existsSync(file("env", number)));
      const assignments = readFileSync(file("env", number), "utf8").split("\0").filter(Boolean);
      return Object.fromEntries(assignments.map((text) => /^([^=]*)=(.*)$/s.exec(text).slice(1)));
    },
  };
}

const SUM = ["muster", "allreduce", "1"];
const failure = (stderr) => ({ status: expect.any(Number), stdout: "", stderr: expect.stringMatching(stderr) });

async function expectFailure(started, stderr) {
  const outcome = await started.done;
  expect(outcome).toMatchObject(failure(stderr));
  expect(outcome.status).not.toBe(0);
}

async function storePorts(host) {
  const listing = await host.shell("ss -Hltn 'sport >= 20000 and sport <= 28999'");
  return Array.from(listing.matchAll(/:(2\d{4}) /g), ([, port]) => port);
}

describe("srun muster", () => {
  test("on two hosts, Bob cannot take a rank, read the store or stop the job", async () => {
    const tasks = gate("SLURM_PROCID");
    const job = srun(["-N2", ...tasks.argv, ...SUM]);
    const [first, second] = [await tasks.variables(job, 0), await tasks.variables(job, 1)];
    tasks.open(0);

    const taken = await bobRuns(b, second, "muster allreduce 100").done;
    expect(taken).toMatchObject({ ...failure(REFUSED), status: 2 });
    await expectFailure(bobRuns(a, first, "muster allreduce 100"), REFUSED);
    await expectFailure(bobRuns(b, second, "muster broadcast"), REFUSED);
    await expectFailure(bobRuns(b, second, "MUSTER_AUTH=none muster allreduce 100"), /demands MUNGE/);
    await expectFailure(bobRuns(b, second, "MUSTER_TOKEN=guess muster allreduce 100"), /without a token/);
    await expectFailure(bobRuns(b, second, "SLURM_JOB_UID= muster allreduce 100 --timeout 1"), REFUSED);
    await bobRuns(b, second, "muster abort --timeout 1").done;
    expect((await bobRuns(a, first, "muster status").done).stdout).not.toContain("forming");
    const [port] = await storePorts(a);
    const read = await bobRuns(b, {}, `curl -s -w '%{http_code}' http://a:${port}/any/worker.leader`).done;
    expect(read.stdout).toEndWith("401");

    tasks.open(1);
    expect(await succeed(job)).toEqual(["2\n2\n"]);
  });

  test.each([["auto"], ["none"]])("Bob is there first as rank 0, with MUSTER_AUTH=%s", async (MUSTER_AUTH) => {
    const tasks = gate("SLURM_PROCID");
    const job = srun(["-N2", "-n3", ...tasks.argv, ...SUM]);
    const early = bobRuns(a, { ...(await tasks.variables(job, 0)), MUSTER_AUTH }, "muster allreduce 100 --timeout 4");
    await untilServing([early], async () => (await storePorts(a)).length > 0);
    // Rank 1 is on Bob's host, and rank 2 is not. Both have only his store to find for a while.
    tasks.open(1, 2);
    await Bun.sleep(1000);
    tasks.open(0);
    expect(await succeed(job)).toEqual(["3\n3\n3\n"]);
    await expectFailure(early, /MUNGE|timed out/);
    await until(async () => (await storePorts(a)).length === 0);
  });

  test("on one host, Bob meets nobody", async () => {
    const tasks = gate("SLURM_PROCID");
    const job = srun(["-N1", "-n2", "-w", "a", ...tasks.argv, ...SUM]);
    const second = await tasks.variables(job, 1);
    tasks.open(0);
    await expectFailure(bobRuns(a, second, "muster allreduce 100 --timeout 2"), /timed out/);
    await bobRuns(a, second, "muster abort --timeout 1").done;
    tasks.open(1);
    expect(await succeed(job)).toEqual(["2\n2\n"]);
  });

  test("MUSTER_AUTH=none lets Bob in", async () => {
    const tasks = gate("SLURM_PROCID");
    const script = '[ "$SLURM_PROCID" = 1 ] || muster allreduce 1';
    const job = srun(["-N2", ...tasks.argv, "bash", "-c", script], { MUSTER_AUTH: "none" });
    const second = await tasks.variables(job, 1);
    tasks.open(0, 1);
    expect(await succeed(job, bobRuns(b, second, "muster allreduce 100"))).toEqual(["101\n", "101\n"]);
  });

  test("MUSTER_TOKEN wins: whoever has it joins", async () => {
    const tasks = gate("SLURM_PROCID");
    const script = '[ "$SLURM_PROCID" = 1 ] || muster allreduce 1';
    const job = srun(["-N2", ...tasks.argv, "bash", "-c", script], { MUSTER_TOKEN: "shared" });
    const second = await tasks.variables(job, 1);
    tasks.open(0, 1);
    expect(await succeed(job, bobRuns(b, second, "muster allreduce 100"))).toEqual(["101\n", "101\n"]);
  });
});

describe("srun muster run", () => {
  test("on two hosts, Bob can be neither a launcher nor a rank", async () => {
    const [launchers, ranks] = [gate("SLURM_PROCID"), gate("MUSTER_RANK")];
    const job = srun(["-N2", ...launchers.argv, "muster", "run", "-n", "2", ...ranks.argv, ...SUM]);
    const launcher = await launchers.variables(job, 1);
    launchers.open(0);
    await expectFailure(bobRuns(b, launcher, "muster run -n 2 muster allreduce 100"), REFUSED);
    launchers.open(1);

    const [first, last] = [await ranks.variables(job, 0), await ranks.variables(job, 3)];
    ranks.open(0, 1, 2);
    await expectFailure(bobRuns(b, last, "muster allreduce 100"), /agent|\.sock/);
    await expectFailure(bobRuns(b, last, "muster abort"), /agent|\.sock/);
    await expectFailure(bobRuns(b, last, "unset MUSTER_SOCKET; muster allreduce 100"), REFUSED);
    await expectFailure(bobRuns(a, first, "unset MUSTER_SOCKET; muster allreduce 100"), REFUSED);
    await bobRuns(b, last, "unset MUSTER_SOCKET; muster abort --timeout 1").done;
    ranks.open(3);
    expect(await succeed(job)).toEqual(["4\n".repeat(4)]);
  });

  test("on one host, Bob cannot be a rank", async () => {
    const ranks = gate("MUSTER_RANK");
    const job = srun(["-N1", "-w", "a", "muster", "run", "-n", "2", ...ranks.argv, ...SUM]);
    const second = await ranks.variables(job, 1);
    ranks.open(0);
    await expectFailure(bobRuns(a, second, "muster allreduce 100"), /agent|\.sock/);
    await expectFailure(bobRuns(a, second, "muster abort"), /agent|\.sock/);
    await expectFailure(bobRuns(a, second, "unset MUSTER_SOCKET; muster allreduce 100"), /permission denied/i);
    ranks.open(1);
    expect(await succeed(job)).toEqual(["2\n2\n"]);
  });

  test("the ranks get the secret from their launchers, also after a restart, and need no MUNGE", async () => {
    const SLURM_CONF = join(publicScratch(), "slurm.conf");
    writeFileSync(SLURM_CONF, `AuthInfo=socket=${SLURM_CONF}.absent\n`);
    const script = `[ "$TORCHELASTIC_RESTART_COUNT" = 1 ] && SLURM_CONF=${SLURM_CONF} muster doctor`;
    const [report] = await succeed(
      srun(["-N2", "muster", "run", "-n", "2", "--max-restarts", "1", "bash", "-c", script]),
    );
    expect(report).toMatch(/security +ok +MUNGE protects the job: the launchers/);
    expect(report).toContain("4 ranks on 2 hosts met");
  });
});

test.each([
  ["-N2", {}, { level: "ok", message: "MUNGE protects the job: only uid 61001 gets its secret" }],
  ["-N2", { MUSTER_TOKEN: "t" }, { level: "ok", message: "MUSTER_TOKEN protects the job" }],
  ["-N1", {}, { level: "ok", message: expect.stringMatching(/^file permissions protect/) }],
  [
    "-N2",
    { MUSTER_AUTH: "none" },
    {
      level: "warning",
      message: expect.stringMatching(/^nothing protects/),
      fix: expect.stringContaining("MUSTER_TOKEN"),
    },
  ],
])("doctor says what protects a job of %s with %j", async (nodes, env, finding) => {
  const [report] = await succeed(srun([nodes, "-n2", "muster", "doctor", "--json"], env));
  expect(JSON.parse(report).findings.filter(({ check }) => check === "security")).toMatchObject([finding]);
});

test("doctor warns of a rendezvous directory in which anyone can write", async () => {
  const [report] = await succeed(srun(["-N2", "muster", "doctor"], { MUSTER_RENDEZVOUS: publicScratch() }));
  expect(report).toMatch(/security +warning .*anyone can write in.*\n +fix: set MUSTER_RENDEZVOUS/);
});
