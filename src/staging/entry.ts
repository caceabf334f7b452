export interface Entry {
  /** What follows the top's own path: nothing for the top, else `/name/…`. */
  path: string;
  kind: "file" | "directory" | "link" | "special";
  mode: number;
  /** 0 for anything but a file. */
  size: number;
  modified: number;
  /** Of a link. */
  target?: string;
}
