/** The calls that are under way on one connection, which end with it, or one at a time through `cancel`. */

export class RpcCalls {
  readonly #running = new Map<AbortController, unknown>();

  constructor(
    readonly gone: AbortSignal,
    readonly hasGone?: () => boolean,
  ) {
    gone.addEventListener("abort", () => {
      for (const call of this.#running.keys()) call.abort();
    });
  }

  async run<Reply>(id: unknown, work: (signal: AbortSignal) => Promise<Reply>): Promise<Reply> {
    const call = new AbortController();
    if (this.gone.aborted) call.abort();
    this.#running.set(call, id);
    try {
      return await work(call.signal);
    } finally {
      this.#running.delete(call);
    }
  }

  /** Returns whether a call with that id was under way. It still gets its own reply. */
  cancel(id: unknown): boolean {
    const text = JSON.stringify(id);
    const found = id === undefined ? [] : [...this.#running].filter(([, own]) => JSON.stringify(own) === text);
    for (const [call] of found) call.abort();
    return found.length > 0;
  }
}
