import { beforeAll, expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { muster, ROOT } from "../support/muster.ts";
import { clientDirectory, linesOfJob, PASSED } from "./support.ts";

let cwd = "";
beforeAll(async () => {
  cwd = await clientDirectory();
});

test("muster client prints each client as it is", () => {
  for (const name of ["muster.py", "muster.ts"]) {
    expect(readFileSync(join(cwd, name), "utf8")).toBe(readFileSync(join(ROOT, "src/clients", name), "utf8"));
  }
});

test.each([[[]], [["go"]], [["python", "typescript"]]])("muster client %j names the languages", async (operands) => {
  const result = await muster(["client", ...operands]);
  expect(result).toMatchObject({ status: 2, stdout: "", stderr: expect.stringMatching(/python.*typescript/) });
});

test("the TypeScript client under Bun", async () => {
  expect(await linesOfJob(["-n", "3"], [process.execPath, "checks.ts"], { cwd })).toEqual(PASSED);
});
