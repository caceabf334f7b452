/** The rules of regroup, through the histories of history.ts. */
import { Regroup } from "../../src/membership/regroup.ts";
import { History, play } from "./history.ts";

/** Returns what became of the world, and throws if a rule was broken. */
export function simulate(seed, { quorumRule, tellsExcluded = true } = {}) {
  const decisions = new Set();
  const behaviour = {
    makeMachine: (rank, size) => new Regroup(rank, size, { quorumRule }),
    call: ({ rank }) => ({ type: "call", seat: 100 + rank }),
    perform: (_, { type, entries }) => type === "decide" && decisions.add(JSON.stringify(entries)),
    hasGoneOn: ({ machine }) => machine.decision,
  };
  const history = new History(seed, behaviour, tellsExcluded);
  const { scenario, due } = play(history);
  const worlds = [...decisions];
  if (worlds.length > 1) history.fail(`two worlds from one: ${worlds.join(" and ")}`);
  const entries = worlds[0] ? JSON.parse(worlds[0]) : [];
  if (entries.some(([rank, seat], index) => seat !== 100 + rank || rank <= entries[index - 1]?.[0]))
    history.fail(`a wrong world: ${worlds[0]}`);
  if (due.some(({ machine }) => !machine.decision)) history.fail("no world, though the rule allows one");
  if (scenario === 0 && due.some(({ machine }) => machine.isLeftOut)) history.fail("a living member was left out");
  return { size: history.size, formed: worlds.length === 1 };
}

/** Counts the histories by what came of them. */
export function simulateMany(count, options) {
  const tally = { formed: 0, unformed: 0, largest: 0 };
  for (let seed = 0; seed < count; seed++) {
    const { size, formed } = simulate(seed, options);
    tally[formed ? "formed" : "unformed"]++;
    tally.largest = Math.max(tally.largest, size);
  }
  return tally;
}
