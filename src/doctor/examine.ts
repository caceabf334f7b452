/**
 * The doctor's round. It meets the other ranks in a world of its own, made in this process and under another job's
 * name, so that neither its failure nor its calls touch the job's agents.
 */
import { Worlds } from "../agent/worlds.ts";
import { awaitFormed, type Call, nextCollective } from "../comm/calls.ts";
import { procedure } from "../comm/describe.ts";
import { readSettings, type Settings } from "../comm/settings.ts";
import { allgatherJson, BARRIER_STEP } from "../comm/values.ts";
import type { World } from "../comm/world.ts";
import { resolveRole } from "../identity/role.ts";
import type { Role, RoleWorld, SplitName, WorldName } from "../identity/types.ts";
import { isSplitName } from "../identity/world-names.ts";
import { ownWorld, seatIn } from "../identity/worlds.ts";
import { ERRNO, SystemCallError } from "../native/errno.ts";
import { chooseLocation } from "../store/choose-location.ts";
import type { StoreLocation } from "../store/location.ts";
import { toMusterError } from "../util/errors.ts";
import type { Environment, Flags } from "../util/parse.ts";
import { countOf } from "../util/wording.ts";
import { CHECKS, type Check, type Finding, ok, problemFrom, type Verdict } from "./finding.ts";
import { checkAddresses, checkLimits, checkMemory } from "./host.ts";
import { checkIdentity } from "./identity.ts";
import { checkReach, OPEN_FIREWALL, triesAllPairs } from "./reach.ts";
import { checkRendezvous } from "./rendezvous.ts";
import { checkSecurity } from "./security.ts";

/** What the calls after forming may take beyond the timeout: they wait for the slowest rank's tries. */
const TRYING_SECONDS = 5;
/** A link that forming needs is given up on after this long, so a firewall is named before the wait runs out. */
const LIVENESS_SECONDS = 4;
/** After a failure, ranks that are still making their links hear of it from this one, and would blame it if it had gone. */
const LINGER_MILLISECONDS = 2000;
const CORRECT_IT = "correct or unset what the message names";

export interface Examination {
  env: Environment;
  flags: Flags;
  world: WorldName | SplitName | undefined;
  /** How long to wait for the other ranks; undefined for not meeting them. */
  seconds: number | undefined;
  /** Called once, except on the ranks that leave the telling to rank 0. */
  tell(findings: Finding[]): void;
}

interface Situation {
  role: Role;
  settings: Settings;
  world: RoleWorld;
}

class Notes {
  readonly findings: Finding[] = [];

  add(check: Check, verdicts: Verdict[]): void {
    this.findings.push(...verdicts.map((verdict) => ({ check, ...verdict })));
  }

  /** Resolves to undefined, with a problem noted, if `work` fails. */
  async try<Result>(check: Check, work: () => Promise<Result> | Result, fix = CORRECT_IT): Promise<Result | undefined> {
    try {
      return await work();
    } catch (cause) {
      this.add(check, [problemFrom(cause, fix)]);
      return undefined;
    }
  }
}

/** Resolves to what it takes to meet the others, if there are any and nothing rules it out. */
async function examineNode(notes: Notes, { env, flags, world: named }: Examination): Promise<Situation | undefined> {
  const role = await notes.try("identity", () => resolveRole(env, flags));
  if (role) notes.add("identity", checkIdentity(role, env));
  const settings = await notes.try("addresses", () => readSettings(env, flags));
  if (role && settings)
    await notes.try("addresses", () => notes.add("addresses", checkAddresses(role, settings, env, flags)));
  if (settings) notes.add("memory", checkMemory(settings));
  if (role) notes.add("limits", checkLimits(role, env));
  if (!role || role.undescribedPeers || (role.role !== "worker" && role.role !== "server")) return undefined;

  // These form through their role's world.
  const world =
    named === undefined || named === "node" || named === "leaders" || isSplitName(named) ? ownWorld(role) : named;
  const location = await notes.try("rendezvous", () => chooseLocation(role, world, env, flags));
  if (!location) return undefined;
  if (seatIn(role, world).size === 1 && !(location.kind === "http" && location.paddle)) {
    notes.add("rendezvous", [ok("none is needed for one rank")]);
    return undefined;
  }
  notes.add("rendezvous", await checkRendezvous(location, role));
  if (settings)
    await notes.try("security", async () => notes.add("security", [await checkSecurity(location, settings)]));
  return settings && { role, settings, world };
}

