import { expect, test } from "bun:test";
import { readdirSync, writeFileSync } from "node:fs";
import { peersToTry } from "../../src/doctor/reach.ts";
import { shellJob } from "../support/job.ts";
import { muster, scratch, start } from "../support/muster.ts";
import { onTerminal } from "../support/terminal.ts";

async function doctor(env, ...args) {
  const { status, stdout, stderr } = await muster(["doctor", "--json", ...args], { env });
  expect(stderr).toBe("");
  return { status, ...JSON.parse(stdout) };
}

const byHand = (more = {}) => ({ MUSTER_RANK: "1", MUSTER_SIZE: "2", MUSTER_RENDEZVOUS: scratch(), ...more });
const finding = (check, level, message, more = {}) =>
  expect.objectContaining({ check, level, message: expect.stringContaining(message), ...more });

test("a lone process is healthy", async () => {
  const { status, ok, findings } = await doctor({});
  expect([status, ok]).toEqual([0, true]);
  expect([...new Set(findings.map(({ check }) => check))]).toEqual([
    "identity",
    "rendezvous",
    "addresses",
    "memory",
    "limits",
  ]);
});

test("it names the source in use and those that it ignored", async () => {
  const mpi = { OMPI_COMM_WORLD_RANK: "1", OMPI_COMM_WORLD_SIZE: "2", MUSTER_RENDEZVOUS: scratch() };
  const { findings } = await doctor({ ...mpi, PMI_RANK: "0", PMI_SIZE: "4" }, "--local");
  expect(findings).toContainEqual(finding("identity", "ok", "rank 1 of 2, from the source openmpi (OMPI_COMM_WORLD_"));
  expect(findings).toContainEqual(finding("identity", "ok", "ignored the source hydra (PMI_"));
  expect(findings).toContainEqual(
    finding("rendezvous", "ok", `${mpi.MUSTER_RENDEZVOUS}", chosen by MUSTER_RENDEZVOUS`),
  );
});

function aFile() {
  const path = `${scratch()}/file`;
  writeFileSync(path, "");
  return path;
}

test.each([
  ["identity", "the size is missing", "MUSTER_SIZE", () => ({ MUSTER_RANK: "1" })],
  ["identity", "PADDLE_TRAINERS_NUM", "PADDLE_TRAINER_ENDPOINTS", () => ({ PADDLE_TRAINERS_NUM: "4" })],
  ["rendezvous", "name no job", "MUSTER_JOB", () => ({ MUSTER_RANK: "1", MUSTER_SIZE: "2" })],
  ["rendezvous", "cannot write in", "MUSTER_RENDEZVOUS", () => byHand({ MUSTER_RENDEZVOUS: `${aFile()}/below` })],
  ["rendezvous", "no program", "HADOOP_HOME", () => byHand({ MUSTER_RENDEZVOUS: "hdfs:///x", HADOOP_HOME: scratch() })],
  ["addresses", "MUSTER_INTERFACE", "unset", () => byHand({ MUSTER_INTERFACE: "absent0" })],
  ["limits", "runtime directory", "MUSTER_RUNTIME_DIR", () => byHand({ MUSTER_RUNTIME_DIR: aFile() })],
])("a problem of %s, %s, comes with a fix that names %s", async (check, message, fix, env) => {
  const { status, ok, findings } = await doctor(env(), "--local");
  expect([status, ok]).toEqual([1, false]);
  expect(findings).toContainEqual(finding(check, "problem", message, { fix: expect.stringContaining(fix) }));
});

test("a low limit on open files is weighed against the job's size", async () => {
  const script = "ulimit -n 256; exec muster doctor --local";
  const [small, large] = await Promise.all(
    ["2", "1000"].map((size) => start(["sh", "-c", script], { env: byHand({ MUSTER_SIZE: size }) }).done),
  );
  expect(small.stdout).toMatch(/limits +ok +256 open files/);
  expect(large).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/warning +256 open files.*\n +fix: .*ulimit -Hn/),
  });
});

