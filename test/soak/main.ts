/** The soak: a few lanes each run one job after another, until enough collectives and faults have been checked. */
import assert from "node:assert/strict";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { loadavg, tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { musterProcesses } from "../failures/processes.ts";
import { muster, until } from "../support/muster.ts";
import { MISSED } from "./caller-faults.ts";
import { preparePrograms } from "./callers.ts";
import { randomCollective, randomMessages } from "./collectives.ts";
import { FAULTS } from "./faults.ts";
import { Job } from "./jobs.ts";
import { messageRound } from "./messages.ts";
import { Random } from "./random.ts";
import { MIXES, tally } from "./worlds.ts";

const LANES = 4;
const MOST_SPLITS = 5;
const HANG_SECONDS = 120;
const SHORT_LIVENESS_SECONDS = 4;
/** The heap's ups and downs are within this; a leak of a kilobyte a call is not, in a long run. */
const MEMORY_GROWTH_MEBIBYTES = 16;

function readOptions() {
  const defaults = { seed: Date.now() % 1e6, collectives: 10_000, faults: 100, only: "" };
  const options = Object.fromEntries(Object.keys(defaults).map((name) => [name, { type: "string" }]));
  try {
    const given = Object.entries(parseArgs({ options }).values).map(([name, text]) => {
      if (name === "only") {
        if (FAULTS.some((fault) => new RegExp(text).test(fault.name))) return [name, text];
        throw new Error(`--only matches none of: ${FAULTS.map((fault) => fault.name).join(", ")}`);
      }
      if (!/^\d+$/.test(text)) throw new Error(`--${name} is ${JSON.stringify(text)}; expected a whole number`);
      return [name, Number(text)];
    });
    return { ...defaults, ...Object.fromEntries(given) };
  } catch (cause) {
    console.error(`${cause.message}\nusage: scripts/soak [--seed N] [--collectives N] [--faults N] [--only PATTERN]`);
    process.exit(2);
  }
}

const wanted = readOptions();
const root = mkdtempSync(join(tmpdir(), "muster-soak-"));
process.env.TEST_SCRATCH = root;
const done = { jobs: 0, collectives: 0, faults: 0 };
const faultCounts = new Map();
/** How many collectives had a caller of each kind, and how many had several kinds. */
const collectivesWith = { c: 0, python: 0, socket: 0, shell: 0, several: 0 };
let missed = 0;
const seconds = { kill: [], freeze: [] };
const memory = [];
const running = new Set();

const isFinished = () => done.collectives >= wanted.collectives && done.faults >= wanted.faults;

function unfinishedIn({ members = [] }) {
  const callsOf = ({ callers }) => callers?.programs.flatMap(({ unfinished }) => unfinished.slice(0, 3));
  return members.map((member) => `the programs of rank ${member.rank} are in: ${callsOf(member)}`).join("; ");
}

/** Names the step in any error of it. A step that does not end is an error too. */
async function step(job, what, promise) {
  const { promise: hang, reject } = Promise.withResolvers();
  const timer = setTimeout(
    () => reject(new Error(`no end after ${HANG_SECONDS} s; ${unfinishedIn(job)}`)),
    HANG_SECONDS * 1000,
  );
  try {
    return await Promise.race([promise, hang]);
  } catch (cause) {
    throw new Error(`${what} (${job}): ${cause.message.slice(0, 2000)}`);
  } finally {
    clearTimeout(timer);
  }
}

/** The calls are in any of the job's worlds. One of those may end here, which each rank frees when it is done. */
async function runBatch(random, job, count, mix) {
  const worlds = [job.world, ...job.splits];
  const ending = random.chance(0.1) ? job.splits.splice(random.below(job.splits.length), 1)[0] : undefined;
  job.world.useMix(mix);
  const calls = Array.from({ length: count }, () => {
    const world = random.chance(0.5) ? job.world : random.pick(worlds);
    return { world, call: randomCollective(random, world, 0.001, mix === MIXES.programs ? 0 : 0.15) };
  });
  const ring = random.chance(0.2) ? [{ world: job.world, call: randomMessages(random, job) }] : [];
  const runs = new Map(job.members.map((own) => [own, []]));
  for (const { world, call } of [...calls, ...ring]) {
    for (const member of world.members) runs.get(member.own).push(call.run(member));
  }
  const ends = [...runs].map(([own, all]) =>
    Promise.all(all).then(() => ending?.members.find((member) => member.own === own)?.free()),
  );
  await step(job, `a batch of ${count} collectives`, Promise.all(ends));
  for (const { call } of calls) {
    for (const kind of call.kinds) collectivesWith[kind]++;
    if (call.kinds.size > 1) collectivesWith.several++;
  }
  done.collectives += count;
}

function randomMix(random) {
  return random.chance(0.1) ? MIXES.withShell : MIXES.withSocket;
}

async function runCollectives(random, job) {
  const between = Math.min(2000, wanted.collectives / Math.max(wanted.faults, 1));
  const isAhead = done.collectives > between * (done.faults + 4) && done.faults < wanted.faults;
  for (let left = random.below(isAhead ? between / 4 : 2 * between + 2); left > 0; ) {
    const usual = random.chance(0.55) ? MIXES.programs : randomMix(random);
    const mix = collectivesWith.shell === 0 ? MIXES.withShell : usual;
    const count = Math.min(left, 1 + random.below(mix === MIXES.programs ? 400 : 32));
    await runBatch(random, job, count, mix);
    left -= count;
    const world = random.pick([job.world, ...job.splits]);
    if (world.size > 1 && random.chance(0.15)) await step(job, "messages", messageRound(random, world));
    if (job.splits.length < MOST_SPLITS && random.chance(0.08)) {
      job.splits.push(...(await step(job, "splitting", world.split(random, 1 + random.below(2)))));
    }
  }
}

/** Resolves to what is left of the job. */
async function runFault(random, job, allowed) {
  const isWanted = (fault) => new RegExp(wanted.only).test(fault.name);
  const choices = FAULTS.filter((fault) => isWanted(fault) && allowed(fault) && (fault.suits?.(job) ?? true));
  if (choices.length === 0) return "nothing";
  const fault = random.weighted(choices.map((each) => [each.weight, each]));
  const inSplit =
    fault.inSplit === "always" || (fault.inSplit && random.chance(fault.leaves === "agents" ? 0.85 : 0.3));
  job.world.useMix(randomMix(random));
  const [world] = inSplit ? await step(job, "splitting", job.world.split(random, 1)) : [job.world];
  const victim = random.pick(world.members);
  const what = `${fault.name}, rank ${victim.rank}${inSplit ? " of a split" : ""}`;
  const took = await step(job, what, fault.run(random, world, victim));
  if (took === MISSED) {
    missed++;
  } else {
    seconds[fault.bound]?.push({ took, what: `${fault.name}; ${job}; load ${loadavg()[0].toFixed(1)}` });
    faultCounts.set(fault.name, (faultCounts.get(fault.name) ?? 0) + 1);
    done.faults++;
  }
  if (!inSplit || fault.leaves === "nothing") return fault.leaves;
  await step(job, `freeing the world after ${what}`, world.free());
  return "world";
}

/** Agents that have left their worlds must be back to the descriptors that they had the first time. */
async function rejoin(job) {
  await step(job, "freeing the splits", Promise.all(job.splits.splice(0).map((world) => world.free())));
  await step(job, "closing", Promise.all(job.members.map(({ callers }) => callers.close(undefined))));
  await step(job, "leaving", job.all("leave"));
  for (const member of job.members) {
    member.fewest ??= member.agent.descriptors();
    await step(
      job,
      `the descriptors of rank ${member.rank} going back to ${member.fewest}`,
      until(() => member.agent.descriptors() <= member.fewest),
    );
  }
  await step(job, "joining again", job.all("join"));
}

/** A lasting job meets only the faults that its agents survive, so that slow leaks show. */
async function runJob(name, isLasting) {
  const random = new Random(`${wanted.seed} ${name}`);
  const liveness = random.chance(0.05) ? SHORT_LIVENESS_SECONDS : undefined;
  const job = new Job(random, isLasting ? { hosting: 1 } : { liveness });
  running.add(job);
  await step(job, "starting", job.start());
  while (!isFinished()) {
    await runCollectives(random, job);
    if (isLasting) memory.push(Math.max(...job.members.map(({ agent }) => agent.mebibytes())));
    if (done.faults >= wanted.faults) continue;
    const left = await runFault(random, job, (fault) => !isLasting || fault.leaves !== "nothing");
    if (left === "nothing" || (left === "agents" && job.hosting === 0)) break;
    if (left === "agents") await rejoin(job);
  }
  await step(job, "ending", job.end());
  running.delete(job);
  done.jobs++;
}

async function runLane(lane) {
  for (let index = 0; !isFinished(); index++) await runJob(`${lane} ${index}`, lane === 0);
}

async function checkLeftovers() {
  await step(
    "all jobs",
    "the end of every process",
    until(() => musterProcesses(root).length === 0),
  );
  rmSync(join(root, "programs"), { recursive: true });
  // What killed processes left is the next run's to sweep.
  const env = { MUSTER_RENDEZVOUS: join(root, "rendezvous") };
  assert.equal((await muster(["run", "-n", "2", "muster", "barrier"], { env })).status, 0);
  const files = readdirSync(root, { recursive: true }).filter((name) => name.includes("/"));
  assert.deepEqual(files, [], "files were left behind");
}

/** The least of the third quarter of the run and of the last: by then the compiler and the heap have settled. */
function memoryFloors() {
  const quarter = (index) => memory.slice((index * memory.length) / 4, ((index + 1) * memory.length) / 4);
  return memory.length < 80 ? undefined : [2, 3].map((index) => Math.round(Math.min(...quarter(index))));
}

function describeTimes(times) {
  const sorted = times.toSorted((a, b) => a.took - b.took);
  const at = (share) => `${sorted[Math.ceil(share * sorted.length) - 1].took.toFixed(2)} s`;
  return `of ${sorted.length}, median ${at(0.5)}, 99% ${at(0.99)}, worst ${at(1)} (${sorted.at(-1).what})`;
}

function report() {
  const elapsed = Math.round(performance.now() / 1000);
  console.log(`${done.collectives} collectives and ${done.faults} faults in ${done.jobs} jobs, in ${elapsed} s`);
  const listed = (counts) =>
    Object.entries(counts)
      .sort()
      .map(([name, count]) => `${count} ${name}`)
      .join(", ");
  for (const [name, count] of [...faultCounts].sort()) console.log(`  ${count} ${name}`);
  console.log(`  not counted: ${missed} that came before or after the call`);
  console.log(`collectives with callers of a kind: ${listed(collectivesWith)}`);
  console.log(`ranks' calls of collectives: ${listed(tally.collectives)}; ${tally.requests} were requests`);
  console.log(`messages received: ${listed(tally.messages)}`);
  console.log(`worlds from splits: ${tally.splits}`);
  if (seconds.kill.length > 0) console.log(`from a kill to the last rank's error: ${describeTimes(seconds.kill)}`);
  if (seconds.freeze.length > 0) {
    console.log(`from a freeze, with MUSTER_LIVENESS=${SHORT_LIVENESS_SECONDS}: ${describeTimes(seconds.freeze)}`);
  }
  const floors = memoryFloors();
  console.log(`a lasting agent's memory: ${floors ? `${floors.join(" MiB, then ")} MiB` : "too short a run to tell"}`);
}

console.log(`seed ${wanted.seed}`);
setInterval(() => console.log(`so far ${done.collectives} collectives and ${done.faults} faults`), 60_000);
const stopped = new Promise((_, reject) => {
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => reject(new Error(`stopped by ${signal}`)));
});
try {
  await preparePrograms(join(root, "programs"));
  await Promise.race([stopped, Promise.all(Array.from({ length: LANES }, (_, lane) => runLane(lane)))]);
  await checkLeftovers();
  const [earlier, later] = memoryFloors() ?? [0, 0];
  assert(later - earlier <= MEMORY_GROWTH_MEBIBYTES, "an agent's memory keeps growing");
  report();
  console.log("passed");
} catch (cause) {
  report();
  console.error(`FAILED: ${cause.message}`);
  process.exitCode = 1;
}
for (const job of running) job.kill();
rmSync(root, { recursive: true, force: true, maxRetries: 5 });
process.exit();
