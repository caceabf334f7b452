import { usageError } from "../errors.ts";
import type { Store, StoreOptions } from "./store.ts";
import type { Venue } from "./venue.ts";

/** Waits for nobody. Each kind loads on use, so that a local job does not pay for an HTTP server. */
export async function openStore(venue: Venue, options: StoreOptions): Promise<Store> {
  if (venue.kind !== "file") throw usageError(`${venue.origin} asks for an ${venue.kind} store; expected a directory`);
  const { FileStore } = await import("./file-store.ts");
  return new FileStore(venue.directory, venue.job, venue.local && options.host === "yes");
}
