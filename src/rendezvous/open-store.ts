import type { Store, StoreOptions } from "./store.ts";
import type { Venue } from "./venue.ts";

/** Waits for nobody. Each kind loads on use, so that a local job does not pay for an HTTP server. */
export async function openStore(venue: Venue, options: StoreOptions): Promise<Store> {
  switch (venue.kind) {
    case "file": {
      const { FileStore } = await import("./file-store.ts");
      return new FileStore(venue.directory, venue.job, venue.local && options.host === "yes");
    }
    case "http":
      return new (await import("./http/http-store.ts")).HttpStore(venue, options);
    case "hdfs":
      return new (await import("./hdfs-store.ts")).HdfsStore(venue);
  }
}
