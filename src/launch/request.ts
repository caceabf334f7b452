/** Everything that `muster run` was asked, validated. */
import { withoutRunVariables } from "../identity/launcher-mark.ts";
import { parseList } from "../identity/values.ts";
import { parseRendezvous } from "../store/location-url.ts";
import { badValue, usageError } from "../util/errors.ts";
import { type Flags, parseChoice, parseDuration, readVariable } from "../util/parse.ts";
import type { Variables } from "./child.ts";
import type { Options } from "./options.ts";
import { type Output, readOutput } from "./output.ts";
import { type Meeting, type Placement, readPlacement } from "./placement.ts";
import { poprunCommand } from "./poprun.ts";
import { type Recovery, readRecovery } from "./recovery.ts";
import { readServerShape } from "./server-shape.ts";
import { readCollectiveShape, type Shape, singleChildShape } from "./shape.ts";
import { readTorchSettings, type TorchSettings } from "./torch-settings.ts";

export interface Request extends Meeting, Recovery {
  argv: string[];
  shape: Shape;
  /** Undefined if the job has nothing for this node. */
  placement: Placement | undefined;
  /** The flags that reach the ranks as variables, and those that reach their agents as flags. */
  forwarded: Variables;
  agentFlags: Flags;
  graceSeconds: number;
  /** Signals that the user wants to stop the job, whether or not they would anyway. */
  stoppingSignals: string[];
  /** The worker that reads standard input. Undefined means the first one of each node. */
  inputRank: number | "none" | undefined;
  torch: TorchSettings;
  setsProxiesAside: boolean;
  output: Output;
}

export interface CommandWords {
  words: string[];
  /** The flags between the word `ipu` and its script. */
  ipuFlags?: Flags;
}

const JOB_FLAGS = ["job", "job-id", "rdzv-id"];
const JOB_KINDS = {
  collective: "a collective job",
  ps: "a parameter-server job",
  staged: "a parameter-server job",
  ipu: "an IPU job",
  bare: "PaddleCloud's parameter-server job",
};

/** Flags that ask for what muster does anyway. */
function checkSatisfiedFlags(options: Options): void {
  const interval = options.get("monitor-interval");
  if (interval) parseDuration(interval);
  const method = options.get("start-method");
  if (method) parseChoice(method, ["spawn", "fork", "forkserver"]);
  if (options.isOn("enable-gpu-log")) options.warnings.add("--enable-gpu-log has no effect: muster samples no GPUs");
  for (const flag of ["dry-run", "json", "source", "help", "use-env"]) options.get(flag);
}

function readCommand(options: Options, words: string[]): string[] {
  const [program] = words;
  if (!program) throw usageError("run needs a command, such as: muster run -n 4 ./job.sh");
  const [module, direct, script] = ["module", "no-python", "run-path"].map((flag) => options.isOn(flag));
  // Without -u, Python would hold its output back, because it writes to a pipe.
  const python = [readVariable(options.env, "PYTHON_EXEC")?.text ?? "python3", "-u"];
  if (script) return [...python, ...words];
  if (module && direct) throw usageError("--module and --no-python contradict each other");
  if (module) return [...python, "-m", ...words];
  return program.endsWith(".py") && !direct ? [...python, ...words] : words;
}

function readStoppingSignals(options: Options): string[] {
  const setting = options.get("signals-to-handle");
  if (!setting) return [];
  const handled = ["SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGABRT", "SIGUSR1", "SIGUSR2"];
  return parseList(setting).map((text) => parseChoice({ name: `a signal of ${setting.name}`, text }, handled));
}

function readInputRank(options: Options): Request["inputRank"] {
  const setting = options.get("stdin");
  if (!setting) return undefined;
  if (setting.text.trim().toLowerCase() === "none") return "none";
  if (!/^\d+$/.test(setting.text.trim())) throw badValue(setting.name, setting.text, "a rank, or none");
  return Number(setting.text);
}

function readForwarded(options: Options): Pick<Request, "forwarded" | "agentFlags"> {
  const [timeout, device, name] = [options.get("timeout"), options.get("interface"), options.get("hostname")];
  if (timeout) parseDuration(timeout);
  return {
    forwarded: { ...(timeout && { MUSTER_TIMEOUT: timeout.text }), ...(device && { MUSTER_INTERFACE: device.text }) },
    agentFlags: { ...(device && { interface: device.text }), ...(name && { hostname: name.text }) },
  };
}

/** The job and the rendezvous that an outer `muster run` gave this process are that job's, not the user's choice. */
function readMeeting(options: Options): Meeting {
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
  const grace = options.get("grace") ?? readVariable(options.env, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
  const meeting = readMeeting(options);
  const recovery = readRecovery(options, shape);
  const request: Request = {
    argv,
    shape,
    placement: readPlacement(options, shape, meeting, recovery),
    ...meeting,
    ...readForwarded(options),
    graceSeconds: grace ? parseDuration(grace) : 3,
    ...recovery,
    stoppingSignals: readStoppingSignals(options),
    inputRank: readInputRank(options),
    torch: readTorchSettings(options, shape),
    setsProxiesAside: options.likePaddle,
    output: readOutput(options),
  };
  checkSatisfiedFlags(options);
  options.refuseUnread(JOB_KINDS[shape.kind]);
  return request;
}
