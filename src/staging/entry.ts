import type { Time } from "../native/files.ts";

/** A stretch of a file that is no hole. */
export type Extent = [start: number, end: number];

/** One name in the source. Its time is that of the last modification. */
export interface Entry extends Time {
  /** What follows the top's own path: nothing for the top, else `/name/…`. */
  path: string;
  /** A `hardlink` is a further name of a file that was listed before. Only an archive has those. */
  kind: "file" | "directory" | "link" | "hardlink" | "special";
  mode: number;
  /** 0 for anything but a file. */
  size: number;
  /** What a link holds, or the path of a hardlink's file. */
  target?: string;
  /** In an archive: hardlinks to this file may follow. */
  isLinked?: true;
  /** In an archive: it may have holes. */
  isSparse?: true;
  /** Of a sparse file, once it is to be sent. */
  extents?: Extent[];
}

export function totalBytes(entries: readonly Entry[]): number {
  return entries.reduce((sum, { size }) => sum + size, 0);
}

export function extentsOf({ extents, size }: Entry): Extent[] {
  return extents?.length ? extents : [[0, extents ? 0 : size]];
}
