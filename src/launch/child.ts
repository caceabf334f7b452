import { launcherMark } from "../identity/launcher-mark.ts";
import type { RoleName } from "../identity/types.ts";
import type { Environment } from "../util/parse.ts";
import { shellQuote } from "../util/wording.ts";
import { proxyExceptions, withProxiesSetAside } from "./proxies.ts";

export type Variables = Record<string, string>;

/** One process that a launcher starts. */
export interface Child {
  /** For messages: "rank 3", "server 0". */
  name: string;
  /** What starts each line of its output. */
  label: string;
  /** Who it is within the job. */
  seat: { role: RoleName; rank: number };
  /** Its place among this node's children of its role. */
  localRank: number;
  logName: string;
  argv: string[];
  /** Only what the launcher sets. A child gets an agent if this names a socket. */
  env: Variables;
  readsInput: boolean;
  /** When these have ended, the node's other children are stopped. */
  awaited: boolean;
}

/** What describes the launcher's own place, or an outer job's. Left in, it would mix with the child's identity. */
const OUTER_IDENTITY = new RegExp(
  `^(${[
    "MUSTER_(RANK|SIZE|SOURCE|SOCKET|JOB|RENDEZVOUS|WORLD|ENDS|REPLACEMENT|START)",
    "(LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)|ROLE_NAME|TORCHELASTIC_\\w+",
    "PADDLE_(TRAINER_ID|TRAINER_ENDPOINTS|CURRENT_ENDPOINT|PSERVERS_IP_PORT_LIST|COORDINATOR_ENDPOINTS|RANK_IN_NODE)",
    "PADDLE_((GLOBAL|LOCAL)_(RANK|SIZE)|(LOCAL|WORLD)_DEVICE_IDS|\\w+_HETER_TRAINER_IP_PORT_LIST)",
    "PADDLE_(MASTER|NNODES|ROLE|BACKUP_ENV_PATH)|TRAINING_ROLE",
  ].join("|")})$`,
);

function inheritedEnvironment(env: Environment, setsProxiesAside: boolean): Environment {
  const kept = Object.fromEntries(Object.entries(env).filter(([name]) => !OUTER_IDENTITY.test(name)));
  return setsProxiesAside ? withProxiesSetAside(kept) : kept;
}

/**
 * Adds the variables that depend on what the children inherit, and returns that. A `bare` child keeps the identity
 * that the launcher was given.
 */
export function completeVariables(
  { children, hosts }: { children: Child[]; hosts: readonly string[] },
  env: Environment,
  path: string | undefined,
  { shape, setsProxiesAside }: { shape: { kind: string }; setsProxiesAside: boolean },
): Environment {
  const inherited = shape.kind === "bare" ? env : inheritedEnvironment(env, setsProxiesAside);
  const exceptions = shape.kind === "bare" ? {} : proxyExceptions(inherited, hosts);
  for (const child of children) {
    Object.assign(child.env, exceptions);
    if (path !== undefined) child.env.PATH = path;
    if (child.env.MUSTER_RANK) Object.assign(child.env, launcherMark({ ...inherited, ...child.env }));
  }
  return inherited;
}

/** Quoted only if a shell would need that. */
export function asShellWord(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : shellQuote(word);
}
