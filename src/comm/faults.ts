/**
 * From the faults that the C library records to errors, for the agent's calls and its clients' alike. Here they are
 * worded, and those that fail the world are announced.
 */
import { Unreached, unreachedError, type WaitReason } from "../membership/protocol.ts";
import type { Scope } from "../membership/state.ts";
import * as C from "../native/bindings.ts";
import { errnoText } from "../native/errno.ts";
import { BAD_PAGE } from "../native/memory.ts";
import { type Descriptor, type Fault, isMessage } from "../native/records.ts";
import { MusterError, usageError } from "../util/errors.ts";
import { within } from "../util/pacing.ts";
import { formatSeconds } from "../util/wording.ts";
import { DTYPES } from "../values/dtypes.ts";
import { reasonInTime, timeoutError } from "./deadline.ts";
import { describeCall } from "./describe.ts";
import type { World } from "./world.ts";

/** Marks the failure with which `regroup` ends a world. Messages that have arrived can still be received after it. */
export const REVOCATION = "revocation";

/** A refusal can overtake the lost rank's reason for going. The close of a control link comes after that reason. */
const GRACE_MILLISECONDS = 250;
const PING_SECONDS = 1;

function lossWithin(world: World, rank: number): MusterError {
  const { table, endpoint } = world.plane;
  const [peer, loss, who] = [world.peers[rank], world.lossOf(rank), world.nameOf(rank)];
  if (loss?.kind === "silent") {
    const limit = `${formatSeconds(table.terms.liveness)} (MUSTER_LIVENESS)`;
    return new MusterError("peer_lost", `${who} has gone silent: no heartbeat within ${limit}`, [rank]);
  }
  if (loss?.kind === "freed") return new MusterError("peer_lost", `${who} has left the world ${world.name}`, [rank]);
  if (!peer || !loss || loss.kind === "closed") return new MusterError("peer_lost", `${who} has died or left`, [rank]);
  const witness = table.peers[loss.witness];
  const isOwn = witness?.instance === endpoint.peer.instance;
  const tried = isOwn || peer.addresses.length === 0 ? undefined : peer.addresses;
  const attempt =
    (witness && !isOwn ? `from ${witness.host}, ` : "") + endpoint.describeAttempt(peer, loss.errno, tried);
  return unreachedError(rank, peer, new Unreached(loss.kind, attempt), world.plane.noun);
}

export function lossError(world: World, rank: number): MusterError {
  const { kind, message, ranks } = lossWithin(world, rank);
  return new MusterError(kind, message + world.plane.activity.priorFailure(world.name), ranks);
}

export function interruption(world: World, call: Descriptor): MusterError {
  return world.blameSelf(`has left its call: the caller of ${describeCall(call)} was killed or disconnected`);
}

/** A failure that this rank has reported before. */
export function repeated(world: World, { kind, message, ranks }: MusterError): MusterError {
  if (world.hasLeft) return new MusterError(kind, message, ranks);
  const afresh = world.isSplit ? "its ranks must split again" : "every rank must leave and join again";
  const advice = world.successor
    ? `use the world ${world.successor}`
    : world.isRevoked || world.plane.admission
      ? "regroup"
      : `${afresh}, or regroup`;
  return new MusterError(
    world.isRevoked ? "peer_lost" : kind,
    `${message} (an earlier failure of the world ${world.name}; to go on, ${advice})`,
    ranks,
  );
}

/** Notes that a call is about to end with the world's failure. */
export function meet(world: World, call: Descriptor, error: MusterError): MusterError {
  const ofMessages = world.plane.membership.messageFailureOf(world.id);
  if (!world.failure || (isMessage(call) && !ofMessages)) return error;
  world.hasMetFailure = true;
  if (ofMessages && ofMessages.data !== REVOCATION) world.native?.meetFailure();
  return error;
}

export function failIn(world: World, call: Descriptor, error: MusterError, scope: Scope): MusterError {
  return meet(world, call, isMessage(call) ? world.failAll(error, scope) : world.fail(error, scope));
}

/** A call as a timeout or a note names it. */
export function nameWaiting(world: World, call: Descriptor, number: number): string {
  return isMessage(call)
    ? describeCall(call)
    : `call ${number || (world.native?.calls ?? 0) + 1}, ${describeCall(call)},`;
}

