/** A file that takes a call's result. */
import {
  closeSync,
  fchmodSync,
  fdatasyncSync,
  ftruncateSync,
  lstatSync,
  openSync,
  readlinkSync,
  renameSync,
  type Stats,
  statfsSync,
  statSync,
} from "node:fs";
import { mapFile, reserve, Span, unmapFile } from "../native/memory.ts";
import { MusterError, quote, systemError, usageError } from "../util/errors.ts";
import { requireFileSize, withUmask } from "../util/file-context.ts";
import { LOCAL_FILE_SYSTEMS } from "../util/file-systems.ts";
import { directoryOf, escapeBytes, systemPath } from "../util/path-bytes.ts";
import { forgetDraft, newDraft, removeQuietly } from "../util/scratch-files.ts";
import {
  type ArrayFormat,
  checkNpyType,
  elementBytes,
  elementCount,
  isNpyPath,
  typeName,
  writeNpyHeader,
} from "../values/npy.ts";
import { isDescriptorPath, isFilledInPlace, npyHeaderOf, selectRange } from "./arrays.ts";
import { fileError } from "./mapped-files.ts";
import { jsonOutcome, type Outcome, type Request } from "./request.ts";

/** The format of a result of so many bytes, where the caller's input says what its elements are. */
export type FormatFor = (bytes: number) => ArrayFormat | undefined;

/** Not realpath, which Bun cannot do without /proc. `..` is left for the kernel, which knows of links. */
function followLinks(path: string): string {
  if (!lstatSync(systemPath(path)).isSymbolicLink()) return path;
  const target = escapeBytes(readlinkSync(systemPath(path), "latin1"));
  return followLinks(target.startsWith("/") ? target : `${directoryOf(path)}/${target}`);
}

/** The format of an array made of rows of this format. */
export function stackOf(row: ArrayFormat | undefined): FormatFor {
  return (bytes) => {
    const rowBytes = row ? elementCount(row.shape) * elementBytes(row.dtype) : 0;
    if (row && rowBytes > 0 && bytes % rowBytes !== 0) {
      throw usageError(`the result has ${bytes} bytes, which is no whole number of ${typeName(row.dtype)} elements`);
    }
    return row && { ...row, shape: [rowBytes === 0 ? 0 : bytes / rowBytes, ...row.shape] };
  };
}

/** Unless the file is filled in place, the result goes to a draft beside it, which takes its name when it is whole. */
export class OutputFile {
  readonly #request: Request;
  readonly #parameter: "file" | "out";
  readonly #path: string;
  readonly #inPlace: Span | undefined;
  #draft: { path: string | Buffer; descriptor: number; target: string } | undefined;
  #bytes = 0;
  #isReserved = false;

