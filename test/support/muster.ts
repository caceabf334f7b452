/** Runs the built binary as a user would, in an environment that holds nothing of the caller's job. */
import { mkdtempSync } from "node:fs";
import { dirname, join, resolve } from "node:path";

export const ROOT = resolve(import.meta.dir, "../..");
export const MUSTER = process.env.MUSTER_BINARY ?? join(ROOT, "dist/muster");

/** A fresh directory, removed when the test run ends. */
export function scratch() {
  return mkdtempSync(join(process.env.TEST_SCRATCH, "t"));
}

export function cleanEnv(env = {}) {
  const home = process.env.TEST_SCRATCH;
  return { PATH: `${dirname(MUSTER)}:${process.env.PATH}`, HOME: home, MUSTER_RUNTIME_DIR: home, ...env };
}

/** Starts a program; `done` resolves to its status (128 + a signal) and output. */
export function start(argv, { env, stdin, cwd } = {}) {
  const child = Bun.spawn(argv, {
    env: cleanEnv(env),
    cwd,
    stdin: stdin === undefined ? "ignore" : Buffer.from(stdin),
    stdout: "pipe",
    stderr: "pipe",
  });
  const done = Promise.all([child.exited, child.stdout.bytes(), child.stderr.text()]).then(
    ([status, bytes, stderr]) => ({ status, stdout: Buffer.from(bytes).toString(), stderr, bytes: Buffer.from(bytes) }),
  );
  return { child, pid: child.pid, done };
}

export function muster(args, options) {
  return start([MUSTER, ...args], options).done;
}

/** Waits for a condition; the test's own timeout bounds the wait. */
export async function until(condition) {
  for (;;) {
    const value = await condition();
    if (value) return value;
    await Bun.sleep(10);
  }
}
