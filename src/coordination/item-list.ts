/** The items that a queue has yet to hand out. They stay in the few long strings in which they came, a line each. */

export interface Item {
  /** Its place in the root's list, from 0. */
  index: number;
  /** Which of the items with this text it is, from 1. */
  occurrence: number;
  json: string;
}

export function itemLine({ index, occurrence, json }: Item): string {
  return `${index} ${occurrence} ${json}\n`;
}

export class ItemList {
  readonly #chunks: string[] = [];
  #cursor = 0;

  get isEmpty(): boolean {
    return this.#chunks.length === 0;
  }

  /** Whole lines, as `itemLine` writes them. */
  add(text: string): void {
    if (text !== "") this.#chunks.push(text);
  }

  take(): Item | undefined {
    const [chunk] = this.#chunks;
    if (chunk === undefined) return undefined;
    const first = chunk.indexOf(" ", this.#cursor);
    const second = chunk.indexOf(" ", first + 1);
    const end = chunk.indexOf("\n", second);
    const index = Number(chunk.slice(this.#cursor, first));
    this.#cursor = end + 1 < chunk.length ? end + 1 : 0;
    if (this.#cursor === 0) this.#chunks.shift();
    return { index, occurrence: Number(chunk.slice(first + 1, second)), json: chunk.slice(second + 1, end) };
  }
}
