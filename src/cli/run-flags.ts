import { type FlagSpec, flagsFrom } from "./flags.ts";

const MUSTER_FLAGS: FlagSpec[] = [
  { name: "nproc", aliases: ["n", "np"], value: "N", help: "the number of ranks on this node (default 1)" },
  { name: "torch", help: "run the ranks' torch.distributed on muster instead of Gloo" },
  { name: "label", help: "start each line of output with its rank" },
  { name: "log-dir", value: "DIR", help: "also write each rank's output to a file in DIR" },
  {
    name: "stdin",
    value: "RANK",
    help: "the rank that reads standard input, or none (default: the first on each node)",
  },
  {
    name: "on-failure",
    value: "MODE",
    help: "when a rank fails: stop the job (the default), continue without the rank, or replace it",
  },
  {
    name: "max-restarts",
    value: "N",
    help: "restart a failed job up to N times (default 0); with --on-failure replace, the most replacements (default 3)",
  },
  {
    name: "grace",
    aliases: ["shutdown-timeout"],
    value: "TIME",
    help: "the time between SIGTERM and SIGKILL when ranks are stopped (default 3s)",
  },
  { name: "dry-run", help: "print each rank's command and variables, and start nothing" },
  {
    name: "nnodes",
    value: "N",
    help: "the number of nodes, or MIN:MAX (default: the scheduler's number of tasks, or else 1)",
  },
  { name: "node-rank", value: "N", help: "this node's number, from 0 (default: the order of arrival)" },
  { name: "master", value: "HOST:PORT", help: "where the nodes meet: an address of node 0, or etcd://HOST:PORT" },
  {
    name: "settle",
    value: "TIME",
    help: "how long to wait for more nodes once MIN have come (default: 30s if restarts are allowed, or else no limit)",
  },
  { name: "host", value: "ADDRESS", help: "the address of this node to put in the ranks' variables" },
];

export const RANKS_PER_NODE: FlagSpec = {
  name: "nproc-per-node",
  value: "N",
  help: "the number of ranks on this node; also cpu, gpu, xpu or auto",
  origin: "torchrun, Paddle",
};

/** A flag that is known so that it can be refused with a reason. */
interface Refusal extends Omit<FlagSpec, "help"> {
  reason: string;
  /** The values that ask for nothing, and are let through. */
  harmless: RegExp;
  variable?: string;
}

const NEVER = /(?!)/;
const BLANK = /^$/;
export const FALSE = /^(n|no|f|false|off|0)$/i;
const NO_TUNING = "muster does no auto-tuning";
const OLDER_ELASTIC = "for an elastic job, give --master etcd://HOST:PORT and --nnodes MIN:MAX";
const FILTER_FILES = "filter the files of --log-dir instead";

const TORCHRUN_REFUSALS: Refusal[] = [
  { name: "logs-specs", value: "NAME", reason: "use --log-dir and --label", harmless: /^default$/ },
  {
    name: "event-log-handler",
    value: "NAME",
    reason: "muster records no events",
    harmless: /^null$/,
    variable: "PET_EVENT_LOG_HANDLER",
  },
  {
    name: "duplicate-stdout-filters",
    value: "LIST",
    reason: FILTER_FILES,
    harmless: BLANK,
    variable: "PET_DUPLICATE_STDOUT_FILTERS",
  },
  {
    name: "duplicate-stderr-filters",
    value: "LIST",
    reason: FILTER_FILES,
    harmless: BLANK,
    variable: "PET_DUPLICATE_STDERR_FILTERS",
  },
  { name: "numa-binding", value: "MODE", reason: "start the command with numactl instead", harmless: NEVER },
  { name: "print-completion", value: "SHELL", reason: "muster completion prints muster's", harmless: NEVER },
];

const PADDLE_REFUSALS: Refusal[] = [
  {
    name: "legacy",
    reason: "Paddle's older launcher is not included, but its flags work as they are",
    harmless: FALSE,
  },
  { name: "auto-tuner-json", value: "FILE", reason: NO_TUNING, harmless: BLANK },
  {
    name: "auto-parallel-config",
    value: "FILE",
    reason: NO_TUNING,
    harmless: NEVER,
    variable: "PADDLE_AUTO_PARALLEL_CONFIG",
  },
  { name: "auto-cluster-config", value: "BOOL", reason: NO_TUNING, harmless: FALSE, variable: "PADDLE_AUTO_CLUSTER" },
];

