/** Credentials that one user's processes make for each other, through MUNGE. */
import { existsSync } from "node:fs";
import { connect } from "node:net";
import { MUNGE_STATUS, MungeDaemon, MungeError } from "../native/munge.ts";
import { errorCode, MusterError, quote, systemReason } from "../util/errors.ts";
import { slurmMungeSocket } from "./slurm-conf.ts";

export class Munge {
  readonly #daemon: MungeDaemon;
  /** As the daemon sees it, which in a container need not be as this process does. */
  readonly uid: number;

  constructor(daemon: MungeDaemon) {
    this.#daemon = daemon;
    this.uid = daemon.decode(daemon.encode("")).uid;
  }

  /** A fresh credential that only this user can decode, once on each host. */
  encode(payload: string): string {
    return this.#daemon.encode(payload, this.uid);
  }

  /** The payload, or undefined if another user made the credential. Throws for one that is not valid. */
  decode(credential: string): string | undefined {
    return this.#decode(credential, []);
  }

  /** As `decode`, for a credential that is read many times and at any age. It proves its maker, but is not fresh. */
  decodeStored(credential: string): string | undefined {
    return this.#decode(credential, [MUNGE_STATUS.expired, MUNGE_STATUS.rewound, MUNGE_STATUS.replayed]);
  }

  #decode(credential: string, tolerated: number[]): string | undefined {
    try {
      const { payload, uid } = this.#daemon.decode(credential, tolerated);
      return uid === this.uid ? payload : undefined;
    } catch (cause) {
      if (cause instanceof MungeError && cause.status === MUNGE_STATUS.unauthorized) return undefined;
      throw cause;
    }
  }
}

function hasListener(path: string): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect({ path }, () => {
      socket.destroy();
      resolve(true);
    });
    socket.on("error", (cause) => resolve(errorCode(cause) === "EAGAIN"));
  });
}

/**
 * This host's MUNGE, or why it has none. A daemon that listens but fails is an error: if it counted as none, whoever
 * can keep it busy could turn the check off.
 */
export async function findMunge(slurmConfiguration: string | undefined): Promise<Munge | string> {
  const daemon = MungeDaemon.at(slurmMungeSocket(slurmConfiguration));
  if (!daemon) return "this host has no MUNGE library (libmunge.so.2)";
  const absent = `no MUNGE daemon answers at ${quote(daemon.socket)}`;
  if (!existsSync(daemon.socket)) return absent;
  try {
    return new Munge(daemon);
  } catch (cause) {
    if (!(await hasListener(daemon.socket))) return absent;
    const reason = `the MUNGE daemon at ${quote(daemon.socket)} fails (${systemReason(cause)})`;
    throw new MusterError("system", { reason, advice: "set MUSTER_TOKEN, or MUSTER_AUTH=none to go unprotected" });
  }
}
