/** Handing out work: empty tasks on two workers that keep a log, and what a long list costs. */
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { descendants } from "../src/util/processes.ts";
import { MUSTER, scratch } from "../test/support/muster.ts";
import { installed } from "../test/system/support/programs.ts";
import { BUILT, mpirun, PEERS, SHARED_MEMORY } from "./contenders.ts";
import { type Host, output } from "./host.ts";
import { against, figure, median, table } from "./report.ts";

const COMMANDS = 3000;
/** GNU parallel is too slow for as many. */
const PARALLEL_COMMANDS = 600;
const LOOP_ITEMS = 30_000;
const LONG_LISTS = [100_000, 1_000_000];

const TWO_RANKS = [MUSTER, "run", "-n2"];

function freshLog(): string {
  return join(scratch(), "log");
}

function itemsFile(count: number): string {
  const path = join(scratch(), "items");
  writeFileSync(path, Array.from({ length: count }, (_, index) => `/scratch/survey/images/${index}.fits\n`).join(""));
  return path;
}

/** From the start of the program to its end. */
async function commandRate(host: Host, count: number, argv: (items: string) => string[]): Promise<number> {
  const command = argv(itemsFile(count));
  const began = performance.now();
  await output(host, command);
  return (1000 * count) / (performance.now() - began);
}

function loop(kind: "muster" | "mpi4py", count: number): string[] {
  const script = [join(PEERS, "queue_loop.py"), kind, `${count}`, freshLog()];
  const python = installed("mpi4py", "bin/python3");
  if (kind === "muster") return ["env", `PYTHONPATH=${BUILT}`, ...TWO_RANKS, python, ...script];
  const library = `MPI4PY_LIBMPI=${installed("openmpi", "lib/libmpi.so.40")}`;
  return ["env", library, ...mpirun(3, ...SHARED_MEMORY), python, "-m", "mpi4py.futures", ...script];
}

async function rates(host: Host, rounds: number): Promise<string> {
  const loopRate = async (kind: "muster" | "mpi4py"): Promise<number> =>
    LOOP_ITEMS / Number(await output(host, loop(kind, LOOP_ITEMS)));
  const contenders = [
    () =>
      commandRate(host, COMMANDS, (items) => [
        ...TWO_RANKS,
        MUSTER,
        "map",
        "--items",
        items,
        "--log",
        freshLog(),
        "true",
      ]),
    () =>
      commandRate(host, PARALLEL_COMMANDS, (items) => ["parallel", "-j2", "--joblog", freshLog(), "-a", items, "true"]),
    () => commandRate(host, COMMANDS, (items) => ["xargs", "-P2", "-n1", "-a", items, "true"]),
    () => loopRate("muster"),
    () => loopRate("mpi4py"),
  ];
  const samples = contenders.map((): number[] => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, measure] of contenders.entries()) samples[index]?.push(await measure());
  }
  const [map = 0, parallel = 0, xargs = 0, queue = 0, futures = 0] = samples.map(median);
  const row = (name: string, ours: number, peer: string, theirs: number, goal: number): string[] => [
    name,
    figure(ours),
    peer,
    figure(theirs),
    against(ours / theirs, goal),
  ];
  return table(
    "Empty tasks a second, on two workers with a log",
    ["muster", "", "peer", "", "ratio"],
    [
      row("`muster map`", map, "GNU parallel", parallel, 4),
      row("`muster map`", map, "`xargs -P2`, with no log", xargs, 0.6),
      row("`job.queue`", queue, "mpi4py.futures", futures, 2),
    ],
  );
}

/** Keeps the peak of each process that is started below this one, by its rank. */
function notePeaks(peaks: Map<string, Map<number, number>>): void {
  for (const { pid } of descendants()) {
    try {
      const rank = /\0MUSTER_RANK=(\d+)\0/.exec(`\0${readFileSync(`/proc/${pid}/environ`, "latin1")}`)?.[1];
      const kibibytes = Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "latin1"))?.[1]);
      if (rank && kibibytes) peaks.set(rank, (peaks.get(rank) ?? new Map()).set(pid, (1024 * kibibytes) / 1e6));
    } catch {
      // It has ended.
    }
  }
}

/** Runs a job, and gives the most that the peaks of one rank's processes add up to, in MB. */
async function peakDuring(job: Promise<unknown>, milliseconds: number): Promise<number> {
  const peaks = new Map<string, Map<number, number>>();
  const sampler = setInterval(() => notePeaks(peaks), milliseconds);
  await job.finally(() => clearInterval(sampler));
  return Math.max(...peaks.values().map((ofRank) => ofRank.values().reduce((sum, each) => sum + each)));
}

async function longLists(host: Host): Promise<string> {
  const rows: string[][] = [];
  for (const count of LONG_LISTS) {
    // The first tasks note when they began, stay for the sampler, and halt the map.
    const started = join(scratch(), "started");
    const task = ["sh", "-c", `[ -e "$0" ] || touch "$0"; sleep 0.5; exit 1`, started];
    const map = [...TWO_RANKS, MUSTER, "map", "--items", itemsFile(count), "--log", freshLog(), "--halt", ...task];
    const began = Date.now();
    const mapPeak = await peakDuring(host.start(map, {}).done, 200);
    const looping = output(host, loop("muster", count));
    const loopPeak = await peakDuring(looping, 1000);
    const figures = [count, (statSync(started).mtimeMs - began) / 1000, mapPeak, Number(await looping), loopPeak];
    rows.push(figures.map(figure));
  }
  return table(
    "Long lists, on two ranks with a log",
    [
      "items",
      "`muster map`: seconds to the first task",
      "MB on a rank (goal: under 300)",
      "`job.queue`: seconds for all",
      "MB on a rank",
    ],
    rows,
  );
}

export async function handingOut(host: Host, rounds: number): Promise<string> {
  return (await rates(host, rounds)) + (await longLists(host));
}
