const FIRST_WORDS = new Set(
  `ALPS AWS BATCH CLOUD CLUSTER CONDOR COORDINATOR CROSS DMLC FLAGS FLUX GROUP HETER HOROVOD HOSTNAME JAX JOB JSM LOCAL \
LSB LSF LWS MASTER MEGASCALE MOAB MP MPI MPIRUN MPISPAWN MUSTER MV2 NODE NOMAD NUM OAR OMPI PADDLE PALS PBS PET PJM PMI \
PMIX POD PROCESS PRTE RANK SGE SKYPILOT SLURM SM STAGE SYS TF TMPDIR TORCHELASTIC TPU TRAINING VC VK WORLD XDG \
XRT`.split(" "),
);

/** True of every variable that can have a say in who a process is, or in where its agent is. A test keeps it so. */
export function bearsOnIdentity(name: string): boolean {
  return FIRST_WORDS.has(name.split("_", 2)[name[0] === "_" ? 1 : 0] ?? "");
}
