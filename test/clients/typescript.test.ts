import { beforeAll, expect, test } from "bun:test";
import { closeSync, openSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { attempt, formed, untilDoing } from "../failures/support.ts";
import { muster, ROOT, scratch } from "../support/muster.ts";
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

async function clientOf({ path }) {
  return (await import(join(cwd, "muster.ts"))).connect({ path });
}

test("a timeout holds though the agent is frozen, and the client goes on afterwards", async () => {
  await using agents = await formed(2, "shm");
  const job = await clientOf(agents[0]);
  await agents[1].call("send", { to: 0, value: "kept" });
  agents[0].child.kill("SIGSTOP");
  const error = await job.recv(1, { timeout: "10ms" }).catch((cause) => cause);
  expect(error).toMatchObject({ kind: "timeout", message: expect.stringMatching(/after 0.01 s.*does not answer/) });
  agents[0].child.kill("SIGCONT");
  expect(await job.recv(1, { timeout: 20 })).toBe("kept");
  job.close();
});

test("a call that has given a frozen agent a file to write waits for it", async () => {
  await using agents = await formed(2, "shm");
  const job = await clientOf(agents[0]);
  const file = join(scratch(), "file");
  writeFileSync(file, "----");
  await agents[1].call("send", { to: 0, value: "kept" });
  agents[0].child.kill("SIGSTOP");
  const received = job.call("recv", { from: 1, file, timeout: 0 }).catch(({ message }) => ({ message }));
  expect(await Promise.race([received, Bun.sleep(1100)])).toBeUndefined();
  agents[0].child.kill("SIGCONT");
  expect((await received).message ?? "").not.toContain("does not answer");
  job.close();
});

test("a call that close has abandoned never works on a file that the program opens later", async () => {
  await using agents = await formed(2, "shm");
  const job = await clientOf(agents[0]);
  const [own, peers] = ["own", "peers"].map((name) => join(scratch(), name));
  for (const path of [own, peers]) writeFileSync(path, Int32Array.of(100));
  const waiting = attempt(agents[1], "allreduce", { file: peers, dtype: "int32" });
  await untilDoing(agents[1], "allreduce");
  agents[0].child.kill("SIGSTOP");
  const abandoned = job.allreduce(Int32Array.of(1)).catch(({ kind }) => kind);
  job.close();
  expect(await abandoned).toBe("usage");
  await Bun.sleep(10);
  const descriptors = Array.from({ length: 32 }, () => openSync(own, "r+"));
  agents[0].child.kill("SIGCONT");
  await waiting;
  for (const descriptor of descriptors) closeSync(descriptor);
  expect(readFileSync(own)).toEqual(Buffer.from(Int32Array.of(100).buffer));
});
