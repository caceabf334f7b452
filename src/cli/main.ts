import { version } from "../../package.json";
import { ERROR_KINDS, quote, toMusterError, usageError } from "../util/errors.ts";
import { keepOwnFilesUsable, startingEnvironment } from "../util/starting-context.ts";
import { didYouMean, findSpelling } from "../util/suggest.ts";
import { CALL_FLAGS, flagsOf, JOB_FLAGS } from "./command.ts";
import { COMMANDS } from "./commands.ts";
import { type CommandLine, parseCommandLine } from "./flags.ts";
import { print, warn } from "./output.ts";
import { withExactPaths } from "./paths.ts";

const LEADING_FLAGS = [...CALL_FLAGS, ...JOB_FLAGS, { name: "version", aliases: ["V"], help: "" }];

/** What other tools call a command. */
const KNOWN_ELSEWHERE = new Map(Object.entries({ bcast: "broadcast", receive: "recv", launch: "run", rank: "role" }));

/** `all_reduce`, `all-reduce` and `AllReduce` all mean `allreduce`. */
function findCommand(typed: string): string {
  if (Object.hasOwn(COMMANDS, typed)) return typed;
  const names = Object.keys(COMMANDS);
  const name = findSpelling(typed, names);
  if (name) return name;
  const hint = didYouMean(KNOWN_ELSEWHERE.get(findSpelling(typed, [...KNOWN_ELSEWHERE.keys()]) ?? "") ?? typed, names);
  throw usageError(`unknown command ${quote(typed)}${hint || "; muster --help lists them"}`);
}

async function dispatch(words: string[]): Promise<number> {
  const leading = parseCommandLine(words, LEADING_FLAGS, true, "a command's own flags go after its name");
  const [typed, ...rest] = leading.operands;
  if (leading.flags.version || typed === "version") {
    print(`muster ${version}\n`);
    return 0;
  }
  if (typed === "help") {
    const topic = (await import("./help.ts")).topicHelp(rest[0] ?? "");
    if (topic === undefined) return dispatch([...rest, "--help"]);
    print(topic);
    return 0;
  }
  if (typed === undefined) {
    if (!leading.flags.help) throw usageError("no command given; muster --help lists them");
    print(await (await import("./help.ts")).overview());
    return 0;
  }

  const name = findCommand(typed);
  const command = await (COMMANDS[name] as NonNullable<(typeof COMMANDS)[string]>)();
  const before = words.slice(0, words.length - leading.operands.length);
  const parse = (given: string[]): CommandLine => parseCommandLine(given, flagsOf(command), command.wrapsProgram);
  const line = parse([...before, ...rest]);
  if (line.flags.help === "true") {
    print((await import("./help.ts")).commandHelp(name, command));
    return 0;
  }
  if (command.operands === undefined && line.operands[0] !== undefined) {
    throw usageError(`${name} takes no values, but was given ${quote(line.operands[0])}`);
  }
  const env = startingEnvironment();
  const flags = withExactPaths(line.flags, env, [...before, ...rest], (exact) => parse(exact).flags);
  return command.run({ ...line, flags, env });
}

/** ffi/include/muster.h sets this, since a program that ignores SIGCHLD cannot learn an exit status. */
const printsStatus = process.env.MUSTER_PRINT_STATUS !== undefined;
if (printsStatus) delete process.env.MUSTER_PRINT_STATUS;

function report(cause: unknown): number {
  const error = toMusterError(cause);
  const { status } = ERROR_KINDS[error.kind];
  warn(error.message);
  if (printsStatus) print(`${status}\n`);
  return status;
}

keepOwnFilesUsable();
process.exit(await dispatch(process.argv.slice(2)).catch(report));
