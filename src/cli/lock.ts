import { usageError } from "../util/errors.ts";
import { descendants } from "../util/processes.ts";
import type { Command, Invocation } from "./command.ts";
import { callAgent, describeMethod, shellRequest } from "./method-command.ts";
import { inheritedDescriptors, runProgram } from "./program.ts";

/** All are stopped first, so that none starts another or loses its place in the tree. */
function killTree(root: number): void {
  const stopped = new Set<number>();
  const signal = (pid: number, name: string): void => {
    try {
      process.kill(pid, name);
    } catch {
      // It has ended, or is another user's.
    }
  };
  for (let found = [root]; found.length > 0; ) {
    for (const pid of found) signal(pid, "SIGSTOP");
    for (const pid of found) stopped.add(pid);
    found = descendants(root).flatMap(({ pid }) => (stopped.has(pid) ? [] : [pid]));
  }
  for (const pid of stopped) signal(pid, "SIGKILL");
}

async function run(invocation: Invocation): Promise<number> {
  const [name, ...argv] = invocation.operands;
  if (name === undefined || argv.length === 0)
    throw usageError("lock needs a name and a command: muster lock NAME -- COMMAND…");
  const descriptors = inheritedDescriptors();
  const request = { ...shellRequest("lock", { ...invocation, operands: [name] }), streams: true };
  const program: { pid?: number; status?: number } = {};
  try {
    await callAgent(invocation, request, {
      output() {},
      async *input() {
        const onStart = (started: number): void => {
          program.pid = started;
        };
        program.status = await runProgram(argv, descriptors, { endsWithThis: true, onStart });
        yield Buffer.from(String(program.status));
      },
    });
  } finally {
    if (program.pid !== undefined && program.status === undefined) killTree(program.pid);
  }
  return program.status as number;
}

export const lockCommand: Command = describeMethod("lock", run);
