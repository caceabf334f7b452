/** Keeps calls in the order in which they were received. */

/** A place in an order. It must be released, whether or not it was used. */
export interface Turn {
  ready: Promise<void> | undefined;
  release(): void;
}

export class Queue {
  #last: Promise<void> | undefined;

  takeTurn(): Turn {
    const ready = this.#last;
    const { promise, resolve } = Promise.withResolvers<void>();
    this.#last = promise;
    const pass = (): void => {
      if (this.#last === promise) this.#last = undefined;
      resolve();
    };
    return { ready, release: () => (ready ? void ready.then(pass) : pass()) };
  }
}
