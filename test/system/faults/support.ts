/** Jobs whose ranks are started by hand on test hosts. */
import { expect } from "bun:test";

/** Starts a script as one rank on each of these hosts. `env` may be a function of the rank; `wrap` goes before bash. */
export function startRanks(hosts, script, env, wrap = []) {
  return hosts.map((host, rank) =>
    host.start([...wrap, "bash", "-euo", "pipefail", "-c", script], {
      env: { MUSTER_RANK: `${rank}`, MUSTER_SIZE: `${hosts.length}`, ...(typeof env === "function" ? env(rank) : env) },
    }),
  );
}

export function runRanks(...parameters) {
  return Promise.all(startRanks(...parameters).map(({ done }) => done));
}

/** What each rank printed, given that all succeeded. */
export function outputs(results) {
  expect(results.filter(({ status }) => status !== 0).map(({ status, stderr }) => `${status}: ${stderr}`)).toEqual([]);
  return results.map(({ stdout }) => stdout);
}

/** Drops or rejects what comes to this host and matches an nftables rule. */
export function firewall(host, ...rules) {
  const stdin = `table inet test { chain input { type filter hook input priority 0; iif lo accept; ${rules.join("; ")}; }; }`;
  return host.shell("nft -f -", { stdin });
}

/** Fills `data.RANK` with bytes of RANK + 1, sums them over the world, and prints the distinct bytes of the result. */
export const sumFile = (bytes, flags = "") => `
  head -c ${bytes} /dev/zero | tr '\\0' "\\\\$(printf %o $((MUSTER_RANK + 1)))" >data.$MUSTER_RANK
  muster allreduce ${flags} --dtype uint8 --file data.$MUSTER_RANK
  echo $(tr -s '\\0-\\377' <data.$MUSTER_RANK | od -An -tu1)`;
