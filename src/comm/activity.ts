/** What this rank is doing in all of its worlds, for others to ask about. */

export interface Doing {
  world: string;
  description: string;
  /** Since it began, or since it ended. */
  seconds: number;
}

interface Episode {
  world: string;
  description: string;
  at: number;
}

function toDoing({ world, description, at }: Episode): Doing {
  return { world, description: description.slice(0, 120), seconds: Math.round(performance.now() - at) / 1000 };
}

export class Activity {
  readonly #current = new Set<Episode>();
  #last: Episode | undefined;
  #firstFailure: { world: string; message: string } | undefined;

  noteFailure(world: string, message: string): void {
    this.#firstFailure ??= { world, message };
  }

  /** A rank that leaves this world after another has failed is probably a victim, and no culprit. */
  failureOutside(world: string): string {
    const first = this.#firstFailure;
    return first && first.world !== world ? `, after the world ${first.world} had failed: ${first.message}` : "";
  }

  /** Returns the function that ends it. */
  begin(world: string, description: string): () => void {
    const episode = { world, description, at: performance.now() };
    this.#current.add(episode);
    return () => {
      this.#current.delete(episode);
      episode.at = performance.now();
      this.#last = episode;
    };
  }

  /** The oldest call that is under way, and the last that ended. */
  report(): { doing?: Doing; last?: Doing } {
    const [oldest] = this.#current;
    return { doing: oldest && toDoing(oldest), last: this.#last && toDoing(this.#last) };
  }
}