test("run as every rank, rank 0 reports for all, and all end alike", async () => {
  const { outputs } = await shellJob(
    3,
    `[ $MUSTER_RANK = 0 ] || export MUSTER_TRANSPORT=tcp
    muster doctor --json
    [ $MUSTER_RANK != 2 ] || export MUSTER_RUNTIME_DIR=/dev/null
    muster doctor >/dev/null || echo "status $?"`,
  );
  const [report, ...rest] = outputs.join("").trim().split("\n");
  expect(rest).toEqual(["status 1", "status 1", "status 1"]);
  const { findings } = JSON.parse(report);
  expect(findings).toContainEqual(finding("peers", "ok", "3 ranks on 1 host met, and each reaches every other"));
  expect(findings).toContainEqual(finding("memory", "warning", "MUSTER_TRANSPORT", { ranks: [1, 2] }));
  expect(findings).not.toContainEqual(finding("identity", "ok", "ignored"));
});

test("a rank that does not come is a finding, which spoils nothing for the job", async () => {
  const { outputs, status } = await shellJob(
    2,
    `[ $MUSTER_RANK = 1 ] || muster doctor --timeout 0.2 || echo "status $?"
    muster allreduce 1
    muster doctor >/dev/null
    muster allreduce 2`,
  );
  expect(outputs[0]).toMatch(/peers +problem .*waiting for rank 1.*\n +fix: run muster doctor as every rank/);
  expect(outputs[0]).toEndWith("1 problem would stop a job.\nstatus 1\n2\n4\n");
  expect([status, outputs[1]]).toEqual([0, "2\n4\n"]);
});

test("a range of ports that is taken comes with its fix", async () => {
  using taken = Bun.listen({ hostname: "127.0.0.1", port: 0, socket: { data() {} } });
  const { findings } = await doctor(byHand({ MUSTER_PORTS: `${taken.port}-${taken.port}` }));
  const fix = expect.stringContaining("free some of its ports");
  expect(findings).toContainEqual(finding("peers", "problem", "cannot listen", { fix }));
});

test("it leaves nothing in the rendezvous", async () => {
  const env = byHand();
  const results = await Promise.all(
    ["0", "1"].map((rank) => muster(["doctor"], { env: { ...env, MUSTER_RANK: rank } })),
  );
  expect(results.map(({ status }) => status)).toEqual([0, 0]);
  expect(readdirSync(env.MUSTER_RENDEZVOUS)).toEqual([]);
});

test("in a large world each rank tries few, and is tried by as many", () => {
  const tries = Array.from({ length: 1000 }, (_, rank) => peersToTry(rank, 1000));
  expect(tries[999]).toEqual([0, 1, 3, 7, 15, 31, 63, 127, 255, 511]);
  expect(new Set([...Map.groupBy(tries.flat(), (peer) => peer).values()].map(({ length }) => length))).toEqual(
    new Set([10]),
  );
});

test("colour is for a terminal, and not with NO_COLOR", async () => {
  const screen = async (env) => (await onTerminal(["doctor"], env).done).screen;
  expect(await screen({})).toContain("\x1b[32mNo problems");
  for (const env of [{ NO_COLOR: "1" }, { TERM: "dumb" }]) expect(await screen(env)).not.toContain("\x1b");
  expect((await muster(["doctor"], { env: { TERM: "xterm" } })).stdout).not.toContain("\x1b");
});

test("a task of a job array is not taken for the job's script", async () => {
  const { findings } = await doctor({ PBS_ARRAY_INDEX: "1" });
  expect(findings).toContainEqual(finding("identity", "warning", "this is one task of a job array"));
});

test("an error's own advice is the fix, whatever the user's text holds", async () => {
  const { findings } = await doctor({ MUSTER_RANK: "0; set it" });
  expect(findings).toContainEqual(finding("identity", "problem", '"0; set it"'));
  const unsized = await doctor({ MUSTER_RANK: "0" });
  const fix = "set MUSTER_SIZE or --size to the number of ranks";
  expect(unsized.findings).toContainEqual({ check: "identity", level: "problem", message: "the size is missing", fix });
});
