/** What an agent can do. The commands, the JSON-RPC methods, their help and `rpc.discover` all come from this table. */
import type { ParameterName } from "./parameters.ts";

export interface Method {
  summary: string;
  details?: string;
  example: string;
  parameters: readonly ParameterName[];
  required?: readonly ParameterName[];
  /** The parameter that a command's first operand gives. */
  leading?: ParameterName;
  /** The same, for one that is any text and no flag. */
  subject?: "key" | "name";
  /** A command's operands, as help shows them. */
  operands?: string;
  /** What the JSON-RPC result holds. Without this it is a command only. */
  result?: string;
  /** The calls of its world among which it keeps the order in which it was received. */
  order?: "collectives" | "messages";
}

const ARRAY = ["file", "out", "dtype", "offset", "count"] as const;
const REDUCTION = ["value", "op", ...ARRAY] as const;
const WITH_FILE = 'or `{"bytes":…}` with a file';

export const METHODS = {
  barrier: {
    summary: "Wait until every rank has arrived",
    details: "Ranks that give different names fail with a mismatch.",
    example: "muster barrier data-ready",
    parameters: [],
    leading: "name",
    operands: "[NAME]",
    result: "null",
    order: "collectives",
  },
  allreduce: {
    summary: "Combine every rank's numbers, and give all the result",
    details:
      "Takes numbers, or one JSON array or object, whose shape it keeps. Without --dtype, a number is an exact\n" +
      "64-bit integer if every rank wrote it as one, else a float64. A --file is reduced in place, or into --out.\n" +
      "--by-key takes a JSON object, or lines of a key, a tab and a number, and prints the same form, sorted by key.",
    example:
      'total=$(muster allreduce "$count")\nmuster allreduce --op mean \'{"loss": 0.25}\'\nmuster allreduce --file grad.npy',
    parameters: [...REDUCTION, "by_key"],
    operands: "VALUE… | -",
    result: `the reduced value, ${WITH_FILE}`,
    order: "collectives",
  },
  reduce: {
    summary: "Combine every rank's numbers, and give one rank the result",
    example: 'muster reduce --op max --root 0 "$seconds"',
    parameters: [...REDUCTION, "by_key", "root"],
    operands: "VALUE… | -",
    result: `on the root the reduced value, ${WITH_FILE}; elsewhere null`,
    order: "collectives",
  },
  reduce_scatter: {
    summary: "Combine every rank's numbers, and give each rank a slice",
    details:
      "Slices are cut as by shard. In place, a rank's slice of a --file stays where it was; --out gets the slice alone.",
    example: "muster reduce-scatter 1 2 3 4",
    parameters: REDUCTION,
    operands: "VALUE… | -",
    result: 'this rank\'s slice, or `{"bytes":…,"offset":…}` with a file',
    order: "collectives",
  },
  broadcast: {
    summary: "Give every rank one rank's value, file or directory",
    details:
      "Other ranks' values are ignored, and their standard input is not read. With --file, the root's file or directory\n" +
      "is copied to each rank's own --file, or --out. Nothing is deleted, and what is already there is not sent.",
    example: 'seed=$(muster broadcast "$RANDOM")\nmuster broadcast --file /scratch/dataset',
    parameters: ["value", "root", ...ARRAY, "archive", "exclude", "layout"],
    operands: "[VALUE | -]",
    result: `the root's value, ${WITH_FILE}`,
    order: "collectives",
  },
  allgather: {
    summary: "Give every rank every rank's value",
    details:
      "Prints a line for each rank, in rank order. With --raw or --out, or if some value is not text, they go end to end.",
    example: 'muster allgather "$(hostname)"',
    parameters: ["value", ...ARRAY, "layout"],
    operands: "VALUE | -",
    result: `an array in rank order, ${WITH_FILE}`,
    order: "collectives",
  },
  gather: {
    summary: "Give one rank every rank's value",
    details: "With --into, each rank's --file, which may be a directory, is copied as broadcast does it.",
    example: "muster gather - < results.txt\nmuster gather --file /scratch/out --into results",
    parameters: ["value", "root", ...ARRAY, "into", "archive", "exclude", "layout"],
    operands: "VALUE | -",
    result: `on the root an array in rank order, ${WITH_FILE}; elsewhere null`,
    order: "collectives",
  },
  scatter: {
    summary: "Give rank i the root's value i",
    details: "With -, the values are the lines of standard input. The root's --file is cut into equal slices.",
    example: "rate=$(muster scatter 0.1 0.01 0.001)",
    parameters: ["value", "items", "root", ...ARRAY, "layout"],
    operands: "[VALUE… | -]",
    result: `this rank's value, ${WITH_FILE}`,
    order: "collectives",
  },
  alltoall: {
    summary: "Give rank i every rank's value i",
    details: "With -, the values are the lines of standard input. A --file is cut into equal slices.",
    example: "muster alltoall for-0 for-1 for-2",
    parameters: ["value", "items", ...ARRAY, "layout"],
    operands: "VALUE… | -",
    result: `an array in rank order, ${WITH_FILE}`,
    order: "collectives",
  },
  send: {
    summary: "Send a value to one rank",
    details: "Succeeds once that rank's agent has the data, which then outlives the sender.",
    example: "muster send 1 ready --tag 7",
    parameters: ["to", "value", "tag", "file", "dtype", "offset", "count", "layout"],
    required: ["to"],
    leading: "to",
    operands: "RANK VALUE | RANK -",
    result: "null",
    order: "messages",
  },
  recv: {
    summary: "Receive the next value from one rank, or from any",
    details:
      'A recv that times out fails nothing else, and consumes nothing. With any, --json gives {"from":…,"value":…}.',
    example: "state=$(muster recv 0 --tag 7)",
    parameters: ["from", "tag", ...ARRAY, "layout"],
    required: ["from"],
    leading: "from",
    operands: "RANK | any",
    result: `the value, ${WITH_FILE}; from "any", an object with \`from\` and \`value\` or \`bytes\``,
    order: "messages",
  },
  sendrecv: {
    summary: "Pass a value from one rank to another, with the same line on every rank",
    example: 'muster sendrecv --from 0 --to 3 "$checkpoint"',
    parameters: ["from", "to", "value", "tag", ...ARRAY],
    required: ["from", "to"],
    operands: "[VALUE | -]",
    result: `on the receiver the value, ${WITH_FILE}; elsewhere null`,
    order: "messages",
  },
  once: {
    summary: "Run a command on one rank, while all wait for its status",
    example: "muster once --world node -- tar xf dataset.tar -C /scratch",
    parameters: ["root"],
    operands: "[--] COMMAND…",
    order: "collectives",
  },
  split: {
    summary: "Make a world of the ranks that give the same colour, and print its name",
    details: "The new ranks are in the order of --key, and then of the old. muster leave --world NAME frees the world.",
    example: 'row=$(muster split $(($(muster role rank) / 4)))\nmuster allreduce --world "$row" 1',
    parameters: ["color", "key"],
    leading: "color",
    operands: "COLOR",
    result: "the new world's name, or null for a null color",
    order: "collectives",
  },
  regroup: {
    summary: "Make a world of the ranks that still live, and print its name",
    details:
      "Works on a failed world, and returns when every living rank has called it. Once one has, the old world's calls\n" +
      'fail as peer_lost. --json gives {"world":…,"rank":…,"size":…,"lost":[old ranks]}.',
    example: "until total=$(muster allreduce 1); do MUSTER_WORLD=$(muster regroup) || exit; export MUSTER_WORLD; done",
    parameters: ["min"],
    result: "an object with the new `world`, its `size`, this `rank` in it, and the old ranks that were `lost`",
  },
  set: {
    summary: "Set a key that all ranks share",
    details: "This is no collective. Once it has returned, the value outlives any rank.",
    example:
      'muster set head "$(muster address)"\nif [ "$(muster set --if-absent first "$HOSTNAME")" = true ]; then echo first; fi',
    parameters: ["key", "value", "if_absent", "expect"],
    required: ["key"],
    subject: "key",
    operands: "KEY VALUE | KEY -",
    result: "with `if_absent` or `expect`, whether it was set; otherwise null",
  },
  get: {
    summary: "Wait until a shared key is set, and print its value",
    example: "head=$(muster get head --from 0)\nbest=$(muster get best --default none)",
    parameters: ["key", "default", "from"],
    required: ["key"],
    subject: "key",
    operands: "KEY",
    result: "the value",
  },
  add: {
    summary: "Add to a shared integer, which starts at 0, and print the sum",
    example: "ticket=$(muster add tickets)",
    parameters: ["key", "value"],
    required: ["key"],
    subject: "key",
    operands: "KEY [VALUE]",
    result: "the sum",
  },
  delete: {
    summary: "Remove a shared key",
    example: "muster delete best",
    parameters: ["key"],
    required: ["key"],
    subject: "key",
    operands: "KEY",
    result: "null",
  },
  lock: {
    summary: "Run a command while holding a lock that all ranks share",
    details:
      "Ranks get it in the order of asking, and --timeout bounds only that wait. A holder that is killed or lost lets go.\n" +
      "Exits with the command's status.",
    example: 'muster lock downloads --slots 4 -- wget "$url"',
    parameters: ["name", "slots"],
    required: ["name"],
    subject: "name",
    operands: "NAME -- COMMAND…",
    result: "a token; the lock is held until `unlock`, or until the connection ends",
  },
  unlock: {
    summary: "Release a lock, and fail if it was lost meanwhile",
    example: "",
    parameters: ["token"],
    required: ["token"],
    result: "null",
  },
  map: {
    summary: "Run a task for each item, on whichever rank is free",
    details:
      "Run it as every rank, or alone. Without a COMMAND each item is a shell command line. Otherwise {} in an argument\n" +
      "becomes the item, or it is added as the last. Exits with 6 if an item has failed. --timeout bounds only the\n" +
      "waits for ranks to arrive.",
    example:
      "srun muster map --items commands.txt --log done.jsonl\nfind . -name '*.csv' -print0 | muster map -0 -j 8 -- gzip",
    parameters: ["retries", "log", "keep_order", "halt", "root"],
    operands: "[-- COMMAND…]",
  },
  queue: {
    summary: "Join the world's next queue, for as long as this connection lasts; the root gives the items",
    example: "",
    parameters: ["items", "more", "log", "root"],
    result: "an object with the numbers of `items`, and of those that are `skipped`, `done`, `failed` and `running`",
  },
  next: {
    summary: "Finish this connection's item of its queue, and wait for another",
    example: "",
    parameters: [],
    result: "an object with the `item` and its `index`, or null once the queue is over",
  },
  abort: {
    summary: "Fail the world on every rank",
    details: "Every waiting and later call fails as peer_lost, with the message. This command itself succeeds.",
    example: 'test -d /data || muster abort "no /data on $(hostname)"',
    parameters: ["message", "value"],
    leading: "message",
    operands: "[MESSAGE]",
    result: "null",
  },
  address: {
    summary: "Print this rank's address, as its peers reach it",
    example: 'head=$(muster broadcast "$(muster address):$(muster port)")',
    parameters: [],
    result: "the address",
  },
  port: {
    summary: "Print a TCP port that is free on this host",
    example: "port=$(muster port)",
    parameters: [],
    result: "the port",
  },
  role: {
    summary: "Print this process's role in the job",
    example: "muster role rank",
    parameters: [],
    result: "the object of `muster role --json`",
  },
  shard: {
    summary: "Print this rank's share of some items",
    example: "muster shard a b c",
    parameters: ["items", "cyclic"],
    required: ["items"],
    result: "this rank's items",
  },
  status: {
    summary: "Show what every rank is doing",
    details:
      "Run it in a rank, or in any shell on one of the job's hosts; --job chooses among several. It only looks on,\n" +
      "and starts no agent and no world.",
    example: "muster status\nmuster status --job 4711 --watch",
    parameters: [],
    result: "the state of the world and of each rank; with a timeout of 0, only what is known without asking peers",
  },
  join: {
    summary: "Start this rank's agent, wait for the world to form, and print the agent's socket",
    details: "Other commands start the agent by themselves. A script that sets its own rank calls this first.",
    example: "export MUSTER_SOCKET=$(muster join)",
    parameters: [],
    result: "the socket's path",
  },
  leave: {
    summary: "End this rank's agent, or free a world that split or regroup made",
    details:
      "Ranks that leave and join again form their worlds afresh. Under muster run the socket stays. Only --world, and\n" +
      "not MUSTER_WORLD, names a world to free.",
    example: "muster leave",
    parameters: [],
    result: "null",
  },
  cancel: {
    summary: "End a call of this connection, which then replies with its result or an error",
    example: "",
    parameters: ["id"],
    result: "whether that call was still under way",
  },
  bench: {
    summary: "Time the engine's float32 all-reduce",
    details: "Run it as every rank. Rank 0 prints the median over batches of the slowest rank's mean time.",
    example: "muster run -n 2 muster bench --sizes 0,8,1K,1M",
    parameters: ["sizes", "buffers", "collective"],
    order: "collectives",
  },
} as const satisfies Record<string, Method>;

export type MethodName = keyof typeof METHODS;

export function flagOf(parameter: ParameterName): string {
  return parameter.replaceAll("_", "-");
}

/** Those that are not common to all methods. Every collective takes a name. */
export function ownParameters(name: MethodName): ParameterName[] {
  const method: Method = METHODS[name];
  return [...method.parameters, ...(method.order === "collectives" ? (["name"] as const) : [])];
}

export function parametersOf(name: MethodName): ParameterName[] {
  return [...ownParameters(name), "world", "timeout"];
}
