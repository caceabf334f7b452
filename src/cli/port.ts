import { freePort, readPortRange } from "../store/ports.ts";
import type { Command } from "./command.ts";
import { describeMethod } from "./method-command.ts";
import { print } from "./output.ts";

/** It needs no peers, and so no agent. */
export const portCommand: Command = describeMethod("port", ({ env }) => {
  print(`${freePort(readPortRange(env))}\n`);
  return 0;
});