const OLDER_PADDLE_REFUSALS: Refusal[] = [
  { name: "cluster-topo-path", value: "FILE", reason: NO_TUNING, harmless: NEVER },
  { name: "rank-mapping-path", value: "FILE", reason: NO_TUNING, harmless: NEVER },
  { name: "enable-auto-mapping", value: "BOOL", reason: NO_TUNING, harmless: FALSE },
  { name: "elastic-server", value: "HOST:PORT", reason: OLDER_ELASTIC, harmless: NEVER },
  { name: "elastic-pre-hook", value: "COMMAND", reason: OLDER_ELASTIC, harmless: NEVER },
  { name: "scale", value: "N", reason: OLDER_ELASTIC, harmless: FALSE },
  { name: "force", value: "BOOL", reason: OLDER_ELASTIC, harmless: FALSE },
];

export const REFUSALS: readonly Refusal[] = [...TORCHRUN_REFUSALS, ...PADDLE_REFUSALS, ...OLDER_PADDLE_REFUSALS];

function refused({ name, value, reason }: Refusal): FlagSpec {
  return { name, value, help: `refused: ${reason}` };
}

export const TORCHRUN_FLAGS: readonly FlagSpec[] = flagsFrom("torchrun", [
  { name: "standalone", help: "one node, even inside a scheduler's task" },
  { name: "master-addr", value: "HOST", help: "the host of --master" },
  { name: "master-port", value: "PORT", help: "the port of --master (default 29500)" },
  { name: "rdzv-endpoint", value: "HOST:PORT", help: "the same as --master (default port 29400)" },
  { name: "rdzv-backend", value: "NAME", help: "static, c10d for an endpoint on any node, etcd or etcd-v2" },
  { name: "rdzv-id", value: "NAME", help: "the same as --job" },
  {
    name: "rdzv-conf",
    value: "LIST",
    help: "KEY=VALUE,… of join_timeout, timeout, last_call_timeout, is_host",
  },
  { name: "local-addr", value: "ADDRESS", help: "the same as --host" },
  { name: "role", value: "NAME", help: "the ranks' ROLE_NAME" },
  { name: "module", aliases: ["m"], help: "run the command as python3 -m" },
  { name: "no-python", help: "execute a .py file directly" },
  { name: "run-path", help: "run the command as a Python script, whatever its name" },
  { name: "use-env", help: "from torch.distributed.launch; muster always sets LOCAL_RANK and adds no argument" },
  { name: "virtual-local-rank", help: "each rank sees only its own GPU, and has LOCAL_RANK=0" },
  { name: "redirects", aliases: ["r"], value: "STREAMS", help: "streams that go only to the logs" },
  {
    name: "tee",
    aliases: ["t"],
    value: "STREAMS",
    help: "streams that go to the logs and are also shown, with labels",
  },
  { name: "log-line-prefix-template", value: "TEXT", help: "the label of --tee and --label" },
  { name: "local-ranks-filter", value: "LIST", help: "show only these local ranks' output" },
  { name: "signals-to-handle", value: "LIST", help: "SIGUSR1 and SIGUSR2 stop the job too, if listed" },
  { name: "monitor-interval", value: "TIME", help: "the longest that a failure may go unnoticed" },
  { name: "start-method", value: "NAME", help: "spawn, fork or forkserver, which are alike for a script" },
  ...TORCHRUN_REFUSALS.map(refused),
]);

