/**
 * The ranks that one process of a launcher has started on this host. They are its children, so the process table shows
 * which have ended. No scheduler tells that safely of another host, where a task may also be yet to start.
 */
import { hostOf } from "../util/addresses.ts";
import type { Environment } from "../util/parse.ts";
import { childrenOf, isRunning, lineage, type ProcessInfo, startedWith } from "../util/processes.ts";
import { startingEnvironment } from "./ancestors.ts";
import { PARENT_VARIABLE } from "./launcher-mark.ts";
import { readTrainerList } from "./sources/paddle-values.ts";
import { isStartedTogether } from "./started-together.ts";
import type { Role, SourceName } from "./types.ts";

const named = (pattern: RegExp) => (info: ProcessInfo) => pattern.test(info.name);

const IS_LAUNCHER: Partial<Record<SourceName, (info: ProcessInfo) => boolean>> = {
  muster: (info) => startingEnvironment(info)[PARENT_VARIABLE] !== undefined,
  slurm: named(/^slurmstepd$/),
  openmpi: named(/^([po]rted|[po]rterun|mpirun|mpiexec)(\.|$)/),
  hydra: named(/pmi_proxy$/),
  torchrun: named(/^(pt_elastic|torchrun)$/),
};

/** Undefined over several hosts under MPI, which does not tell a rank how it has dealt the others out. */
function ranksHere(
  { source, rank, size, localRank = 0, localSize = 0, oneHost }: Role,
  env: Environment,
): number[] | undefined {
  if (source === "slurm") {
    // In a heterogeneous job the list may count within one component.
    const ids = env.SLURM_GTIDS?.split(",").map(Number) ?? [];
    return ids.map((id) => id + rank - (ids[localRank] ?? Number.NaN));
  }
  if (oneHost) return countFrom(0, size);
  if (source !== "muster" && source !== "torchrun") return undefined;
  const hosts = (source === "muster" && readTrainerList(env)?.value.map(hostOf)) || [];
  const listed = [...hosts.keys()].filter((other) => hosts[other] === hosts[rank]);
  return listed.length === localSize ? listed : countFrom(rank - localRank, localSize);
}

function countFrom(first: number, length: number): number[] {
  return Array.from({ length }, (_, index) => first + index);
}

export class Neighbours {
  /** The launcher's children, when every rank was last found among them. */
  #seen: ProcessInfo[] | undefined;

  private constructor(
    readonly launcher: ProcessInfo,
    /** The one that holds a process's number, and the numbers of all. */
    readonly variable: string,
    readonly numbers: readonly number[],
    /** Otherwise the numbers are local ranks. */
    readonly areRanks: boolean,
  ) {}

  /** `pid` is any process of this rank. Undefined if its launcher is unknown, or hidden, as from a container. */
  static of(role: Role, env: Environment, pid: number): Neighbours | undefined {
    const isLauncher = IS_LAUNCHER[role.source];
    if (!isLauncher || !isStartedTogether(role)) return undefined;
    const ranks = ranksHere(role, env);
    const variable = ranks ? role.origins.rank : role.origins.localRank;
    const numbers = ranks ?? countFrom(0, role.localSize ?? 0);
    if (!variable || !numbers.includes(Number(env[variable]))) return undefined;
    const chain = [...lineage(pid)];
    const at = chain.findIndex(isLauncher);
    const [task, launcher] = [chain[at - 1], chain[at]];
    const assignments = [...role.variables, variable].map((name) => `${name}=${env[name]}`);
    if (!task || !launcher || !startedWith(task, assignments)) return undefined;
    return new Neighbours(launcher, variable, numbers, ranks !== undefined);
  }

  /** The numbers of those that have ended for certain. */
  findEnded(): number[] {
    if (this.#seen?.every(isRunning) || !isRunning(this.launcher)) return [];
    const children = childrenOf(this.launcher.pid).filter(({ hasEnded }) => !hasEnded);
    const living = new Set(children.map((child) => Number(startingEnvironment(child)[this.variable] || Number.NaN)));
    // A child that is still starting, or hides its variables, could be any rank.
    if (living.size === 0 || !living.isSubsetOf(new Set(this.numbers))) return [];
    const ended = this.numbers.filter((number) => !living.has(number));
    if (ended.length === 0) this.#seen = children;
    return ended;
  }
}
