/** Bindings for ffi/console.c and ffi/relay.c. */
import type { Pointer } from "bun:ffi";
import { ERRNO, SystemCallError, startError } from "./errno.ts";
import { bind, cString } from "./load.ts";

const native = bind(
  "muster_console_create",
  "muster_console_set_draining",
  "muster_console_end_error_line",
  "muster_relay_start",
  "muster_relay_open_line",
  "muster_relay_join",
  "muster_relay_destroy",
);

/** As in ffi/relay.c. */
const TAIL_BYTES = 3000;
const MAY_PROMPT = 4;
/** How long a child that has ended may take to have its last output passed on. */
const TAIL_MILLISECONDS = 200;

export interface RelayOptions {
  label: string;
  /** A descriptor, which the relay takes over. */
  log: number | undefined;
  /** Bit 0 shows standard output, bit 1 standard error. */
  shown: number;
  /** Whether its open lines may be asked for. */
  mayPrompt: boolean;
}

export interface RelaySummary {
  tail: string;
  /** Errnos, or 0. */
  consoleError: number;
  logError: number;
}

/** Copies children's output to this process's own. */
export class Console {
  readonly #handle: Pointer;
  /** A relay that has ended gives way to its summary. */
  readonly #relays: (Pointer | RelaySummary)[] = [];
  /** Whether a drain gave up on a reader that does not read, and whether one found the reader gone. */
  stalled = false;
  readerLeft = false;

  constructor(wholeLines: boolean) {
    const handle = native.muster_console_create(Number(wholeLines));
    if (!handle) throw new SystemCallError("cannot relay output", ERRNO.EMFILE);
    this.#handle = handle as Pointer;
  }

  /** The caller closes the two descriptors once the child has them. */
  openRelay({ label, log, shown, mayPrompt }: RelayOptions): { index: number; output: number; error: number } {
    const ends = new Int32Array(2);
    const bits = shown | (mayPrompt ? MAY_PROMPT : 0);
    const relay = native.muster_relay_start(this.#handle, cString(label), log ?? -1, bits, ends);
    const [output, error] = ends as unknown as [number, number];
    if (!relay) throw startError("cannot relay a child's output", output);
    return { index: this.#relays.push(relay as Pointer) - 1, output, error };
  }

  #openLine(index: number, show: boolean): boolean {
    const relay = this.#relays[index];
    return typeof relay === "number" && native.muster_relay_open_line(relay, Number(show)) !== 0;
  }

  holdsOpenLine(index: number): boolean {
    return this.#openLine(index, false);
  }

  showOpenLine(index: number): void {
    this.#openLine(index, true);
  }

  /** Undefined if the relay has not ended within that time. */
  #sumUp(index: number, milliseconds: number): RelaySummary | undefined {
    const relay = this.#relays[index];
    if (typeof relay !== "number") return relay;
    if (native.muster_relay_join(relay, milliseconds) < 0) return undefined;
    const [tail, numbers] = [Buffer.alloc(TAIL_BYTES), new Int32Array(3)];
    native.muster_relay_destroy(relay, tail, tail.length, numbers);
    const [length, consoleError, logError] = numbers as unknown as [number, number, number];
    this.readerLeft ||= consoleError === ERRNO.EPIPE;
    this.#relays[index] = { tail: tail.toString("utf8", 0, length), consoleError, logError };
    return this.#relays[index];
  }

  /** The last output of a child that has ended, while others run. None if its pipes stay open, or the reader stalls. */
  async tailOf(index: number): Promise<string | undefined> {
    const deadline = performance.now() + TAIL_MILLISECONDS;
    while (!this.#sumUp(index, 1) && performance.now() < deadline) await Bun.sleep(1);
    return this.#sumUp(index, 0)?.tail;
  }

  /** Ends the relays and sums them up, by index. Gives none if the reader stalls and `giveUp` says so. */
  async drain(giveUp: () => boolean): Promise<RelaySummary[]> {
    native.muster_console_set_draining(this.#handle, 1);
    for (const index of this.#relays.keys()) {
      while (!this.#sumUp(index, 50)) {
        await Bun.sleep(1);
        this.stalled = giveUp();
        if (this.stalled) return [];
      }
    }
    native.muster_console_set_draining(this.#handle, 0);
    return this.#relays.splice(0) as RelaySummary[];
  }

  /** After `drain`: lets the launcher's own message start on a fresh line. */
  endErrorLine(): void {
    native.muster_console_end_error_line(this.#handle);
  }
}
