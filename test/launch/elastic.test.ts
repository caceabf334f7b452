/** test/system/elastic.test.ts has the cases that take long, or need several hosts. */
import { describe, expect, test } from "bun:test";
import { readdirSync } from "node:fs";
import { scratch } from "../support/muster.ts";
import { freePort } from "../support/ports.ts";
import { ElasticJob } from "./elastic-support.ts";
import { lines, planned, run } from "./support.ts";

describe.concurrent("elastic jobs", () => {
  test("a job starts with the least once it has settled, and an arrival uses no restart", async () => {
    const meet = scratch();
    using job = new ElasticJob(`--nnodes 1:2 --settle 0 --rendezvous ${meet}`);
    const first = job.add("a");
    await job.untilRunning(["a"], 0);
    const second = job.add("b");
    await job.untilRunning(["a", "b"], 0);
    expect(await job.finish(first, second)).toEqual([0, 0]);
    expect((await first.done).stderr).toMatch(/a node has arrived on \S+\nmuster: starting the job on 2 nodes\n$/);
    expect(readdirSync(meet)).toEqual([]);
  });

  test("launchers of a fixed number meet in a directory without ranks", async () => {
    const flags = `--nnodes 3 --rendezvous ${scratch()}`;
    const all = await Promise.all([0, 1, 2].map(() => run(flags, "echo $RANK $(muster allreduce 1)")));
    expect(lines(all.map(({ stdout }) => stdout).join(""))).toEqual(["0 3", "1 3", "2 3"]);
  });

  test("too few nodes time out, and say how many came", async () => {
    const flags = `--nnodes 2:3 --max-restarts 1 --master 127.0.0.1:${freePort()} --timeout 0.5`;
    const { status, stderr } = await run(flags, "echo ran");
    expect(stderr).toContain("waiting for 2 nodes, of which 1 is at");
    expect(status).toBe(3);
  });

  test("without restarts a range keeps the master's port for the ranks, and an elastic job keeps it for nodes", async () => {
    const portWith = async (flags: string): Promise<string> =>
      (await planned(`--nnodes 2:4 --master a.test:6000 ${flags} job`))[0].MASTER_PORT;
    expect(await Promise.all([portWith(""), portWith("--max-restarts 1")])).toEqual([
      "6000",
      expect.not.stringMatching(/^6000$/),
    ]);
  });
});
