/** What this rank is doing in all of its worlds and processes, for others to ask about. */
import type { ClientCall } from "../native/communicator.ts";
import type { Descriptor } from "../native/records.ts";
import { describeCall } from "./describe.ts";

export interface Doing {
  world: string;
  description: string;
  /** Since it began, or since it ended. */
  seconds: number;
}

interface Episode {
  world: string;
  call: Descriptor;
  at: number;
}

/** A world that other processes than the agent make calls in. */
interface Driven {
  readonly name: string;
  clientActivity(): { doing?: ClientCall; last?: ClientCall };
}

function toDoing({ world, call, at }: Episode): Doing {
  return { world, description: describeCall(call).slice(0, 120), seconds: Math.round(performance.now() - at) / 1000 };
}

export class Activity {
  readonly driven = new Set<Driven>();
  readonly #current = new Set<Episode>();
  #last: Episode | undefined;
  #firstFailure: { world: string; message: string } | undefined;

  noteFailure(world: string, message: string): void {
    this.#firstFailure ??= { world, message };
  }

  get firstFailedWorld(): string | undefined {
    return this.#firstFailure?.world;
  }

  /** A rank that leaves this world after another world has failed is probably a victim, and not the culprit. */
  priorFailure(world: string): string {
    const first = this.#firstFailure;
    return first && first.world !== world ? `, after the world ${first.world} had failed: ${first.message}` : "";
  }

  /** A failure of a world that has been freed says nothing about later losses. */
  forget(world: Driven): void {
    this.driven.delete(world);
    this.forgetFailure(world.name);
  }

  forgetFailure(world: string): void {
    if (this.#firstFailure?.world === world) this.#firstFailure = undefined;
  }

  /** Returns the function that ends it. */
  begin(world: string, call: Descriptor): () => void {
    const episode = { world, call, at: performance.now() };
    this.#current.add(episode);
    return () => {
      this.#current.delete(episode);
      episode.at = performance.now();
      this.#last = episode;
    };
  }

  /** The oldest call that is under way, and the last that ended. */
  report(): { doing?: Doing; last?: Doing } {
    let [oldest] = this.#current;
    let latest = this.#last;
    for (const world of this.driven) {
      const toEpisode = (found?: ClientCall): Episode | undefined =>
        found && { world: world.name, call: found.call, at: performance.now() - 1000 * found.seconds };
      const seen = world.clientActivity();
      const [doing, last] = [toEpisode(seen.doing), toEpisode(seen.last)];
      if (doing && !(oldest && oldest.at < doing.at)) oldest = doing;
      if (last && !(latest && latest.at > last.at)) latest = last;
    }
    return { doing: oldest && toDoing(oldest), last: latest && toDoing(latest) };
  }
}
