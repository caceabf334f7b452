import { expect, test } from "bun:test";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { bearsOnIdentity } from "../../src/identity/variables.ts";
import { musterProcesses } from "../failures/processes.ts";
import { ROOT, scratch, start, until } from "../support/muster.ts";

test("every variable that the identity sources name counts in a command's fingerprint", async () => {
  const names = new Set();
  for await (const file of new Bun.Glob("**/*.ts").scan({ cwd: join(ROOT, "src/identity"), absolute: true })) {
    const text = await Bun.file(file).text();
    for (const [, name] of text.matchAll(/(?:["`]|env\.)([A-Z]{2,}(?:_\w*)?)\b/g)) names.add(name);
  }
  expect(names.size).toBeGreaterThan(100);
  expect([...names].filter((name) => !bearsOnIdentity(name))).toEqual(["TRAINER"]);
});

test("two scripts with the same environment keep their own agents", async () => {
  const directory = scratch();
  const env = { MUSTER_RUNTIME_DIR: directory, DIR: directory };
  const await_ = (name) => `until [ -e "$DIR/${name}" ]; do sleep 0.01; done`;
  const failing = `muster abort own; muster barrier; touch "$DIR/aborted"; ${await_("done")}; muster barrier; echo $?`;
  const healthy = `${await_("aborted")}; muster barrier && muster barrier; echo $?; touch "$DIR/done"`;
  const results = await Promise.all([failing, healthy].map((script) => start(["sh", "-c", script], { env }).done));
  expect(results.map(({ stdout }) => stdout)).toEqual(["4\n", "0\n"]);
  await until(() => readdirSync(join(directory, `muster-${process.getuid()}`)).length === 0);
});

/** Starts a script that makes one call, and runs the rest once `goOn` is called. */
async function startScript(rest) {
  const directory = scratch();
  const options = { cwd: directory, env: { MUSTER_RUNTIME_DIR: directory } };
  const script = start(
    ["sh", "-c", `muster barrier; touch up; until [ -e on ]; do sleep 0.01; done; ${rest}`],
    options,
  );
  await until(() => existsSync(join(directory, "up")));
  const [agent] = musterProcesses(`MUSTER_RUNTIME_DIR=${directory}\0`, "agent");
  return { ...script, agent, directory, options, goOn: () => writeFileSync(join(directory, "on"), "") };
}

test("a call is not failed by the end of another script's agent, which it has tried first", async () => {
  const { agent, directory, options, goOn, done } = await startScript("");
  await agent.freeze();
  const own = start(["sh", "-c", "muster allreduce 7"], options);
  // State 02 is a connection that the listener has yet to accept.
  await until(() => new RegExp(` 02 +0 ${directory}/`).test(readFileSync("/proc/net/unix", "utf8")));
  agent.signal();
  expect(await own.done).toMatchObject({ status: 0, stdout: "7\n", stderr: "" });
  goOn();
  await done;
});

test("a call that its own agent has taken is not made again when that agent ends", async () => {
  const { agent, directory, goOn, done } = await startScript(
    "{ head -c 9999999 /dev/zero; touch taken; until [ -e ended ]; do sleep 0.01; done; } | muster broadcast -",
  );
  goOn();
  await until(() => existsSync(join(directory, "taken")));
  agent.signal();
  await agent.ended();
  writeFileSync(join(directory, "ended"), "");
  expect(await done).toMatchObject({ status: 4, stdout: "", stderr: expect.stringContaining("has died or left") });
});

test("a call with another identity does not take the way that the last one took", async () => {
  const script = `muster abort own; muster barrier; echo $?; MUSTER_JOB=other muster barrier; echo $?; muster barrier --job third; echo $?`;
  expect((await start(["sh", "-c", script]).done).stdout).toBe("4\n0\n0\n");
});

test("an inner script keeps its own agent after the outer one has started another", async () => {
  const await_ = (name) => `until [ -e "$DIR/${name}" ]; do sleep 0.01; done`;
  const inner = `muster send 0 inner; touch "$DIR/inner"; ${await_("outer")}; muster recv 0; :`;
  const outer = `sh -c "$INNER" & ${await_("inner")}; muster send 0 outer; touch "$DIR/outer"; wait; muster recv 0; :`;
  const { stdout } = await start(["sh", "-c", outer], { env: { DIR: scratch(), INNER: inner } }).done;
  expect(stdout).toBe("inner\nouter\n");
});
