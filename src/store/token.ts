import { closeSync, openSync, readSync } from "node:fs";
import { badValue, quote, systemReason, usageError } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";
import type { Environment } from "../util/parse.ts";

function readStart(path: string, limit: number): Buffer {
  const bytes = Buffer.alloc(limit);
  const descriptor = openSync(path, "r");
  try {
    let length = 0;
    for (let count = 1; count > 0 && length < limit; length += count) {
      count = readSync(descriptor, bytes, length, limit - length, null);
    }
    return bytes.subarray(0, length);
  } finally {
    closeSync(descriptor);
  }
}

function withoutLineEnd(text: string): string {
  return text.replace(/^\uFEFF/, "").replace(/[\r\n]+$/, "");
}

function readTokenFile(path: string): string {
  let bytes: Buffer;
  try {
    bytes = readStart(path, LIMITS.tokenFileBytes + 1);
  } catch (cause) {
    throw usageError(`MUSTER_TOKEN_FILE is ${quote(path)}, which cannot be read: ${systemReason(cause)}`);
  }
  if (bytes.length > LIMITS.tokenFileBytes) {
    throw badValue("MUSTER_TOKEN_FILE", path, `a file of at most ${LIMITS.tokenFileBytes} bytes`);
  }
  const text = bytes.toString();
  // Decoding random bytes as text would lose most of the secret.
  const token = Buffer.from(text).equals(bytes) ? withoutLineEnd(text) : bytes.toString("hex");
  if (token === "") throw badValue("MUSTER_TOKEN_FILE", path, "a file that holds a secret, but it is empty");
  return token;
}

/** The job's secret, if the user set one. No message ever shows it. */
export function readToken(env: Environment): string | undefined {
  const given = withoutLineEnd(env.MUSTER_TOKEN ?? "") || undefined;
  if (!env.MUSTER_TOKEN_FILE) return given;
  const stored = readTokenFile(env.MUSTER_TOKEN_FILE);
  if (given !== undefined && given !== stored) {
    throw usageError({
      reason: "MUSTER_TOKEN and MUSTER_TOKEN_FILE give different secrets",
      advice: "set only one of them",
    });
  }
  return stored;
}
