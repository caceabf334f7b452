/**
 * A training loop sends the same few requests again and again. Reading and checking one takes several times as long as
 * a small all-reduce, so a request that has succeeded is kept, by its text, with the engine's call that it came to.
 */
import type { Arena, Span } from "../native/memory.ts";
import type { EngineCall } from "../native/world.ts";
import type { Request } from "./request.ts";

const KEPT_ROUTINES = 256;
const LONGEST_TEXT = 1024;
/** A request without a value has no other key of this name, and within a string its quotes would be escaped. */
const ID = /[{,]\s*"id"\s*:\s*(0|[1-9]\d*|"[\w-]*")\s*[,}]/d;

export interface Routine {
  /** Undefined if things are no longer as they were, and the request has to be read afresh. */
  run(signal: AbortSignal, arena: Arena): Promise<unknown> | undefined;
  /** As JSON. */
  result: string;
}

/** A call that is one step in place on the caller's `file`. It holds for as long as the path leads to that mapping. */
export function inPlaceRoutine(request: Request, whole: Span, description: string, step: EngineCall): Routine["run"] {
  const { agent, world, params } = request;
  const { worlds } = agent;
  const { timeout } = request.caller;
  return (signal, arena) => {
    if (agent.worlds !== worlds || !agent.files.stillMaps(params.file ?? "", whole, arena)) return undefined;
    return world.nextCollective(description, { timeout, signal }, async (call) => call.step(step));
  };
}

export class Routines {
  readonly #byText = new Map<string, Routine>();

  /** The request's id as it was written, and the rest of its text. */
  static split(text: string): [id: string, rest: string] | undefined {
    const [start, end] = (text.length <= LONGEST_TEXT && ID.exec(text)?.indices?.[1]) || [];
    return start === undefined ? undefined : [text.slice(start, end), `${text.slice(0, start)}\0${text.slice(end)}`];
  }

  find(rest: string): Routine | undefined {
    return this.#byText.get(rest);
  }

  keep(rest: string, routine: Routine): void {
    if (this.#byText.size >= KEPT_ROUTINES) this.#byText.clear();
    this.#byText.set(rest, routine);
  }
}
