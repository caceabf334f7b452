/** lock and unlock. */
import { betweenAgents } from "../../comm/calls.ts";
import type { Replica } from "../../comm/shared-state.ts";
import { ABANDONED } from "../../coordination/locks.ts";
import type { Effect } from "../../coordination/state.ts";
import type { WaitReason } from "../../membership/protocol.ts";
import { MusterError, quote, usageError } from "../../util/errors.ts";
import { randomHex } from "../../util/random.ts";
import { listOf } from "../../util/wording.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";
import { checkName, withSharedState } from "./keys.ts";

/** For the locks that callers hold over JSON-RPC, by their tokens. Each throws if the lock was lost meanwhile. */
const unlockers = new Map<string, (request: Request) => Promise<void>>();

async function waitReason(replica: Replica, name: string, isUrgent: boolean): Promise<WaitReason> {
  const unconfirmed = await replica.waitReason(isUrgent);
  const holders = [...new Set(replica.state.locks.holders(name).map(({ rank }) => rank))];
  if (unconfirmed.ranks.length > 0 || holders.length === 0) return unconfirmed;
  const names = holders.map((rank) => (rank === ABANDONED ? "a lost rank" : replica.world.nameOf(rank)));
  return { ranks: holders.filter((rank) => rank !== ABANDONED), text: `${listOf(names)} to release it` };
}

/** Resolves once this rank holds the lock. From then on `onLost` may be called. */
async function acquire(
  request: Request,
  replica: Replica,
  name: string,
  token: string,
  onLost: (error: MusterError) => void,
): Promise<void> {
  const { promise, resolve, reject } = Promise.withResolvers<void>();
  const listen = (effect: Effect): void => {
    if (effect.type !== "granted" || effect.token !== token) return;
    replica.holds.set(token, { onLost });
    resolve();
  };
  replica.listeners.add(listen);
  replica.onFailure.add(reject);
  replica.submit({ type: "acquire", name, token, slots: request.params.slots ?? 1 }).catch(reject);
  try {
    const reason = (isUrgent: boolean): Promise<WaitReason> => waitReason(replica, name, isUrgent);
    await betweenAgents(request.world, `lock ${quote(name)}`, request.caller, reason, (deadline) =>
      deadline.wait(promise),
    );
  } catch (cause) {
    replica.release(name, token);
    throw cause;
  } finally {
    replica.listeners.delete(listen);
    replica.onFailure.delete(reject);
  }
}

/** Tells whether this process has stood still, since this call, for so long that its peers may have taken it for lost. */
function watchForSuspension(livenessSeconds: number): { hasSeenOne(): boolean; stop(): void } {
  let [lookedAt, wasSuspended] = [performance.now(), false];
  const hasSeenOne = (): boolean => {
    wasSuspended ||= performance.now() - lookedAt > (1000 * livenessSeconds) / 2;
    lookedAt = performance.now();
    return wasSuspended;
  };
  const timer = setInterval(hasSeenOne, (1000 * livenessSeconds) / 8);
  return { hasSeenOne, stop: () => clearInterval(timer) };
}

/** A command runs its program as its input. Any other caller gets a token, and holds the lock while it stays connected. */
export function lock(request: Request): Promise<Outcome> {
  const { params, client, inputs } = request;
  const [name, token] = [checkName("the lock's name", params.name), randomHex(8)];
  return withSharedState(request, async (replica) => {
    const loss = Promise.withResolvers<never>();
    let lost: MusterError | undefined;
    loss.promise.catch(() => {});
    await acquire(request, replica, name, token, ({ message, ranks }) => {
      lost ??= new MusterError("peer_lost", `the lock ${quote(name)} is lost: ${message}`, ranks);
      loss.reject(lost);
    });
    const connection = client.connection ?? (client.signal as AbortSignal);
    const suspensions = watchForSuspension(replica.world.plane.table.terms.liveness);
    const release = (): void => {
      suspensions.stop();
      unlockers.delete(token);
      connection.removeEventListener("abort", release);
      replica.release(name, token);
    };
    // A holder that was frozen may not have heard yet that it is lost.
    const confirmAndRelease = async (asking: Request): Promise<void> => {
      const { latest } = replica;
      const reason = (isUrgent: boolean): Promise<WaitReason> => latest.waitReason(isUrgent);
      const isConfirmed = await betweenAgents(
        latest.world,
        `unlock ${quote(name)}`,
        { ...asking.caller, timeout: undefined },
        reason,
        (deadline) => deadline.wait(latest.confirm()),
      ).finally(release);
      if (lost) throw lost;
      if (isConfirmed || !suspensions.hasSeenOne()) return;
      const why = "this rank was suspended, and its world has failed, so it may have passed on";
      throw new MusterError("peer_lost", `the lock ${quote(name)} is lost: ${why}`, [latest.world.rank]);
    };
    // A command that is told of the loss kills its program before it hangs up.
    connection.addEventListener("abort", release);
    if (connection.aborted) release();
    if (client.connection) {
      if (!connection.aborted) unlockers.set(token, confirmAndRelease);
      return jsonOutcome(token, "");
    }
    const status = (await Promise.race([inputs.one(), loss.promise])).data.bytes().toString();
    await confirmAndRelease(request);
    return jsonOutcome(Number(status), status);
  });
}

export async function unlock(request: Request): Promise<Outcome> {
  const { token = "" } = request.params;
  const release = unlockers.get(token);
  if (!release) throw usageError(`this rank holds no lock with the token ${quote(token)}`);
  await release(request);
  return undefined;
}
