/** Files, where the runtime falls short. These calls block, and paths are bytes. */

import * as C from "./bindings.ts";
import { checked, ERRNO } from "./errno.ts";
import { bind } from "./load.ts";

const native = bind("muster_stat_paths", "muster_set_modified", "muster_next_data");

export interface Time {
  seconds: number;
  nanoseconds: number;
}

/** What `lstat` says. The time is that of the last modification. */
export interface FileStatus extends Time {
  mode: number;
  owner: number;
  size: number;
  /** The bytes that it takes on disk. */
  allocated: number;
  /** Its device and inode, if it is no directory and has several names. */
  identity: string | undefined;
  /** Its file system keeps no fractions of seconds, as the time of its last change shows, which nobody can set. */
  isCoarse: boolean;
}

export const BLOCK_BYTES = 512;
export const FILE_TYPES = { mask: 0o170000, file: 0o100000, directory: 0o040000, link: 0o120000 } as const;

/** For each path after the prefix, with a character for each byte, its status or an errno. */
export function statPaths(prefix: string, paths: readonly string[]): (FileStatus | number)[] {
  const fields = new Float64Array(paths.length * C.STAT_FIELDS);
  const integers = new BigUint64Array(fields.buffer);
  native.muster_stat_paths(Buffer.from(`${prefix}${paths.join(`\0${prefix}`)}\0`, "latin1"), paths.length, fields);
  return paths.map((_, index) => {
    const at = index * C.STAT_FIELDS;
    const errno = fields[at + C.STAT_ERROR] as number;
    if (errno !== 0) return errno;
    const mode = fields[at + C.STAT_MODE] as number;
    const hasNames = fields[at + C.STAT_LINKS] !== 1 && (mode & FILE_TYPES.mask) !== FILE_TYPES.directory;
    return {
      mode,
      owner: fields[at + C.STAT_OWNER] as number,
      size: fields[at + C.STAT_SIZE] as number,
      allocated: (fields[at + C.STAT_BLOCKS] as number) * BLOCK_BYTES,
      seconds: fields[at + C.STAT_SECONDS] as number,
      nanoseconds: fields[at + C.STAT_NANOSECONDS] as number,
      identity: hasNames ? `${integers[at + C.STAT_DEVICE]} ${integers[at + C.STAT_INODE]}` : undefined,
      isCoarse: fields[at + C.STAT_CHANGE_NANOSECONDS] === 0,
    };
  });
}

/** Of a symbolic link itself. Returns 0 or a negative errno. */
export function setModified(path: Buffer, { seconds, nanoseconds }: Time): number {
  return native.muster_set_modified(Buffer.concat([path, Buffer.of(0)]), seconds, nanoseconds);
}

/** The next stretch that is no hole, if there is one. A file system that cannot tell has no holes. */
export function nextData(action: string, descriptor: number, offset: number): [start: number, end: number] | undefined {
  const range = new Float64Array(2);
  const result = native.muster_next_data(descriptor, offset, range);
  if (result === -ERRNO.EINVAL) return [offset, Number.POSITIVE_INFINITY];
  return checked(action, result) === 0 ? undefined : [range[0] as number, range[1] as number];
}
