/**
 * How a value lies in etcd, where anyone can read and write it. With MUNGE it is a credential that only this user can
 * make or decode. That names its key, so that an entry of one job cannot be copied into another.
 */
import type { Munge } from "../../auth/munge.ts";
import type { UserCheck } from "../../auth/user-check.ts";
import { systemError, systemReason } from "../../util/errors.ts";

const CREDENTIAL = /^MUNGE:/;
const ADVICE = "set MUSTER_TOKEN, or MUSTER_AUTH=none, on every rank";

/** An entry that is passed over, and why. */
export interface Ignored {
  reason: string;
}

export class Envelope {
  #munge: Munge | undefined;
  readonly #check: UserCheck | undefined;

  constructor(check: UserCheck | undefined) {
    this.#check = check;
    this.#munge = check?.kind === "munge" ? check.munge : undefined;
  }

  wrap(key: string, value: string): string {
    try {
      return this.#munge ? this.#munge.encode(JSON.stringify([key, value])) : value;
    } catch (cause) {
      throw systemError("MUNGE cannot protect an entry for etcd", cause);
    }
  }

  async unwrap(key: string, text: string): Promise<string | Ignored> {
    if (!CREDENTIAL.test(text)) {
      return this.#check?.kind === "munge" ? { reason: `an entry there does not use MUNGE; ${ADVICE}` } : text;
    }
    const munge = this.#munge ?? (await this.#demandMunge());
    if (typeof munge === "string") return { reason: `an entry there demands MUNGE, but here ${munge}; ${ADVICE}` };
    try {
      const payload = munge.decodeStored(text);
      if (payload === undefined) return { reason: "an entry there is another user's" };
      const [named, value] = JSON.parse(payload);
      if (named !== key) return { reason: "an entry there was made for another key" };
      // A rank outside the scheduler follows its peers, who would ignore what it wrote in the clear.
      this.#munge = munge;
      return value;
    } catch (cause) {
      return { reason: `MUNGE cannot decode an entry there: ${systemReason(cause)}; ${ADVICE}` };
    }
  }

  async #demandMunge(): Promise<Munge | string> {
    if (this.#check?.kind !== "none") return "MUSTER_TOKEN is set";
    return (await this.#check.onDemand?.()) ?? this.#check.reason;
  }
}
