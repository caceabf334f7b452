/** What the kernel says of the machine that this process runs on. */
import { readFileSync, readlinkSync } from "node:fs";
import { pidNamespace } from "./processes.ts";

/** /proc comes first, because it spares an agent the loading of node:os. */
export function hostName(): string {
  try {
    return readFileSync("/proc/sys/kernel/hostname", "utf8").trim();
  } catch {
    return require("node:os").hostname();
  }
}

/** As a mask in hex. Undefined without /proc. */
export function allowedCpus(): string | undefined {
  try {
    const mask = /^Cpus_allowed:\s*(\S+)/m.exec(readFileSync("/proc/self/status", "latin1"))?.[1];
    return mask?.replaceAll(",", "").replace(/^0+/, "");
  } catch {
    return undefined;
  }
}

/** Undefined without /proc. */
function withinThisBoot(namespace: () => string | number): string | undefined {
  try {
    return `${readFileSync("/proc/sys/kernel/random/boot_id", "latin1").trim()} ${namespace()}`;
  } catch {
    return undefined;
  }
}

/** Names this network stack among those of all hosts. */
export function networkStack(): string | undefined {
  return withinThisBoot(() => readlinkSync("/proc/self/ns/net"));
}

/** Names the processes, among those of all hosts, within which a pid has its meaning. */
export function pidSpace(): string | undefined {
  return withinThisBoot(pidNamespace);
}

export function canListenOn(address: string): boolean {
  try {
    Bun.listen({ hostname: address, port: 0, socket: { data() {} } }).stop(true);
    return true;
  } catch {
    return false;
  }
}
