/**
 * The faults, each with what must follow from it. A fault's `leaves` says what is left of the job. One that is `inSplit`
 * may be given a world from a split, and must then leave the others alone.
 */
import assert from "node:assert/strict";
import { connect } from "../support/job.ts";
import { namedBarrier, randomArrays } from "./arrays.ts";
import { CALLER_FAULTS } from "./caller-faults.ts";
import { SocketCaller } from "./callers.ts";
import { randomCollective } from "./collectives.ts";
import { checkBlame, errorOf, moment, ranksNamed } from "./outcomes.ts";
import { MIXES } from "./worlds.ts";

function someCalls(random, world) {
  return Array.from({ length: 1 + random.below(4) }, () => randomCollective(random, world, 0.4));
}

/**
 * Strikes while calls are under way. Each must give the right result or name a culprit, and the barrier after them,
 * which no culprit calls, must fail. Resolves to the seconds from the blow until every rank has had an error.
 */
async function strike(random, world, culprits, blow, culpritsCall = random.chance(0.8)) {
  const calls = someCalls(random, world);
  const ranks = culprits.map(({ rank }) => rank);
  const struck = moment(random).then(async () => {
    const at = performance.now();
    await blow();
    return at;
  });
  const lastBarrier = namedBarrier(world, "last");
  const ends = world.members.map(async (member) => {
    const isCulprit = culprits.includes(member);
    // A command would start an agent in place of one that has been killed.
    if (isCulprit) member.callers.mix = MIXES.withSocket;
    if (isCulprit && !culpritsCall) return 0;
    const outcomes = calls.map((call) => errorOf(call.run(member)));
    const last = isCulprit ? undefined : errorOf(lastBarrier.run(member));
    if (isCulprit) {
      await Promise.all(outcomes);
      return 0;
    }
    const times = [...outcomes, last].map((outcome) => outcome.then((error) => (error ? performance.now() : Infinity)));
    const [errors, ...ended] = await Promise.all([Promise.all([...outcomes, last]), ...times]);
    for (const error of errors) if (error) checkBlame(error, "peer_lost", ranks);
    checkBlame(errors.at(-1), "peer_lost", ranks);
    return Math.min(...ended);
  });
  const [at, ...times] = await Promise.all([struck, ...ends]);
  return (Math.max(...times) - at) / 1000;
}

async function undisturbed(random, world, startOf) {
  const calls = someCalls(random, world);
  const runAll = (member) => Promise.all(calls.map((call) => call.run(member)));
  await Promise.all(world.members.map((member) => startOf(member, () => runAll(member))));
}

/** An agent reads a connection in order, so the answer to a later call shows that it has the earlier ones. */
function received(link) {
  return link.call("role");
}

