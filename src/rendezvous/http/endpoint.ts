import type { StoreServer } from "./server.ts";

/** How long a waiting read lasts before it is asked again, which is also how a silent store is noticed. */
export const WAIT_SECONDS = 30;
/** How long any other request may take. */
export const PATIENCE_SECONDS = 10;

/**
 * One run of one HTTP store, with paths spelled `scope/key`. Each method is one try: a MusterError is final, and any
 * other failure means that the store has to be found again.
 */
export interface Endpoint {
  /** Tells runs of muster's store apart. */
  readonly instance: string | undefined;
  /** May wait a while for the value to differ from `known`. */
  read(path: string, known: string | undefined, signal: AbortSignal): Promise<string | undefined>;
  write(path: string, value: string, signal: AbortSignal): Promise<void>;
  erase(path: string, signal: AbortSignal): Promise<void>;
  children(path: string, signal: AbortSignal): Promise<string[]>;
}

/** The store that this process serves, reached without a socket. */
export function ownEndpoint({ table, instance }: StoreServer): Endpoint {
  function text(path: string): string | undefined {
    const value = table.get(path);
    return value && Buffer.from(value).toString();
  }
  return {
    instance,
    async read(path, known, signal) {
      if (text(path) === known) await table.nextChange(path, WAIT_SECONDS * 1000, signal);
      signal.throwIfAborted();
      return text(path);
    },
    write: async (path, value) => table.set(path, new TextEncoder().encode(value)),
    erase: async (path) => table.delete(path),
    children: async (path) => table.children(path),
  };
}
