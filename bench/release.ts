/** What the last release could do already, timed with its binary and today's in turns. */
import { join } from "node:path";
import { MUSTER } from "../test/support/muster.ts";
import { buildRelease, RELEASES } from "../test/system/support/releases.ts";
import { PEERS } from "./contenders.ts";
import { type Host, microseconds, output, secondsOf } from "./host.ts";
import { against, figure, median, sizeName, table } from "./report.ts";

const SHELL_CALLS = 100;
/** Within a tenth of the release's time. */
const GOAL = 0.91;

interface Trial {
  rows: string[];
  goal?: number;
  /** Microseconds for each row. */
  time(host: Host, muster: string): Promise<number[]>;
}

function shellCall(...words: string[]): Trial {
  const script = `
    "$0" barrier
    began=$EPOCHREALTIME
    for _ in {1..${SHELL_CALLS}}; do "$0" "$@" >/dev/null; done
    "$0" gather "$began $EPOCHREALTIME" | tail -n 1`;
  return {
    rows: [`\`muster ${words.join(" ")}\` in a shell`],
    goal: GOAL,
    async time(host, muster) {
      const printed = await output(host, [muster, "run", "-n2", "bash", "-ec", script, muster, ...words]);
      const [began = 0, ended = 0] = printed.split(" ").map(Number);
      return [(1e6 * (ended - began)) / SHELL_CALLS];
    },
  };
}

function startUp(ranks: number): Trial {
  const argv = (muster: string): string[] => [muster, "run", `-n${ranks}`, muster, "barrier"];
  return {
    rows: [`A job of ${ranks} ranks, from start to end`],
    goal: GOAL,
    time: async (host, muster) => [1e6 * (await secondsOf(() => output(host, argv(muster))))],
  };
}

function allreduce(title: string, ranks: number, buffers: string, sizes: number[], goal?: number): Trial {
  const flags = ["--json", `--buffers=${buffers}`, `--sizes=${sizes}`];
  return {
    rows: sizes.map((bytes) => `${title}, ${sizeName(bytes)}`),
    goal,
    time: async (host, muster) =>
      microseconds(await output(host, [muster, "run", `-n${ranks}`, muster, "bench", ...flags])),
  };
}

const JSON_RPC: Trial = {
  rows: ["JSON-RPC, `barrier`", "JSON-RPC, `allreduce` of a number", "JSON-RPC, `broadcast` of a word"],
  goal: GOAL,
  async time(host, muster) {
    const script = 'exec python3 "$1" "$("$0" join)"';
    return microseconds(
      await output(host, [muster, "run", "-n2", "sh", "-c", script, muster, join(PEERS, "json_rpc.py")]),
    );
  },
};

const TRIALS = [
  shellCall("barrier"),
  shellCall("allreduce", "1"),
  startUp(4),
  startUp(16),
  JSON_RPC,
  allreduce("All-reduce of 4 ranks", 4, "private", [8, 2 ** 16, 2 ** 24], GOAL),
  allreduce("All-reduce of mapped files", 2, "shared", [2 ** 16, 2 ** 20, 2 ** 27]),
];

export async function besideRelease(host: Host, rounds: number): Promise<string> {
  const released = join(await buildRelease(RELEASES.at(-1)), "dist/muster");
  const rows: string[][] = [];
  for (const trial of TRIALS) {
    const [then, now]: [number[][], number[][]] = [[], []];
    for (let round = 0; round < rounds; round++) {
      then.push(await trial.time(host, released));
      now.push(await trial.time(host, MUSTER));
    }
    for (const [index, title] of trial.rows.entries()) {
      const [before = 0, after = 0] = [then, now].map((runs) => median(runs.map((run) => run[index] ?? Number.NaN)));
      rows.push([title, figure(before), figure(after), against(before / after, trial.goal)]);
    }
  }
  return table("Beside the last release: microseconds", ["", "the last release", "now", "ratio"], rows);
}
