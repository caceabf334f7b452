import { expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { slurmMungeSocket } from "../../src/auth/slurm-conf.ts";
import { chooseUserCheck, readAuthSettings } from "../../src/auth/user-check.ts";
import { scratch } from "../support/muster.ts";
import { cleanUpAfterEach, fileLocation, httpLocation, NEVER, open } from "./support.ts";

cleanUpAfterEach();

function configuration(text, included = "") {
  const directory = scratch();
  writeFileSync(join(directory, "slurm.conf"), text);
  writeFileSync(join(directory, "more.conf"), included);
  return join(directory, "slurm.conf");
}

test.each([
  ["AuthInfo=socket=/a/b\n", "/a/b"],
  ["authinfo = ttl=60,socket=/a/b,cred_expire=9 # here\r\n", "/a/b"],
  ['AuthInfo="socket=/a b"', "/a b"],
  ["AuthInfo=ttl=60,\\\nsocket=/a/b\n", "/a/b"],
  ["AuthInfo=/old/form\n", "/old/form"],
  ["Include more.conf\n", "/included"],
  ["Include slurm.conf\nInclude absent.conf\n", undefined],
  ["#AuthInfo=socket=/a/b\nAuthInfo=ttl=60\n", undefined],
])("MUNGE's socket in %j", (text, socket) => {
  expect(slurmMungeSocket(configuration(text, "AuthInfo=socket=/included"))).toBe(socket);
});

function choose(env, location = httpLocation(), token = undefined) {
  const SLURM_CONF = configuration(`AuthInfo=socket=${scratch()}/absent`);
  return chooseUserCheck({ token, auth: readAuthSettings({ SLURM_CONF, ...env }, {}) }, location);
}

test.each(["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"])("%s makes a rank look for MUNGE", async (name) => {
  expect((await choose({ [name]: "1" })).reason).toMatch(/no MUNGE (daemon|library)/);
});

test("nothing else does", async () => {
  const batch = { SLURM_JOB_ID: "1" };
  expect((await choose({})).reason).toContain("only under a batch scheduler");
  expect((await choose({ ...batch, MUSTER_AUTH: "None" })).reason).toBe("MUSTER_AUTH is none");
  expect((await choose(batch, httpLocation({ sharedWithPaddle: true }))).reason).toContain("Paddle");
  expect(await choose(batch, fileLocation())).toBeUndefined();
  expect(await choose(batch, httpLocation(), "token")).toBeUndefined();
});

test("a misspelled MUSTER_AUTH is refused", () => {
  expect(() => readAuthSettings({ MUSTER_AUTH: "nnoe" }, {})).toThrow(/MUSTER_AUTH.*none/);
});

test("a rank with its launcher's key serves no store in place of the launcher's", async () => {
  const options = { host: "yes", userCheck: { kind: "launcher", key: "key" } };
  const [launched, plain] = [await open(httpLocation(), options), await open(httpLocation(), { host: "yes" })];
  await plain.put("world/leader", "secret", NEVER);
  await expect(launched.put("world/leader", "secret", AbortSignal.timeout(100))).rejects.toThrow();
  expect([launched.hosted, plain.hosted]).toEqual([false, true]);
});
