/** Users that exist only on test hosts: the machine's own list is untouched. */
import { chmodSync, copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { MUSTER, scratch } from "../../support/muster.ts";

const FIRST_UID = 61_001;

/** A scratch directory in which every user can write, as in /tmp. */
export function publicScratch() {
  const directory = scratch();
  chmodSync(process.env.TEST_SCRATCH, 0o711);
  chmodSync(directory, 0o1777);
  return directory;
}

/** Each user has `uid`, and `start(host, argv, env)`, which runs a program in `directory`, a public one. */
export async function createUsers(hosts, names) {
  const directory = publicScratch();
  // The build may lie in a directory that only root can enter.
  copyFileSync(MUSTER, join(directory, "muster"));
  const users = names.map((name, index) => ({ name, uid: FIRST_UID + index }));
  const lines = {
    passwd: users.map(({ name, uid }) => `${name}:x:${uid}:${uid}::${directory}:/bin/bash\n`),
    group: users.map(({ name, uid }) => `${name}:x:${uid}:\n`),
  };
  for (const [file, added] of Object.entries(lines)) {
    writeFileSync(join(directory, file), added.join("") + readFileSync(`/etc/${file}`, "utf8"));
    for (const host of hosts) await host.shell(`mount --bind ${file} /etc/${file}`, { cwd: directory });
  }
  const own = {
    PATH: `${directory}:/usr/bin:/bin`,
    HOME: directory,
    TMPDIR: "/dev/shm",
    MUSTER_RUNTIME_DIR: "/dev/shm",
  };
  return users.map(({ uid }) => ({
    uid,
    start: (host, argv, env) =>
      host.start(["setpriv", `--reuid=${uid}`, `--regid=${uid}`, "--clear-groups", ...argv], {
        env: { ...own, ...env },
        cwd: directory,
      }),
  }));
}
