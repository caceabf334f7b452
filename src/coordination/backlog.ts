/** The end of a sequence, whose start has been dealt with. Positions count from the start of the whole. */
export class Backlog<Entry> {
  readonly entries: Entry[] = [];
  /** What last moved `start`. */
  lastDropped: Entry[] = [];
  start = 0;

  get end(): number {
    return this.start + this.entries.length;
  }

  at(position: number): Entry | undefined {
    return this.entries[position - this.start];
  }

  from(position: number): Entry[] {
    return this.entries.slice(Math.max(position - this.start, 0));
  }

  dropUpTo(position: number): void {
    if (position <= this.start) return;
    this.lastDropped = this.entries.splice(0, position - this.start);
    this.start += this.lastDropped.length;
  }
}
