import type { MethodName } from "../methods/table.ts";
import type { Command, CommandTable } from "./command.ts";

function method(name: MethodName): () => Promise<Command> {
  return async () => (await import("./method-command.ts")).methodCommand(name);
}

/** Every command, in the order of the help. Each loads on use, because start-up is most of a shell call's cost. */
export const COMMANDS: CommandTable = {
  run: async () => (await import("./run.ts")).runCommand,
  role: async () => (await import("./role.ts")).roleCommand,
  shard: async () => (await import("./shard.ts")).shardCommand,
  barrier: method("barrier"),
  broadcast: async () => (await import("./staging-command.ts")).stagingCommand("broadcast"),
  allreduce: method("allreduce"),
  reduce: method("reduce"),
  "reduce-scatter": method("reduce_scatter"),
  allgather: method("allgather"),
  gather: async () => (await import("./staging-command.ts")).stagingCommand("gather"),
  scatter: method("scatter"),
  alltoall: method("alltoall"),
  send: method("send"),
  recv: method("recv"),
  sendrecv: method("sendrecv"),
  once: async () => (await import("./once.ts")).onceCommand,
  split: method("split"),
  regroup: method("regroup"),
  set: method("set"),
  get: method("get"),
  add: method("add"),
  delete: method("delete"),
  lock: async () => (await import("./lock.ts")).lockCommand,
  map: async () => (await import("./map.ts")).mapCommand,
  address: method("address"),
  port: async () => (await import("./port.ts")).portCommand,
  abort: method("abort"),
  status: async () => (await import("./status.ts")).statusCommand,
  doctor: async () => (await import("./doctor.ts")).doctorCommand,
  bench: method("bench"),
  join: method("join"),
  leave: method("leave"),
  agent: async () => (await import("./agent.ts")).agentCommand,
  client: async () => (await import("./client.ts")).clientCommand,
  store: async () => (await import("./store.ts")).storeCommand,
  cluster: async () => (await import("./cluster.ts")).clusterCommand,
  completion: async () => (await import("./completion.ts")).completionCommand(COMMANDS),
};
