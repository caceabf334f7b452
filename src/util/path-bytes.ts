/** Paths need not be UTF-8. As in Python, a byte that is no part of a character is held as the surrogate U+DC00 + byte. */

const ESCAPED_BYTE = /([\udc80-\udcff])/u;

/** `latin1` has a character for each byte. */
export function escapeBytes(latin1: string): string {
  return latin1.replace(
    /[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}|[\x80-\xff]/g,
    (run) => {
      const bytes = Buffer.from(run, "latin1");
      const text = bytes.toString();
      return Buffer.from(text).equals(bytes)
        ? text
        : String.fromCharCode(...Array.from(bytes, (byte) => 0xdc00 + byte));
    },
  );
}

/** `dirname` would replace the surrogates. */
export function directoryOf(path: string): string {
  const [, directory = "."] = /^(.*)\/[^/]+\/*$/s.exec(path) ?? [];
  return directory || "/";
}

/** What to give the file system. */
export function systemPath(path: string): string | Buffer {
  if (path.isWellFormed()) return path;
  const pieces = path.split(ESCAPED_BYTE);
  return Buffer.concat(
    pieces.map((piece, index) => (index % 2 ? Buffer.of(piece.charCodeAt(0) - 0xdc00) : Buffer.from(piece))),
  );
}
