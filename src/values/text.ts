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
export function nonBlankLines(bytes: Buffer): string[] {
  const text = withoutByteOrderMark(bytes).toString("latin1");
  const lines = text.includes("\n") ? text.split("\n").map(withoutReturns) : text.split("\r");
  return lines.filter((line) => /[^ \t]/.test(line));
}

function withoutReturns(line: string): string {
  let end = line.length;
  while (line[end - 1] === "\r") end--;
  return line.slice(0, end);
}

export function asBase64(bytes: Buffer): { base64: string } {
  return { base64: bytes.toString("base64") };
}

export function textOrBase64(bytes: Buffer): string | { base64: string } {
  return isUtf8(bytes) ? bytes.toString() : asBase64(bytes);
}
