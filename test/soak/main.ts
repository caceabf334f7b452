/** The soak: a few lanes each run one job after another, until enough collectives and faults have been checked. */
import assert from "node:assert/strict";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { loadavg, tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { musterProcesses } from "../failures/processes.ts";
import { muster, until } from "../support/muster.ts";
import { randomCollective, randomMessages } from "./collectives.ts";
import { FAULTS } from "./faults.ts";
import { Job } from "./jobs.ts";
import { Random } from "./random.ts";

const LANES = 3;
const HANG_SECONDS = 120;
const SHORT_LIVENESS_SECONDS = 4;
/** The heap's ups and downs are within this; a leak of a kilobyte a call is not, in a long run. */
const MEMORY_GROWTH_MEBIBYTES = 16;

function readOptions() {
  const defaults = { seed: Date.now() % 1e6, collectives: 10_000, faults: 100 };
  const options = Object.fromEntries(Object.keys(defaults).map((name) => [name, { type: "string" }]));
  try {
    const given = Object.entries(parseArgs({ options }).values).map(([name, text]) => {
      if (!/^\d+$/.test(text)) throw new Error(`--${name} is ${JSON.stringify(text)}; expected a whole number`);
      return [name, Number(text)];
    });
    return { ...defaults, ...Object.fromEntries(given) };
  } catch (cause) {
    console.error(`${cause.message}\nusage: scripts/soak [--seed N] [--collectives N] [--faults N]`);
    process.exit(2);
  }
}

const wanted = readOptions();
const root = mkdtempSync(join(tmpdir(), "muster-soak-"));
process.env.TEST_SCRATCH = root;
const done = { jobs: 0, collectives: 0, faults: 0 };
const faultCounts = new Map();
const seconds = { kill: [], freeze: [] };
const memory = [];
const running = new Set();

const isFinished = () => done.collectives >= wanted.collectives && done.faults >= wanted.faults;

/** Names the step in any error of it. A step that does not end is an error too. */
async function step(job, what, promise) {
  const { promise: hang, reject } = Promise.withResolvers();
  const timer = setTimeout(() => reject(new Error(`no end after ${HANG_SECONDS} s`)), HANG_SECONDS * 1000);
  try {
    return await Promise.race([promise, hang]);
  } catch (cause) {
    throw new Error(`${what} (${job}): ${cause.message.slice(0, 2000)}`);
  } finally {
    clearTimeout(timer);
  }
}

async function runCollectives(random, job) {
  const between = Math.min(2000, wanted.collectives / Math.max(wanted.faults, 1));
  for (let left = random.below(2 * between + 2); left > 0; ) {
    const calls = Array.from({ length: Math.min(left, 1 + random.below(8)) }, () => randomCollective(random, job));
    const all = random.chance(0.2) ? [...calls, randomMessages(random, job)] : calls;
    const runs = job.members.flatMap((member) => all.map((call) => call.run(member)));
    await step(job, all.map(({ what }) => what).join(", "), Promise.all(runs));
    left -= calls.length;
    done.collectives += calls.length;
  }
}

async function runFault(random, job, allowed) {
  const choices = FAULTS.filter((fault) => allowed(fault) && (fault.suits?.(job) ?? true));
  const fault = random.weighted(choices.map((each) => [each.weight, each]));
  const victim = random.pick(job.members);
  const took = await step(job, `${fault.name}, rank ${victim.rank}`, fault.run(random, job, victim));
  seconds[fault.bound]?.push({ took, what: `${fault.name}; ${job}; load ${loadavg()[0].toFixed(1)}` });
  faultCounts.set(fault.name, (faultCounts.get(fault.name) ?? 0) + 1);
  done.faults++;
  return fault.leaves;
}

/** Agents that have left their worlds must be back to the descriptors that they had the first time. */
async function rejoin(job) {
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
  for (const [name, count] of [...faultCounts].sort()) console.log(`  ${count} ${name}`);
  if (seconds.kill.length > 0) console.log(`from a kill to the last rank's error: ${describeTimes(seconds.kill)}`);
  if (seconds.freeze.length > 0) {
    console.log(`from a freeze, with MUSTER_LIVENESS=${SHORT_LIVENESS_SECONDS}: ${describeTimes(seconds.freeze)}`);
  }
  const floors = memoryFloors();
  console.log(`a lasting agent's memory: ${floors ? `${floors.join(" MiB, then ")} MiB` : "too short a run to tell"}`);
}

console.log(`seed ${wanted.seed}`);
setInterval(() => console.log(`so far ${done.collectives} collectives and ${done.faults} faults`), 60_000);
try {
  await Promise.all(Array.from({ length: LANES }, (_, lane) => runLane(lane)));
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