export function waitReasonOf(world: World, call: Descriptor, number: number, isUrgent: boolean): Promise<WaitReason> {
  const { survey } = world.plane;
  if (!isMessage(call)) return survey.absentFrom(world, number, isUrgent);
  if (call.root === C.ANY_RANK) return Promise.resolve({ ranks: [], text: "a message from any rank" });
  return survey.describeRanks(world, [call.root ?? 0], isUrgent);
}

function mismatchError(world: World, fault: Fault): MusterError {
  const sides = [
    [fault.rank, describeCall(fault.call)],
    [fault.other, describeCall(fault.otherCall)],
  ] as [number, string][];
  const [first, second] = sides.sort(([a], [b]) => a - b) as [[number, string], [number, string]];
  const side = ([rank, call]: [number, string]): string => `${world.nameOf(rank)} called ${call}`;
  const unseen = first[1] === second[1] ? ", which differ further on" : "";
  const message = `mismatch in call ${fault.number}: ${side(first)}, but ${side(second)}${unseen}`;
  return new MusterError("mismatch", message, [first[0], second[0]]);
}

/** This rank cannot take what it was given. */
function refusalError(world: World, { kind, rank, given, wanted, number, call }: Fault): MusterError {
  const isRoot = call.operation === C.OP_SCATTER || call.operation === C.OP_BROADCAST;
  const who = isRoot ? `root ${rank}` : world.nameOf(rank);
  const giver = rank < 0 ? "the ranks give" : `${who} ${isMessage(call) ? "sent" : "gives"}`;
  const [takes, gift] =
    kind === C.FAULT_TYPE
      ? [
          `for ${DTYPES[call.dtype ?? 0]}`,
          DTYPES[given] ?? (given === C.FOREIGN ? "another type" : "a value that is no array"),
        ]
      : [`${kind === C.FAULT_ROOM ? "with room for" : "for"} ${wanted} bytes`, `${given} bytes`];
  const sides = `${world.nameOf(world.rank)} called ${describeCall(call)} ${takes}, but ${giver} ${gift}`;
  const ranks = [...new Set([world.rank, rank])].filter((each) => each >= 0).sort((a, b) => a - b);
  if (!isMessage(call)) return new MusterError("mismatch", `mismatch in call ${number}: ${sides}`, ranks);
  const message = `${sides}; the message stays`;
  return kind === C.FAULT_ROOM ? usageError(message) : new MusterError("mismatch", message, ranks);
}

async function brokenLinkError(world: World, { rank, errno }: Fault): Promise<MusterError> {
  const peer = world.peers[rank];
  const options = { patience: PING_SECONDS, signal: AbortSignal.timeout(2000 * PING_SECONDS) };
  const reply = peer && (await world.plane.endpoint.ask(peer, { type: "ping" }, options).catch(() => undefined));
  if (!reply || world.lossOf(rank)) return lossError(world, rank);
  const ends = [world.rank, rank].sort((a, b) => a - b);
  const link = `the link between ${ends.map((end) => world.nameOf(end)).join(" and ")}`;
  return new MusterError("system", `${link} broke, though both are alive: ${errnoText(errno)}`, ends);
}

async function awaitCause(world: World, since: number): Promise<void> {
  const left = since + GRACE_MILLISECONDS - performance.now();
  if (world.failure || left <= 0) return;
  const { promise, resolve } = Promise.withResolvers<void>();
  const watcher = (): void => void (world.failure && resolve());
  world.watchers.add(watcher);
  await within(left, promise);
  world.watchers.delete(watcher);
}

/** A lost rank fails the world's collectives, and of its messages only those that need that rank. */
async function lostMessageError(world: World, call: Descriptor, rank: number): Promise<MusterError> {
  const lost = rank === C.ANY_RANK ? [...world.members.keys()].filter((other) => other !== world.rank) : [rank];
  const losses = lost.slice(0, 1024).map((each) => world.lossOf(each));
  await awaitCause(world, Math.max(...losses.map((loss) => (loss?.kind === "refused" ? loss.at : 0))));
  const cause = world.plane.membership.messageFailureOf(world.id, world.members[rank]);
  if (cause) return meet(world, call, MusterError.from(cause));
  const own = lossError(world, lost[0] as number);
  const first = world.fail(own, "collectives");
  if (rank === C.ANY_RANK) return new MusterError("peer_lost", `no rank is left to send: ${first.message}`, lost);
  if (first.ranks.includes(rank) || world.hasLeft) return first;
  // It may have gone because of the first cause, or just have finished.
  return new MusterError(first.kind, `${first.message}; and since then ${own.message}`, [...first.ranks, rank]);
}

