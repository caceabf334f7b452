/** Keys and counters. A value is a letter for its form, and then its bytes in base64. */
import { type Failure, quote, usageError } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";

export const JSON_FORM = "j";
/** So that empty keys with empty values fill it too. */
const BYTES_OF_ENTRY = 32;

export type KeyOperation = {
  key: string;
} /** With `expectsText`, `expect` comes from a command, which cannot say whether it means a number. */ & (
  | { type: "set"; value: string; ifAbsent?: boolean; expect?: string; expectsText?: boolean }
  | { type: "get"; from?: number }
  | { type: "add"; amount: string }
  | { type: "delete" }
);

export interface KeyEffect {
  type: "set";
  key: string;
  value: string;
}

export type KeyResult = { value?: string; isDone?: boolean; failure?: Failure };

function bytesOf(value: string | undefined): number {
  return value === undefined ? 0 : Buffer.byteLength(value.slice(1), "base64");
}

function isExpected(value: string | undefined, expect: string, expectsText = false): boolean {
  if (value?.slice(1) !== expect.slice(1)) return false;
  return expectsText || value.startsWith(JSON_FORM) === expect.startsWith(JSON_FORM);
}

function refuse(message: string): KeyResult {
  return { failure: usageError(message).toJSON() };
}

export class Keys {
  readonly values = new Map<string, string>();
  #valueBytes = 0;
  #keyBytes = 0;

  constructor(entries: Iterable<[string, string]> = []) {
    for (const [key, value] of entries) this.#store(key, value);
  }

  /** Returns whether there was room. */
  #store(key: string, value: string | undefined): boolean {
    const old = this.values.get(key);
    const valueBytes = this.#valueBytes + bytesOf(value) - bytesOf(old);
    const entries = Number(value !== undefined) - Number(old !== undefined);
    const keyBytes = this.#keyBytes + entries * (Buffer.byteLength(key) + BYTES_OF_ENTRY);
    if (Math.max(valueBytes, keyBytes) > LIMITS.sharedBytes) return false;
    [this.#valueBytes, this.#keyBytes] = [valueBytes, keyBytes];
    if (value === undefined) this.values.delete(key);
    else this.values.set(key, value);
    return true;
  }

  #set(key: string, value: string, emit: (effect: KeyEffect) => void): KeyResult {
    if (!this.#store(key, value)) {
      const limit = `a world's values, and its keys, may have ${LIMITS.sharedBytes} bytes in all`;
      return refuse(`there is no room for ${quote(key)}: ${limit}; delete some, or pass data with broadcast or send`);
    }
    emit({ type: "set", key, value });
    return { isDone: true, value };
  }

  #add(key: string, amount: string, emit: (effect: KeyEffect) => void): KeyResult {
    const old = this.values.get(key);
    const text = old === undefined ? "0" : Buffer.from(old.slice(1), "base64").toString();
    const digits = /^\s*([-+]?\d{1,64})\s*$/.exec(text)?.[1];
    if (digits === undefined) return refuse(`the key ${quote(key)} holds ${quote(text)}; add expects an integer`);
    const sum = BigInt(digits) + BigInt(amount);
    if (sum !== BigInt.asIntN(64, sum)) return refuse(`the key ${quote(key)} would hold ${sum}, which exceeds 64 bits`);
    return this.#set(key, JSON_FORM + btoa(`${sum}`), emit);
  }

  apply(operation: KeyOperation, emit: (effect: KeyEffect) => void): KeyResult {
    const { key } = operation;
    const old = this.values.get(key);
    switch (operation.type) {
      case "get":
        return { value: old };
      case "delete":
        return { isDone: this.#store(key, undefined) };
      case "add":
        return this.#add(key, operation.amount, emit);
      case "set": {
        const { value, ifAbsent, expect, expectsText } = operation;
        const isAllowed = ifAbsent ? old === undefined : expect === undefined || isExpected(old, expect, expectsText);
        return isAllowed ? this.#set(key, value, emit) : { isDone: false };
      }
    }
  }
}
