/** How many nodes a job has, and whether that may change. */
import { badValue, usageError } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";
import { parseDuration, parseInteger, readVariable, type Setting } from "../util/parse.ts";
import type { Backend } from "./master.ts";
import type { Options } from "./options.ts";
import type { Recovery } from "./recovery.ts";

/** As in torchrun and Paddle. */
const SETTLE_SECONDS = 30;

export interface NodeCount {
  name: string;
  count: number;
  /** Given only where the count is spelled as a range. */
  least?: number;
}

export interface Elasticity {
  least: number;
  /** How long a job with the least waits for more before it first starts. */
  settleSeconds: number;
  /** The launchers meet where only the tasks of one scheduler's step would look, so no other can arrive. */
  isClosed?: boolean;
}

export function readNodeCount(options: Options): NodeCount | undefined {
  const standalone = options.isOn("standalone");
  if (standalone) options.ignoreTorchrunVariables("nnodes");
  const setting = options.get("nnodes");
  if (!setting) return standalone ? { name: "--standalone", count: 1 } : undefined;
  const [first = 1, second, ...extra] = setting.text
    .split(":")
    .map((text) => parseInteger({ name: setting.name, text }, 1, LIMITS.ranks));
  const count = second ?? first;
  if (extra.length > 0 || count < first) throw badValue(setting.name, setting.text, "a number, or min:max");
  if (standalone && count > 1) throw badValue(setting.name, setting.text, "1, with --standalone");
  return { name: setting.name, count, least: second && first };
}

/** Paddle's wait counts only on etcd, and there its variable beats its flag. */
function readPaddleWait(options: Options, { etcd }: Backend): Setting | undefined {
  const flag = options.get("elastic-timeout");
  if (flag) parseDuration(flag);
  return etcd && (readVariable(options.env, "PADDLE_ELASTIC_TIMEOUT") ?? flag);
}

/** Undefined for a job of a fixed size. */
export function readElasticity(
  options: Options,
  nodes: NodeCount | undefined,
  backend: Backend,
  { onFailure, maxRestarts }: Recovery,
): Elasticity | undefined {
  const [own, paddles] = [options.get("settle"), readPaddleWait(options, backend)];
  if (own && nodes?.least === undefined) throw usageError("--settle needs a range of nodes, as in --nnodes 2:4");
  if (own && onFailure !== "stop") {
    throw usageError(`--settle is for jobs that restart at a new size, which --on-failure ${onFailure} never does`);
  }
  if (nodes?.least === undefined) return undefined;
  const { name, least, count } = nodes;
  const setting = own ?? backend.lastCall ?? paddles;
  const settleSeconds = setting ? parseDuration(setting) : SETTLE_SECONDS;
  const isElastic = onFailure === "stop" && (maxRestarts > 0 || (setting !== undefined && least < count));
  if (isElastic) return count > 1 ? { least, settleSeconds } : undefined;
  const why = onFailure === "stop" ? "without --max-restarts or --settle" : `with --on-failure ${onFailure}`;
  if (least < count) options.warnings.add(`${why}, ${name} ${least}:${count} waits for ${count} nodes`);
  return undefined;
}
