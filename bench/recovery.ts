/** From a rank's SIGKILL until the last of those that go on has finished its next all-reduce, on one host. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { scratch } from "../test/support/muster.ts";
import { installed } from "../test/system/support/programs.ts";
import { BUILT, execute, launchPython, mpirun, PEERS, SHARED_MEMORY } from "./contenders.ts";
import type { Host } from "./host.ts";
import { figure, median, table } from "./report.ts";

const RANKS = 4;
const GOAL_MILLISECONDS = 100;
const HANG_SECONDS = 30;
const TIMEOUT_STATUSES = [124, 137];
/** Rank 0 has duties that must pass to another. */
const VICTIMS = [0, RANKS - 1];

interface Way {
  name: string;
  /** How many ranks take part in the all-reduce after the kill. */
  ranks: number;
  goal?: number;
  /** It takes the victim as one more argument. */
  command: string[];
}

function buildUlfm(): string {
  const program = join(BUILT, "ulfm");
  const flags = ["-O3", `-Wl,-rpath,${installed("openmpi", "lib")}`, "-o", program];
  execute([installed("openmpi", "bin/mpicc"), join(PEERS, "ulfm.c"), ...flags], { OMPI_CC: "cc" });
  return program;
}

function listWays(): Way[] {
  const script = join(PEERS, "recovery.py");
  const muster = (onFailure: string): string[] =>
    launchPython(RANKS, `--on-failure=${onFailure}`, installed("mpi4py", "bin/python3"), script, "muster");
  const torchrun = [
    installed("torch", "bin/torchrun"),
    "--standalone",
    `--nproc-per-node=${RANKS}`,
    "--max-restarts=1",
  ];
  return [
    { name: "muster from Python: `regroup`", ranks: RANKS - 1, goal: GOAL_MILLISECONDS, command: muster("continue") },
    {
      name: "Open MPI's ULFM from C: revoke and shrink",
      ranks: RANKS - 1,
      command: [...mpirun(RANKS, "--with-ft", "ulfm", ...SHARED_MEMORY), buildUlfm()],
    },
    { name: "muster from Python: `regroup` with a replacement", ranks: RANKS, command: muster("replace") },
    {
      name: "torchrun: all restart, and import torch again",
      ranks: RANKS,
      command: ["env", "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1", ...torchrun, script, "torch"],
    },
  ];
}

/**
 * Undefined if it hangs. The notes decide whether it has worked, since launchers differ in the status of a job that has
 * lost a rank.
 */
async function milliseconds(host: Host, { name, ranks, command }: Way, victim: number): Promise<number | undefined> {
  const path = join(scratch(), "notes");
  await Bun.write(path, "");
  const argv = ["timeout", "-k5", `${HANG_SECONDS}`, ...command, `${victim}`];
  const { status, stderr } = await host.start(argv, { env: { NOTES: path } }).done;
  const notes = readFileSync(path, "utf8");
  const timesOf = (what: string): number[] =>
    notes.split("\n").flatMap((line) => (line.startsWith(`${what} `) ? 1000 * Number(line.slice(what.length)) : []));
  const [killed, summed] = [timesOf(`killed ${RANKS}`), timesOf(`summed ${ranks}`)];
  if (summed.length < ranks && TIMEOUT_STATUSES.includes(status)) return undefined;
  if (killed.length !== 1 || summed.length !== ranks) throw new Error(`${name} did not recover\n${notes}${stderr}`);
  const taken = Math.max(...summed) - Math.max(...killed);
  console.error(`${name}, without rank ${victim}: ${figure(taken)}`);
  return taken;
}

export async function recovery(host: Host, rounds: number): Promise<string> {
  const ways = listWays().map((way) => ({ ...way, samples: VICTIMS.map((): number[] => []) }));
  for (let round = 0; round < rounds; round++) {
    for (const way of ways) {
      for (const [index, victim] of VICTIMS.entries()) {
        const taken = await milliseconds(host, way, victim);
        if (taken !== undefined) way.samples[index]?.push(taken);
      }
    }
  }
  const rows = ways.map(({ name, ranks, goal = Number.POSITIVE_INFINITY, samples }) => {
    const shown = (time: number): string => (time < goal ? figure(time) : `**${figure(time)}** (goal ${goal})`);
    const [all, runs] = [samples.flat(), rounds * VICTIMS.length];
    const times = [...samples.map(median), Math.max(...all)].map(shown);
    return [name, `${ranks}`, ...times, `${runs - all.length} of ${runs}`];
  });
  const kills = VICTIMS.map((victim) => `rank ${victim} is killed`);
  const head = ["", "ranks afterwards", ...kills, "the slowest run", `runs that hung for ${HANG_SECONDS} s`];
  return table(`From the kill of one of ${RANKS} ranks to the next finished all-reduce: milliseconds`, head, rows);
}
