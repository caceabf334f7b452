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
  readonly #relays: Pointer[] = [];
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

  holdsOpenLine(index: number): boolean {
    return native.muster_relay_open_line(this.#relays[index] as Pointer, 0) !== 0;
  }

  showOpenLine(index: number): void {
    native.muster_relay_open_line(this.#relays[index] as Pointer, 1);
  }

  /** Ends the relays and sums them up, by index. Gives none if the reader stalls and `giveUp` says so. */
  async drain(giveUp: () => boolean): Promise<RelaySummary[]> {
    native.muster_console_set_draining(this.#handle, 1);
    const summaries: RelaySummary[] = [];
    const tail = Buffer.alloc(TAIL_BYTES);
    const summary = new Int32Array(3);
    for (const relay of this.#relays.splice(0)) {
      while (native.muster_relay_join(relay, 50) < 0) {
        await Bun.sleep(1);
        this.stalled = giveUp();
        if (this.stalled) return [];
      }
      native.muster_relay_destroy(relay, tail, tail.length, summary);
      const [length, consoleError, logError] = summary as unknown as [number, number, number];
      this.readerLeft ||= consoleError === ERRNO.EPIPE;
      summaries.push({ tail: tail.toString("utf8", 0, length), consoleError, logError });
    }
    native.muster_console_set_draining(this.#handle, 0);
    return summaries;
  }

  /** After `drain`: lets the launcher's own message start on a fresh line. */
  endErrorLine(): void {
    native.muster_console_end_error_line(this.#handle);
  }
}
