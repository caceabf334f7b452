import type { Command, Invocation } from "./command.ts";
import { callAgent, methodCommand, shellRequest } from "./method-command.ts";
import { print } from "./output.ts";

type Name = "broadcast" | "gather";

async function run(name: Name, plain: Command, invocation: Invocation): Promise<number> {
  const bar =
    invocation.flags[name === "gather" ? "into" : "file"] === undefined
      ? undefined
      : (await import("./progress.ts")).progressBar(invocation.env);
  if (!bar) return plain.run(invocation);
  const output = (bytes: Buffer): void => {
    bar.erase();
    print(bytes);
  };
  try {
    await callAgent(invocation, shellRequest(name, invocation), { output, progress: bar.update });
  } finally {
    bar.erase();
  }
  return 0;
}

/** A command that shows a progress bar while it copies files. */
export function stagingCommand(name: Name): Command {
  const plain = methodCommand(name);
  return { ...plain, run: (invocation) => run(name, plain, invocation) };
}
