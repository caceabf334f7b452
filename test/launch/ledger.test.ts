import { expect, test } from "bun:test";
import { type JobEvent, Ledger } from "../../src/launch/ledger.ts";

/**
 * Applies one exchange for each item, on a job with a rank on each of three launchers. An event is a rank, the number of
 * its start if that is not 0, and what happened: `1 fails`, `1.2 joins`. Gives the decisions, and the status once it is over.
 */
function decide(replacements: number, ...exchanges: string[]): string {
  const ranks = [0, 1, 2].map((rank) => ({ seat: { role: "worker" as const, rank }, launcher: rank, awaited: true }));
  const ledger = new Ledger(ranks, replacements);
  let at = 0;
  const parse = (text: string): JobEvent => {
    const [who = "", what = ""] = text.split(" ");
    const [rank = 0, start = 0] = who.split(".").map(Number);
    const common = { seat: { role: "worker" as const, rank }, start, launcher: rank, at: at++ };
    const events: Record<string, JobEvent> = {
      fails: { ...common, type: "ended", outcome: { account: text, status: 10 + rank } },
      "cannot-start": { ...common, type: "ended", outcome: { account: text, status: 127, final: true } },
      succeeds: { ...common, type: "ended", outcome: "succeeded" },
      goes: { ...common, type: "ended", outcome: "dismissed" },
      joins: { ...common, type: "joined" },
      freezes: { ...common, type: "frozen", account: text },
      wakes: { ...common, type: "woken" },
      signalled: { ...common, type: "signalled", cause: { account: text, status: 143 } },
      lost: { ...common, type: "lost", cause: { account: text, status: 4 }, hasEnded: true },
      "cut-off": { ...common, type: "lost", cause: { account: text, status: 4 }, hasEnded: false, isCutOff: true },
    };
    return events[what] as JobEvent;
  };
  const actions = exchanges.flatMap((exchange) => ledger.apply(exchange.split(", ").map(parse)));
  const decisions = actions.flatMap((action) => ("seat" in action ? `${action.type} ${action.seat.rank}` : []));
  return [...decisions, ledger.isOver ? `status ${ledger.verdict?.status ?? 0}` : "running"].join(", ");
}

test.each([
  [0, ["1 fails", "2 fails", "0 succeeds"], "status 0"],
  [0, ["1 fails", "0 succeeds", "2 fails"], "status 11"],
  [0, ["0 succeeds", "1 succeeds", "2 lost"], "status 4"],
  [0, ["2 succeeds", "0 succeeds, 1 succeeds", "2 lost"], "status 0"],
  [0, ["2 signalled", "0 succeeds, 1 succeeds", "2 lost"], "status 0"],
  [1, ["1 fails, 2 fails"], "replace 1, running"],
  [2, ["1 fails", "1 fails"], "replace 1, running"],
  [1, ["1 cannot-start"], "running"],
  [1, ["1 fails, 1 signalled"], "running"],
  [1, ["2 cut-off", "1 fails"], "running"],
  [1, ["0 lost", "1 fails"], "replace 1, running"],
  [1, ["0 succeeds, 2 succeeds", "1 fails"], "status 11"],
  [3, ["0 fails, 1 fails, 2 fails"], "replace 0, replace 1, replace 2, running"],
  [1, ["1 fails", "0 succeeds, 2 succeeds", "1.1 goes"], "replace 1, dismiss 1, status 0"],
  [1, ["1 fails", "0 succeeds, 2 succeeds, 1.1 joins"], "replace 1, running"],
  [2, ["1 fails, 2 fails", "0 succeeds"], "replace 1, replace 2, dismiss 1, dismiss 2, running"],
  [2, ["1 fails, 2 fails", "0 succeeds, 2.1 joins"], "replace 1, replace 2, running"],
  [0, ["1 freezes", "0 succeeds"], "running"],
  [0, ["1 freezes", "0 succeeds", "2 fails"], "kill 1, running"],
  [0, ["0 succeeds", "1 freezes, 2 freezes"], "kill 1, kill 2, running"],
  [0, ["0 freezes, 1 freezes, 2 freezes"], "running"],
  [0, ["1 freezes", "0 succeeds", "1 wakes", "2 succeeds"], "running"],
  [1, ["1 freezes", "1 fails", "0 succeeds, 2 succeeds, 1.1 joins"], "replace 1, running"],
  [1, ["1 freezes", "2 fails", "0 succeeds"], "replace 2, kill 1, running"],
])("with %d replacements, after %j: %s", (replacements, exchanges, expected) => {
  expect(decide(replacements, ...exchanges)).toBe(expected);
});
