/** Between bytes and text: input as editors and other systems save it, and output for JSON. */
import { isUtf8 } from "node:buffer";

/** The same text as UTF-8 without a byte-order mark. Windows PowerShell redirects into UTF-16, with one. */
export function withoutByteOrderMark(bytes: Buffer): Buffer {
  const mark = bytes.toString("hex", 0, 3);
  if (mark === "efbbbf") return bytes.subarray(3);
  if (!/^(fffe|feff)/.test(mark) || bytes.length % 2 !== 0) return bytes;
  const units = mark.startsWith("feff") ? Buffer.from(bytes).swap16() : bytes;
  return Buffer.from(units.toString("utf16le", 2));
}

/** The lines that are not blank, as Latin-1 text, a character a byte, so that bytes that are not UTF-8 pass unchanged. */
export function nonBlankLines(bytes: Buffer, most = Number.POSITIVE_INFINITY): string[] {
  const text = withoutByteOrderMark(bytes).toString("latin1");
  const lineEnd = text.includes("\n") ? "\n" : "\r";
  const lines: string[] = [];
  for (let start = 0; start < text.length && lines.length < most; ) {
    const found = text.indexOf(lineEnd, start);
    const end = found < 0 ? text.length : found;
    const line = withoutReturns(text.slice(start, end));
    if (line !== "" && /[^ \t]/.test(line)) lines.push(line);
    start = end + 1;
  }
  return lines;
}

function withoutReturns(line: string): string {
  let end = line.length;
  while (line[end - 1] === "\r") end--;
  return line.slice(0, end);
}

/** Bytes that may be more than a Buffer holds. */
interface Sliceable {
  length: number;
  slice(start: number, end: number): { bytes(): Buffer };
}

const SCAN_BYTES = 2 ** 20;

/** UTF-8 with no zero byte. */
export function isText(data: Sliceable): boolean {
  for (let start = 0; start < data.length; ) {
    const piece = data.slice(start, Math.min(start + SCAN_BYTES, data.length)).bytes();
    // The last character may be cut, so it starts the next piece.
    const end =
      start + piece.length < data.length ? piece.findLastIndex((byte) => (byte & 0xc0) !== 0x80) : piece.length;
    if (end <= 0 || piece.includes(0) || !isUtf8(piece.subarray(0, end))) return false;
    start += end;
  }
  return true;
}

export function asBase64(bytes: Buffer): { base64: string } {
  return { base64: bytes.toString("base64") };
}

export function textOrBase64(bytes: Buffer): string | { base64: string } {
  return isUtf8(bytes) ? bytes.toString() : asBase64(bytes);
}
