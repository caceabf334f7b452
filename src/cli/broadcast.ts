import type { Command, Invocation } from "./command.ts";
import { callAgent, methodCommand, shellRequest } from "./method-command.ts";
import { print } from "./output.ts";

const plain = methodCommand("broadcast");

async function run(invocation: Invocation): Promise<number> {
  const bar =
    invocation.flags.file === undefined ? undefined : (await import("./progress.ts")).progressBar(invocation.env);
  if (!bar) return plain.run(invocation);
  const output = (bytes: Buffer): void => {
    bar.erase();
    print(bytes);
  };
  try {
    await callAgent(invocation, shellRequest("broadcast", invocation), { output, progress: bar.update });
  } finally {
    bar.erase();
  }
  return 0;
}

export const broadcastCommand: Command = { ...plain, run };
