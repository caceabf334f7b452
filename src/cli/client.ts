import { existsSync, readFileSync, realpathSync, renameSync, statSync, writeFileSync } from "node:fs";
import { isatty } from "node:tty";
import loader from "../../build/loader.so" with { type: "file" };
import c from "../../ffi/include/muster.h" with { type: "text" };
import python from "../clients/muster.py" with { type: "text" };
import typescript from "../clients/muster.ts" with { type: "text" };
import { systemError, usageError } from "../util/errors.ts";
import { parseChoice } from "../util/parse.ts";
import { directoryOf, escapeBytes, systemPath } from "../util/path-bytes.ts";
import { newDraft, removeQuietly } from "../util/scratch-files.ts";
import { operandBytes } from "./arguments.ts";
import type { Command } from "./command.ts";
import { print } from "./output.ts";

const SOURCES = { python, typescript, c };
const CHOICES = [...(Object.keys(SOURCES) as (keyof typeof SOURCES)[]), "library"] as const;

/** A program that has the old library loaded would crash if its file were written over, so a new file takes its name. */
function replaceFile(path: string, bytes: Buffer): void {
  const target = existsSync(systemPath(path)) ? escapeBytes(realpathSync(systemPath(path), "latin1")) : path;
  const draft = newDraft(systemPath(directoryOf(target)));
  try {
    writeFileSync(draft, bytes, { mode: 0o777, flag: "wx" });
    renameSync(draft, systemPath(target));
  } finally {
    removeQuietly(draft);
  }
}

function writeLibrary(path: string | undefined): void {
  const bytes = readFileSync(loader);
  if (path === undefined || path === "-") {
    if (isatty(1)) throw usageError("the library is not text; give it a path: muster client library libmuster.so");
    print(bytes);
    return;
  }
  try {
    const isSpecial = statSync(systemPath(path), { throwIfNoEntry: false })?.isFile() === false;
    if (isSpecial) writeFileSync(systemPath(path), bytes);
    else replaceFile(path, bytes);
  } catch (cause) {
    throw systemError(`cannot write ${path}`, cause);
  }
}

export const clientCommand: Command = {
  summary: "Print a client library, as one file",
  operands: `${CHOICES.join(" | ")} [PATH]`,
  details:
    "c is a header for C and C++. library is a shared library with the same functions, and goes to PATH if given.",
  example: "muster client python > muster.py",
  run({ operands: [first, ...rest] }) {
    const choice = first === undefined ? undefined : parseChoice({ name: "the language", text: first }, CHOICES);
    if (choice === undefined || rest.length > (choice === "library" ? 1 : 0))
      throw usageError(`client needs one of ${CHOICES.join(", ")}, and only library takes a path`);
    if (choice === "library") writeLibrary(operandBytes(rest).map(escapeBytes)[0]);
    else print(SOURCES[choice]);
    return 0;
  },
};
