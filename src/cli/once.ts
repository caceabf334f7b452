import { usageError } from "../util/errors.ts";
import type { Command, Invocation } from "./command.ts";
import { callAgent, describeMethod, shellRequest } from "./method-command.ts";
import { inheritedDescriptors, runProgram } from "./program.ts";

async function run(invocation: Invocation): Promise<number> {
  if (invocation.operands.length === 0) throw usageError("once needs a command: muster once -- COMMAND…");
  const descriptors = inheritedDescriptors();
  let running: Promise<number> | undefined;
  let status = "";
  const request = { ...shellRequest("once", { ...invocation, operands: [] }), streams: true };
  try {
    await callAgent(invocation, request, {
      output(bytes) {
        status += bytes.toString();
      },
      async *input() {
        running = runProgram(invocation.operands, descriptors);
        yield Buffer.from(String(await running));
      },
    });
  } finally {
    // Even if the world has failed, the script must not go on while its command is still at work.
    await running;
  }
  return Number(status);
}

export const onceCommand: Command = { ...describeMethod("once", run), wrapsProgram: true };