  /** Finds out now whether the file can be written, before any rank has been told of this call. */
  constructor(request: Request, parameter: "file" | "out") {
    this.#request = request;
    this.#parameter = parameter;
    this.#path = request.params[parameter] ?? "";
    const name = request.spell(parameter);
    try {
      const existing = statSync(systemPath(this.#path), { throwIfNoEntry: false });
      if (existing && !existing.isFile()) throw usageError(`${name} is ${quote(this.#path)}; expected a regular file`);
      if (this.#hasRange || (existing && isFilledInPlace(request, this.#path, existing))) {
        const whole = request.agent.files.map(name, this.#path, true, request.arena);
        this.#inPlace = this.#hasRange ? selectRange(request, this.#path, whole) : whole;
      } else {
        this.#openDraft(existing);
      }
    } catch (cause) {
      throw cause instanceof MusterError ? cause : fileError(name, this.#path, cause);
    }
  }

  /** The size of a file or range that is filled in place. An empty file grows to fit. */
  get fixedBytes(): number | undefined {
    return this.#hasRange ? this.#inPlace?.length : this.#inPlace?.length || undefined;
  }

  /** What is filled in place, which other ranks may have mapped too. */
  get shared(): Span | undefined {
    return this.#inPlace;
  }

  /** `offset` and `count` are about `file`. */
  get #hasRange(): boolean {
    return this.#parameter === "file" && this.#request.hasRange;
  }

  #openDraft(existing: Stats | undefined): { descriptor: number } {
    const target = existing ? followLinks(this.#path) : this.#path;
    const path = newDraft(systemPath(directoryOf(target)));
    this.#request.arena.defer(() => forgetDraft(path));
    const descriptor = withUmask(this.#request.client.files, () => openSync(path, "wx+"));
    this.#draft = { path, descriptor, target };
    this.#request.arena.defer(() => {
      closeSync(descriptor);
      removeQuietly(path);
    });
    if (existing) fchmodSync(descriptor, existing.mode & 0o7777);
    return this.#draft;
  }

  /** Refuses early what the file's name rules out. */
  expect(format: ArrayFormat | undefined): this {
    if (!isNpyPath(this.#path) || this.#hasRange) return this;
    if (!format) throw usageError(`${quote(this.#path)} needs a ${this.#request.spell("dtype")}, as a .npy file`);
    checkNpyType(format.dtype, quote(this.#path));
    return this;
  }

  /** The elements of a .npy file that holds an array of this very format. */
  #elementsOf(whole: Span, format: ArrayFormat): Span | undefined {
    try {
      const { dataOffset, ...held } = npyHeaderOf(this.#path, whole);
      return Bun.deepEquals(held, format) && dataOffset <= whole.length ? whole.slice(dataOffset) : undefined;
    } catch {
      return undefined;
    }
  }

  #placeFor(whole: Span, bytes: number, format: ArrayFormat | undefined): Span | undefined {
    if (this.#hasRange) return whole;
    if (format) return this.#elementsOf(whole, format);
    return whole.length === 0 && bytes > 0 ? undefined : whole;
  }

  /** The room for a result of so many bytes. */
  room(bytes: number, format?: ArrayFormat): Span {
    const header = format && isNpyPath(this.#path) ? writeNpyHeader(format) : Buffer.alloc(0);
    this.#bytes = bytes;
    const place = this.#inPlace && this.#placeFor(this.#inPlace, bytes, header.length > 0 ? format : undefined);
    if (place && place.length < bytes) {
      throw usageError(`${quote(this.#path)} has room for ${place.length} bytes, but the result has ${bytes}`);
    }
    if (place) return place.slice(0, bytes);

    const grows = this.#inPlace && (isDescriptorPath(this.#path) || statSync(systemPath(this.#path)).nlink === 0);
    const descriptor = grows
      ? this.#inPlace?.backing?.descriptor
      : (this.#draft ?? this.#openDraft(statSync(systemPath(this.#path)))).descriptor;
    requireFileSize(this.#request.client.files, quote(this.#path), header.length + bytes);
    // A recv whose sender is lost asks again for another's message, which may be shorter.
    if (this.#isReserved) ftruncateSync(descriptor ?? -1, 0);
    this.#isReserved = true;
    reserve(this.#path, descriptor ?? -1, header.length + bytes);
    const whole = mapFile(this.#path, descriptor ?? -1, header.length + bytes, true);
    this.#request.arena.defer(() => unmapFile(whole));
    whole.fill(Span.of(header));
    return whole.slice(header.length);
  }

  commit(extra: object = {}): Outcome {
    const draft = this.#draft;
    this.#request.agent.files.results++;
    try {
      // A file server may report a full disk or quota only when the pages reach it.
      if (draft && !LOCAL_FILE_SYSTEMS.has(statfsSync(draft.path).type)) fdatasyncSync(draft.descriptor);
      if (draft) renameSync(draft.path, systemPath(draft.target));
    } catch (cause) {
      throw systemError(`cannot write ${this.#path}`, cause);
    }
    return jsonOutcome({ bytes: this.#bytes, ...extra }, "");
  }
}
