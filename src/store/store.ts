import type { UserCheck } from "../auth/user-check.ts";
import type { StoreLocation } from "./location.ts";

export type HttpLocation = Extract<StoreLocation, { kind: "http" }>;
export type HdfsLocation = Extract<StoreLocation, { kind: "hdfs" }>;
export type EtcdLocation = Extract<StoreLocation, { kind: "etcd" }>;

/**
 * Where the ranks of one job leave hints for each other while a world forms. Keys are paths such as `worker/leader`,
 * whose segments use only letters, digits and dashes; a store keeps them apart from other jobs' keys.
 *
 * A store that is not up yet, or has just gone, is no error: `put` and `watch` keep trying until `signal` aborts, and
 * then reject with its reason. What retrying cannot cure, such as a wrong token, rejects with a MusterError.
 */
export interface Store {
  /** For messages: the directory or address, and why it could not be reached, if it could not. */
  describe(): string;
  /** Readers see the old value or the new one, never a part. */
  put(key: string, value: string, signal: AbortSignal): Promise<void>;
  /**
   * Resolves with the key's value, undefined if absent, as soon as that differs from `known`. An HTTP store that has
   * gone and come back empty counts as absent.
   */
  watch(key: string, known: string | undefined, signal: AbortSignal): Promise<string | undefined>;
  /** The values of the keys one segment below `prefix`; none if the store cannot be reached. One try. */
  list(prefix: string): Promise<string[]>;
  /** One try, and never an error: an entry that stays behind is only a stale hint. */
  remove(key: string): Promise<void>;
  /** Each request takes a second or so, and is not to be spent on a better message. */
  readonly isSlow?: boolean;
  /**
   * Lets go of the store. A host first serves on while another world is forming through it, or until `signal`
   * aborts; then its port is free.
   */
  close(signal: AbortSignal): Promise<void>;
}

export interface StoreOptions {
  token: string | undefined;
  /** For an HTTP store or etcd, if there is no token. */
  userCheck?: UserCheck;
  /** Whether to serve an HTTP store that nobody else serves: always, only on the location's host, or never. */
  host: "yes" | "if-local" | "no";
  /** A world that has to form through a hosted store before that closes. */
  awaitWorld?: string;
}
