/** Sending and receiving over the C library's mailbox. A waiting recv is a promise here, and consumes nothing. */

import { ERRNO } from "../native/errno.ts";
import { BAD_PAGE } from "../native/memory.ts";
import { MusterError } from "../util/errors.ts";
import type { Group } from "./group.ts";
import { FORMS, type Value } from "./values.ts";

/** News of a loss can overtake, by another path, both the lost rank's last message and its reason for going. */
const GRACE_MILLISECONDS = 250;

interface Wait {
  rank: number;
  /** A recv's rank and tag. */
  key?: string;
  reject(error: unknown): void;
  grace?: Timer;
}

interface Receiver extends Wait {
  key: string;
  tag: number;
  lend(value: Value): void;
}

export interface Receipt {
  value: Promise<Value>;
  /** Ends the wait. The letter leaves the mailbox only if it was delivered. */
  settle(delivered: boolean): void;
}

export class Mail {
  readonly #group: Group;
  readonly #waits = new Set<Wait>();
  /** For each rank and tag, in the order of their calls. Only the first looks, since a letter may come at any moment. */
  readonly #receivers = new Map<string, Set<Receiver>>();
  readonly #sends = new Map<number, (errno: number) => void>();
  /** The keys whose first letter some recv is busy delivering. */
  readonly #lent = new Set<string | undefined>();

  constructor(group: Group) {
    this.#group = group;
    group.station.native.on.sent = (id, errno) => this.#sends.get(id)?.(errno);
    group.station.native.on.mail = (rank) => this.#poll(rank);
    group.watchers.add(() => {
      for (const wait of this.#waits) this.#checkHope(wait);
    });
  }

  /** A lent letter lies in the library's memory, which closing would free. */
  get hasLent(): boolean {
    return this.#lent.size > 0;
  }

  #drop(wait: Wait): void {
    clearTimeout(wait.grace);
    this.#waits.delete(wait);
    const line = this.#receivers.get(wait.key ?? "");
    line?.delete(wait as Receiver);
    if (line?.size === 0) this.#receivers.delete(wait.key ?? "");
  }

  #checkHope(wait: Wait): void {
    const group = this.#group;
    if (!this.#waits.has(wait) || wait.grace || !(group.heardFailure || group.isLost(wait.rank))) return;
    const giveUp = (): void => {
      group.station.native.drain();
      wait.grace = undefined;
      // Its letter may be next in line behind one that is being delivered.
      if (!this.#waits.has(wait) || this.#lent.has(wait.key)) return;
      this.#drop(wait);
      wait.reject(group.heardFailure ?? group.fail(group.lossOf(wait.rank)));
    };
    wait.grace = setTimeout(giveUp, group.station.native.isOpen ? GRACE_MILLISECONDS : 0);
  }

  /** Settles only once C has let go of the data. */
  send(rank: number, tag: number, { form, data }: Value): Promise<void> {
    const { native } = this.#group.station;
    return new Promise((resolve, reject) => {
      const id = native.send(rank, tag, FORMS.indexOf(form), data);
      const wait: Wait = {
        rank,
        reject: (error) => {
          this.#sends.delete(id);
          native.cancelSend(rank, id);
          reject(error);
        },
      };
      this.#sends.set(id, (errno) => {
        this.#sends.delete(id);
        this.#drop(wait);
        if (errno !== ERRNO.EFAULT) return resolve();
        const message = `the file ${data.backing?.path} of ${this.#group.name(this.#group.rank)} ${BAD_PAGE}`;
        reject(this.#group.fail(new MusterError("system", message, [this.#group.rank])));
      });
      this.#waits.add(wait);
      this.#checkHope(wait);
    });
  }

  #poll(rank: number): void {
    for (const key of this.#receivers.keys()) if (key.startsWith(`${rank} `)) this.#look(key);
  }

  #look(key: string): void {
    const { native } = this.#group.station;
    const [receiver] = this.#receivers.get(key) ?? [];
    if (!receiver || this.#lent.has(key)) return;
    try {
      const letter = native.isOpen ? native.peek(receiver.rank, receiver.tag) : undefined;
      if (letter) receiver.lend({ form: FORMS[letter.form] ?? "raw", data: letter.data });
      else this.#checkHope(receiver);
    } catch (cause) {
      this.#drop(receiver);
      receiver.reject(cause);
    }
  }

  /** Waits for the next letter and lends it out. */
  receive(rank: number, tag: number): Receipt {
    const { promise, resolve, reject } = Promise.withResolvers<Value>();
    const key = `${rank} ${tag}`;
    let isLent = false;
    const lend = (value: Value): void => {
      isLent = true;
      this.#lent.add(key);
      this.#drop(receiver);
      resolve(value);
    };
    const receiver: Receiver = { rank, tag, key, reject, lend };
    this.#waits.add(receiver);
    this.#receivers.set(key, (this.#receivers.get(key) ?? new Set<Receiver>()).add(receiver));
    this.#look(key);
    const settle = (delivered: boolean): void => {
      this.#drop(receiver);
      if (isLent && delivered) this.#group.station.native.consume(rank, tag);
      if (isLent) this.#lent.delete(key);
      isLent = false;
      this.#look(key);
    };
    return { value: promise, settle };
  }
}
