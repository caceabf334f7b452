/** A launcher inside a scheduler's job may borrow that job's id and hosts, but never a rank or a size. */
import type { Environment } from "../../util/parse.ts";
import type { Reading } from "../types.ts";
import { lsfAllocation, pbsAllocation } from "./lsf-pbs.ts";
import { slurmAllocation } from "./slurm.ts";

export function enclosingAllocation(env: Environment): Reading | undefined {
  return slurmAllocation(env) ?? lsfAllocation(env) ?? pbsAllocation(env);
}

/** Whether a launcher's own counts put every rank on this host. */
export function allLocal({ size, localSize, nodeNum }: Reading): boolean {
  return nodeNum?.value === 1 || (size !== undefined && localSize?.value === size.value);
}

/** Fills the gaps in `inner`. A job on one host takes no hosts from an allocation that may have many. */
export function within(outer: Reading | undefined, inner: Reading): Reading {
  const filled = { ...inner, job: inner.job ?? outer?.job };
  if (!outer || (allLocal(inner) && outer.hosts?.value.length !== 1)) return filled;
  return {
    ...filled,
    hosts: outer.hosts,
    firstHost: inner.firstHost ?? outer.firstHost,
    storeHosts: inner.storeHosts ?? (inner.firstHost ? undefined : outer.storeHosts),
  };
}
