import { existsSync, readFileSync } from "node:fs";

/** Below the range from which the kernel picks, so that no outgoing connection takes one meanwhile. */
const FIRST_PORT = 10_000;
const PORTS = 10_000;

/** The kernel's sockets with this local port. With none, even a bind without SO_REUSEADDR succeeds. */
export function socketsOn(port) {
  const suffix = `:${port.toString(16).toUpperCase().padStart(4, "0")}`;
  const rows = ["/proc/net/tcp", "/proc/net/tcp6"]
    .filter(existsSync)
    .flatMap((table) => readFileSync(table, "utf8").split("\n"))
    .map((line) => line.trim().split(/\s+/));
  return rows.filter((row) => row[1]?.endsWith(suffix)).map(([, local, , state]) => ({ local, state }));
}

/** An abstract socket's name is unique among processes, so no other test gets the port before this one binds it. */
function reserve(port) {
  try {
    Bun.listen({ unix: `\0muster-test-port-${port}`, socket: { data() {} } }).unref();
    return true;
  } catch (cause) {
    if (cause.code === "EADDRINUSE") return false;
    throw cause;
  }
}

/** It has no socket at all, not even an earlier user's in TIME_WAIT. */
export function freePort() {
  for (;;) {
    const port = FIRST_PORT + Math.floor(Math.random() * PORTS);
    if (reserve(port) && socketsOn(port).length === 0) return port;
  }
}

export function freePorts(count) {
  return Array.from({ length: count }, freePort);
}
