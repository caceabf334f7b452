/** The rules of a queue on top of the log, through the histories of test/membership/history.ts. */
import { itemLine } from "../../src/coordination/item-list.ts";
import { ReplicatedLog } from "../../src/coordination/log.ts";
import { SharedState } from "../../src/coordination/state.ts";
import { History, play } from "../membership/history.ts";

const ITEMS = 8;
const HOSTS = 3;
const RETRIES = 1;
const INDEXES = Array.from({ length: ITEMS }, (_, index) => index);

/** Item 2 fails everywhere, and item 5 on one host. */
function statusOf(index, rank) {
  return Number(index === 2 || (index === 5 && rank % HOSTS === 0));
}

/** It had succeeded, and then its output was lost. No time passes for the tasks that are lost while they run. */
function isRedone({ cause, seconds }) {
  return cause === "lost" && seconds > 0;
}

function firstSteps(rank) {
  const text = INDEXES.map((index) => itemLine({ index, occurrence: 1, json: `${index}` })).join("");
  const rules = { skipped: 0, retries: RETRIES, halts: false, log: "log" };
  const list = [
    { step: "list", text, count: ITEMS },
    { step: "start", at: 0, rules },
  ];
  const join = { step: "join", host: `${rank % HOSTS}`, root: 0, keepsOrder: true };
  return [join, ...(rank === 0 ? list : []), { step: "next", at: 0 }];
}

/** What one member's copy says must fit what the members really ran. Returns whether the queue has come to its end. */
function check({ queue, state, attempts }, members, history) {
  if (!queue?.isDrained || queue.failure || queue.unprinted.turns.size > 0) return false;
  for (const index of INDEXES) {
    const all = attempts().filter(({ item }) => item.index === index);
    const count = (isCounted) => all.filter(isCounted).length;
    const done = count(({ status }) => status === 0);
    const hasFailed =
      count((attempt) => attempt.cause && !isRedone(attempt)) === 2 ||
      count(({ status }) => status === 1) === RETRIES + 1;
    if (done !== Number(!hasFailed)) history.fail(`item ${index} is done ${done} times`);
    for (const { rank, ran } of members.filter(({ rank }) => !state.lost.has(rank))) {
      if (ran.filter((each) => each === index).length > count((attempt) => attempt.rank === rank))
        history.fail(`item ${index} ran again without a loss`);
    }
    for (const { rank, cause } of all) {
      if (cause ? !state.lost.has(rank) : !members[rank].ran.includes(index)) history.fail(`item ${index} did not run`);
    }
    const hosts = new Set(all.map(({ rank }) => rank % HOSTS));
    if (state.lost.size === 0 && members.length > 1 && hosts.size < all.length) history.fail("a retry kept its host");
    if (done && !members.some(({ printed }) => printed.includes(index))) history.fail(`item ${index} lacks its output`);
  }
  if (members.some(({ printed }) => `${printed}` !== `${printed.toSorted()}`)) history.fail("output is out of order");
  return true;
}

/** As the reporter does. Output can reach it only from a rank that is still there. */
function print({ queue, rank, printed, steps }) {
  if (queue?.reporter !== rank) return;
  for (const [index, { isOpen, attempts }] of queue.unprinted.turns) {
    if (printed.includes(index)) continue;
    if (isOpen || attempts.some((each) => each.output.keeper !== rank && !queue.present.has(each.rank))) return;
    printed.push(index);
    steps.push({ step: "mark", recorded: 0, printed: [index] });
  }
}

/** Every member asks for items until there are none. With `plant`, a test spoils each member's state. */
export function simulate(seed, plant) {
  const owners = [];
  const behaviour = {
    makeMachine(rank, size) {
      const own = { rank, state: new SharedState(size), steps: firstSteps(rank), ran: [], printed: [] };
      own.attempts = () => own.queue.unrecorded.entries;
      plant?.(own.state);
      owners.push(own);
      return new ReplicatedLog(rank, size);
    },
    call({ rank, state }) {
      const step = state === "running" && owners[rank].steps.shift();
      return step ? { type: "submit", operation: { type: "queue", queue: 0, ...step } } : { type: "tick" };
    },
    perform({ rank }, action) {
      if (action.type !== "apply") return;
      const own = owners[rank];
      own.state.apply(action.batch, ({ type, queue, task, rank: given }) => {
        if (type === "queue") own.queue = queue;
        if (!task || given !== rank) return;
        own.ran.push(task.item.index);
        const output = { bytes: 1, keeper: queue.reporter };
        const result = { ticket: task.ticket, status: statusOf(task.item.index, rank), seconds: 1, output };
        own.steps.push({ step: "next", at: 0, result });
      });
      print(own);
    },
    hasGoneOn: ({ machine }) => machine.committed > 0 && machine.losses.size > 0 && !machine.isWaiting,
  };
  const history = new History(seed, behaviour, true);
  const { due } = play(history);
  const hasWork = ({ rank, machine }) => owners[rank].steps.length > 0 || machine.isWaiting;
  for (let round = 0; round < 4 * ITEMS && due.some(hasWork); round++) history.settle();
  const ends = history.members.map(({ rank, machine }) => !machine.isWaiting && check(owners[rank], owners, history));
  for (const { rank } of due) {
    const { queue } = owners[rank];
    if (!ends[rank] && !(queue?.failure && !queue.rules))
      history.fail("the queue stands still, though the rule allows it");
  }
  const ended = owners.find(({ rank }) => ends[rank]);
  const attempts = ended?.attempts() ?? [];
  return {
    hasEnded: !!ended,
    hasLostTask: attempts.some(({ cause }) => cause),
    hasLostOutput: attempts.some(isRedone),
  };
}

export function simulateQueues(count, plant) {
  const outcomes = Array.from({ length: count }, (_, seed) => simulate(seed, plant));
  const tally = (name) => outcomes.filter((outcome) => outcome[name]).length;
  return { ended: tally("hasEnded"), lostTasks: tally("hasLostTask"), lostOutputs: tally("hasLostOutput") };
}
