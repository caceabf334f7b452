import type { StoreLocation } from "./location.ts";
import type { Store, StoreOptions } from "./store.ts";

/** Waits for nobody. Each kind loads on use, so that a local job does not pay for an HTTP server. */
export async function openStore(location: StoreLocation, options: StoreOptions): Promise<Store> {
  switch (location.kind) {
    case "file": {
      const { FileStore } = await import("./file-store.ts");
      return new FileStore(location.directory, location.job, location.local && options.host === "yes");
    }
    case "http":
      return new (await import("./http/http-store.ts")).HttpStore(location, options);
    case "hdfs":
      return new (await import("./hdfs-store.ts")).HdfsStore(location);
    case "etcd":
      return new (await import("./etcd/etcd-store.ts")).EtcdStore(location, options);
  }
}