async function clientTimeoutError(world: World, fault: Fault): Promise<MusterError> {
  const { call, number, rank } = fault;
  const awaited: WaitReason = { ranks: [rank], text: world.nameOf(rank) };
  const asking = waitReasonOf(world, call, number || (world.native?.calls ?? 0) + 1, true);
  const reason = await reasonInTime(asking, rank < 0 ? undefined : () => awaited);
  return timeoutError(nameWaiting(world, call, number), fault.given / 1e9, reason);
}

/** A recv's timeout fails nothing. But one from a rank that is lost never waits for that. */
export async function recvTimeoutError(world: World, call: Descriptor, timeout: MusterError): Promise<MusterError> {
  const rank = call.root ?? 0;
  return rank !== C.ANY_RANK && world.lossOf(rank) ? lostMessageError(world, call, rank) : timeout;
}

async function earlierFailure(world: World, call: Descriptor, wasMet: boolean): Promise<MusterError> {
  const { membership } = world.plane;
  const known = (): MusterError | undefined => {
    const failure = isMessage(call) ? membership.messageFailureOf(world.id) : membership.causeOf(world.id)?.failure;
    return failure && MusterError.from(failure);
  };
  // Another of this rank's processes has failed the world, and its word of that may still be on its way.
  const recorded = known() ? undefined : world.native?.fault;
  const found = recorded && (await explain(world, recorded));
  const error =
    known() ?? found ?? world.failure ?? failIn(world, call, interruption(world, { operation: C.OP_TURN }), "member");
  return meet(world, call, wasMet ? repeated(world, error) : error);
}

async function wordAndAnnounce(world: World, fault: Fault, paths: readonly string[]): Promise<MusterError> {
  const { call, kind } = fault;
  const own = world.nameOf(world.rank);
  const system = (message: string): MusterError => new MusterError("system", message, [world.rank]);
  // A recv that ends has consumed nothing, so whatever went wrong with it is its own affair.
  const conclude = (error: MusterError, scope: Scope): MusterError =>
    call.operation === C.OP_RECV ? error : failIn(world, call, error, scope);
  switch (kind) {
    case C.FAULT_PEER_LOST:
      if (isMessage(call)) return lostMessageError(world, call, fault.rank);
      return conclude(lossError(world, fault.rank), "collectives");
    case C.FAULT_LINK:
      return conclude(await brokenLinkError(world, fault), isMessage(call) ? "member" : "collectives");
    case C.FAULT_MISMATCH:
      return conclude(mismatchError(world, fault), "all");
    case C.FAULT_SIZE:
    case C.FAULT_ROOM:
    case C.FAULT_TYPE:
      return conclude(refusalError(world, fault), "all");
    case C.FAULT_TIMEOUT: {
      const timeout = await clientTimeoutError(world, fault);
      return call.operation === C.OP_RECV ? recvTimeoutError(world, call, timeout) : conclude(timeout, "all");
    }
    case C.FAULT_BAD_PAGE:
      return conclude(
        system(`${paths.length > 0 ? `the file ${paths.join(" or ")}` : "the memory"} of ${own} ${BAD_PAGE}`),
        "all",
      );
    case C.FAULT_SYSTEM:
      return conclude(system(`${own} cannot go on: ${errnoText(fault.errno)}`), "all");
    default:
      return conclude(interruption(world, call), "member");
  }
}

interface Circumstances {
  /** Of the files that the call works on. */
  paths?: readonly string[];
  /** The world's failure had been reported on this rank before the call. */
  wasMet?: boolean;
}

/** The error that a call ends with. */
export async function explain(
  world: World,
  fault: Fault,
  { paths = [], wasMet = false }: Circumstances = {},
): Promise<MusterError> {
  world.plane.endpoint.native.drain();
  if (world.hasLeft) return world.failure as MusterError;
  if (fault.kind === C.FAULT_FAILED) return earlierFailure(world, fault.call, wasMet);
  // The same fault may come from its driver, from the page and from the end of that driver.
  if (!Bun.deepEquals(fault, world.native?.fault)) return wordAndAnnounce(world, fault, paths);
  world.explaining ??= wordAndAnnounce(world, fault, paths);
  return world.explaining;
}
