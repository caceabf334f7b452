import { type FileHandle, open, rename, rm, symlink } from "node:fs/promises";
import { forgetDraft, newDraft } from "../util/scratch-files.ts";
import { parentOf, raw } from "./files.ts";

/**
 * What is to become `target`, under another name beside it until it is whole. A rename replaces a symbolic or hard
 * link that is in the way, where writing would go through it.
 */
export class Draft {
  readonly #path: Buffer;
  #file: FileHandle | undefined;

  constructor(readonly target: string) {
    this.#path = newDraft(raw(parentOf(target)));
  }

  async append(bytes: Buffer): Promise<void> {
    this.#file ??= await open(this.#path, "wx", 0o600);
    for (let done = 0; done < bytes.length; ) done += (await this.#file.write(bytes, done)).bytesWritten;
  }

  async commitFile(mode: number): Promise<void> {
    await this.#file?.chmod(mode);
    // A network file system may report a full disk only now.
    await this.#file?.close();
    await this.#commit();
  }

  async commitLink(to: string): Promise<void> {
    await symlink(raw(to), this.#path);
    await this.#commit();
  }

  async #commit(): Promise<void> {
    await rename(this.#path, raw(this.target));
    forgetDraft(this.#path);
  }

  /** It follows a failure, which is the one to report. */
  async discard(): Promise<void> {
    await Promise.allSettled([this.#file?.close()]);
    await Promise.allSettled([rm(this.#path, { force: true })]);
    forgetDraft(this.#path);
  }
}
