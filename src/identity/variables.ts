/** Matches every variable that can have a say in who a process is, or in where its agent is. A test keeps it so. */
export const IDENTITY_VARIABLE =
  /^((AWS_BATCH|CROSS|DMLC|FLAGS|GROUP|HETER|HOROVOD|JOB|JSM|LOCAL|LSB|LSF|LWS|MASTER|MPI|MUSTER|OMPI|PADDLE|PBS|PET|PMIX?|POD|PRTE|SLURM|SM|STAGE|SYS|TF|TORCHELASTIC|TRAINING|WORLD|XDG)_|(HOSTNAME|RANK|TMPDIR)$)/;
