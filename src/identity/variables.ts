const FIRST_WORDS = new Set(
  `AWS CROSS DMLC FLAGS GROUP HETER HOROVOD HOSTNAME JOB JSM LOCAL LSB LSF LWS MASTER MPI MUSTER OMPI PADDLE PBS PET PMI \
PMIX POD PRTE RANK SLURM SM STAGE SYS TF TMPDIR TORCHELASTIC TRAINING WORLD XDG`.split(" "),
);

/** True of every variable that can have a say in who a process is, or in where its agent is. A test keeps it so. */
export function bearsOnIdentity(name: string): boolean {
  return FIRST_WORDS.has(name.split("_", 1)[0] ?? "");
}
