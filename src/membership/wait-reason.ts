import { listOf, nameRanks } from "../util/wording.ts";
import { stillLinking } from "./blocked-links.ts";
import type { FormationPlan, WaitReason } from "./protocol.ts";

/** Words the ranks that have not joined. `detail` says what is known of why. */
export function notJoined(plan: FormationPlan, ranks: number[], detail = ""): WaitReason {
  if (ranks.length === 0) return stillLinking(plan.noun);
  const hosts = [...new Set(ranks.flatMap((rank) => plan.hostOf?.(rank) ?? []))];
  const where = hosts.length > 0 ? ` on ${listOf(hosts)}` : "";
  const advice = [plan.adviceOnMissing, ranks.length === plan.size - 1 && plan.advice].filter(Boolean).join("; ");
  const joined = `${ranks.length === 1 ? "has" : "have"} not joined through ${plan.store?.describe()}`;
  return { ranks, text: `${nameRanks(ranks, plan.noun)}${where}, which ${joined}${detail}`, advice };
}
