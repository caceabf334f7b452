import { digest } from "./protocol.ts";
import type { StoreServer } from "./server.ts";
import { textOf } from "./table.ts";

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
  return {
    instance,
    async read(path, known, signal) {
      let value = table.get(path);
      if ((value && digest(value)) === (known === undefined ? undefined : digest(known))) {
        await table.nextChange(path, WAIT_SECONDS * 1000, signal);
        signal.throwIfAborted();
        value = table.get(path);
      }
      return value && textOf(value);
    },
    write: async (path, value) => table.set(path, new Blob([value])),
    erase: async (path) => table.delete(path),
    children: (path) => Promise.all(table.children(path).map(textOf)),
  };
}
