import { type FileHandle, link, open, rename, rm, symlink } from "node:fs/promises";
import { checked } from "../native/errno.ts";
import { setModified, type Time } from "../native/files.ts";
import { forgetDraft, newDraft } from "../util/scratch-files.ts";
import { parentOf, raw, show } from "./files.ts";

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

  async write(bytes: Buffer, offset: number): Promise<void> {
    this.#file ??= await open(this.#path, "wx", 0o600);
    for (let done = 0; done < bytes.length; ) {
      done += (await this.#file.write(bytes, done, bytes.length - done, offset + done)).bytesWritten;
    }
  }

  /** With a hole. */
  async extend(size: number): Promise<void> {
    await this.#file?.truncate(size);
  }

  async commitFile(mode: number, time: Time | undefined): Promise<void> {
    await this.#file?.chmod(mode);
    // A network file system may report a full disk only now.
    await this.#file?.close();
    await this.#commit(time);
  }

  async commitLink(to: string, time: Time | undefined): Promise<void> {
    await symlink(raw(to), this.#path);
    await this.#commit(time);
  }

  /** A rename between two names of one file does nothing, and would leave the draft. */
  async commitHardLink(to: string): Promise<void> {
    // Renewing this draft would change the time of the file itself.
    forgetDraft(this.#path);
    await link(raw(to), this.#path);
    await rename(this.#path, raw(this.target));
    await this.discard();
  }

  async #commit(time: Time | undefined): Promise<void> {
    await rename(this.#path, raw(this.target));
    forgetDraft(this.#path);
    // Only now, since a draft's time shows that its writer lives.
    if (time) checked(`cannot set the time of ${show(this.target)}`, setModified(raw(this.target), time));
  }

  /** It never fails, since it mostly follows a failure, which is the one to report. */
  async discard(): Promise<void> {
    await Promise.allSettled([this.#file?.close()]);
    await Promise.allSettled([rm(this.#path, { force: true })]);
    forgetDraft(this.#path);
  }
}
