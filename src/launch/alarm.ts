import type { JoinedWorld } from "../comm/join.ts";
import type { Mail } from "../comm/mail.ts";
import { jsonValue } from "../comm/values.ts";
import type { Fault } from "./blame.ts";

/** One generation's alarm. It floods a binary tree, so that no launcher has more than three links for it. */
export class Alarm {
  /** The fault that set it off here, with the time at which it did. */
  cause: Fault | undefined;
  readonly #rung = Promise.withResolvers<void>();
  readonly #neighbours: number[];
  readonly #mail: Mail;
  readonly #generation: number;

  constructor({ group: { rank, size }, mail }: JoinedWorld, generation: number) {
    this.#neighbours = [(rank - 1) >> 1, 2 * rank + 1, 2 * rank + 2].filter((other) => other >= 0 && other < size);
    this.#mail = mail;
    this.#generation = generation;
    for (const neighbour of this.#neighbours) {
      const receipt = mail.receive(neighbour, generation);
      receipt.value.then(({ data }) => {
        const fault = JSON.parse(data.bytes().toString()) as Fault;
        receipt.settle(true);
        this.raise({ ...fault, at: performance.now() });
      }, this.ringHere);
    }
  }

  get rung(): Promise<void> {
    return this.#rung.promise;
  }

  /** For a lost launcher, of which the world itself tells everyone. */
  readonly ringHere = (): void => this.#rung.resolve();

  raise(fault: Fault): void {
    if (this.cause) return;
    this.cause = fault;
    this.ringHere();
    for (const neighbour of this.#neighbours) {
      this.#mail.send(neighbour, this.#generation, jsonValue(fault)).catch(this.ringHere);
    }
  }
}
