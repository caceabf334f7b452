import type { FlagSpec } from "./flags.ts";

const MUSTER_FLAGS: FlagSpec[] = [
  { name: "nproc", aliases: ["n", "np"], value: "N", help: "the number of ranks on this node (default 1)" },
  { name: "label", help: "start each line of output with its rank" },
  { name: "log-dir", value: "DIR", help: "also write each child's output to a file there" },
  { name: "grace", aliases: ["shutdown-timeout"], value: "TIME", help: "between SIGTERM and SIGKILL (default 3)" },
  { name: "max-restarts", value: "N", help: "restart the whole job this often after a failure (default 0)" },
  { name: "dry-run", help: "print the children's commands and variables, and start nothing" },
  { name: "nnodes", value: "N", help: "the number of launchers (default: the scheduler's tasks, else 1)" },
  { name: "node-rank", value: "N", help: "this launcher's place among them (default: by arrival)" },
  { name: "master", value: "HOST:PORT", help: "where the launchers meet: an address of node 0" },
  { name: "host", value: "ADDRESS", help: "this node's address in the children's endpoints" },
  { name: "devices", aliases: ["gpus", "xpus", "npus"], value: "LIST", help: "the devices to share among the ranks" },
];

const TORCHRUN_FLAGS: FlagSpec[] = [
  { name: "nproc-per-node", value: "N", help: "torchrun, Paddle: ranks on this node; also cpu, gpu, xpu or auto" },
  { name: "standalone", help: "torchrun: one node, even inside a scheduler's task" },
  { name: "master-addr", value: "HOST", help: "torchrun: the host of --master" },
  { name: "master-port", value: "PORT", help: "torchrun: the port of --master (default 29500)" },
  { name: "rdzv-endpoint", value: "HOST:PORT", help: "torchrun: as --master (default port 29400)" },
  { name: "rdzv-backend", value: "NAME", help: "torchrun: static or c10d" },
  { name: "rdzv-id", value: "NAME", help: "torchrun: as --job" },
  { name: "local-addr", value: "ADDRESS", help: "torchrun: as --host" },
  { name: "role", value: "NAME", help: "torchrun: the children's ROLE_NAME" },
  { name: "module", aliases: ["m"], help: "torchrun: run the command as python3 -m" },
  { name: "no-python", help: "torchrun: execute a .py file directly" },
  { name: "redirects", aliases: ["r"], value: "STREAMS", help: "torchrun: streams that go only to --log-dir" },
  { name: "tee", aliases: ["t"], value: "STREAMS", help: "torchrun: streams that are shown, labelled, all the same" },
  { name: "local-ranks-filter", value: "LIST", help: "torchrun: show only these local ranks' output" },
  { name: "monitor-interval", value: "TIME", help: "torchrun: the longest that a failure may go unnoticed" },
  { name: "start-method", value: "NAME", help: "torchrun: spawn" },
];

const PADDLE_FLAGS: FlagSpec[] = [
  { name: "rank", value: "N", help: "Paddle: as --node-rank; -1 is by arrival" },
  { name: "job-id", value: "NAME", help: "Paddle: as --job" },
  { name: "ips", value: "LIST", help: "Paddle: the nodes' addresses, in order" },
  { name: "start-port", value: "PORT", help: "Paddle: the first port of each node (with --ips, default 6070)" },
  { name: "sort-ip", value: "BOOL", help: "Paddle: order the nodes by address" },
  { name: "run-mode", value: "MODE", help: "Paddle: collective, ps or ps-heter" },
  { name: "servers", value: "LIST", help: "Paddle: the servers' endpoints" },
  { name: "trainers", value: "LIST", help: "Paddle: the trainers' endpoints" },
  { name: "server-num", value: "N", help: "Paddle: servers on this node" },
  { name: "trainer-num", value: "N", help: "Paddle: trainers on this node" },
  { name: "workers", value: "LIST", help: "Paddle: as --trainers, but the job ends when they have" },
  { name: "worker-num", value: "N", help: "Paddle: as --trainer-num, but the job ends when they have" },
  { name: "coordinators", value: "LIST", help: "Paddle: the coordinators' endpoints" },
  { name: "coordinator-num", value: "N", help: "Paddle: the number of coordinators" },
  { name: "heter-workers", value: "LISTS", help: "Paddle: each heter stage's endpoints, as a:1,b:1;c:1" },
  { name: "heter-worker-num", value: "COUNTS", help: "Paddle: each heter stage's size, as 2;1" },
  { name: "heter-devices", value: "TYPES", help: "Paddle: each heter stage's device type, as gpu;cpu" },
  { name: "gloo-port", value: "PORT", help: "Paddle: the port of Gloo's HTTP store" },
  { name: "http-port", value: "PORT", help: "Paddle: as --gloo-port, with --workers" },
  { name: "with-gloo", value: "N", help: "Paddle: the children's PADDLE_WITH_GLOO" },
  { name: "max-restart", value: "N", help: "Paddle: as --max-restarts" },
  { name: "elastic-level", value: "N", help: "Paddle: -1 never restarts, 1 restarts (3 times by default)" },
  { name: "log-overwrite", value: "BOOL", help: "Paddle: truncate the logs, which are otherwise appended to" },
  { name: "log-level", value: "LEVEL", help: "Paddle: DEBUG prints the plan, ERROR drops warnings" },
  { name: "enable-gpu-log", value: "BOOL", help: "Paddle: false" },
];

/** Known so that they can be refused with a reason, which is their `help`. */
export const REFUSED_FLAGS: readonly FlagSpec[] = [
  { name: "legacy", help: "Paddle's older launcher is not included, but its parameter-server flags work as they are" },
  { name: "auto-tuner-json", value: "FILE", help: "muster does no auto-tuning" },
  { name: "auto-parallel-config", value: "FILE", help: "muster does no auto-tuning" },
  { name: "auto-cluster-config", value: "BOOL", help: "muster does no auto-tuning" },
  { name: "elastic-timeout", value: "TIME", help: "it is for etcd; --timeout bounds the wait for nodes" },
  { name: "rdzv-conf", value: "LIST", help: "--timeout bounds the wait for nodes, and there is nothing else to set" },
  { name: "run-path", help: "each rank is a process of its own" },
  { name: "logs-specs", value: "NAME", help: "use --log-dir and --label" },
  { name: "event-log-handler", value: "NAME", help: "muster records no events" },
  { name: "duplicate-stdout-filters", value: "LIST", help: "filter the files of --log-dir instead" },
  { name: "duplicate-stderr-filters", value: "LIST", help: "filter the files of --log-dir instead" },
  { name: "numa-binding", value: "MODE", help: "start the command with numactl instead" },
  { name: "signals-to-handle", value: "LIST", help: "the signals that are passed on are fixed" },
  { name: "virtual-local-rank", help: "LOCAL_RANK is always the true one" },
];

export const RUN_FLAGS: readonly FlagSpec[] = [
  ...MUSTER_FLAGS,
  ...TORCHRUN_FLAGS,
  ...PADDLE_FLAGS,
  ...REFUSED_FLAGS.map((spec) => ({ ...spec, help: `refused: ${spec.help}` })),
];

/** What follows the word `ipu`. */
export const IPU_FLAGS: readonly FlagSpec[] = [
  { name: "hosts", value: "LIST", help: "the hosts" },
  { name: "nproc-per-host", value: "N", help: "instances on each host" },
  { name: "ipus-per-replica", value: "N", help: "IPUs for each replica" },
  { name: "ipu-partition", value: "NAME", help: "the partition" },
  { name: "vipu-server", value: "ADDRESS", help: "the V-IPU server" },
];
