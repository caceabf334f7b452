/** The C interface, as the binary prints it. The slower checks are in test/system/c.test.ts. */
import { beforeAll, describe, expect, test } from "bun:test";
import { mkdirSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { shellJob, startAgent } from "../support/job.ts";
import { MUSTER, muster, ROOT, scratch, start } from "../support/muster.ts";
import { CALLS, compileChecks, FAILURES, outputOf, passed, STRICT } from "./c-support.ts";
import { linesOfJob } from "./support.ts";

let checks = "";
beforeAll(async () => {
  checks = await compileChecks();
});

test("the header is strict C99 with no feature macro, and the library has its functions and no others", async () => {
  const cwd = dirname(checks);
  await outputOf(["cc", "-std=c99", ...STRICT, "-I.", "-fsyntax-only", join(ROOT, "examples/native/pi.c")], { cwd });
  const declared = readFileSync(join(cwd, "muster.h"), "utf8").matchAll(/^MUSTER_FUNCTION [\w *]*?(\w+)\([^{}]*?\);/gm);
  const exported = (await outputOf(["nm", "-D", "libmuster.so"], { cwd })).matchAll(/ [TWVBD] (muster\w+)/g);
  const names = (matches) => [...matches].map(([, name]) => name).sort();
  expect(names(exported)).toEqual(names(declared));
});

test("the library goes to standard output, or takes the place of a file without writing over it", async () => {
  const cwd = scratch();
  const { bytes } = await muster(["client", "library"]);
  writeFileSync(join(cwd, "old.so"), "old");
  symlinkSync("old.so", join(cwd, "link.so"));
  const before = statSync(join(cwd, "old.so")).ino;
  await outputOf([MUSTER, "client", "library", "link.so"], { cwd });
  expect(readFileSync(join(cwd, "old.so")).equals(bytes)).toBe(true);
  expect(bytes.equals(readFileSync(join(dirname(checks), "libmuster.so")))).toBe(true);
  expect(statSync(join(cwd, "old.so")).ino).not.toBe(before);
  expect(readdirSync(cwd).sort()).toEqual(["link.so", "old.so"]);
  expect(await muster(["client", "library", "absent/x.so"], { cwd })).toMatchObject({
    status: 1,
    stderr: "muster: cannot write absent/x.so: no such file or directory\n",
  });
  expect((await muster(["client", "c", "muster.h"], { cwd })).status).toBe(2);
});

test("the library is not written to a terminal", async () => {
  const shown = [];
  const child = Bun.spawn([MUSTER, "client", "library"], { terminal: { data: (_, data) => shown.push(data) } });
  expect(await child.exited).toBe(2);
  child.terminal.close();
  expect(Buffer.concat(shown).includes("ELF")).toBe(false);
});

test.each([
  ["shared memory", {}],
  ["TCP", { MUSTER_TRANSPORT: "tcp" }],
])("calls and failures over %s", async (_, env) => {
  expect(await linesOfJob(["-n", "3"], [checks, ...CALLS, ...FAILURES], { env })).toEqual(passed(3));
});

test("C ranks make the same calls as a shell", async () => {
  const { status, stderr, outputs } = await shellJob(
    3,
    `if ((MUSTER_RANK != 1)); then exec "$CHECKS" beside_shells shell_in_turn; fi
    muster barrier --name start
    muster allreduce --dtype float64 1 0.5
    printf hello | muster broadcast --root 1 - >/dev/null
    echo "$(muster broadcast)"
    muster allgather shell
    echo "$(muster recv 0 --tag 7)"
    muster send 2 pong --tag 8
    muster barrier --world "$(muster split 5 --key=-1 --name teams)"
    exec "$CHECKS" shell_in_turn`,
    { env: { CHECKS: checks } },
  );
  expect({ status, stderr, outputs }).toEqual({
    status: 0,
    stderr: "",
    outputs: ["0 passed\n", "3 1.5\nell\nnil\nshell\ntwo\nping\n1 passed\n", "2 passed\n"],
  });
});

describe("connecting", () => {
  const run = (names, env) => start([checks, ...names], { env }).done;

  test("a program by itself is a world of one, and prints nothing of muster's", async () => {
    const result = await run([...CALLS, "connect_beside_forks"]);
    expect(result).toMatchObject({ status: 0, stdout: "0 passed\n", stderr: "" });
  });

  test("ranks that ignore SIGCHLD start their agents, and learn the kind of an error", async () => {
    const env = { IGNORE_SIGCHLD: "1", MUSTER_SIZE: "2", MUSTER_RENDEZVOUS: scratch() };
    const ranks = await Promise.all(["0", "1"].map((MUSTER_RANK) => run(["types"], { ...env, MUSTER_RANK })));
    expect(ranks.map(({ stdout, stderr }) => stdout + stderr)).toEqual(["0 passed\n", "1 passed\n"]);
    const alone = await run([], { ...env, MUSTER_RENDEZVOUS: scratch(), MUSTER_RANK: "0", MUSTER_TIMEOUT: "0.1" });
    expect(alone).toMatchObject({ status: 3, stdout: expect.stringMatching(/^(?!muster:).*rank 1.*\n$/), stderr: "" });
  });

  test("with no muster on the PATH it uses MUSTER_SOCKET, however long, and MUSTER_WORLD", async () => {
    const agent = await startAgent(0, 1, scratch());
    const PATH = join(scratch(), "x".repeat(120));
    mkdirSync(PATH);
    symlinkSync(agent.path, join(PATH, "socket"));
    const env = { PATH, MUSTER_SOCKET: join(PATH, "socket") };
    try {
      expect((await run(["say_world"], env)).stdout).toBe("worker of 1\n0 passed\n");
      expect((await run(["say_world"], { ...env, MUSTER_WORLD: "node" })).stdout).toStartWith("node of 1\n");
      expect((await run(["say_world"], { ...env, MUSTER_WORLD: "node", WORLD: "all" })).stdout).toStartWith("all of");
      for (const wrong of [{ MUSTER_WORLD: "" }, { WORLD: "" }, { WORLD: "nowhere" }, { MUSTER_SOCKET: "" }])
        expect(await run([], { ...env, ...wrong })).toMatchObject({ status: 2, stderr: "" });
    } finally {
      await agent.stop();
    }
    expect(await run([], env)).toMatchObject({ status: 1, stdout: expect.stringContaining("cannot reach the agent") });
  });

  test("calls fail once the rank has left", async () => {
    expect(await linesOfJob(["-n", "1"], [checks, "left"])).toEqual(passed(1));
  });
});
