/** Installing with npm, outside the checkout. */
import { expect, test } from "bun:test";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { output } from "../native/programs.ts";
import { ROOT, scratch, start } from "../support/muster.ts";

/** With the caller's environment, which says how npm reaches its registry. */
async function run(argv, cwd) {
  const { status, stdout, stderr } = await start(argv, { cwd, env: process.env }).done;
  expect(status, stdout + stderr).toBe(0);
  return stdout;
}

async function expectWorkingInstall(...args) {
  const project = scratch();
  writeFileSync(join(project, "package.json"), "{}");
  await run(["npm", "install", "--no-audit", "--prefer-offline", ...args], project);
  const muster = join(project, "node_modules/.bin/muster");
  expect(await output([muster, "run", "-n", "2", muster, "allreduce", "21"], { cwd: project })).toBe("42\n42\n");
  expect(readFileSync(join(project, "node_modules/muster/dist/NOTICES"), "utf8")).toContain("==== Bun");
  expect(existsSync(join(project, "node_modules/muster/src"))).toBe(false);
}

test("the tarball of npm pack installs without running any script", async () => {
  const destination = scratch();
  const printed = await run(["npm", "pack", "--silent", "--pack-destination", destination], ROOT);
  await expectWorkingInstall("--ignore-scripts", join(destination, printed.trim()));
}, 600_000);

test("a git URL installs by building", async () => {
  // A repository of the files as they are now, committed or not.
  const repository = scratch();
  const git = ["git", "--git-dir", repository, "--work-tree", ROOT, "-c", "user.name=test", "-c", "user.email=test"];
  await run(["git", "init", "--bare", repository], ROOT);
  await run([...git, "add", "--all"], ROOT);
  await run([...git, "commit", "--no-verify", "--message=Test"], ROOT);
  await expectWorkingInstall(`git+file://${repository}`);
}, 600_000);
