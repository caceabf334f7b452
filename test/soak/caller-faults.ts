/** Faults that strike a program or a command inside its call. One that came too early or late resolves to MISSED. */
import assert from "node:assert/strict";
import { namedBarrier, randomArrays, range } from "./arrays.ts";
import { messageRound } from "./messages.ts";
import { checkBlame, errorOf, moment } from "./outcomes.ts";
import { PROGRAMS } from "./worlds.ts";

export const MISSED = Symbol("missed");

/** Makes a member's call, and strikes a moment after it has begun. Resolves to the call's error. */
async function strikeInside(random, call, member, choices, blow) {
  const { promise, resolve: onMade } = Promise.withResolvers();
  const how = PROGRAMS.includes(choices.kind) ? random.pick(["announce", "start"]) : undefined;
  const struck = promise.then(async (made) => {
    await made.begun;
    await moment(random);
    await blow(made);
  });
  return (await Promise.all([errorOf(call.run(member, { how, onMade, ...choices })), struck]))[0];
}

/** Resolves once the rank's own agent shows it inside a collective of this world, or that has ended. */
async function seenInside(member, { ended }) {
  while (Bun.peek.status(ended) === "pending") {
    const { ranks } = await member.call("status");
    if (ranks[member.rank].doing) return;
    await Bun.sleep(10);
  }
}

/**
 * The victim's caller ends inside a large call. The others get the right result or blame it, and so does the barrier
 * after that. If one of them holds back until the blow, the victim cannot have finished.
 */
function endedInside(name, weight, kinds, blow) {
  async function run(random, world, victim) {
    const [call, after, kind] = [randomArrays(random, world, 0.8), namedBarrier(world, "after"), random.pick(kinds)];
    const others = world.members.filter((member) => member !== victim);
    const late = kind === "shell" || random.chance(0.5) ? random.pick(others) : undefined;
    const { promise: struck, resolve } = Promise.withResolvers();
    const ends = others.map(async (member) => {
      if (member === late) await struck;
      return [await errorOf(call.run(member)), await errorOf(after.run(member))];
    });
    const own = strikeInside(random, call, victim, { kind }, async (made) => {
      if (late) await seenInside(victim, made);
      await blow(victim, kind, made);
      resolve();
    }).then(async (error) => [error, await errorOf(after.run(victim))]);
    const [[ending, last], ...errors] = await Promise.all([own, ...ends]);
    assert(!ending || ["killed", "interrupted"].includes(ending.data?.kind), `the victim got: ${ending?.message}`);
    const all = [...errors.flat(), last];
    if (!last) {
      assert.deepEqual(all.filter(Boolean), [], "the victim's world goes on, but not the others'");
      return MISSED;
    }
    // A caller that ends just before its call leaves the rank a call behind.
    const wasEarly = ending && !late && last.data?.kind === "mismatch";
    const blame = wasEarly ? ["mismatch", range(world.size)] : ["peer_lost", [victim.rank]];
    for (const error of all) if (error) checkBlame(error, ...blame);
    for (const [, error] of errors) checkBlame(error, ...blame);
    return wasEarly ? MISSED : undefined;
  }
  return { name, weight, leaves: "agents", inSplit: true, run };
}

/** The victim's caller is disturbed inside a call, which must make no difference. */
function disturbedInside(name, weight, kinds, blow) {
  async function run(random, world, victim) {
    const [call, kind] = [randomArrays(random, world, 0.8), random.pick(kinds)];
    const others = world.members.filter((member) => member !== victim);
    let wasInside = false;
    const own = strikeInside(random, call, victim, { kind }, async ({ process, ended }) => {
      wasInside = Bun.peek.status(ended) === "pending";
      await blow(random, process);
    });
    const [error] = await Promise.all([own, ...others.map((member) => moment(random).then(() => call.run(member)))]);
    assert(!error, `the victim got: ${error?.message}`);
    return wasInside ? undefined : MISSED;
  }
  return { name, weight, leaves: "world", run };
}

/**
 * The others give up on a stopped caller and overwrite their buffers. When it goes on, it must not take what they hold
 * by then for a result.
 */
