/** How far a queue has come, and how it has ended, in figures and in words. */
import type { Attempt, Queue } from "../coordination/queue.ts";
import type { QueueStatus } from "../status/report.ts";
import { MusterError, quote } from "../util/errors.ts";
import { countOf } from "../util/wording.ts";

export function progressOf({ total, done, failed, running, rules, now, startedAt, oldest }: Queue): QueueStatus {
  const [settled, skipped] = [done + failed, rules?.skipped ?? 0];
  const secondsLeft = settled > 0 ? Math.ceil(((now - startedAt) * (total - settled)) / settled) : undefined;
  const longest = oldest && {
    item: nameItem(oldest.item.json),
    rank: oldest.rank,
    seconds: Math.max(Math.round(Date.now() / 1000 - oldest.start), 0),
  };
  return { items: total + skipped, skipped, done, failed, running, secondsLeft, longest };
}

export function nameItem(json: string): string {
  if (json.startsWith('"')) return quote(JSON.parse(json));
  return json.length > 200 ? `${json.slice(0, 200)}…` : json;
}

function describeFailed({ item, status, cause, rank, number }: Attempt, { hosts }: Queue): string {
  const who = `rank ${rank} on ${hosts.get(rank)}`;
  if (cause === "lost") return `${nameItem(item.json)}: two ranks were lost or left while they ran it, the last ${who}`;
  const outcome = cause === "timeout" ? "timed out" : `status ${status}`;
  return `${nameItem(item.json)}: ${outcome}, on ${who}${number > 1 ? `, in attempt ${number}` : ""}`;
}

/** What every rank ends with, unless all went well. */
export function errorOf(queue: Queue): MusterError | undefined {
  const { failure, failed, failedAttempts, total, done } = queue;
  if (failure || failed === 0) return failure && MusterError.from(failure);
  const unfinished = total - done - failed;
  const halted = unfinished > 0 ? `, and --halt left ${unfinished} undone` : "";
  const lines = failedAttempts
    .toSorted((a, b) => a.item.index - b.item.index)
    .map((each) => describeFailed(each, queue));
  if (failed > lines.length) lines.push(`and ${failed - lines.length} more`);
  const message = [`${failed} of ${countOf(total, "item")} failed${halted}:`, ...lines].join("\n  ");
  return new MusterError("task_failed", message);
}
