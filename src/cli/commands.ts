import type { MethodName } from "../methods/table.ts";
import type { Command, CommandTable } from "./command.ts";

function method(name: MethodName): () => Promise<Command> {
  return async () => (await import("./method-command.ts")).methodCommand(name);
}

/** Every command, under its heading in the help. Each loads on use, because start-up is most of a shell call's cost. */
export const COMMAND_GROUPS: Readonly<Record<string, CommandTable>> = {
  "Start a job, and find your place in it": {
    run: async () => (await import("./run.ts")).runCommand,
    role: async () => (await import("./role.ts")).roleCommand,
    address: method("address"),
    port: async () => (await import("./port.ts")).portCommand,
  },
  "Share out work": {
    shard: async () => (await import("./shard.ts")).shardCommand,
    map: async () => (await import("./map.ts")).mapCommand,
    once: async () => (await import("./once.ts")).onceCommand,
  },
  "Collectives, which every rank calls": {
    barrier: method("barrier"),
    broadcast: async () => (await import("./staging-command.ts")).stagingCommand("broadcast"),
    allreduce: method("allreduce"),
    reduce: method("reduce"),
    "reduce-scatter": method("reduce_scatter"),
    allgather: method("allgather"),
    gather: async () => (await import("./staging-command.ts")).stagingCommand("gather"),
    scatter: method("scatter"),
    alltoall: method("alltoall"),
  },
  "Messages between two ranks": {
    send: method("send"),
    recv: method("recv"),
    sendrecv: method("sendrecv"),
  },
  "Keys, counters and locks": {
    set: method("set"),
    get: method("get"),
    add: method("add"),
    delete: method("delete"),
    lock: async () => (await import("./lock.ts")).lockCommand,
  },
  "Groups of ranks (worlds)": {
    split: method("split"),
    regroup: method("regroup"),
    abort: method("abort"),
    join: method("join"),
    leave: method("leave"),
  },
  Diagnose: {
    status: async () => (await import("./status.ts")).statusCommand,
    doctor: async () => (await import("./doctor.ts")).doctorCommand,
    bench: method("bench"),
  },
  "Other tools": {
    client: async () => (await import("./client.ts")).clientCommand,
    store: async () => (await import("./store.ts")).storeCommand,
    agent: async () => (await import("./agent.ts")).agentCommand,
    completion: async () => (await import("./completion.ts")).completionCommand(COMMANDS),
    cluster: async () => (await import("./cluster.ts")).clusterCommand,
  },
};

export const COMMANDS: CommandTable = Object.assign({}, ...Object.values(COMMAND_GROUPS));
