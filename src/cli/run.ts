import { PARENT_VARIABLE } from "../identity/launcher-mark.ts";
import { usageError } from "../util/errors.ts";
import { type Environment, type Flags, readVariable } from "../util/parse.ts";
import type { Command, Invocation } from "./command.ts";
import { type FlagSpec, parseCommandLine } from "./flags.ts";
import { print, warn } from "./output.ts";
import { runFlagsFor } from "./run-abbreviations.ts";
import { IPU_FLAGS, PADDLE_FLAGS, REFUSALS, TORCHRUN_FLAGS } from "./run-flags.ts";

function withoutRefused(flags: Flags): Flags {
  for (const { name, reason, harmless } of REFUSALS) {
    const text = flags[name];
    if (text !== undefined && !harmless.test(text)) throw usageError(`--${name} is refused: ${reason}`);
  }
  return Object.fromEntries(Object.entries(flags).filter(([flag]) => !REFUSALS.some(({ name }) => name === flag)));
}

/** A platform may have set these, and the user may be unable to unset them, so they stop nothing. */
function describeIdleVariables(env: Environment): string[] {
  return REFUSALS.flatMap(({ variable, reason, harmless }) => {
    const setting = variable && readVariable(env, variable);
    return setting && !harmless.test(setting.text) ? `${variable} has no effect: ${reason}` : [];
  });
}

/** `parent` is the pid of the launcher's parent process; a dry run has none. */
async function launch({ flags: given, operands, env }: Invocation, parent?: number): Promise<number> {
  const { Options } = await import("../launch/options.ts");
  const { readRequest } = await import("../launch/request.ts");
  const ipu = operands[0] === "ipu" ? parseCommandLine(operands.slice(1), IPU_FLAGS, true) : undefined;
  const flags = withoutRefused(given);
  const uses = (specs: readonly FlagSpec[]): boolean => specs.some(({ name }) => given[name] !== undefined);
  const options = new Options(flags, env, { torchrun: uses(TORCHRUN_FLAGS), paddle: uses(PADDLE_FLAGS) });
  for (const warning of describeIdleVariables(env)) options.warnings.add(warning);
  const command = { words: ipu?.operands ?? operands, ipuFlags: ipu?.flags };
  const request = readRequest(options, command);
  const { placement, output } = request;
  if (output.verbosity !== "errors") for (const warning of options.warnings) warn(warning);
  if (!placement) warn("no endpoint of the job is on this node, so nothing runs here");

  if (parent === undefined) {
    const children = placement ? (await import("../launch/preview.ts")).previewChildren(request, placement, env) : [];
    if (flags.json === "true")
      print(`${JSON.stringify({ children: children.map(({ argv, env }) => ({ argv, env })) })}\n`);
    else print((await import("../launch/plan.ts")).describeChildren(children));
    return 0;
  }
  if (!placement) return 0;
  const launchers =
    placement.count === 1
      ? (await import("../launch/launcher-group.ts")).loneLauncher(placement)
      : new (await import("../launch/linked-group.ts")).LinkedGroup({ request, placement, env, flags, warn });
  const { Supervisor } = await import("../launch/supervisor.ts");
  return new Supervisor({ request, env, parent, launchers, warn }).run();
}

export const runCommand: Command = {
  summary: "Start ranks on this node and supervise them",
  operands: "[--] COMMAND…",
  details:
    "By default, the first rank to fail stops the whole job, and muster run exits with that rank's status. " +
    "To use several nodes, start it on each: under a scheduler such as srun, or with --nnodes and --master.",
  example:
    "muster run -n 4 ./job.sh\nsrun muster run --torch -n 8 train.py\n" +
    "muster run -n 8 --nnodes 2 --node-rank 1 --master node0:29500 train.py",
  flags: runFlagsFor(process.argv),
  wrapsProgram: true,
  async run(invocation) {
    if (invocation.flags["dry-run"] === "true") return launch(invocation);
    const { runParent } = await import("../launch/parent.ts");
    const { [PARENT_VARIABLE]: parent, ...env } = invocation.env;
    if (parent === undefined) return runParent(env, warn);
    return launch({ ...invocation, env }, Number(parent));
  },
};
