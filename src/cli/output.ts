import { errorCode, systemError } from "../util/errors.ts";
import { fs } from "../util/lazy-fs.ts";

/** What a shell reports for a program that SIGPIPE ended. */
const BROKEN_PIPE_STATUS = 141;

/** As much as a pipe takes in one piece. */
const SHORT_BYTES = 4096;

function failToPrint(cause: unknown): never {
  if (errorCode(cause) === "EPIPE") process.exit(BROKEN_PIPE_STATUS);
  throw systemError("cannot write to standard output", cause);
}

/** Writes to standard output at once and in full, so that the process may exit straight afterwards. */
export function print(data: string | Uint8Array): void {
  const bytes = typeof data === "string" ? Buffer.from(data) : data;
  for (let written = 0; written < bytes.length; ) {
    try {
      written += fs().writeSync(1, bytes, written);
    } catch (cause) {
      if (errorCode(cause) !== "EAGAIN") failToPrint(cause);
      Bun.sleepSync(1);
    }
  }
}

/** Writes in full, on another thread, so that a reader that stalls holds up no signal. */
export async function printPiece(descriptor: 1 | 2, bytes: Uint8Array): Promise<void> {
  for (let written = 0; written < bytes.length; ) {
    const [error, count] = await new Promise<[Error | null, number]>((resolve) =>
      fs().write(descriptor, bytes, written, bytes.length - written, null, (error, count) => resolve([error, count])),
    );
    if (!error) written += count;
    else if (errorCode(error) === "EAGAIN") await Bun.sleep(1);
    else if (descriptor === 1) failToPrint(error);
    else return;
  }
}

/** Prints a result that comes in pieces. Most are short, and go out at the end in one write, without node:fs. */
export class ResultPrinter {
  #held: Buffer | undefined = Buffer.alloc(0);

  readonly add = (bytes: Buffer): void => {
    const all = this.#held ? Buffer.concat([this.#held, bytes]) : bytes;
    this.#held = this.#held && all.length <= SHORT_BYTES ? all : undefined;
    if (!this.#held) print(all);
  };

  async finish(): Promise<void> {
    if (this.#held?.length) await Bun.write(Bun.stdout, this.#held).catch(failToPrint);
  }
}

/** A line for people, on standard error. */
export function warn(message: string): void {
  try {
    fs().writeSync(2, `muster: ${message}\n`);
  } catch {
    // With standard error closed there is nobody to tell.
  }
}
