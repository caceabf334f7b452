import { describe, expect, test } from "bun:test";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { cleanEnv, MUSTER, scratch, start } from "../support/muster.ts";
import { awaitFiles, lines, run } from "./support.ts";

describe.concurrent("output", () => {
  test("a line written in pieces arrives whole, on its own stream, with its label", async () => {
    const script = `printf a$RANK; printf e >/dev/stderr; touch $RANK; ${awaitFiles(0, 1, 2)}; echo b >/dev/stdout; echo f >&2`;
    const { stdout, stderr } = await run("-n 3 --label", script, { cwd: scratch() });
    expect(lines(stdout)).toEqual(["[0] a0b", "[1] a1b", "[2] a2b"]);
    expect(lines(stderr)).toEqual(["[0] ef", "[1] ef", "[2] ef"]);
  });

  test("lines much longer than a pipe do not mix", async () => {
    const { stdout } = await run("-n 3", "for i in 1 2 3; do head -c 700000 /dev/zero | tr '\\0' $RANK; echo; done");
    expect(lines(stdout)).toEqual([..."000111222"].map((digit) => digit.repeat(700_000)));
  });

  test("last lines without a newline are kept apart", async () => {
    expect((await run("-n 3", "printf end")).stdout).toBe("end\nend\nend");
  });

  test("the first rank alone reads the input, and its bytes pass unchanged", async () => {
    const stdin = Buffer.concat([Buffer.alloc(5 << 20, 0xff), crypto.getRandomValues(Buffer.alloc(60_000))]);
    expect((await run("-n 3", "cat", { stdin })).bytes.equals(stdin)).toBe(true);
  });

  test("a label follows a carriage return, but not that of a Windows line end", async () => {
    const { stdout } = await run("--label", "printf '\\r1%%\\r2%%\\nx\\r\\n\\n'");
    expect(stdout).toBe("\r[0] 1%\r[0] 2%\n[0] x\r\n[0] \n");
  });

  test.each([
    ["a progress bar", 2, "\r50"],
    ["a lone rank's prompt", 1, "name? "],
  ])("%s shows before its line ends", async (_, ranks, text) => {
    const argv = [MUSTER, "run", "-n", `${ranks}`, "sh", "-c", '[ $RANK = 1 ] || { printf "$0"; cat; }', text];
    const child = Bun.spawn(argv, { env: cleanEnv(), stdin: "pipe", stdout: "pipe" });
    const { value } = await child.stdout.getReader().read();
    expect(Buffer.from(value).toString()).toBe(text);
    child.stdin.end();
    expect(await child.exited).toBe(0);
  });

  test("an endless line does not grow the launcher", async () => {
    const peak = "grep VmHWM /proc/$PPID/status >&2";
    const job = `[ $RANK = 1 ] || { ${peak}; head -c 300000000 /dev/zero; ${peak}; }`;
    const { stdout, stderr } = await start(["sh", "-c", 'muster run -n 2 sh -c "$0" | wc -c', job]).done;
    const [before, after] = stderr.match(/\d+/g).map(Number);
    expect(Number(stdout)).toBe(300_000_000);
    expect(after - before).toBeLessThan(30_000);
  });

  test("the job ends quietly when its reader leaves", async () => {
    const { stdout, stderr } = await start(["sh", "-c", "(muster run -n 2 yes; echo $? >&2) | head -n 1"]).done;
    expect([stdout, stderr]).toEqual(["y\n", "141\n"]);
  });

  test("output that cannot be written fails the job", async () => {
    const { status, stderr } = await start(["sh", "-c", "muster run echo hello >/dev/full"]).done;
    expect(stderr).toContain("cannot write the output of rank 0: No space left on device");
    expect(status).toBe(1);
  });

  test("arguments and variables that are not UTF-8 arrive unchanged", async () => {
    const { bytes } = await start([
      "sh",
      "-c",
      `x=$(printf 'a\\351b'); V=$x muster run sh -c 'printf "%s" "$0$V"' "$x"`,
    ]).done;
    expect(bytes.toString("latin1")).toBe("a\xe9ba\xe9b");
  });
});

describe.concurrent("logs", () => {
  test("only --log-dir writes files, and none holds an inherited variable", async () => {
    const cwd = scratch();
    await run("-n 2", "echo hello", { cwd });
    expect(readdirSync(cwd)).toEqual([]);
    const { stdout } = await run("-n 2 --job a/b --log-dir logs", "echo out $RANK; echo err >&2", {
      cwd,
      env: { KEY: "hush" },
    });
    expect(lines(stdout)).toEqual(["out 0", "out 1"]);
    const read = (name) => readFileSync(join(cwd, "logs", name), "utf8");
    const names = readdirSync(join(cwd, "logs")).sort();
    expect(names.join(" ")).toMatch(
      /^a_b\.[a-z]{6}\.log backup_env.0.json backup_env.1.json envlog.0 envlog.1 workerlog.0 workerlog.1$/,
    );
    expect(lines(read("workerlog.1"))).toEqual(["err", "out 1"]);
    expect(read("envlog.1")).toContain("\nPADDLE_TRAINER_ID=1\n");
    expect(names.map(read).join()).not.toContain("hush");
  });

  test("logs are appended to, unless they are to be overwritten", async () => {
    const cwd = scratch();
    const log = () => readFileSync(join(cwd, "workerlog.0"), "utf8");
    for (const word of ["a", "b"]) await run("--log-dir .", `echo ${word}`, { cwd });
    expect(log()).toBe("a\nb\n");
    await run("--log-dir . --log_overwrite yes", "echo c", { cwd });
    expect(log()).toBe("c\n");
  });

  test("torchrun's flags choose what is shown", async () => {
    const flags = "-n 3 --log-dir . --redirects 3 --tee 0:1,1:3 --local-ranks-filter 0,2";
    const { stdout, stderr } = await run(flags, "echo out; echo err >&2", { cwd: scratch() });
    expect([stdout, stderr]).toEqual(["[0] out\n", ""]);
  });

  test("redirected streams with no --log-dir go to a private temporary directory, which is named", async () => {
    const TMPDIR = scratch();
    const { stdout, stderr } = await run("-r 1", "echo out", { env: { TMPDIR } });
    const directory = join(TMPDIR, ...readdirSync(TMPDIR));
    expect([stdout, stderr]).toEqual(["", `muster: redirected output goes to ${directory}\n`]);
    expect(readFileSync(join(directory, "workerlog.0"), "utf8")).toBe("out\n");
    expect(statSync(directory).mode & 0o777).toBe(0o700);
  });

  test("torchrun's template makes the label", async () => {
    const env = { PET_LOG_LINE_PREFIX_TEMPLATE: "$role_name $$$local_rank/$rank $other: " };
    const { stdout } = await run("-n 2 --role r --tee 3", "echo out", { env });
    expect(lines(stdout)).toEqual(["r $0/0 $other: out", "r $1/1 $other: out"]);
  });

  test("a trainer list that is too long for the environment is in the backup file", async () => {
    const script = 'echo "$PADDLE_TRAINER_ENDPOINTS$(muster role --source paddle workerNum)"';
    expect((await run("-n 2", script, { env: { PADDLE_ENV_LIMIT_LEN: "20" } })).stdout).toBe("2\n2\n");
  });
});
