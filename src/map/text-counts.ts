/**
 * Counts texts by a digest of 96 bits, in 32 to 64 bytes for each, since a Map of a million strings takes several times
 * the memory of the list itself. Two of a billion texts share a digest with a chance below one in 10^11.
 */

/** Three words of the digest, and the count, which is 0 in a free entry. */
const WORDS = 4;
const COUNT = 3;

const digest = new Uint32Array(WORDS);
const firstHalf = new BigUint64Array(digest.buffer);

export class TextCounts {
  #table = new Uint32Array(1024 * WORDS);
  #size = 0;

  has(text: string): boolean {
    return this.#size > 0 && this.#table[this.#entryOf(text) + COUNT] !== 0;
  }

  /** Returns how often it has now been added. */
  add(text: string): number {
    if (2 * WORDS * this.#size >= this.#table.length) this.#grow();
    const at = this.#entryOf(text);
    const count = (this.#table[at + COUNT] as number) + 1;
    digest[COUNT] = count;
    this.#table.set(digest, at);
    if (count === 1) this.#size++;
    return count;
  }

  #entryOf(text: string): number {
    firstHalf[0] = Bun.hash.wyhash(text);
    digest[2] = Bun.hash.xxHash32(text);
    return this.#find(digest, 0);
  }

  #find(words: Uint32Array, from: number): number {
    const table = this.#table;
    const mask = table.length - 1;
    for (let at = ((words[from] as number) * WORDS) & mask; ; at = (at + WORDS) & mask) {
      if (table[at + COUNT] === 0) return at;
      if (table[at] === words[from] && table[at + 1] === words[from + 1] && table[at + 2] === words[from + 2])
        return at;
    }
  }

  #grow(): void {
    const old = this.#table;
    this.#table = new Uint32Array(2 * old.length);
    for (let from = 0; from < old.length; from += WORDS) {
      if (old[from + COUNT] === 0) continue;
      const at = this.#find(old, from);
      for (let word = 0; word < WORDS; word++) this.#table[at + word] = old[from + word] as number;
    }
  }
}
