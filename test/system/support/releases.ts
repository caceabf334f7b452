/** The released versions of muster, built from git's history. */
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { $ } from "bun";
import { ROOT } from "../../support/muster.ts";

/** The commit of each release, oldest first. */
export const RELEASES = ["3352ff2adf25ee32e46efa7fd2e851f3fc736932"];

const CACHE = join(ROOT, "build/releases");

/** What a tree's scripts install, and the text that pins each. */
const INSTALLED = {
  ".tools": (tree) => JSON.parse(readFileSync(join(tree, "package.json"), "utf8")).packageManager,
  node_modules: (tree) => readFileSync(join(tree, "bun.lock"), "utf8"),
};

async function run(command) {
  const { exitCode, stdout, stderr } = await command.quiet().nothrow();
  if (exitCode !== 0) throw new Error(`a release could not be built, status ${exitCode}:\n${stdout}${stderr}`);
}

/** The directory of that commit's files, with its own dist/muster. It is built once, by its own script. */
export async function buildRelease(commit) {
  const tree = join(CACHE, commit);
  if (existsSync(join(tree, "dist/muster"))) return tree;
  const found = await $`git -C ${ROOT} cat-file -e ${`${commit}^{commit}`}`.quiet().nothrow();
  if (found.exitCode !== 0) {
    throw new Error(
      `git does not find the release ${commit} in ${ROOT}. This test needs a clone with its history; ` +
        `in a shallow one, run git fetch --unshallow.\n${found.stderr}`,
    );
  }
  mkdirSync(CACHE, { recursive: true });
  // It is renamed into place, so that an interrupted build is never taken for a whole one.
  const draft = mkdtempSync(`${tree}.`);
  try {
    const archive = join(draft, "release.tar");
    await run($`git -C ${ROOT} archive --output ${archive} ${commit}`);
    // The files keep the commit's time, so its lockfile is older than the packages and nothing is installed again.
    await run($`tar -xf ${archive} -C ${draft}`);
    rmSync(archive);
    for (const [name, pinOf] of Object.entries(INSTALLED)) {
      const own = join(ROOT, name);
      if (existsSync(own) && pinOf(ROOT) === pinOf(draft)) symlinkSync(own, join(draft, name));
    }
    await run($`${join(draft, "scripts/build")}`);
    rmSync(tree, { recursive: true, force: true });
    renameSync(draft, tree);
  } finally {
    rmSync(draft, { recursive: true, force: true });
  }
  return tree;
}
