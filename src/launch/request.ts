/** Everything that `muster run` was asked, validated. */
import { resolve } from "node:path";
import { withoutRunVariables } from "../identity/launcher-mark.ts";
import { parseList } from "../identity/values.ts";
import { parseRendezvous } from "../store/location-url.ts";
import { badValue, usageError } from "../util/errors.ts";
import { type Flags, parseChoice, parseDuration, parseInteger, readVariable, type Setting } from "../util/parse.ts";
import type { Variables } from "./child.ts";
import type { Options } from "./options.ts";
import { type Placement, readPlacement } from "./placement.ts";
import { poprunCommand } from "./poprun.ts";
import { readServerShape } from "./server-shape.ts";
import { readCollectiveShape, type Shape, singleChildShape } from "./shape.ts";

interface Output {
  labelled: boolean;
  /** The streams of a local rank that reach the launcher's own: bit 0 is standard output, bit 1 standard error. */
  shown(localRank: number): number;
  logDirectory?: string;
  overwrite: boolean;
  verbosity: "plan" | "warnings" | "errors";
}

export interface Request {
  argv: string[];
  shape: Shape;
  /** Undefined if the job has nothing for this node. */
  placement: Placement | undefined;
  /** Where the user named them. */
  job?: string;
  rendezvous?: string;
  /** The flags that reach the ranks as variables, and those that reach their agents as flags. */
  forwarded: Variables;
  agentFlags: string[];
  graceSeconds: number;
  maxRestarts: number;
  torchRole: string;
  output: Output;
}

export interface CommandWords {
  words: string[];
  /** The flags between the word `ipu` and its script. */
  ipuFlags?: Flags;
}

const JOB_FLAGS = ["job", "job-id", "rdzv-id"];
const BOTH_STREAMS = 3;
const JOB_KINDS = {
  collective: "a collective job",
  ps: "a parameter-server job",
  staged: "a parameter-server job",
  ipu: "an IPU job",
  bare: "PaddleCloud's parameter-server job",
};

/** torchrun's notation: 1, 2 or 3 for output, error or both, for every rank or as `localRank:streams,…`. */
function parseStreams(setting: Setting | undefined): (localRank: number) => number {
  const text = setting?.text.replaceAll(" ", "") ?? "0";
  if (/^[0-3]$/.test(text)) return () => Number(text);
  if (setting && !/^\d+:[0-3](,\d+:[0-3])*$/.test(text))
    throw badValue(setting.name, setting.text, "0 to 3, or 0:1,1:3");
  const streams = new Map(text.split(",").map((item) => item.split(":").map(Number) as [number, number]));
  return (localRank) => streams.get(localRank) ?? 0;
}

function readOutput(options: Options): Output {
  const [directory, redirects, tee, filter, level] = [
    "log-dir",
    "redirects",
    "tee",
    "local-ranks-filter",
    "log-level",
  ].map((flag) => options.get(flag));
  if (directory?.text === "") throw badValue(directory.name, "", "a directory");
  if (redirects && redirects.text !== "0" && !directory)
    throw usageError("--redirects needs --log-dir, to redirect to");
  const [hidden, teed] = [parseStreams(redirects), parseStreams(tee)];
  const only = filter?.text ? parseList(filter).map((text) => parseInteger({ name: filter.name, text })) : undefined;
  const word = level ? parseChoice(level, ["debug", "info", "warn", "warning", "error", "critical"]) : "info";
  return {
    labelled: options.isOn("label") || (tee !== undefined && tee.text !== "0"),
    shown: (localRank) =>
      only && !only.includes(localRank) ? 0 : (BOTH_STREAMS & ~hidden(localRank)) | teed(localRank),
    logDirectory: directory && resolve(directory.text),
    overwrite: options.isOn("log-overwrite"),
    verbosity: word === "debug" ? "plan" : word === "error" || word === "critical" ? "errors" : "warnings",
  };
}

function readMaxRestarts(options: Options): number {
  const restarts = options.integer(["max-restarts", "max-restart"], 0);
  const setting = options.get("elastic-level");
  if (!setting) return restarts ?? 0;
  const level = parseInteger(setting, -1, 1);
  if (level === 1) return restarts ?? 3;
  if (level === 0) throw badValue(setting.name, setting.text, "-1 or 1: a restart takes in every node, or none");
  if (restarts) throw usageError(`${setting.name} -1 forbids the ${restarts} restarts that were asked for`);
  return 0;
}

/** Flags that ask for what muster does anyway. */
function checkSatisfiedFlags(options: Options): void {
  const [interval, method] = [options.get("monitor-interval"), options.get("start-method")];
  if (interval) parseDuration(interval);
  if (method) parseChoice(method, ["spawn"]);
  if (options.isOn("enable-gpu-log")) throw usageError("--enable-gpu-log is refused: muster does not sample GPUs");
  for (const flag of ["dry-run", "json", "source", "help"]) options.get(flag);
}

function readCommand(options: Options, words: string[]): string[] {
  const [program] = words;
  if (!program) throw usageError("run needs a command, such as: muster run -n 4 ./job.sh");
  const [module, direct] = [options.isOn("module"), options.isOn("no-python")];
  if (module && direct) throw usageError("--module and --no-python contradict each other");
  // Without -u, Python would hold its output back, because it writes to a pipe.
  if (module) return ["python3", "-u", "-m", ...words];
  return program.endsWith(".py") && !direct ? ["python3", "-u", ...words] : words;
}

function readForwarded(options: Options): Pick<Request, "forwarded" | "agentFlags"> {
  const [timeout, device, name] = [options.get("timeout"), options.get("interface"), options.get("hostname")];
  if (timeout) parseDuration(timeout);
  return {
    forwarded: { ...(timeout && { MUSTER_TIMEOUT: timeout.text }), ...(device && { MUSTER_INTERFACE: device.text }) },
    agentFlags: [device, name].flatMap((setting) => (setting ? `${setting.name}=${setting.text}` : [])),
  };
}

/** The job and the rendezvous that an outer `muster run` gave this process are that job's, not the user's choice. */
function readMeeting(options: Options): Pick<Request, "job" | "rendezvous"> {
  const env = withoutRunVariables(options.env);
  const flagged = JOB_FLAGS.some((flag) => options.flags[flag] !== undefined);
  const job = (flagged ? undefined : readVariable(env, "MUSTER_JOB")) ?? options.get(...JOB_FLAGS);
  if (job?.text.trim() === "") throw badValue(job.name, "", "a name");
  const setting = options.get("rendezvous") ?? readVariable(env, "MUSTER_RENDEZVOUS");
  const location = setting && parseRendezvous(setting, env);
  // A directory is made absolute, because a child may leave its own before it calls muster.
  return { job: job?.text, rendezvous: location?.kind === "file" ? location.directory : setting?.text };
}

export function readRequest(options: Options, { words, ipuFlags }: CommandWords): Request {
  const argv = ipuFlags
    ? poprunCommand(options.get("devices"), ipuFlags, words, options.env)
    : readCommand(options, words);
  const shape = ipuFlags ? singleChildShape("ipu") : (readServerShape(options) ?? readCollectiveShape(options));
  const grace = options.get("grace");
  const request: Request = {
    argv,
    shape,
    placement: readPlacement(options, shape),
    ...readMeeting(options),
    ...readForwarded(options),
    graceSeconds: grace ? parseDuration(grace) : 3,
    maxRestarts: readMaxRestarts(options),
    torchRole: options.get("role")?.text ?? "default",
    output: readOutput(options),
  };
  checkSatisfiedFlags(options);
  options.refuseUnread(JOB_KINDS[shape.kind]);
  return request;
}
