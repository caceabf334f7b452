/** What an agent can do. The commands, the JSON-RPC methods, their help and `rpc.discover` all come from this table. */
import type { ParameterName } from "./parameters.ts";

export interface Method {
  summary: string;
  /** Paragraphs, one a line. Help wraps them. */
  details?: string;
  example: string;
  parameters: readonly ParameterName[];
  required?: readonly ParameterName[];
  /** What a flag means to this command, where that is more exact than the parameter's own help. */
  flagHelp?: Partial<Record<ParameterName, string>>;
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
    summary: "Combine every rank's numbers, and give every rank the result",
    details:
      "Takes numbers, or one JSON array or object, whose shape it keeps. Without --dtype, a number is an exact " +
      "64-bit integer if every rank wrote an integer, and otherwise a float64. A --file is reduced in place, " +
      "unless you give --out.\n" +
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
    flagHelp: { root: "the rank that gets the result (default 0)" },
    operands: "VALUE… | -",
    result: `on the root the reduced value, ${WITH_FILE}; elsewhere null`,
    order: "collectives",
  },
  reduce_scatter: {
    summary: "Combine every rank's numbers, and give each rank a slice",
    details:
      "The result is divided as shard divides items. With --file, a rank's slice is written where it lies in that file, or by itself to --out.",
    example: "muster reduce-scatter 1 2 3 4",
    parameters: REDUCTION,
    operands: "VALUE… | -",
    result: 'this rank\'s slice, or `{"bytes":…,"offset":…}` with a file',
    order: "collectives",
  },
  broadcast: {
    summary: "Give every rank one rank's value, file or directory",
    details:
      "Other ranks' values are ignored, and their standard input is not read.\n" +
      "With --file, the root's file or directory is copied to each rank's --out, or else to its --file. Nothing is " +
      "deleted, and files that are already there are not sent again.",
    flagHelp: { root: "the rank that gives the value (default 0)" },
    example: 'seed=$(muster broadcast "$RANDOM")\nmuster broadcast --file /scratch/dataset',
    parameters: ["value", "root", ...ARRAY, "archive", "exclude", "layout"],
    operands: "[VALUE | -]",
    result: `the root's value, ${WITH_FILE}`,
    order: "collectives",
  },
  allgather: {
    summary: "Collect all ranks' values on every rank",
    details:
      "Prints a line for each rank, in rank order. With --raw or --out, or if some value is not text, the values are joined with nothing between them.",
    example: 'muster allgather "$(hostname)"',
    parameters: ["value", ...ARRAY, "layout"],
    operands: "VALUE | -",
    result: `an array in rank order, ${WITH_FILE}`,
    order: "collectives",
  },
  gather: {
    summary: "Collect all ranks' values, files or directories on one rank",
    details: "With --into, each rank's --file, which may be a directory, is copied to DIR/RANK on the root.",
    flagHelp: { root: "the rank that gets the result (default 0)" },
    example: "muster gather - < results.txt\nmuster gather --file /scratch/out --into results",
    parameters: ["value", "root", ...ARRAY, "into", "archive", "exclude", "layout"],
    operands: "VALUE | -",
    result: `on the root an array in rank order, ${WITH_FILE}; elsewhere null`,
    order: "collectives",
  },
  scatter: {
    summary: "Give each rank one of the root's values",
    flagHelp: { root: "the rank that gives the values (default 0)" },
    details:
      "Rank i gets value i. With -, the values are the lines of standard input. The root's --file is cut into equal slices.",
    example: "rate=$(muster scatter 0.1 0.01 0.001)",
    parameters: ["value", "items", "root", ...ARRAY, "layout"],
    operands: "[VALUE… | -]",
    result: `this rank's value, ${WITH_FILE}`,
    order: "collectives",
  },
  alltoall: {
    summary: "Send a different value from every rank to every rank",
    details:
      "Rank i gets value i of every rank. With -, the values are the lines of standard input. A --file is cut into equal slices.",
    example: "muster alltoall for-0 for-1 for-2",
    parameters: ["value", "items", ...ARRAY, "layout"],
    operands: "VALUE… | -",
    result: `an array in rank order, ${WITH_FILE}`,
    order: "collectives",
  },
  send: {
    summary: "Send a value to one rank",
    details: "Returns once that rank's agent has the data. The message can then be received even if the sender ends.",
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
      'A recv that times out consumes no message, and can be tried again. With any, --json prints {"from":…,"value":…}.',
    flagHelp: { from: "the rank that sends, or any" },
    example: "state=$(muster recv 0 --tag 7)",
    parameters: ["from", "tag", ...ARRAY, "layout"],
    required: ["from"],
    leading: "from",
    operands: "RANK | any",
    result: `the value, ${WITH_FILE}; from "any", an object with \`from\` and \`value\` or \`bytes\``,
    order: "messages",
  },
  sendrecv: {
    summary: "Pass a value between two ranks, with one command that all ranks run",
    flagHelp: { from: "the rank that sends" },
    example: 'muster sendrecv --from 0 --to 3 "$checkpoint"',
    parameters: ["from", "to", "value", "tag", ...ARRAY],
    required: ["from", "to"],
    operands: "[VALUE | -]",
    result: `on the receiver the value, ${WITH_FILE}; elsewhere null`,
    order: "messages",
  },
  once: {
    summary: "Run a command on one rank, while the others wait",
    details: "Every rank exits with the command's status. With --world node, it runs once on each host.",
    flagHelp: { root: "the rank that runs the command (default 0)" },
    example: "muster once --world node -- tar xf dataset.tar -C /scratch",
    parameters: ["root"],
    operands: "[--] COMMAND…",
    order: "collectives",
  },
  split: {
    summary: "Make a new world for each colour that the ranks give, and print its name",
    details:
      "COLOR is any text. The new ranks are ordered by --key, and then by their old ranks. Use the world with --world NAME, and free it with muster leave --world NAME.",
    flagHelp: { key: "this rank's place in the order of the new world (default 0)" },
    example: 'row=$(muster split $(($(muster role rank) / 4)))\nmuster allreduce --world "$row" 1',
    parameters: ["color", "key"],
    leading: "color",
    operands: "COLOR",
    result: "the new world's name, or null for a null color",
    order: "collectives",
  },
  regroup: {
    summary: "Make a new world of the surviving ranks, and print its name",
    details:
      "Works on a failed world, and returns when every surviving rank has called it. Once one rank has, calls on " +
      'the old world fail with peer_lost. --json prints {"world":…,"rank":…,"size":…,"lost":[old ranks]}.',
    example: "until total=$(muster allreduce 1); do MUSTER_WORLD=$(muster regroup) || exit; export MUSTER_WORLD; done",
    parameters: ["min"],
    result: "an object with the new `world`, its `size`, this `rank` in it, and the old ranks that were `lost`",
  },
  set: {
    summary: "Set a key that all ranks share",
    details:
      "Only one rank needs to call it. Once it has returned, the value is kept even if this or any other rank ends.",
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
    flagHelp: { from: "the rank that is to set the key: fail if it is lost first" },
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
      "Ranks get the lock in the order in which they ask, and --timeout limits only that wait. The lock is released " +
      "if its holder is killed or lost. Exits with the command's status.",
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
      "Run it on every rank, or alone. Without a COMMAND, each item is a shell command line. With one, {} in an " +
      "argument is replaced by the item; if there is no {}, the item is added as the last argument.\n" +
      "Exits with 6 if an item has failed. --timeout limits the waits for ranks to arrive, and not the tasks.",
    flagHelp: { root: "the rank that reads the items (default 0)" },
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
    summary: "Make every rank's calls fail, with a message",
    details:
      "Every call in the world that is waiting, or comes later, fails with peer_lost and the message. This command itself succeeds.",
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
      "Run it in a rank, or in any shell on one of the job's hosts. If several jobs run there, choose one with " +
      "--job. It does not disturb the job.",
    example: "muster status\nmuster status --job 4711 --watch",
    parameters: [],
    result: "the state of the world and of each rank; with a timeout of 0, only what is known without asking peers",
  },
  join: {
    summary: "Wait for all ranks to join, and print the socket of this rank's agent",
    details:
      "The agent is a background process that keeps this rank's connections. Any command starts it if need be, so most scripts need no join. One that sets MUSTER_RANK itself should call it first.",
    example: "export MUSTER_SOCKET=$(muster join)",
    parameters: [],
    result: "the socket's path",
  },
  leave: {
    summary: "End this rank's agent, or free a world that split or regroup made",
    details:
      "Ranks that leave and join again form their worlds afresh. Under muster run, the agent stays and only leaves its " +
      "worlds. To free one world, name it with --world; MUSTER_WORLD is ignored.",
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
    summary: "Time a collective on these nodes",
    details:
      "Run it on every rank. It times batches of calls on float32 data, and takes the slowest rank's mean time in each. Rank 0 prints the median of those.",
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