/** Rank 0's good news, and everyone's bad news with the ranks that have it. */
function merge(own: Finding[], ofRanks: Finding[][]): Finding[] {
  const all = ofRanks.flatMap((findings, rank) => findings.map((finding) => ({ finding, rank })));
  const alike = [...Map.groupBy(all, ({ finding }) => JSON.stringify(finding)).values()];
  const merged = alike.flatMap((each) => (each[0] ? { ...each[0].finding, ranks: each.map(({ rank }) => rank) } : []));
  return [...own.filter(({ level }) => level === "ok"), ...merged];
}

function inOrder(findings: Finding[]): Finding[] {
  return findings.toSorted((a, b) => CHECKS.indexOf(a.check) - CHECKS.indexOf(b.check));
}

function fixFor(cause: unknown, { ports }: Settings): string {
  const { kind, ranks } = toMusterError(cause);
  if (kind === "timeout")
    return "run muster doctor as every rank at once, with the same rendezvous; --timeout waits longer, and --local meets nobody";
  if (kind === "mismatch") return "give every rank the same size, the same muster and a rank of its own";
  if (ports && cause instanceof SystemCallError && (cause.errno === ERRNO.EADDRINUSE || cause.errno === ERRNO.EACCES))
    return "widen MUSTER_PORTS, or free some of its ports";
  const look = "look at what muster doctor says on the rank or path that is named";
  // A firewall that rejects a link looks like a rank that has ended.
  if (kind === "peer_lost") return `${look}; if that rank was still running, ${OPEN_FIREWALL}`;
  return kind === "system" && ranks.length > 0 ? OPEN_FIREWALL : look;
}

async function compareNotes(
  world: World,
  notes: Notes,
  timeout: number,
  tell: Examination["tell"],
): Promise<Finding[]> {
  const collective = <Result>(body: (call: Call) => Promise<Result>): Promise<Result> =>
    nextCollective(world, procedure("doctor"), { timeout: timeout + TRYING_SECONDS }, body);
  await awaitFormed(world, "meeting the other ranks", { timeout });
  // These stay out of the notes, which are told if the meeting fails: ranks then end, and can no longer be reached.
  const unreached = (await checkReach(world)).map((verdict): Finding => ({ check: "peers", ...verdict }));
  const bad = [...notes.findings.filter(({ level }) => level !== "ok"), ...unreached];
  const findings = merge(notes.findings, await collective((call) => allgatherJson(call, bad)));
  const hosts = countOf(new Set(world.peers.map(({ hostId }) => hostId)).size, "host");
  const whom = triesAllPairs(world.size) ? "every other" : "those that it tried, near and far";
  const reach = findings.some(({ check }) => check === "peers") ? "" : `, and each reaches ${whom}`;
  findings.unshift({ check: "peers", ...ok(`${countOf(world.size, "rank")} on ${hosts} met${reach}`) });
  if (world.rank === 0) tell(inOrder(findings));
  // A launcher kills the others when one rank fails, so none ends before the report is out.
  await collective((call) => call.step(BARRIER_STEP)).catch(() => {});
  return findings;
}

/** Resolves to the findings: the whole job's if the ranks met, else this one's. */
export async function examine(examination: Examination): Promise<Finding[]> {
  const { env, flags, seconds, tell } = examination;
  const notes = new Notes();
  const situation = await examineNode(notes, examination);
  if (situation && seconds !== undefined) {
    const { role, settings, world } = situation;
    const location = (name: RoleWorld): StoreLocation => {
      const real = chooseLocation(role, name, env, flags);
      return { ...real, job: `${real.job} doctor` };
    };
    const liveness = Math.min(settings.liveness, LIVENESS_SECONDS);
    const worlds = new Worlds({ role, settings: () => ({ ...settings, liveness }), location });
    try {
      return await compareNotes(worlds.get(world), notes, seconds, tell);
    } catch (cause) {
      notes.add("peers", [problemFrom(cause, fixFor(cause, settings))]);
      if (worlds.get(world).plane.hasTable) await Bun.sleep(LINGER_MILLISECONDS);
    } finally {
      await worlds.close();
    }
  }
  tell(inOrder(notes.findings));
  return notes.findings;
}
