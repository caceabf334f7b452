import { expect, test } from "bun:test";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { ROOT } from "../support/muster.ts";

const SOURCE = join(ROOT, "src");
const transpiler = new Bun.Transpiler({ loader: "ts" });

/** What a module loads. Imports of types are not among them. */
function importsOf(file) {
  const found = transpiler.scanImports(readFileSync(join(SOURCE, file)));
  return found.map(({ path, kind }) => ({ kind, path: path.startsWith(".") ? join(dirname(file), path) : path }));
}

test("a directory imports only from those below it in docs/architecture.md", () => {
  const page = readFileSync(join(ROOT, "docs/architecture.md"), "utf8");
  const layers = [...page.matchAll(/^\| `src\/([a-z]+)` \|/gm)].map(([, name]) => name);
  const depthOf = (file) => layers.indexOf(file.split("/")[0]);
  const files = [...new Bun.Glob("**/*.ts").scanSync(SOURCE)];
  expect(files.filter((file) => depthOf(file) < 0)).toEqual([]);
  const upward = files.flatMap((file) =>
    importsOf(file)
      .filter(({ path }) => path.endsWith(".ts") && depthOf(path) < depthOf(file))
      .map(({ path }) => `${file} imports ${path}`),
  );
  expect(upward).toEqual([]);
});

test("a shell call loads no package, no module of the runtime and no identity source", () => {
  const loaded = new Set(["cli/main.ts", "cli/method-command.ts", "cli/staging-command.ts"]);
  for (const file of loaded) {
    if (!file.endsWith(".ts")) continue;
    for (const { kind, path } of importsOf(file)) if (kind === "import-statement") loaded.add(path);
  }
  expect(loaded).toContain("cli/agent-link.ts");
  const heavy = [...loaded].filter((path) => !/\.(ts|json)$/.test(path) || /^(identity\/sources|native)\//.test(path));
  expect(heavy).toEqual([]);
});

test("no module imports itself by way of others, even for a type", () => {
  const named = (file) =>
    [...readFileSync(join(SOURCE, file), "utf8").matchAll(/(?:from |import\()"(\.[^"]+\.ts)"(?! with)/g)]
      .map(([, path]) => join(dirname(file), path))
      .filter((path) => existsSync(join(SOURCE, path)) && path !== file);
  const [cleared, circles] = [new Set(), []];
  const visit = (file, trail) => {
    if (trail.includes(file)) circles.push([...trail.slice(trail.indexOf(file)), file].join(" > "));
    if (trail.includes(file) || cleared.has(file)) return;
    for (const next of named(file)) visit(next, [...trail, file]);
    cleared.add(file);
  };
  for (const file of new Bun.Glob("**/*.ts").scanSync(SOURCE)) visit(file, []);
  expect(cleared.size).toBeGreaterThan(150);
  expect(circles).toEqual([]);
});
