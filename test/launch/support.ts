import { expect } from "bun:test";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { MUSTER, muster, start, until } from "../support/muster.ts";

export function words(text) {
  return text.split(" ").filter(Boolean);
}

export function lines(text) {
  return text.split("\n").filter(Boolean).sort();
}

/** Starts `muster run FLAGS sh -c SCRIPT`. */
export function launch(flags, script, options) {
  return start([MUSTER, "run", ...words(flags), "sh", "-c", script], options);
}

export function run(flags, script, options) {
  return launch(flags, script, options).done;
}

export async function plan(line, env) {
  const { status, stdout, stderr } = await muster(["run", "--dry-run", "--json", ...words(line)], { env });
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout).children;
}

export async function planned(line, env) {
  return (await plan(line, env)).map((child) => child.env);
}

export function isAlive(pid) {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}

/** Waits for files that scripts write with `echo $$ >name`, and returns the pids. */
export function pidsIn(directory, count) {
  return until(() => {
    const texts = readdirSync(directory).map((name) => readFileSync(join(directory, name), "utf8"));
    return texts.length >= count && texts.every((text) => text.endsWith("\n")) && texts.map(Number);
  });
}

export function untilExists(directory, ...names) {
  return until(() => names.every((name) => existsSync(join(directory, name))));
}

export function executable(directory, name, text) {
  writeFileSync(join(directory, name), text, { mode: 0o755 });
  return join(directory, name);
}

/** Shell text that waits for files. */
export function awaitFiles(...names) {
  return `until ${names.map((name) => `[ -e ${name} ]`).join(" && ")}; do sleep 0.01; done`;
}