export const FAULTS = [
  ...CALLER_FAULTS,
  {
    name: "killed agent",
    weight: 8,
    inSplit: true,
    leaves: "nothing",
    bound: "kill",
    run: (random, world, victim) => strike(random, world, [victim], () => victim.agent.signal()),
  },
  {
    name: "killed script",
    weight: 5,
    inSplit: true,
    leaves: "nothing",
    bound: "kill",
    run: (random, world, victim) => strike(random, world, [victim], () => victim.script.signal()),
  },
  {
    name: "killed launcher",
    weight: 16,
    leaves: "nothing",
    bound: "kill",
    suits: (job) => job.hosting === 2,
    run(random, world, { launcher }) {
      const culprits = world.members.filter((member) => member.launcher === launcher);
      return strike(random, world, culprits, () => launcher.signal());
    },
  },
  {
    name: "closed socket",
    weight: 16,
    inSplit: true,
    leaves: "agents",
    bound: "kill",
    async run(random, world, victim) {
      const link = await connect(victim.socket);
      const others = world.members.filter((member) => member !== victim);
      // The others wait for a message, so the victim's collective cannot end.
      const errors = others.map((member) => errorOf(member.call("recv", { from: victim.rank })));
      const caller = new SocketCaller(world.job.directory, link.call);
      const inTurn = (part) => caller.make({ ...part, world: world.name }).ended;
      const abandoned = errorOf(
        randomArrays(random, world, 0.3).run({ rank: victim.rank, inTurn }, { kind: "socket" }),
      );
      await received(link);
      const at = performance.now();
      link.close();
      for (const error of await Promise.all(errors)) checkBlame(error, "peer_lost", [victim.rank]);
      const seconds = (performance.now() - at) / 1000;
      await abandoned;
      for (const member of world.members) checkBlame(await errorOf(member.call("barrier")), "peer_lost", [victim.rank]);
      return seconds;
    },
  },
  {
    name: "frozen agent",
    weight: 200,
    inSplit: true,
    leaves: "nothing",
    bound: "freeze",
    suits: (job) => job.liveness !== undefined,
    run: (random, world, victim) => strike(random, world, [victim], () => victim.agent.signal("SIGSTOP"), false),
  },
  {
    name: "abort",
    weight: 5,
    leaves: "agents",
    run: (random, world, victim) => strike(random, world, [victim], () => victim.call("abort", { message: "enough" })),
  },
  {
    name: "mismatch",
    weight: 16,
    inSplit: true,
    leaves: "agents",
    async run(random, world, victim) {
      const common = randomCollective(random, world, 0.3);
      const odd = random.pick([
        () => namedBarrier(world, "odd").run(victim),
        () => randomArrays(random, world, 0.3).run(victim, { name: "odd" }),
        () => victim.call("allreduce", { value: { odd: 1 } }),
        () => victim.call("allreduce", { value: 1, op: "any" }),
      ]);
      const outcomes = world.members.map((member) => errorOf(member === victim ? odd() : common.run(member)));
      for (const error of await Promise.all(outcomes)) {
        checkBlame(error, "mismatch", [...world.members.keys()]);
        assert(
          (error.data.ranks ?? ranksNamed(error)).includes(victim.rank),
          `rank ${victim.rank} is the odd one, but: ${error.message}`,
        );
      }
    },
  },
  {
    name: "timeout",
    weight: 12,
    inSplit: true,
    leaves: "agents",
    async run(random, world, victim) {
      const [impatient, ...rest] = world.members.filter((member) => member !== victim);
      const late = [victim, ...rest.filter(() => random.chance(0.25))];
      const patient = rest.filter((member) => !late.includes(member));
      const outcomes = patient.map((member) => errorOf(member.call("barrier")));
      await Promise.all(patient.map(received));
      outcomes.push(errorOf(namedBarrier(world).run(impatient, { timeout: 0.02 })));
      const ranks = late.map(({ rank }) => rank).sort();
      for (const error of await Promise.all(outcomes)) {
        checkBlame(error, "timeout", ranks);
        if (error.data.ranks) assert.deepEqual(error.data.ranks, ranks, error.message);
      }
    },
  },
  {
    name: "killed after the last call",
    weight: 4,
    leaves: "nothing",
    run: (random, world) => undisturbed(random, world, (member, run) => run().then(() => member.agent.signal())),
  },
  {
    name: "paused agent",
    weight: 8,
    leaves: "world",
    async run(random, world, victim) {
      const milliseconds = random.magnitude(700);
      const pause = moment(random).then(async () => {
        victim.agent.signal("SIGSTOP");
        await Bun.sleep(milliseconds);
        victim.agent.signal("SIGCONT");
      });
      await Promise.all([pause, undisturbed(random, world, (_, run) => run())]);
    },
  },
  {
    name: "late rank",
    weight: 6,
    leaves: "world",
    run(random, world, victim) {
      const milliseconds = random.magnitude(700);
      return undisturbed(random, world, (member, run) =>
        member === victim ? Bun.sleep(milliseconds).then(run) : run(),
      );
    },
  },
];
