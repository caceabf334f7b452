import { type FileHandle, open, rename, rm, symlink } from "node:fs/promises";
import { removeQuietly, scratchName } from "../util/scratch-files.ts";
import { parentOf, raw } from "./files.ts";

/** An agent ends with its owner, without waiting for its calls to clear up. */
const unfinished = new Set<string>();
process.on("exit", () => {
  for (const path of unfinished) removeQuietly(raw(path));
});

/**
 * What is to become `target`, under another name beside it until it is whole. A rename replaces a symbolic or hard
 * link that is in the way, where writing would go through it.
 */
export class Draft {
  readonly #path: string;
  #file: FileHandle | undefined;

  constructor(readonly target: string) {
    this.#path = `${parentOf(target)}/${scratchName()}`;
    unfinished.add(this.#path);
  }

  async append(bytes: Buffer): Promise<void> {
    this.#file ??= await open(raw(this.#path), "wx", 0o600);
    for (let done = 0; done < bytes.length; ) done += (await this.#file.write(bytes, done)).bytesWritten;
  }

  async commitFile(mode: number): Promise<void> {
    await this.#file?.chmod(mode);
    // A network file system may report a full disk only now.
    await this.#file?.close();
    await this.#commit();
  }

  async commitLink(to: string): Promise<void> {
    await symlink(raw(to), raw(this.#path));
    await this.#commit();
  }

  async #commit(): Promise<void> {
    await rename(raw(this.#path), raw(this.target));
    unfinished.delete(this.#path);
  }

  /** It follows a failure, which is the one to report. */
  async discard(): Promise<void> {
    await Promise.allSettled([this.#file?.close()]);
    await Promise.allSettled([rm(raw(this.#path), { force: true })]);
    unfinished.delete(this.#path);
  }
}
