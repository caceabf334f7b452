import type { Role, SourceName } from "./types.ts";

/** These start every rank or none. Under the others a peer may still be in a queue, or wait for someone to start it. */
const LAUNCHERS: readonly SourceName[] = ["slurm", "openmpi", "hydra", "mvapich", "flux", "torchrun", "horovod"];
/** The same, but the user has to say how many ranks they started. */
const SIZELESS_LAUNCHERS: readonly SourceName[] = ["pmix", "pals", "lsf", "pbs"];

function isByHand(origin: string | undefined): boolean {
  return /^(MUSTER_|--)/.test(origin ?? "");
}

/** Whether a launcher has started all ranks, so that one that has not joined is either at work or has ended. */
export function isStartedTogether({ launched, distributed, source, origins }: Role): boolean {
  if (launched) return true;
  if (!distributed || isByHand(origins.rank)) return false;
  return SIZELESS_LAUNCHERS.includes(source) || (LAUNCHERS.includes(source) && !isByHand(origins.size));
}

/** For launchers that wait for each other, with no limit. */
export function adviceOnEndedLaunchers(scheduler: Role | undefined): string | undefined {
  if (scheduler?.source !== "slurm" || !isStartedTogether(scheduler)) return undefined;
  return "if a task may fail before it starts muster run, use srun -K";
}

/** For a wait that may be for a rank whose end nobody has seen. `muster run` sees them all. */
export function adviceOnEndedRanks(role: Role): string | undefined {
  if (role.launched || !isStartedTogether(role)) return undefined;
  const slurm = role.source === "slurm" ? ", or use srun -K" : "";
  return `if a rank may end before its first call, have the script call muster join first${slurm}`;
}
