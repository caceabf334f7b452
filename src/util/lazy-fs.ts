/** Loading node:fs costs nearly half as much as starting the runtime, and a shell call often has no use for it. */
export function fs(): typeof import("node:fs") {
  return require("node:fs");
}
