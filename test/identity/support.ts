import { expect } from "bun:test";
import { resolveRole, roleReport } from "../../src/identity/role.ts";

/** `A=1 B=2` as an environment. */
export function vars(text) {
  return Object.fromEntries(text.match(/\S+/g)?.map((word) => /^([^=]+)=(.*)$/.exec(word).slice(1)) ?? []);
}

export function report(env, flags = {}, world = undefined) {
  return roleReport(resolveRole(env, flags), world);
}

/** The message of the usage error that `action` must throw. */
export function refusal(action) {
  try {
    action();
  } catch (error) {
    expect(error).toMatchObject({ kind: "usage" });
    return error.message;
  }
  throw new Error("expected a usage error");
}

export const PS = vars(`PADDLE_PSERVERS_IP_PORT_LIST=s0:1,s1:1 PADDLE_TRAINER_ENDPOINTS=w0:1,w0:2,w1:1
  PADDLE_TRAINERS_NUM=3`);
export const PS_WORKER = { ...PS, ...vars("TRAINING_ROLE=TRAINER PADDLE_TRAINER_ID=2 POD_IP=w1 PADDLE_PORT=1") };
export const PS_SERVER = { ...PS, ...vars("TRAINING_ROLE=PSERVER POD_IP=s1 PADDLE_PORT=1") };
export const PS_HETER = {
  ...PS,
  ...vars(`TRAINING_ROLE=HETER_TRAINER POD_IP=h PADDLE_PORT=2 PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST=h:1,h:2
    PADDLE_PREVIOUS_HETER_TRAINER_IP_PORT_LIST=w0:1 STAGE_ID=2 STAGE_NUM=2 PADDLE_STAGE_TRAINERS_NUM=3,2
    HETER_DEVICE_TYPE=cpu`),
};
export const BATCH = vars(`SLURM_JOB_ID=77 SLURM_NTASKS=7 SLURM_PROCID=0 SLURM_NODEID=0 SLURM_JOB_NODELIST=n[1-4]
  SLURM_JOB_NUM_NODES=4 SLURM_TASKS_PER_NODE=2(x3),1`);
export const STEP = {
  ...BATCH,
  ...vars(`SLURM_STEP_ID=3 SLURM_STEP_NUM_TASKS=5 SLURM_PROCID=4 SLURM_LOCALID=0 SLURM_NODEID=2
    SLURM_STEP_NODELIST=n[2-4] SLURM_STEP_TASKS_PER_NODE=2(x2),1`),
};
export const TORCHRUN = vars(`TORCHELASTIC_RUN_ID=none RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 GROUP_RANK=1
  GROUP_WORLD_SIZE=2 MASTER_ADDR=head MASTER_PORT=29500`);
export const OPEN_MPI = vars(`OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=6 OMPI_COMM_WORLD_LOCAL_RANK=0
  OMPI_COMM_WORLD_LOCAL_SIZE=2 OMPI_COMM_WORLD_NODE_RANK=5 PMIX_RANK=2 PMIX_NAMESPACE=prterun-a-9@1`);
export const HYDRA = vars("PMI_RANK=1 PMI_SIZE=4 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2");
