/** A seeded source of choices: the same name gives the same sequence. */
export class Random {
  #name;
  #drawn = 0;

  constructor(name) {
    this.#name = name;
  }

  fraction() {
    return Number(Bun.hash(`${this.#name} ${this.#drawn++}`) >> 11n) / 2 ** 53;
  }

  below(limit) {
    return Math.floor(this.fraction() * limit);
  }

  chance(probability) {
    return this.fraction() < probability;
  }

  pick(items) {
    return items[this.below(items.length)];
  }

  /** From pairs of a weight and an item. */
  weighted(pairs) {
    let rest = this.fraction() * pairs.reduce((sum, [weight]) => sum + weight, 0);
    for (const [weight, item] of pairs) {
      rest -= weight;
      if (rest < 0) return item;
    }
    return pairs.at(-1)[1];
  }

  /** From 0 to the limit, with every order of magnitude as likely as the next. */
  magnitude(limit) {
    return Math.floor((limit + 2) ** this.fraction()) - 1;
  }
}
