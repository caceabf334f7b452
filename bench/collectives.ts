/** Calls on one host: muster and its peers on the same work, in turns. */
import { CONTENDERS, type ContenderName, type Work } from "./contenders.ts";
import { type Host, microseconds, output } from "./host.ts";
import { against, figure, median, sizeName, table } from "./report.ts";

export const SIZES = [8, 2 ** 10, 2 ** 16, 2 ** 20, 2 ** 24, 2 ** 27];
const LEVEL = SIZES.map(() => 1);
const MPI: ContenderName[] = ["openMpi", "mpich"];
const MPI4PY: ContenderName[] = ["mpi4pyOpenMpi", "mpi4pyMpich"];

export type Times = Map<ContenderName, number[]>;

export interface Contest {
  title: string;
  collective: Work["collective"];
  ranks?: number;
  ours: ContenderName;
  /** The quickest of these counts, size by size. */
  peers: ContenderName[];
  goals: (number | undefined)[];
}

function fromPython(title: string, collective: Work["collective"], goals = LEVEL): Contest {
  return { title: `${title} from Python`, collective, ours: "python", peers: MPI4PY, goals };
}

function allreduce(title: string, ours: ContenderName, peers: ContenderName[], goals: number[]): Contest {
  return { title, collective: "allreduce", ours, peers, goals };
}

export const CONTESTS = {
  c: allreduce("All-reduce from C", "header", MPI, [1.2, 1.2, 1.5, 1.5, 1.5, 1.5]),
  tcp: allreduce("All-reduce from C, TCP", "headerTcp", ["openMpiTcp"], [1.2, 1.2, 1.5, 1.2, 1.2, 1.5]),
  python: fromPython("All-reduce", "allreduce", [1.2, 1.2, 2, 1.5, 1.5, 1.5]),
  scatter: fromPython("Reduce-scatter", "reduce_scatter", [1, 1, 1.5, 1.5, 1.5, 1.5]),
  pingpong: fromPython("A message", "pingpong"),
  allgather: fromPython("All-gather", "allgather"),
  alltoall: fromPython("All-to-all", "alltoall"),
  torch: allreduce("`dist.all_reduce`", "torchOnMuster", ["torch"], [50, 50, 50, 15, 6, 4]),
  broadcast: { title: "Broadcast from C", collective: "broadcast", ours: "header", peers: MPI, goals: [] },
  crowded: { ...allreduce("All-reduce from C, 4 ranks", "header", ["openMpi"], LEVEL), ranks: 4 },
} satisfies Record<string, Contest>;

export interface Result {
  contest: Contest;
  pinned: boolean;
  times: Times;
}

/** Each round runs every contender once, so that a slow spell of the machine falls on all alike. */
async function runContest(host: Host, contest: Contest, pinned: boolean, rounds: number): Promise<Result> {
  const work = { ranks: contest.ranks ?? 2, pinned, collective: contest.collective, sizes: SIZES };
  const runs = new Map([contest.ours, ...contest.peers].map((name) => [name, [] as number[][]]));
  for (let round = 1; round <= rounds; round++) {
    for (const [name, own] of runs) {
      own.push(microseconds(await output(host, CONTENDERS[name].command(work))));
      console.error(
        `${contest.title}, round ${round}, ${CONTENDERS[name].name}: ${own.at(-1)?.map(figure).join("  ")}`,
      );
    }
  }
  const medians = (own: number[][]): number[] =>
    SIZES.map((_, index) => median(own.map((run) => run[index] ?? Number.NaN)));
  return { contest, pinned, times: new Map([...runs].map(([name, own]) => [name, medians(own)])) };
}

export async function runContests(host: Host, contests: Contest[], rounds: number): Promise<Result[]> {
  const results: Result[] = [];
  for (const contest of contests) {
    const canPin = (contest.ranks ?? 2) <= navigator.hardwareConcurrency;
    for (const pinned of canPin ? [false, true] : [false])
      results.push(await runContest(host, contest, pinned, rounds));
  }
  return results;
}

function ratios({ contest: { title, ours, peers, goals }, pinned, times }: Result): string[] {
  const time = (name: ContenderName, index: number): number => times.get(name)?.[index] ?? Number.NaN;
  const quicker = peers === MPI4PY ? "the quicker mpi4py" : "the quicker MPI";
  return [
    title,
    peers.length > 1 ? quicker : peers.map((peer) => CONTENDERS[peer].name).join(),
    pinned ? "yes" : "no",
    ...SIZES.map((_, index) =>
      against(Math.min(...peers.map((peer) => time(peer, index))) / time(ours, index), goals[index]),
    ),
  ];
}

export function contestTables(results: Result[]): string {
  const sizes = SIZES.map(sizeName);
  const rows = results
    .filter(({ pinned }) => !pinned)
    .flatMap(({ contest, times }) =>
      [...times].map(([name, row], index) => [index ? "" : contest.title, CONTENDERS[name].name, ...row.map(figure)]),
    );
  return (
    table("The peer's time divided by muster's", ["", "against", "pinned", ...sizes], results.map(ratios)) +
    table("Microseconds, with no rank pinned", ["", "", ...sizes], rows)
  );
}