const NEWER_PADDLE_FLAGS: FlagSpec[] = [
  {
    name: "devices",
    aliases: ["gpus", "xpus", "npus", "selected-gpus", "selected-xpus"],
    value: "LIST",
    help: "the devices to share among the ranks",
  },
  { name: "rank", value: "N", help: "the same as --node-rank; -1 is by arrival" },
  { name: "job-id", value: "NAME", help: "the same as --job" },
  { name: "ips", value: "LIST", help: "the nodes' addresses, in order" },
  { name: "start-port", value: "PORT", help: "the first port of each node (with --ips, default 6070)" },
  { name: "sort-ip", value: "BOOL", help: "order the nodes by address" },
  { name: "run-mode", value: "MODE", help: "collective, ps or ps-heter" },
  { name: "servers", value: "LIST", help: "the servers' endpoints" },
  { name: "trainers", value: "LIST", help: "the trainers' endpoints" },
  { name: "server-num", value: "N", help: "servers on this node" },
  { name: "trainer-num", value: "N", help: "trainers on this node" },
  { name: "gloo-port", value: "PORT", help: "the port of Gloo's HTTP store" },
  { name: "with-gloo", value: "N", help: "the ranks' PADDLE_WITH_GLOO" },
  { name: "max-restart", value: "N", help: "the same as --max-restarts" },
  { name: "elastic-level", value: "N", help: "-1 never restarts, 1 restarts (3 times by default)" },
  { name: "elastic-timeout", value: "TIME", help: "the same as --settle, on etcd" },
  { name: "log-overwrite", value: "BOOL", help: "truncate the logs, which are otherwise appended to" },
  { name: "log-level", value: "LEVEL", help: "DEBUG prints the plan, ERROR drops warnings" },
  { name: "enable-gpu-log", value: "BOOL", help: "has no effect, as muster samples no GPUs" },
  ...PADDLE_REFUSALS.map(refused),
];

const OLDER_PADDLE_FLAGS: FlagSpec[] = [
  { name: "workers", value: "LIST", help: "like --trainers, but the job ends when the workers have ended" },
  { name: "worker-num", value: "N", help: "like --trainer-num, but the job ends when the workers have ended" },
  { name: "coordinators", value: "LIST", help: "the coordinators' endpoints" },
  { name: "coordinator-num", value: "N", help: "the number of coordinators" },
  { name: "heter-workers", value: "LISTS", help: "each heter stage's endpoints, as a:1,b:1;c:1" },
  { name: "heter-worker-num", value: "COUNTS", help: "each heter stage's size, as 2;1" },
  { name: "heter-devices", value: "TYPES", help: "each heter stage's device type, as gpu;cpu" },
  { name: "http-port", value: "PORT", help: "the same as --gloo-port, with --workers" },
  { name: "backend", value: "NAME", help: "the ranks' PADDLE_DISTRI_BACKEND" },
  ...OLDER_PADDLE_REFUSALS.map(refused),
];

export const PADDLE_FLAGS: readonly FlagSpec[] = flagsFrom("Paddle", [...NEWER_PADDLE_FLAGS, ...OLDER_PADDLE_FLAGS]);

export const RUN_FLAGS: readonly FlagSpec[] = [...MUSTER_FLAGS, RANKS_PER_NODE, ...TORCHRUN_FLAGS, ...PADDLE_FLAGS];

const IN_EVERY_PARSER = ["nproc-per-node", "nnodes", "log-dir"];

/** The long flags of each real parser, with those that muster shares. */
export const PARSERS = {
  torchrun: [...IN_EVERY_PARSER, "node-rank", "max-restarts", "shutdown-timeout", ...TORCHRUN_FLAGS.map(nameOf)],
  paddle: [...IN_EVERY_PARSER, "master", "host", "gpus", "xpus", "npus", ...NEWER_PADDLE_FLAGS.map(nameOf)],
  olderPaddle: ["selected-gpus", ...OLDER_PADDLE_FLAGS.map(nameOf)],
} as const;

function nameOf({ name }: FlagSpec): string {
  return name;
}

/** What follows the word `ipu`. */
export const IPU_FLAGS: readonly FlagSpec[] = [
  { name: "hosts", value: "LIST", help: "the hosts" },
  { name: "nproc-per-host", value: "N", help: "instances on each host" },
  { name: "ipus-per-replica", value: "N", help: "IPUs for each replica" },
  { name: "ipu-partition", value: "NAME", help: "the partition" },
  { name: "vipu-server", value: "ADDRESS", help: "the V-IPU server" },
];
