import { afterAll, setDefaultTimeout } from "bun:test";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

// Only a guard against hangs: no test asserts how fast anything is by running into it.
setDefaultTimeout(60_000);

const directory = mkdtempSync(join(tmpdir(), "muster-test-"));
process.env.TEST_SCRATCH = directory;
afterAll(() => rmSync(directory, { recursive: true, force: true }));
