/** The faults, each with what must follow from it. A fault's `leaves` says what is left of the job. */
import assert from "node:assert/strict";
import { connect } from "../support/job.ts";
import { randomCollective } from "./collectives.ts";

/** Resolves to muster's error, if there is one. A wrong result is never an acceptable outcome. */
function errorOf(promise) {
  return promise.then(
    () => undefined,
    (cause) => {
      if (cause instanceof assert.AssertionError) throw cause;
      return cause;
    },
  );
}

function checkBlame(error, kind, culprits) {
  assert(error, `a call succeeded that should have failed as ${kind}`);
  const { message, data } = error;
  const isRight = data?.kind === kind && data.ranks.length > 0 && data.ranks.every((rank) => culprits.includes(rank));
  assert(
    isRight,
    `expected ${kind} of rank ${culprits.join(" or ")}, but got ${data?.kind} ${data?.ranks}: ${message}`,
  );
  assert(
    new RegExp(`rank ${data.ranks[0]}\\b`).test(message),
    `the message does not name rank ${data.ranks[0]}: ${message}`,
  );
}

/** Up to a few milliseconds, which is about as long as a few calls take. */
async function moment(random) {
  if (random.chance(0.7)) await Bun.sleep(random.magnitude(8));
}

function someCalls(random, job) {
  return Array.from({ length: 1 + random.below(4) }, () => randomCollective(random, job, 0.4));
}

/**
 * Strikes while calls are under way. Each must give the right result or name a culprit, and the barrier after them,
 * which no culprit calls, must fail. Resolves to the seconds from the blow to the last rank's error.
 */
async function strike(random, job, culprits, blow, culpritsCall = random.chance(0.8)) {
  const calls = someCalls(random, job);
  const ranks = culprits.map(({ rank }) => rank);
  const ends = job.members.map(async (member) => {
    const isCulprit = culprits.includes(member);
    if (isCulprit && !culpritsCall) return 0;
    const outcomes = calls.map((call) => errorOf(call.run(member)));
    const last = isCulprit ? undefined : errorOf(member.call("barrier", { name: "last" }));
    const errors = await Promise.all([...outcomes, last]);
    if (isCulprit) return 0;
    for (const error of errors) if (error) checkBlame(error, "peer_lost", ranks);
    checkBlame(errors.at(-1), "peer_lost", ranks);
    return performance.now();
  });
  const struck = moment(random).then(async () => {
    const at = performance.now();
    await blow();
    return at;
  });
  const [at, ...times] = await Promise.all([struck, ...ends]);
  return (Math.max(...times) - at) / 1000;
}

async function undisturbed(random, job, startOf) {
  const calls = someCalls(random, job);
  const runAll = (member) => Promise.all(calls.map((call) => call.run(member)));
  await Promise.all(job.members.map((member) => startOf(member, () => runAll(member))));
}

/** An agent reads a connection in order, so the answer to a later call shows that it has the earlier ones. */
function received(link) {
  return link.call("role");
}

export const FAULTS = [
  {
    name: "killed agent",
    weight: 12,
    leaves: "nothing",
    bound: "kill",
    run: (random, job, victim) => strike(random, job, [victim], () => victim.agent.signal()),
  },
  {
    name: "killed script",
    weight: 8,
    leaves: "nothing",
    bound: "kill",
    run: (random, job, victim) => strike(random, job, [victim], () => victim.script.signal()),
  },
  {
    name: "killed launcher",
    weight: 25,
    leaves: "nothing",
    bound: "kill",
    suits: (job) => job.hosting === 2,
    run(random, job, { launcher }) {
      const culprits = job.members.filter((member) => member.launcher === launcher);
      return strike(random, job, culprits, () => launcher.signal());
    },
  },
  {
    name: "killed caller",
    weight: 10,
    leaves: "agents",
    bound: "kill",
    async run(random, job, victim) {
      const link = await connect(victim.socket);
      const others = job.members.filter((member) => member !== victim);
      // The others wait for a message, so the victim's collective cannot end.
      const errors = others.map((member) => errorOf(member.call("recv", { from: victim.rank })));
      const abandoned = errorOf(randomCollective(random, job, 0.3).run({ rank: victim.rank, call: link.call }));
      await received(link);
      const at = performance.now();
      link.close();
      for (const error of await Promise.all(errors)) checkBlame(error, "peer_lost", [victim.rank]);
      const seconds = (performance.now() - at) / 1000;
      await abandoned;
      for (const member of job.members) checkBlame(await errorOf(member.call("barrier")), "peer_lost", [victim.rank]);
      return seconds;
    },
  },
  {
    name: "frozen agent",
    weight: 200,
    leaves: "nothing",
    bound: "freeze",
    suits: (job) => job.liveness !== undefined,
    run: (random, job, victim) => strike(random, job, [victim], () => victim.agent.signal("SIGSTOP"), false),
  },
  {
    name: "abort",
    weight: 6,
    leaves: "agents",
    run: (random, job, victim) => strike(random, job, [victim], () => victim.call("abort", { message: "enough" })),
  },
  {
    name: "mismatch",
    weight: 8,
    leaves: "agents",
    async run(random, job, victim) {
      const common = randomCollective(random, job, 0.3);
      const odd = random.pick([
        ["barrier", { name: "odd" }],
        ["allreduce", { value: { odd: 1 } }],
        ["allreduce", { value: 1, op: "any" }],
      ]);
      const outcomes = job.members.map((member) =>
        errorOf(member === victim ? member.call(...odd) : common.run(member)),
      );
      for (const error of await Promise.all(outcomes)) {
        checkBlame(error, "mismatch", [...job.members.keys()]);
        assert(error.data.ranks.includes(victim.rank), `rank ${victim.rank} is the odd one, but: ${error.message}`);
      }
    },
  },
  {
    name: "timeout",
    weight: 8,
    leaves: "agents",
    async run(random, job, victim) {
      const [impatient, ...rest] = job.members.filter((member) => member !== victim);
      const late = [victim, ...rest.filter(() => random.chance(0.25))];
      const patient = rest.filter((member) => !late.includes(member));
      const outcomes = patient.map((member) => errorOf(member.call("barrier")));
      await Promise.all(patient.map(received));
      outcomes.push(errorOf(impatient.call("barrier", { timeout: 0.02 })));
      const ranks = late.map(({ rank }) => rank).sort();
      for (const error of await Promise.all(outcomes)) {
        checkBlame(error, "timeout", ranks);
        assert.deepEqual(error.data.ranks, ranks, error.message);
      }
    },
  },
  {
    name: "killed after the last call",
    weight: 6,
    leaves: "nothing",
    run: (random, job) => undisturbed(random, job, (member, run) => run().then(() => member.agent.signal())),
  },
  {
    name: "paused agent",
    weight: 8,
    leaves: "world",
    async run(random, job, victim) {
      const milliseconds = random.magnitude(700);
      const pause = moment(random).then(async () => {
        victim.agent.signal("SIGSTOP");
        await Bun.sleep(milliseconds);
        victim.agent.signal("SIGCONT");
      });
      await Promise.all([pause, undisturbed(random, job, (_, run) => run())]);
    },
  },
  {
    name: "late rank",
    weight: 6,
    leaves: "world",
    run(random, job, victim) {
      const milliseconds = random.magnitude(700);
      return undisturbed(random, job, (member, run) => (member === victim ? Bun.sleep(milliseconds).then(run) : run()));
    },
  },
];
