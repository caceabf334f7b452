/** One end of a Unix socket: writing without loss when the other side is slow, and knowing when it has gone. */
import type { Socket } from "bun";

export class Connection {
  readonly #gone = new AbortController();
  readonly #unsent: Uint8Array[] = [];
  #drained: PromiseWithResolvers<void> | undefined;

  /** `hasHungUp` asks the kernel, which knows it before the socket's events do. */
  constructor(
    readonly socket: Socket<unknown>,
    readonly hasHungUp?: () => boolean,
  ) {}

  get signal(): AbortSignal {
    return this.#gone.signal;
  }

  /** Returns a promise if some of it has to wait. The bytes must stay as they are until then. */
  write(data: Uint8Array): Promise<void> | undefined {
    if (this.signal.aborted) return undefined;
    const written = this.#drained ? 0 : Math.max(this.socket.write(data), 0);
    if (written === data.length) return this.#drained?.promise;
    this.#unsent.push(data.subarray(written));
    this.#drained ??= Promise.withResolvers();
    return this.#drained.promise;
  }

  onDrain(): void {
    for (let data = this.#unsent[0]; data; data = this.#unsent[0]) {
      const written = Math.max(this.socket.write(data), 0);
      if (written < data.length) {
        this.#unsent[0] = data.subarray(written);
        return;
      }
      this.#unsent.shift();
    }
    this.#drained?.resolve();
    this.#drained = undefined;
  }

  onClose(): void {
    this.#gone.abort();
    this.#unsent.length = 0;
    this.onDrain();
  }
}
