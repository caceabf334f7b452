/** MPI launchers. Under them Slurm's step variables describe a daemon, if anything, and never a rank. */
import { type Environment, readVariable } from "../../util/parse.ts";
import { lineage, type ProcessInfo, startedWith } from "../../util/processes.ts";
import type { Context, Reading, Source } from "../types.ts";
import { digest, fact, readText } from "../values.ts";
import { allLocal, enclosingAllocation, within } from "./enclosing.ts";
import { enclosingStep } from "./slurm.ts";

/** Equal on all ranks, and different for each `mpirun`; not every version sets them. */
const JOB_WIDE = ["OMPI_MCA_orte_hnp_uri", "OMPI_MCA_orte_precondition_transports"];
/** The address of this host's PMIx server, under the names of several versions. */
const HOST_WIDE = ["PMIX_SERVER_URI41", "PMIX_SERVER_URI4", "PMIX_SERVER_URI3", "PMIX_SERVER_URI2"];

/** A namespace is made of a host name and a pid, so it repeats across containers. */
function readNamespace({ env }: Context, counts: Reading): Reading {
  const namespace = readText(env, "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid");
  const extras = [...JOB_WIDE, ...(allLocal(counts) ? HOST_WIDE : [])].map((name) => env[name]);
  const suffix = extras.some(Boolean) ? `-${digest(...extras)}` : "";
  const job = namespace && fact(namespace.value + suffix, namespace.origin);
  return within(enclosingAllocation(env), { ...counts, job });
}

export const OPEN_MPI: Source = {
  name: "openmpi",
  when: [["OMPI_COMM_WORLD_RANK"]],
  // jsrun sets these variables too, but not those of mpirun's own runtime.
  confirm: (env) =>
    !env.JSM_NAMESPACE_RANK || readVariable(env, "OMPI_MCA_orte_hnp_uri", "PRTE_LAUNCHED") !== undefined,
  counts: {
    rank: ["OMPI_COMM_WORLD_RANK"],
    size: ["OMPI_COMM_WORLD_SIZE"],
    localRank: ["OMPI_COMM_WORLD_LOCAL_RANK"],
    localSize: ["OMPI_COMM_WORLD_LOCAL_SIZE"],
  },
  read: readNamespace,
  launch: ["OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE", ...JOB_WIDE],
};

export const PMIX: Source = {
  name: "pmix",
  when: [["PMIX_RANK"]],
  counts: { rank: ["PMIX_RANK"], size: ["PMIX_SIZE"] },
  read: readNamespace,
  launch: ["PMIX_NAMESPACE"],
};

export const PRTE: Source = { ...PMIX, when: [["PMIX_RANK", "PMIX_NAMESPACE", "PRTE_LAUNCHED"]] };

/** The pid and start time of the nearest ancestor that `matches`. */
function findAncestor(matches: (ancestor: ProcessInfo) => boolean): string | undefined {
  const found = lineage(process.ppid).find(matches);
  return found && `${found.pid}-${found.startTime}`;
}

function findProxy(): string | undefined {
  return findAncestor(({ name }) => name.endsWith("pmi_proxy"));
}

/** A launcher of another name is the nearest ancestor that did not itself start as this rank. */
function findLauncher(env: Environment): string | undefined {
  const entry = `MPI_LOCALRANKID=${env.MPI_LOCALRANKID}`;
  return findProxy() ?? findAncestor((ancestor) => !startedWith(ancestor, [entry]));
}

export const HYDRA: Source = {
  name: "hydra",
  when: [
    ["MPI_LOCALRANKID", "PMI_RANK"],
    ["MPI_LOCALRANKID", "PMI_ID"],
  ],
  counts: {
    rank: ["PMI_RANK", "PMI_ID"],
    size: ["PMI_SIZE"],
    localRank: ["MPI_LOCALRANKID"],
    localSize: ["MPI_LOCALNRANKS"],
  },
  read({ env, given }, counts) {
    // Hydra has no job id. On one host, its one proxy stands for the job.
    const launcher = allLocal({ ...counts, size: counts.size ?? given.size }) ? findLauncher(env) : undefined;
    const job =
      launcher === undefined ? readText(env, "PALS_APID") : fact(`hydra-${launcher}`, "the launcher's process");
    // Under Slurm one step starts all of its proxies, and tells two launches in one allocation apart.
    return within(enclosingStep(env) ?? enclosingAllocation(env), { ...counts, job });
  },
  launch: ["PMI_SIZE", "PMI_PORT"],
  launcherProcess: findProxy,
};

export const PMI: Source = {
  name: "hydra",
  when: [["PMI_RANK"]],
  counts: { rank: ["PMI_RANK"], size: ["PMI_SIZE"] },
  read: ({ env }, counts) => within(enclosingAllocation(env), { ...counts, job: readText(env, "PMI_JOBID") }),
  launch: ["PMI_SIZE", "PMI_JOBID"],
};

/** The mpiexec and aprun of HPE Cray systems. Only with Cray's own PMI are the ranks told their number. */
export const PALS: Source = {
  name: "pals",
  when: [["PALS_RANKID"]],
  counts: {
    rank: ["PALS_RANKID"],
    size: ["PMI_SIZE"],
    localRank: ["PALS_LOCAL_RANKID"],
    localSize: ["PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE"],
    nodeRank: ["PALS_NODEID"],
  },
  read: ({ env }, counts) => within(enclosingAllocation(env), { ...counts, job: readText(env, "PALS_APID") }),
  launch: ["PALS_APID"],
};

function readMvapich({ env }: Context, counts: Reading): Reading {
  const pid = readText(env, "MPIRUN_ID");
  const job = pid && fact(`mpirun-${pid.value}-${digest(env.MPISPAWN_MPIRUN_HOST)}`, pid.origin);
  return within(enclosingAllocation(env), { ...counts, job });
}

/** MVAPICH's mpirun_rsh. Its mpiexec is Hydra. */
export const MVAPICH: Source = {
  name: "mvapich",
  when: [["MV2_COMM_WORLD_RANK"]],
  counts: {
    rank: ["MV2_COMM_WORLD_RANK"],
    size: ["MV2_COMM_WORLD_SIZE"],
    localRank: ["MV2_COMM_WORLD_LOCAL_RANK"],
    localSize: ["MV2_COMM_WORLD_LOCAL_SIZE"],
  },
  read: readMvapich,
  launch: ["MV2_COMM_WORLD_SIZE", "MPIRUN_ID"],
};
