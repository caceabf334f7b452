import type { Command } from "./command.ts";

/** Every command, in the order of the help. Each loads on use, because start-up is most of a shell call's cost. */
export const COMMANDS: Readonly<Record<string, () => Promise<Command>>> = {
  run: async () => (await import("./run.ts")).run,
  role: async () => (await import("./role.ts")).roleCommand,
  cluster: async () => (await import("./cluster.ts")).cluster,
  shard: async () => (await import("./shard.ts")).shardCommand,
  store: async () => (await import("./store.ts")).store,
};
