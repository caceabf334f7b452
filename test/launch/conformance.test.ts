import { describe, expect, test } from "bun:test";
import clusterCases from "../conformance/cluster.json";
import poprunCases from "../conformance/poprun.json";
import { muster, scratch } from "../support/muster.ts";
import { executable, lines, words } from "./support.ts";

function expectRefusal({ status, stdout, stderr }, { names }) {
  expect(stderr).toContain(names);
  expect([status, stdout]).toEqual([2, ""]);
}

describe("cluster", () => {
  test.each(clusterCases)("$name", async ({ env, args, expect: layout, error }) => {
    const flags = Object.entries(args).map(([name, value]) => `--${name}=${value}`);
    const result = await muster(["cluster", "--json", ...flags], { env });
    if (error) return expectRefusal(result, error);
    const printed = JSON.parse(result.stdout);
    if (JSON.stringify(layout).includes(":*")) {
      const trainers = printed.nodes.flatMap((node) => node.trainers);
      expect(new Set(trainers.map(({ endpoint }) => endpoint)).size).toBe(trainers.length);
      for (const trainer of trainers) trainer.endpoint = trainer.endpoint.replace(/:[1-9]\d*$/, ":*");
    }
    expect(printed).toEqual(layout);
  });

  test("finds PaddleCloud and the visible devices unasked, and prints a table", async () => {
    const { stdout } = await muster(["cluster"], { env: { ...clusterCases[0].env, CUDA_VISIBLE_DEVICES: "5" } });
    expect(stdout.split("\n")).toEqual([
      "node      rank  endpoint        devices",
      "0         0     192.0.2.1:6170  0",
      "1 (this)  1     192.0.2.2:6170  0",
      "",
    ]);
  });
});

describe("poprun", () => {
  test.each(poprunCases)("$name", async ({ env, args, expect: wanted, error }) => {
    const result = await muster(["run", "--dry-run", "--json", ...args], { env });
    if (error) return expectRefusal(result, error);
    expect(JSON.parse(result.stdout).children.map(({ argv }) => argv)).toEqual([wanted.argv]);
  });

  test("a stand-in for poprun starts instances that form a job, and gets the script's arguments unchanged", async () => {
    const cwd = scratch();
    executable(
      cwd,
      "poprun",
      `#!/bin/bash
      while [[ $1 == --* ]]; do
        case $1 in
          --mpi-local-args=*) common=\${1#*=} ;;
          --instance-mpi-local-args=*) instances+=("\${1#*:}") ;;
        esac
        shift
      done
      for own in "\${instances[@]}"; do env \${common//-x /} \${own//-x /} "$@" & pids+=($!); done
      for pid in "\${pids[@]}"; do wait "$pid" || exit; done`,
    );
    executable(cwd, "python3", '#!/bin/sh\necho "$(muster role rank) $(muster allreduce 1) $2"');
    const flags =
      "--devices 4 ipu --hosts localhost --nproc_per_host 2 --ipus_per_replica 1 --ipu_partition p --vipu_server s";
    const env = { PATH: `${cwd}:/usr/bin:/bin` };
    const { status, stdout, stderr } = await muster(["run", ...words(flags), "train.py", "it's $HOME; a b"], {
      cwd,
      env,
    });
    expect(lines(stdout)).toEqual(["0 2 it's $HOME; a b", "1 2 it's $HOME; a b"]);
    expect(stderr).toContain("\npoprun\n--num-instances=2\n--num-replicas=4\n");
    expect(status).toBe(0);
  });
});
