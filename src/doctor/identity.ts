import { applies, DETECTION_ORDER } from "../identity/detect.ts";
import { MARK } from "../identity/launcher-mark.ts";
import type { Role, SourceName } from "../identity/types.ts";
import { type Environment, readVariable } from "../util/parse.ts";
import { ok, problem, type Verdict, warning } from "./finding.ts";

/** `muster run` sets the variables of these for other frameworks, so they are no second opinion. */
const SET_BY_RUN: readonly SourceName[] = ["paddle", "torchrun", "env", "pytorchjob"];

function ignoredSources({ source }: Role, env: Environment): Verdict[] {
  const expected = [source, ...(readVariable(env, MARK) ? SET_BY_RUN : [])];
  const others = DETECTION_ORDER.filter((other) => !expected.includes(other.name) && applies(other, env));
  return [...Map.groupBy(others, ({ name }) => name)].map(([name, [first]]) => {
    const variables = first?.when.find((group) => group.every((variable) => readVariable(env, variable)));
    return ok(`ignored the source ${name} (${variables?.join(", ")}); --source ${name} would use it`);
  });
}

function describe({ source, role, rank, size, origins, launched, job }: Role): string {
  if (source === "single") return "rank 0 of 1: no scheduler or launcher describes this process";
  const variables = [
    ...new Set([origins.source, origins.rank, origins.size].flatMap((names) => names?.split(", ") ?? [])),
  ];
  const from = launched ? "muster run" : `the source ${source} (${variables.join(", ")})`;
  return `${role === "worker" ? "rank" : role} ${rank} of ${size}${job ? ` in the job ${job}` : ""}, from ${from}`;
}

export function checkIdentity(role: Role, env: Environment): Verdict[] {
  const verdicts = [ok(describe(role)), ...ignoredSources(role, env)];
  if (role.undescribedPeers) verdicts.push(problem(role.undescribedPeers.reason, role.undescribedPeers.advice));
  else if (role.notice) {
    const what = role.isArrayTask ? "one task of a job array" : "the job's script and none of its tasks";
    verdicts.push(warning(`this is ${what}, so it runs alone`, role.notice));
  }
  return verdicts;
}
