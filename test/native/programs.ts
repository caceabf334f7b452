/** Compiles the C test programs with the library's own sources. Objects are kept in build/, named by what made them. */
import { existsSync, mkdirSync, readFileSync, renameSync } from "node:fs";
import { availableParallelism } from "node:os";
import { basename, join } from "node:path";
import { ROOT, start } from "../support/muster.ts";

const CACHE = join(ROOT, "build/native");

const INBOX = "ffi/control/inbox.c";
const CORE = ["ffi/{collectives,comm,control,transport,os}/*.c", "ffi/client/client.c"];
const WORLDS = ["test/native/{worlds,threads,tasks,calls,scripts_*}.c", ...CORE];

const SOURCES = {
  plans: ["test/native/{plans,simulator,calls}.c", "ffi/collectives/plan*.c"],
  kernels: ["test/native/kernels.c", "ffi/collectives/reduce.c"],
  "wide-kernels": ["test/native/{kernels,wide_kernels}.c"],
  hmac: ["test/native/hmac.c", "ffi/control/sha256.c"],
  worlds: WORLDS,
  "worlds-with-one-mapping": [...WORLDS, "test/native/one_mapping.c"],
  fuzz: ["test/native/fuzz_*.c", ...CORE],
};

const files = (pattern) => [...new Bun.Glob(pattern).scanSync(ROOT)].sort();
const read = (file) => readFileSync(join(ROOT, file), "utf8");

async function make(name, command, inputs) {
  const output = join(CACHE, `${name}-${Bun.hash(JSON.stringify([command, inputs])).toString(36)}`);
  const path = name.endsWith(".c") ? `${output}.o` : output;
  if (existsSync(path)) return path;
  const draft = `${output}.${process.pid}.draft`;
  const compiler = Bun.spawn([...command, "-o", draft], { cwd: ROOT, stderr: "pipe" });
  const [status, errors] = await Promise.all([compiler.exited, compiler.stderr.text()]);
  if (status !== 0) throw new Error(`${command.join(" ")} failed:\n${errors}`);
  renameSync(draft, path);
  return path;
}

/** Returns the program's path. `compiler` is a command with its flags. */
export async function compile(program, compiler = ["cc", "-O3"], linkFlags = []) {
  mkdirSync(CACHE, { recursive: true });
  const command = [...compiler, ...read("ffi/compile_flags.txt").trim().split("\n"), "-Iffi"];
  // Two sources count as headers, because tests include them.
  const headers = ["ffi/**/*.{h,inc}", "test/native/*.h", "ffi/collectives/reduce.c", INBOX].flatMap(files).map(read);
  const waiting = SOURCES[program].flatMap(files).filter((file) => program !== "fuzz" || file !== INBOX);
  const objects = [];
  const work = async () => {
    for (let file = waiting.pop(); file; file = waiting.pop()) {
      objects.push(await make(basename(file), [...command, "-c", file], [read(file), headers]));
    }
  };
  await Promise.all(Array.from({ length: availableParallelism() }, work));
  return make(program, [...compiler, "-pthread", ...objects.sort(), "-lm", ...linkFlags], []);
}

/** What a program printed. It must succeed and leave no complaint. */
export async function output(argv, options) {
  const { status, stdout, stderr } = await start(argv, options).done;
  if (status !== 0 || stderr) throw new Error(`${argv.join(" ")} ended with status ${status}:\n${stdout}${stderr}`);
  return stdout;
}
