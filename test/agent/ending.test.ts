import { expect, test } from "bun:test";
import { mkdirSync, renameSync, symlinkSync } from "node:fs";
import { cleanEnv, MUSTER, scratch } from "../support/muster.ts";

test("an agent whose sockets cannot be removed still ends, in silence", async () => {
  const directory = `${scratch()}/sockets`;
  mkdirSync(directory, 0o700);
  const env = { ...cleanEnv(), MUSTER_SOCKET: `${directory}/rank` };
  const agent = Bun.spawn([MUSTER, "agent"], { env, stderr: "pipe", timeout: 30_000, killSignal: "SIGKILL" });
  await agent.stdout.text();
  renameSync(directory, `${directory}.moved`);
  symlinkSync(directory, directory);
  agent.kill("SIGTERM");
  expect([await agent.exited, await agent.stderr.text()]).toEqual([0, ""]);
});
