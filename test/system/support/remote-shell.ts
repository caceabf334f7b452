import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { cleanEnv, scratch } from "../../support/muster.ts";

const quote = (word) => `'${word.replaceAll("'", "'\\''")}'`;

/** The path of a stand-in for ssh between test hosts. Like ssh, it gives the command a fresh environment. */
export function remoteShell(hosts, env) {
  const variables = Object.entries(cleanEnv(env)).map(([name, value]) => `${name}=${value}`);
  const cases = hosts.map((host) => {
    const login = host.command(["env", "-i", ...variables, "sh", "-c"]).map(quote);
    return `${quote(host.name)}) exec ${login.join(" ")} "$*" ;;`;
  });
  const path = join(scratch(), "remote-shell");
  const script = `#!/bin/bash
    while [[ $1 == -* ]]; do shift; done
    host=$1
    shift
    case $host in ${cases.join("\n")} esac
    echo "no test host $host" >&2
    exit 255`;
  writeFileSync(path, script, { mode: 0o755 });
  return path;
}
