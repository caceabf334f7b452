/** The rules of the log and of the state that it orders, through the histories of test/membership/history.ts. */
import { ReplicatedLog } from "../../src/coordination/log.ts";
import { SharedState } from "../../src/coordination/state.ts";
import { History, play } from "../membership/history.ts";

const OPERATIONS_EACH = 3;

/** Each member takes tickets from one counter. Returns how many were confirmed, and throws if a rule was broken. */
export function simulate(seed, { quorumRule, tellsExcluded = true } = {}) {
  const committed = [];
  const tickets = new Set();
  const own = (member) => {
    member.own ??= {
      state: new SharedState(member.machine.size),
      batches: [],
      checked: 0,
      results: [],
      submitted: 0,
      confirmed: 0,
    };
    return member.own;
  };
  const confirm = (member, index, history) => {
    const { batches, results } = own(member);
    if (index > batches.length) history.fail(`rank ${member.rank} lacks a batch that is committed`);
    for (; own(member).checked < index; own(member).checked++) {
      const place = own(member).checked;
      committed[place] ??= batches[place];
      if (committed[place] !== batches[place]) history.fail(`two logs from one, at batch ${place + 1}`);
    }
    for (const { serial, result } of results.splice(0)) {
      if (serial !== ++own(member).confirmed) history.fail(`rank ${member.rank}'s operations are out of order`);
      if (tickets.has(result.value)) history.fail("a ticket was given twice");
      tickets.add(result.value);
    }
  };
  const behaviour = {
    makeMachine: (rank, size) => new ReplicatedLog(rank, size, quorumRule),
    call(member) {
      if (member.state !== "running" || own(member).submitted === OPERATIONS_EACH) return { type: "tick" };
      own(member).submitted++;
      return { type: "submit", operation: { type: "add", key: "tickets", amount: "1" } };
    },
    perform(member, action, history) {
      if (action.type === "commit") confirm(member, action.index, history);
      if (action.type !== "apply") return;
      own(member).batches.push(action.batch);
      own(member).state.apply(action.batch, (effect) => {
        if (effect.type === "result" && effect.rank === member.rank) own(member).results.push(effect);
      });
    },
    hasGoneOn: ({ machine }) => machine.committed > 0 && machine.losses.size > 0 && !machine.isWaiting,
  };
  const history = new History(seed, behaviour, tellsExcluded);
  const { due } = play(history);
  if (due.some((member) => own(member).confirmed < own(member).submitted))
    history.fail("an operation is not confirmed, though the rule allows it");
  return { size: history.size, confirmed: tickets.size };
}

export function simulateMany(count, options) {
  const tally = { confirmed: 0, largest: 0 };
  for (let seed = 0; seed < count; seed++) {
    const { size, confirmed } = simulate(seed, options);
    tally.confirmed += confirmed;
    tally.largest = Math.max(tally.largest, size);
  }
  return tally;
}
