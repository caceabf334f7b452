import { errorCode, systemReason, usageError } from "../errors.ts";
import type { Command, Invocation } from "./command.ts";
import { callAgent, describeMethod, shellRequest } from "./method-command.ts";
import { warn } from "./output.ts";

/** Resolves to the status as a shell would report it. */
async function runProgram(argv: string[]): Promise<number> {
  try {
    const child = Bun.spawn(argv, { stdio: ["inherit", "inherit", "inherit"] });
    for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"] as const) process.on(signal, () => child.kill(signal));
    return await child.exited;
  } catch (cause) {
    warn(`cannot run ${argv[0]}: ${systemReason(cause)}`);
    return errorCode(cause) === "ENOENT" ? 127 : 126;
  }
}

async function run(invocation: Invocation): Promise<number> {
  if (invocation.operands.length === 0) throw usageError("once needs a command: muster once -- COMMAND…");
  let running: Promise<number> | undefined;
  let status = "";
  const request = { ...shellRequest("once", { ...invocation, operands: [] }), streams: true };
  try {
    await callAgent(invocation, request, {
      output(bytes) {
        status += bytes.toString();
      },
      async *input() {
        running = runProgram(invocation.operands);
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
