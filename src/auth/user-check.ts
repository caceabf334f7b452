/**
 * How a job without a token keeps other users out of its HTTP store or etcd, and so from its secret. Each process
 * decides from its own variables and its own host, never from what a peer says.
 */
import { effectiveEnvironment } from "../identity/launcher-mark.ts";
import type { StoreLocation } from "../store/location.ts";
import { type Environment, type Flags, parseChoice, readVariable } from "../util/parse.ts";
import { readLauncherKey } from "./launcher-key.ts";
import type { Munge } from "./munge.ts";

/** Slurm, PBS, LSF, Flux, Cray's PALS and Grid Engine. Launchers that run inside a job pass these on. */
const BATCH_VARIABLES = [
  "SLURM_JOB_ID",
  "SLURM_JOBID",
  "SLURM_ARRAY_JOB_ID",
  "SLURM_STEP_NUM_TASKS",
  "PBS_JOBID",
  "LSB_JOBID",
  "FLUX_JOB_ID",
  "PALS_APID",
  "SGE_TASK_ID",
];
const TURNED_OFF = "MUSTER_AUTH is none";

export interface AuthSettings {
  isOff: boolean;
  inBatchJob: boolean;
  /** The job's user, if the scheduler tells it. */
  jobUid: string | undefined;
  slurmConfiguration: string | undefined;
  launcherKey: string | undefined;
}

export type UserCheck =
  /** `isOutsider`: the scheduler says that the job is another user's. */
  | { kind: "munge"; munge: Munge; isOutsider: boolean }
  /** The launchers have made the check, and handed down their store's key. */
  | { kind: "launcher"; key: string }
  /** `onDemand` is for a store that insists on MUNGE: it gives this host's, or why that cannot be used. */
  | { kind: "none"; reason: string; onDemand?(): Promise<Munge | string> };

export function readAuthSettings(env: Environment, flags: Flags): AuthSettings {
  const choice = readVariable(env, "MUSTER_AUTH");
  return {
    isOff: choice !== undefined && parseChoice(choice, ["auto", "none"]) === "none",
    inBatchJob: readVariable(env, ...BATCH_VARIABLES) !== undefined,
    jobUid: readVariable(env, "SLURM_JOB_UID")?.text,
    slurmConfiguration: readVariable(env, "SLURM_CONF")?.text,
    launcherKey: readLauncherKey(effectiveEnvironment(env), flags),
  };
}

/** This host's MUNGE, or why it is not to be used. */
export async function allowedMunge({ isOff, slurmConfiguration }: AuthSettings): Promise<Munge | string> {
  return isOff ? TURNED_OFF : (await import("./munge.ts")).findMunge(slurmConfiguration);
}

/** Undefined where there is no need for one: with a token, or in a store whose files have an owner. */
export async function chooseUserCheck(
  { token, auth }: { token: string | undefined; auth: AuthSettings },
  location: StoreLocation,
): Promise<UserCheck | undefined> {
  if (token !== undefined || location.kind === "file" || location.kind === "hdfs") return undefined;
  const http = location.kind === "http" ? location : undefined;
  if (http && auth.launcherKey !== undefined) return { kind: "launcher", key: auth.launcherKey };
  if (auth.isOff) return { kind: "none", reason: TURNED_OFF };
  if (http?.sharedWithPaddle) return { kind: "none", reason: "Paddle, which cannot use MUNGE, shares the store" };
  if (!auth.inBatchJob) {
    return { kind: "none", reason: "MUNGE is used only under a batch scheduler", onDemand: () => allowedMunge(auth) };
  }
  const munge = await allowedMunge(auth);
  if (typeof munge === "string") return { kind: "none", reason: munge };
  return { kind: "munge", munge, isOutsider: auth.jobUid !== undefined && auth.jobUid !== `${munge.uid}` };
}
