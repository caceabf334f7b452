/** Runs and checks jobs/job.sh. */
import { expect } from "bun:test";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { scratch } from "../../support/muster.ts";

/** For launchers that copy their environment to other hosts: one path, but a different directory on each. */
export const HOST_LOCAL = { TMPDIR: "/dev/shm", MUSTER_RUNTIME_DIR: "/dev/shm" };

export function jobFile(name) {
  return join(import.meta.dir, "../jobs", name);
}

/** Awaits started programs, of which the first to fail fails the test with its output. Returns what each printed. */
export function succeed(...started) {
  return Promise.all(
    started.map(async ({ done }) => {
      const { status, stdout, stderr } = await done;
      if (status !== 0) throw new Error(`status ${status}:\n${stdout}${stderr}`);
      return stdout;
    }),
  );
}

/** The JSON files of a directory whose names start with `prefix`, in the order of their names. */
export function reports(directory, prefix = "") {
  const names = readdirSync(directory).filter((name) => name.startsWith(prefix) && name.endsWith(".json"));
  return names.sort().map((name) => JSON.parse(readFileSync(join(directory, name), "utf8")));
}

/** Expects what a framework's program in jobs/ writes when `size` ranks have added up 1 to `size`. */
export function expectFrameworkSum(directory, size) {
  const sum = (size * (size + 1)) / 2;
  expect(reports(directory, "sum.")).toEqual(Array.from({ length: size }, (_, rank) => ({ rank, size, sum })));
}

/** The command that runs job.sh and then `program`, in one script and with one directory. */
export function jobThen(job, program) {
  return ["bash", "-ec", 'results=$1; shift; "$0" "$results"; exec "$@" "$results"', ...job.argv, ...program];
}

export function newJob() {
  const directory = scratch();
  return {
    directory,
    argv: [jobFile("job.sh"), directory],

    /** Expects the ranks of `role` to have run as one job, rank i on the host named `hosts[i]`. */
    expectRanks(source, hosts, role = "worker") {
      const size = hosts.length;
      const expected = hosts.map((host, rank) => ({
        identity: expect.objectContaining({ source, role, rank, size }),
        sum: (size * (size + 1)) / 2,
        last: `${directory}/${size - 1}`,
        hosts: hosts.join(" "),
        previous: `${directory}/${(rank + size - 1) % size}`,
        neighbours: [...hosts.keys()].filter((other) => hosts[other] === host).join(" "),
      }));
      expect(reports(directory, `${role}.`)).toEqual(expected);
    },

    /** One key of `muster role --json`, from each worker in rank order. */
    identities(key) {
      return reports(directory, "worker.").map(({ identity }) => identity[key]);
    },
  };
}
