/** The root's list on its way into the queue, without the items that the log shows done. */
import { itemLine } from "../coordination/item-list.ts";
import type { QueueStep } from "../coordination/queue.ts";
import { usageError } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";
import type { DoneItems } from "./log-file.ts";
import { nameItem } from "./summary.ts";
import { TextCounts } from "./text-counts.ts";

const CHUNK_CHARACTERS = 2 ** 18;

export class Upload {
  skipped = 0;
  #count = 0;
  #bytes = 0;
  readonly #occurrences = new TextCounts();

  constructor(readonly done: DoneItems | undefined) {}

  /** Takes each item as JSON. */
  *steps(items: readonly string[]): Generator<QueueStep> {
    let [lines, characters]: [string[], number] = [[], 0];
    for (const json of items) {
      this.#check(json);
      const item = { index: this.#count++, occurrence: this.#occurrences.add(json), json };
      if (this.done?.has(json, item.occurrence)) this.skipped++;
      else {
        const line = itemLine(item);
        lines.push(line);
        characters += line.length;
      }
      if (characters < CHUNK_CHARACTERS) continue;
      yield { step: "list", text: lines.join(""), count: lines.length };
      [lines, characters] = [[], 0];
    }
    if (lines.length > 0) yield { step: "list", text: lines.join(""), count: lines.length };
  }

  #check(json: string): void {
    const bytes = Buffer.byteLength(json);
    this.#bytes += bytes;
    const advice = "hand out the names of files instead";
    if (bytes > LIMITS.itemBytes)
      throw usageError(`the item ${nameItem(json)} has more than ${LIMITS.itemBytes} bytes as JSON; ${advice}`);
    if (this.#bytes > LIMITS.itemListBytes)
      throw usageError(`the items have more than ${LIMITS.itemListBytes} bytes in all; ${advice}`);
  }
}
