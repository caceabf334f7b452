import type { RankState } from "../../group/survey.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";

export interface WorldStatus {
  world: string;
  state: "unused" | "forming" | "formed" | "failed";
  /** Of a failed world. */
  cause?: string;
  /** While it forms. */
  missing?: number[];
  waitingFor?: string;
  ranks: (RankState & { host: string })[];
}

/** Looks on without taking part: it starts no world, and waits for no rank's script. */
export async function status({ world }: Request): Promise<Outcome> {
  const { formed } = world;
  const cause = (world.failure ?? formed?.group.heardFailure)?.message;
  const state = cause ? "failed" : formed ? "formed" : world.isStarted ? "forming" : "unused";
  const absence = state === "forming" ? await world.absence() : undefined;
  const states = (await formed?.survey.all()) ?? [];
  const ranks = states.map((each) => ({ ...each, host: formed?.group.table.cards[each.rank]?.host ?? "" }));
  const report: WorldStatus = {
    world: world.name,
    state,
    cause,
    missing: absence?.ranks,
    waitingFor: absence?.text,
    ranks,
  };
  return jsonOutcome(report, `${JSON.stringify(report)}\n`);
}
