import { expect, test } from "bun:test";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as bindings from "../../src/native/bindings.ts";
import { DTYPES, OPERATORS } from "../../src/values/dtypes.ts";
import { ROOT, scratch } from "../support/muster.ts";
import { output } from "./programs.ts";

test("src/native/bindings.ts is what scripts/bindings writes", async () => {
  const written = await output([process.execPath, join(ROOT, "scripts/bindings.ts")]);
  expect(readFileSync(join(ROOT, "src/native/bindings.ts"), "utf8")).toBe(written);
});

test("the compiler agrees with every constant and layout", async () => {
  const claims = Object.entries(bindings).flatMap(([name, value]) => {
    if (typeof value === "number") return `MUSTER_${name} == ${value}`;
    if (name === "FUNCTIONS") return [];
    return Object.entries(value).map(
      ([field, at]) => `${field === "sizeof" ? `sizeof(${name})` : `offsetof(${name}, ${field})`} == ${at}`,
    );
  });
  expect(claims.length).toBeGreaterThan(150);
  const file = join(scratch(), "claims.c");
  writeFileSync(
    file,
    `#include "os/base.h"\n${claims.map((claim) => `_Static_assert(${claim}, "${claim}");\n`).join("")}`,
  );
  await output(["cc", "-std=gnu11", "-D_GNU_SOURCE", "-fsyntax-only", `-I${ROOT}/ffi`, file]);
});

test("the lists of types and operators are in the order of their numbers", () => {
  const numbers = new Map(Object.entries(bindings));
  for (const names of [DTYPES, OPERATORS])
    expect(names.map((name) => numbers.get(name.toUpperCase()))).toEqual([...names.keys()]);
});