async function outwaited(random, world, victim) {
  const call = randomArrays(random, world, 0.9);
  const others = world.members.filter((member) => member !== victim);
  const impatient = random.pick(others);
  const timeout = (1 + random.magnitude(100)) / 1000;
  const { promise: begun, resolve } = Promise.withResolvers();
  const ends = Promise.all(
    others.map(async (member) => {
      if (member === impatient) await begun;
      return errorOf(call.run(member, member === impatient ? { timeout } : {}));
    }),
  );
  const own = strikeInside(random, call, victim, { kind: random.pick(PROGRAMS) }, async ({ process }) => {
    resolve();
    await moment(random);
    process.signal("SIGSTOP");
    // A rank that needs nothing more of the victim's may finish, and leave another waiting for it.
    await Promise.race([ends, Bun.sleep(400)]);
    process.signal("SIGCONT");
  });
  const errors = (await Promise.all([own, ends])).flat().filter(Boolean);
  for (const { data, message } of errors) {
    assert.equal(data?.kind, "timeout", message);
    assert(!data.ranks?.includes(impatient.rank), `rank ${impatient.rank} is blamed for its own timeout: ${message}`);
  }
  return errors.length > 0 ? undefined : MISSED;
}

/** A new program has the links of this world alone, and resets those. */
async function resetLinks(random, world, victim) {
  await victim.callers.kill("c");
  const first = randomArrays(random, world, 0.5);
  await Promise.all(world.members.map((member) => first.run(member, member === victim ? { kind: "c" } : {})));
  const [call, after] = [randomArrays(random, world, 0.8), namedBarrier(world, "after")];
  const reset = async ({ process }) => {
    process.signal("SIGUSR1");
    await victim.callers.of("c").audit();
  };
  const ends = world.members.map(async (member) => [
    await (member === victim ? strikeInside(random, call, victim, { kind: "c" }, reset) : errorOf(call.run(member))),
    await errorOf(after.run(member)),
  ]);
  const errors = (await Promise.all(ends)).flat().filter(Boolean);
  for (const error of errors) {
    checkBlame(error, "system", range(world.size));
    assert.match(error.message, new RegExp(`the link between.* rank ${victim.rank} .*broke`));
  }
  return errors.length > 0 ? undefined : MISSED;
}

function ofReceives(name, weight, disturbance) {
  const run = async (random, world) => ((await messageRound(random, world, disturbance)) > 0 ? undefined : MISSED);
  return { name, weight, leaves: "world", inSplit: true, run };
}

export const CALLER_FAULTS = [
  endedInside("killed program", 24, PROGRAMS, (victim, kind) => victim.callers.kill(kind)),
  endedInside("interrupted Python", 28, ["python"], (_, __, { process }) => process.signal("SIGINT")),
  endedInside("killed command", 5, ["shell"], (_, __, { process }) => process.signal()),
  endedInside("interrupted command", 5, ["shell"], (_, __, { process }) => process.signal("SIGINT")),
  disturbedInside("stopped caller", 22, [...PROGRAMS, ...PROGRAMS, "shell"], async (random, process) => {
    process.signal("SIGSTOP");
    await Bun.sleep(random.magnitude(700));
    process.signal("SIGCONT");
  }),
  disturbedInside("signals in C", 12, ["c"], async (random, process) => {
    for (let left = 10; left > 0; left--) await moment(random).then(() => process.signal("SIGINT"));
  }),
  { name: "timeout beside a stopped caller", weight: 32, leaves: "agents", inSplit: true, run: outwaited },
  {
    name: "reset links",
    weight: 24,
    leaves: "agents",
    inSplit: "always",
    suits: (job) => job.transports.includes("tcp"),
    run: resetLinks,
  },
  ofReceives("receives that time out", 16, "timeOut"),
  ofReceives("cancelled receives", 16, "cancel"),
  ofReceives("interrupted receives", 16, "interrupt"),
  ofReceives("stopped receivers", 8, "stop"),
  ofReceives("killed receivers", 18, "kill"),
];
