import { expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { compile, output } from "./programs.ts";

test("every kernel that this CPU can run agrees with scalar arithmetic", async () => {
  const features = new Set(readFileSync("/proc/cpuinfo", "utf8").split(/\s+/));
  const extensions = [
    ["avx2", "f16c"],
    ["avx512f", "avx512bw", "avx512dq", "avx512vl"],
  ].filter((needed) => needed.every((feature) => features.has(feature)));
  expect(await output([await compile("kernels")])).toBe(`${1 + extensions.length} sets\n`);
});
