export interface EtcdMember {
  host: string;
  port: number;
}

/** Where a job's ranks meet. Plain data, the same on every rank. */
export type StoreLocation = {
  job: string;
  /** What chose this location, for messages: "MUSTER_RENDEZVOUS", "the first host of SLURM_STEP_NODELIST". */
  origin: string;
  /** What to set if nobody else turns up. */
  advice?: string;
} & (
  | {
      kind: "file";
      directory: string;
      /** Every rank is on this host, so nothing needs to listen beyond loopback. */
      local: boolean;
    }
  | {
      kind: "http";
      /** Undefined only where this process is known to be on the first host but not that host's name. */
      host: string | undefined;
      /** The host is named as Slurm names its nodes. */
      isSlurmNode?: boolean;
      /** The rank that runs on that host and so serves the store, where it is not rank 0 (AWS Batch's main node). */
      hostRank?: number;
      /** The job's name leaves out that host, so a store of that name on another is another job's. */
      needsOwnHost?: boolean;
      /** One port if it was configured, else the few derived from the job, of which the host binds the first free. */
      ports: number[];
      configured: boolean;
      /** Paddle's HTTP setting, under which server 0 hosts the store for the workers too. */
      paddle: boolean;
      /** The address is from Paddle's Gloo settings, so Paddle's own clients or store may be there too. */
      sharedWithPaddle?: boolean;
    }
  | { kind: "hdfs"; path: string; hadoop: string; name?: string; ugi?: string }
  | { kind: "etcd"; members: EtcdMember[] }
);
