/** In this process and on a false clock, since the limit is half an hour. */
import { afterEach, expect, jest, test } from "bun:test";
import { Worlds } from "../../src/agent/worlds.ts";
import { awaitFormed } from "../../src/comm/calls.ts";
import { readSettings } from "../../src/comm/settings.ts";
import { resolveRole } from "../../src/identity/role.ts";
import { chooseLocation } from "../../src/store/choose-location.ts";
import { vars } from "../identity/support.ts";
import { scratch, until } from "../support/muster.ts";

afterEach(() => jest.useRealTimers());

const SLURM = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0";

test.each([
  [SLURM, "has left"],
  ["OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2", "has left"],
  ["TORCHELASTIC_RUN_ID=a RANK=0 WORLD_SIZE=2", "has left"],
  [`${SLURM} MUSTER_SIZE=3`, "timed out after 30 min"],
  ["MUSTER_RANK=0 MUSTER_SIZE=2", "timed out after 30 min"],
  ["JOB_COMPLETION_INDEX=0 MUSTER_SIZE=2", "timed out after 30 min"],
])("with %s, a rank that leaves after an hour's wait for the others %s", async (text, words) => {
  const env = { ...vars(text), MUSTER_RENDEZVOUS: scratch(), MUSTER_INTERFACE: "lo" };
  const role = resolveRole(env, {});
  const location = (world) => chooseLocation(role, world, env, {});
  const worlds = new Worlds({ role, settings: () => readSettings(env, {}), location });
  const world = worlds.get();
  world.plane.form().catch(() => {});
  await until(async () => (await world.plane.waitReason()).ranks.length > 0);
  jest.useFakeTimers();
  const outcome = awaitFormed(world, "join", {}).catch((error) => error);
  for (let minute = 0; minute < 60; minute++) {
    jest.advanceTimersByTime(60_000);
    await new Promise(setImmediate);
  }
  jest.useRealTimers();
  await worlds.close();
  expect((await outcome).message).toContain(words);
});
