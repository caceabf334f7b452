/** What a rank starts with `sbatch` or `srun` has that rank's variables, and is none of its peers. */
import type { Environment } from "../util/parse.ts";
import { findSlurmTask, startingEnvironment } from "./ancestors.ts";
import { DETECTION_ORDER, hasVariables } from "./detect.ts";
import { SLURM_SCRIPT, SLURM_STEP } from "./sources/slurm.ts";
import type { SourceName } from "./types.ts";

/** Neither Slurm nor a user sets the variables of these, as a user may set RANK for a batch job. */
const LAUNCHERS: readonly SourceName[] = ["torchrun", "horovod", "openmpi", "flux"];
/** Slurm sets the variables of these for a step's tasks, but never for a batch script. */
const STEP_SOURCES: readonly SourceName[] = ["slurm", "hydra", "pmix", "pals", "mvapich"];

/** The environment less the submitter's identity, unless a launcher inside Slurm's task has given another. */
export function withoutSubmitter(env: Environment): Environment {
  const found = hasVariables(SLURM_SCRIPT, env) ? findSlurmTask() : undefined;
  if (!found) return env;
  const isBatch = found.step === "batch";
  const own = isBatch ? [SLURM_SCRIPT] : [SLURM_SCRIPT, SLURM_STEP];
  const others = DETECTION_ORDER.filter((source) => !own.includes(source) && hasVariables(source, env));
  if (!others.some(({ name }) => LAUNCHERS.includes(name) || (isBatch && STEP_SOURCES.includes(name)))) return env;

  const atStart = startingEnvironment(found.task);
  const isUnchanged = (name: string): boolean => env[name] === atStart[name];
  const names = others.flatMap(({ when, counts = {} }) => [...when, ...Object.values(counts)].flat());
  const isLaunchedHere = others.some(
    ({ launch = [], launcherProcess }) => !launch.every(isUnchanged) || launcherProcess?.(),
  );
  if (isLaunchedHere || !names.every(isUnchanged)) return env;
  return { ...env, ...Object.fromEntries(names.map((name) => [name, undefined])) };
}
