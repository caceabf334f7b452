import type { Explanation } from "../util/errors.ts";
import type { Environment, Flags } from "../util/parse.ts";

export const WORLD_NAMES = ["worker", "server", "all", "node", "leaders"] as const;
export type WorldName = (typeof WORLD_NAMES)[number];

/** The worlds whose members follow from the environment alone; `node` and `leaders` need the ranks' hosts. */
/** What `split` prints: its root world's name, and the two parts of its id. */
export type SplitName = `${RoleWorld}-${number}-${number}-${string}`;
export type RoleWorld = Exclude<WorldName, "node" | "leaders">;

export type RoleName = "worker" | "server" | "heter_worker" | "coordinator";

/** A process's place in a world. */
export interface Seat {
  rank: number;
  size: number;
}

export const SOURCE_NAMES = [
  "user",
  "muster",
  "paddle",
  "torchrun",
  "horovod",
  "dmlc",
  "lightning",
  "env",
  "openmpi",
  "hydra",
  "pmix",
  "mvapich",
  "flux",
  "pals",
  "slurm",
  "slurm-array",
  "tfjob",
  "pytorchjob",
  "jaxjob",
  "lws",
  "sagemaker",
  "aws-batch",
  "kubernetes",
  "volcano",
  "skypilot",
  "google-batch",
  "tpu",
  "lsf",
  "pbs",
  "single",
] as const;
export type SourceName = (typeof SOURCE_NAMES)[number];

/** A value and the variable or flag that it came from. */
export interface Fact<Value> {
  value: Value;
  origin: string;
}

/** The keys that Paddle and user-defined roles add to `role --json`. */
export interface PaddleDetails {
  heterWorkerNum: number;
  endpoint?: string;
  workerEndpoints: string[];
  serverEndpoints: string[];
  heterWorkerEndpoints: string[];
  coordinatorEndpoints: string[];
  previousEndpoints: string[];
  nextEndpoints: string[];
  stageId: number;
  stageNum: number;
  stageTrainers: number[];
  heterDeviceType: string;
  heterDevice: string;
  localDeviceIds?: string[];
  worldDeviceIds?: string[];
}

/** Where Paddle's Gloo settings say to meet. */
export type GlooSettings =
  | { kind: "path"; path: string; name?: string; ugi?: string }
  | { kind: "http"; endpoint: Fact<string>; hostedByServer: boolean };

/** The host on which a role's ranks can expect a store to be served. */
export interface StoreHost {
  /** Undefined on that very host, where only the others are told its address. */
  host: string | undefined;
  origin: string;
  /** The rank that runs there, if it is not rank 0. */
  rank?: number;
  /** The job's name among the jobs on that host: it leaves out the host's name, which ranks may spell differently. */
  job?: string;
}

export type StoreHosts = Partial<Record<"worker" | "server", StoreHost>>;

/** Who a process is. Plain data, so that it can be handed to another process. */
export interface Role extends Seat {
  source: SourceName;
  role: RoleName;
  /** Equal to `rank`, except that Paddle numbers heter workers after the workers. */
  index: number;
  workerNum: number;
  serverNum: number;
  isFirstWorker: boolean;
  distributed: boolean;
  localRank?: number;
  localSize?: number;
  nodeRank?: number;
  nodeNum?: number;
  hosts?: string[];
  firstHost?: string;
  job?: string;
  paddle?: PaddleDetails;
  /** The variable or flag behind each public key that has one. */
  origins: Record<string, string>;
  /** The variables that determined the source, role, index and size. */
  variables: string[];
  /** This is the identity that `muster run` gave the process. */
  launched: boolean;
  /** Every rank of the job is known to be on this host. */
  oneHost: boolean;
  storeHosts: StoreHosts;
  gloo?: GlooSettings;
  /** Set where the environment hints at peers that it does not describe: what to tell the user. */
  undescribedPeers?: Explanation;
  /** Set in a job script with several tasks allocated, or a task of a job array: why it runs alone. */
  notice?: string;
  /** It is alone only for want of a setting that makes its job array one job. */
  isArrayTask: boolean;
}

export type CountKey = "rank" | "size" | "localRank" | "localSize" | "nodeRank" | "nodeNum";

/** What one source says, before overrides and checks. The role is `worker` unless it says otherwise. */
export interface Reading extends Partial<Record<CountKey, Fact<number>>> {
  role?: Fact<RoleName>;
  /** The index less the rank. */
  indexOffset?: number;
  /** The size of the other roles; the process's own comes from `size`. */
  workerNum?: Fact<number>;
  serverNum?: Fact<number>;
  hosts?: Fact<string[]>;
  firstHost?: Fact<string>;
  job?: Fact<string>;
  /** One process that no launcher started. */
  alone?: boolean;
  /** Default: there is one node, or every rank is local. */
  oneHost?: boolean;
  /** Default: the workers' store is on the first host. */
  storeHosts?: StoreHosts;
  paddle?: PaddleDetails;
  paddleOrigins?: Partial<Record<keyof PaddleDetails, string>>;
  gloo?: GlooSettings;
  undescribedPeers?: Explanation;
  notice?: string;
}

export interface Context {
  env: Environment;
  flags: Flags;
  /** `--rank` and `--size`, or their variables. */
  given: Pick<Reading, "rank" | "size">;
}

/** One way in which a launcher or platform describes a process. Several may share a name. */
export interface Source {
  name: SourceName;
  /** It applies if every variable of one of these groups is set, and `confirm` agrees. */
  when: readonly (readonly string[])[];
  confirm?(env: Environment): boolean;
  /** Counts that are simply the first of these variables to be set. */
  counts?: Partial<Record<CountKey, readonly string[]>>;
  /** Everything else. */
  read?(context: Context, counts: Reading): Reading;
  /** Variables that make up the identity, besides those of `when`, `launch`, the rank and the size. */
  identity?: readonly string[];
  /**
   * For a launcher that can run inside `muster run`: variables that tell one launch from another. Ranks are not
   * among them, since a nested rank can equal the outer one on some processes and not on others.
   */
  launch?: readonly string[];
  /** The launcher's process, where its variables do not tell two launches apart. */
  launcherProcess?(): string | undefined;
}
