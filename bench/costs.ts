/** What muster costs besides its collectives: starting a job, a shell call, and memory. */
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { startAgents } from "../test/support/job.ts";
import { MUSTER, scratch } from "../test/support/muster.ts";
import { BUILT, execute, mpirun, SHARED_MEMORY } from "./contenders.ts";
import { type Host, output, secondsOf } from "./host.ts";
import { against, figure, median, table } from "./report.ts";

const SHELL_CALLS = 100;
const IDLE_SECONDS = 10;

export async function startUp(host: Host, rounds: number): Promise<string> {
  const rows: string[][] = [];
  for (const [ranks, goal] of [
    [4, 2],
    [16, 2],
    [128, 3],
  ] as const) {
    const [ours, theirs]: [number[], number[]] = [[], []];
    for (let round = 0; round < rounds; round++) {
      ours.push(await secondsOf(() => output(host, [MUSTER, "run", "-n", `${ranks}`, MUSTER, "barrier"])));
      theirs.push(await secondsOf(() => output(host, [...mpirun(ranks, ...SHARED_MEMORY), join(BUILT, "openmpi")])));
    }
    rows.push([`${ranks}`, figure(median(ours)), figure(median(theirs)), against(median(theirs) / median(ours), goal)]);
  }
  return table(
    "Start-up, seconds",
    ["ranks", "`muster run -n N muster barrier`", "`mpirun` of a program that starts and ends", "ratio"],
    rows,
  );
}

/** Both ranks make each call, so both cores are busy for the empty program too. */
export async function shellCall(host: Host, rounds: number): Promise<string> {
  const empty = join(BUILT, "empty");
  writeFileSync(`${empty}.ts`, "");
  execute([
    process.execPath,
    "build",
    "--compile",
    process.arch === "x64" ? "--aot" : "--bytecode",
    "--format=esm",
    "--no-compile-autoload-dotenv",
    "--no-compile-autoload-bunfig",
    `${empty}.ts`,
    "--outfile",
    empty,
  ]);
  const script = `
    time_calls() {
      muster barrier
      began=$EPOCHREALTIME
      for _ in {1..${SHELL_CALLS}}; do "$@" >/dev/null; done
      muster gather "$began $EPOCHREALTIME" | tail -n 1
    }
    for _ in {1..${rounds}}; do time_calls "$0"; time_calls muster barrier; time_calls muster allreduce 1; done`;
  const lines = (await output(host, [MUSTER, "run", "-n2", "bash", "-ec", script, empty])).trim().split("\n");
  const times = lines
    .map((line) => line.split(" ").map(Number))
    .map(([began = 0, ended = 0]) => (1000 * (ended - began)) / SHELL_CALLS);
  const [floor = 0, ...calls] = [0, 1, 2].map((kind) => median(times.filter((_, index) => index % 3 === kind)));
  const rows = ["barrier", "allreduce 1"].map((name, index) => [
    `\`muster ${name}\``,
    figure(calls[index]),
    figure((calls[index] ?? 0) / floor),
  ]);
  return table(
    "A shell call in a formed job of 2 ranks",
    ["", "milliseconds", "times the empty program (goal: at most 2)"],
    [["An empty compiled Bun program", figure(floor), ""], ...rows],
  );
}

function megabytes(pid: number, field: string): number {
  return (
    (1024 * Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1])) / 1e6
  );
}

function cpuSeconds(pid: number): number {
  const nanoseconds = readdirSync(`/proc/${pid}/task`).map((task) =>
    Number(readFileSync(`/proc/${pid}/task/${task}/schedstat`, "utf8").split(" ")[0]),
  );
  return nanoseconds.reduce((sum, each) => sum + each) / 1e9;
}

/** The agent's memory apart from the caller's own file, whose pages it shares. */
async function growthDuring(pid: number, work: Promise<unknown>): Promise<number> {
  const before = megabytes(pid, "RssAnon");
  let peak = before;
  const sampler = setInterval(() => {
    peak = Math.max(peak, megabytes(pid, "RssAnon"));
  }, 5);
  await work;
  clearInterval(sampler);
  return Math.max(peak, megabytes(pid, "RssAnon")) - before;
}

export async function memory(): Promise<string> {
  const rows: string[][] = [];
  for (const transport of ["shm", "tcp"]) {
    await using agents = await startAgents(2, { env: { MUSTER_TRANSPORT: transport, MUSTER_INTERFACE: "lo" } });
    const { pid } = agents[0];
    await agents.all("barrier");
    await Bun.sleep(1000);
    const busyBefore = cpuSeconds(pid);
    await Bun.sleep(1000 * IDLE_SECONDS);
    const idle = [megabytes(pid, "VmRSS"), (100 * (cpuSeconds(pid) - busyBefore)) / IDLE_SECONDS];
    const directory = scratch();
    execute(["truncate", "--size=1G", join(directory, "0"), join(directory, "1")]);
    const reduction = agents.all("allreduce", (rank: number) => ({
      file: join(directory, `${rank}`),
      dtype: "float32",
    }));
    rows.push([
      transport === "shm" ? "shared memory" : "TCP",
      ...[...idle, await growthDuring(pid, reduction)].map(figure),
    ]);
  }
  return table(
    "An agent in a world of 2",
    [
      "",
      "idle, MB resident (goal: under 50)",
      "idle, % of a core (goal: under 1)",
      "private MB added by an in-place all-reduce of 1 GiB (goal: under 16)",
    ],
    rows,
  );
}
