/** Puts alike ranks together, so that a world of any size takes a few lines and the odd ones stand out. */
import { formatSeconds } from "../util/wording.ts";
import type { RankStatus, WorldStatus } from "./report.ts";

/** What needs attention comes first. */
const STATES = ["gone", "silent", "late", "waiting", "working"] as const;
export type State = (typeof STATES)[number];

const MOST_GROUPS = 12;
/** Where there are too many kinds, so many of each state's largest keep a line of their own. */
const KEPT_KINDS = 2;

export interface RankGroup {
  state: State;
  ranks: number[];
  hosts: string[];
  /** How many collectives they have begun. */
  calls: string;
  activity: string;
}

function spread(values: number[], format: (value: number) => string, joint: string): string {
  const sorted = values.toSorted((a, b) => a - b);
  const ends = [...sorted.slice(0, 1), ...sorted.slice(-1)];
  return [...new Set(ends.map(format))].join(joint);
}

function callOf({ doing, last }: RankStatus, world: string): string {
  const call = doing ?? last;
  if (!call) return "no call yet";
  return `${doing ? "in" : "last called"} ${call.description}${call.world === world ? "" : ` (world ${call.world})`}`;
}

/** `recv from rank 5` is like `recv from rank 6`. */
function withoutNumbers(text: string): string {
  return text.replace(/\b\d+\b/g, "N");
}

function activityOf(state: State, alike: RankStatus[], world: string): string {
  if (state === "gone") return "died or left";
  if (state === "silent") return "no answer: stopped, overloaded or cut off";
  const calls = [...new Set(alike.map((each) => callOf(each, world)))];
  const kinds = calls.length === 1 ? calls : [...new Set(calls.map(withoutNumbers))];
  if (kinds.length > 1) return `${calls.length} different calls; --json lists them`;
  const seconds = alike.flatMap(({ doing, last }) => (doing ?? last)?.seconds ?? []);
  const time = spread(seconds, (value) => formatSeconds(Number(value.toFixed(value < 1 ? 1 : 0))), " to ");
  return `${kinds[0]}${alike[0]?.doing ? ` for ${time}` : time && `, ${time} ago`}`;
}

export function groupRanks({ world, ranks, late }: WorldStatus): RankGroup[] {
  const isLate = new Set(late);
  const stateOf = ({ rank, unreached, doing }: RankStatus): State =>
    unreached ?? (isLate.has(rank) ? "late" : doing ? "waiting" : "working");
  const byState = Map.groupBy(ranks, stateOf);
  const split = (key: (each: RankStatus) => string): RankStatus[][][] =>
    STATES.map((state) => [...Map.groupBy(byState.get(state) ?? [], key).values()]);
  const fits = (kinds: RankStatus[][][]): boolean => kinds.flat().length <= MOST_GROUPS;

  let kinds = split((each) => `${each.calls} ${callOf(each, world)}`);
  if (!fits(kinds)) kinds = split((each) => withoutNumbers(callOf(each, world)));
  if (!fits(kinds)) {
    kinds = kinds.map((ofState) => {
      const largest = ofState.toSorted((a, b) => b.length - a.length);
      return [...largest.slice(0, KEPT_KINDS), largest.slice(KEPT_KINDS).flat()].filter(({ length }) => length > 0);
    });
  }
  return STATES.flatMap((state, index) =>
    (kinds[index] ?? []).map((alike) => ({
      state,
      ranks: alike.map(({ rank }) => rank),
      hosts: [...new Set(alike.map(({ host }) => host))],
      calls: spread(
        alike.flatMap(({ calls }) => calls ?? []),
        String,
        "-",
      ),
      activity: activityOf(state, alike, world),
    })),
  );
}
