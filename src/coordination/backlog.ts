/** The end of a sequence, whose start has been dealt with. Positions count from the start of the whole. */
export class Backlog<Entry> {
  readonly entries: Entry[] = [];
  start = 0;

  get end(): number {
    return this.start + this.entries.length;
  }

  from(position: number): Entry[] {
    return this.entries.slice(Math.max(position - this.start, 0));
  }

  dropUpTo(position: number): void {
    this.start += this.entries.splice(0, position - this.start).length;
  }
}
