/** A launcher never passes for a whole job in silence, and hands its ranks nothing of an outer job. */
import { describe, expect, test } from "bun:test";
import { vars } from "../identity/support.ts";
import { muster } from "../support/muster.ts";
import { freePort } from "../support/ports.ts";
import { run, words } from "./support.ts";

const preview = (flags, text) => muster(["run", "--dry-run", ...words(flags), "true"], { env: vars(text) });
const SLURM_ARRAY = "SLURM_JOB_ID=8 SLURM_ARRAY_TASK_ID=1 SLURM_ARRAY_TASK_COUNT=4";

describe.concurrent("run", () => {
  test.each([
    ["WORLD_SIZE=2 NODE_RANK=1", "-n 1", "WORLD_SIZE"],
    ["WORLD_SIZE=2 NODE_RANK=1", "-n 2", "NODE_RANK"],
    ["WORLD_SIZE=2 NODE_RANK=0 MASTER_ADDR=a", "-n 2", "WORLD_SIZE"],
    ["PBS_ARRAY_INDEX=1 ALPS_APP_PE=0", "", "ALPS_APP_PE"],
  ])("with %s and %p refuses to run alone, unless it is told to", async (text, flags, sign) => {
    const [refused, told] = await Promise.all([preview(flags, text), preview(`${flags} --standalone`, text)]);
    expect(refused.stderr).toMatch(new RegExp(`^muster: ${sign} is .*--nnodes.*--standalone`));
    expect([refused.status, told.status, told.stderr]).toEqual([2, 0, ""]);
  });

  test.each([
    "WORLD_SIZE=2 LOCAL_RANK=0 MASTER_PORT=29500",
    "LOCAL_RANK=0 MASTER_PORT=29500",
    "WORLD_SIZE=2 NODE_RANK=0 MASTER_ADDR=localhost",
    "WORLD_SIZE=4 NODE_RANK=1 MUSTER_SOURCE=single",
    "SLURM_JOB_ID=8 SLURM_NTASKS=2",
  ])("-n 2 with %s is a whole job", async (text) => {
    expect(await preview("-n 2", text)).toMatchObject({ status: 0, stderr: "" });
  });

  test.each([SLURM_ARRAY, "PBS_ARRAY_INDEX=1"])("with %s warns that the array is not one job", async (text) => {
    expect(await preview("-n 2", text)).toMatchObject({ status: 0, stderr: expect.stringContaining("job array") });
  });

  test("keeps an outer MUSTER_WORLD from its ranks", async () => {
    const { status, stdout } = await run("-n 2", "muster allreduce 1", {
      env: { MUSTER_WORLD: "worker-0-3-0123abcd" },
    });
    expect([status, stdout]).toEqual([0, "2\n2\n"]);
  });

  test("calls launchers nodes, and leaves a path that speaks of a rank as it is", async () => {
    const directory = `${process.env.TEST_SCRATCH}/rank 7 ${freePort()}`;
    const flags = words("--nnodes 9 --node-rank 0 --timeout 0.2 --rendezvous");
    const { stderr } = await muster(["run", ...flags, directory, "true"]);
    expect(stderr).toContain(`8 nodes (1-8), which have not joined through the directory "${directory}"`);
  });
});
