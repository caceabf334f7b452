import { PATIENCE_MILLISECONDS } from "../store/etcd/cluster.ts";
import { base64, call, nameOf } from "../store/etcd/gateway.ts";
import type { EtcdMember } from "../store/location.ts";
import { MusterError, systemReason } from "../util/errors.ts";
import { problem, problemFrom, type Verdict, warning } from "./finding.ts";

const START_IT = "start that member, or correct its address; most of an etcd's members have to be up";

/** The id of the member's cluster, or what is wrong with it. */
async function tryMember(member: EtcdMember): Promise<string | Verdict> {
  const limit = AbortSignal.timeout(PATIENCE_MILLISECONDS);
  try {
    return (await call(member, "kv/range", { key: base64("/muster/") }, limit)).header.cluster_id;
  } catch (cause) {
    if (cause instanceof MusterError) return problemFrom(cause, START_IT);
    return problem(
      `etcd at ${nameOf(member)}: ${limit.aborted ? "it does not answer" : systemReason(cause)}`,
      START_IT,
    );
  }
}

/** A member that fails is only a warning while another serves. */
export async function checkEtcd(members: EtcdMember[]): Promise<Verdict[]> {
  const found = await Promise.all(members.map(tryMember));
  const clusters = new Set(found.filter((each) => typeof each === "string"));
  const failures = found.filter((each) => typeof each !== "string");
  if (clusters.size === 0) return failures;
  const warnings = failures.map((each) => (each.level === "problem" ? warning(each.message, each.fix) : each));
  if (clusters.size === 1) return warnings;
  return [...warnings, problem("the addresses belong to different etcd clusters", "name the members of one cluster")];
}
