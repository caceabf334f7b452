/** Collectives on one host: muster and its peers on the same work, in turns. */
import { CONTENDERS, type Contender, type ContenderName, type Work } from "./contenders.ts";
import { type Host, microseconds, output } from "./host.ts";
import { against, figure, median, sizeName, table } from "./report.ts";

export const SIZES = [0, 8, 2 ** 10, 2 ** 16, 2 ** 20, 2 ** 24, 2 ** 27];
const _ = undefined;
const LEVEL = SIZES.map(() => 1);
const MPI4PY: ContenderName[] = ["mpi4pyOpenMpi", "mpi4pyMpich"];

export type Times = Map<ContenderName, (number | undefined)[]>;

interface Comparison {
  ours: ContenderName;
  /** The quickest of these counts. */
  peers: ContenderName[];
  goals: (number | undefined)[];
}

export interface Contest extends Omit<Work, "sizes"> {
  title: string;
  comparisons: Comparison[];
}

function copyContest(collective: Work["collective"], title: string): Contest {
  const comparisons: Comparison[] = [
    { ours: "private", peers: ["openMpi"], goals: LEVEL },
    { ours: "tcp", peers: ["openMpiTcp"], goals: LEVEL },
  ];
  return { title, ranks: 2, collective, comparisons };
}

export const CONTESTS = {
  allreduce: {
    title: "All-reduce, 2 ranks",
    ranks: 2,
    collective: "allreduce",
    comparisons: [
      { ours: "python", peers: MPI4PY, goals: LEVEL },
      { ours: "python", peers: ["torch"], goals: [_, 3, 5, 5, 10, 10, 5] },
      { ours: "private", peers: ["openMpi", "mpich"], goals: [1, 1, 1, 1.5, 1.5, 1.5, 1.2] },
      { ours: "mapped", peers: ["openMpi", "mpich"], goals: [_, _, _, 4, 4, 4, 1.5] },
      { ours: "tcp", peers: ["openMpiTcp"], goals: LEVEL },
      { ours: "tcp", peers: ["gloo"], goals: [10, 10, 10, 10, 1.5, 1.5, 1.5] },
    ],
  },
  torch: {
    title: "`dist.all_reduce`, 2 ranks",
    ranks: 2,
    collective: "allreduce",
    comparisons: [{ ours: "torchOnMuster", peers: ["torch"], goals: [_, 50, 50, 50, 15, 6, 4] }],
  },
  pingpong: {
    title: "A message there and back, 2 ranks (time each way)",
    ranks: 2,
    collective: "pingpong",
    comparisons: [{ ours: "python", peers: MPI4PY, goals: LEVEL }],
  },
  crowded: {
    title: "All-reduce, 4 ranks",
    ranks: 4,
    collective: "allreduce",
    comparisons: [{ ours: "private", peers: ["openMpi"], goals: LEVEL }],
  },
  broadcast: copyContest("broadcast", "Broadcast, 2 ranks"),
  allgather: copyContest("allgather", "All-gather, 2 ranks (size of each rank's block)"),
} satisfies Record<string, Contest>;

async function timeOnce(host: Host, name: ContenderName, contest: Contest): Promise<(number | undefined)[]> {
  const contender: Contender = CONTENDERS[name];
  const hasBarrier = contest.collective === "allreduce" && !contender.lacksBarrier;
  const runs: number[][] = [];
  for (const argv of contender.commands({ ...contest, sizes: SIZES.slice(hasBarrier ? 0 : 1) })) {
    runs.push(microseconds(await output(host, argv)));
  }
  const best = (runs[0] ?? []).map((_, index) => Math.min(...runs.map((run) => run[index] ?? Number.NaN)));
  return hasBarrier ? best : [undefined, ...best];
}

/** Each round runs every contender once, so that a slow spell of the machine falls on all alike. */
export async function runContest(host: Host, contest: Contest, rounds: number): Promise<Times> {
  const names = [...new Set(contest.comparisons.flatMap(({ ours, peers }) => [ours, ...peers]))];
  const runs = new Map(names.map((name) => [name, [] as (number | undefined)[][]]));
  for (let round = 1; round <= rounds; round++) {
    for (const [name, own] of runs) {
      own.push(await timeOnce(host, name, contest));
      console.error(`round ${round}, ${CONTENDERS[name].name}: ${own.at(-1)?.map(figure).join("  ")}`);
    }
  }
  const medians = (own: (number | undefined)[][]) =>
    SIZES.map((_, index) => own[0]?.[index] && median(own.map((run) => run[index] ?? 0)));
  return new Map([...runs].map(([name, own]) => [name, medians(own)]));
}

export function contestTables({ title, comparisons }: Contest, times: Times): string {
  const shown = [...SIZES.keys()].filter((index) => [...times.values()].some((row) => row[index] !== undefined));
  const sizes = shown.map((index) => sizeName(SIZES[index] ?? 0));
  const ratios = comparisons.map(({ ours, peers, goals }) => [
    CONTENDERS[ours].name,
    peers.length > 1
      ? `the quicker ${peers === MPI4PY ? "mpi4py" : "MPI"}`
      : CONTENDERS[peers[0] as ContenderName].name,
    ...shown.map((index) => {
      const own = times.get(ours)?.[index];
      return own
        ? against(Math.min(...peers.map((peer) => times.get(peer)?.[index] ?? Number.NaN)) / own, goals[index])
        : "";
    }),
  ]);
  const rows = [...times].map(([name, row]) => [CONTENDERS[name].name, ...shown.map((index) => figure(row[index]))]);
  return (
    table(`${title}: the peer's time divided by muster's`, ["", "against", ...sizes], ratios) +
    table(`${title}: microseconds`, ["", ...sizes], rows)
  );
}
