import { describe, expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { scratch, start, until } from "../support/muster.ts";
import { freePort } from "../support/ports.ts";
import { awaitFiles, isAlive, launch, lines, run, untilExists } from "./support.ts";

const HOST = hostname();

/** Shell text that waits until the launcher has told of that many ends. */
function awaitEnds(count: number): string {
  return `until [ $(wc -l <$MUSTER_ENDS) -gt ${count} ]; do sleep 0.02; done`;
}

function end(rank: number, start: number, isReplaced: boolean): string {
  return JSON.stringify({ role: "worker", rank, start, hasEnded: true, isReplaced });
}

describe.concurrent("continue", () => {
  test("a failure is named, what the rank started is ended, and a later success makes the job one", async () => {
    const cwd = scratch();
    const failing = `setsid sh -c 'echo $$ >left; exec sleep 600' & until [ -s left ]; do sleep 0.01; done; echo bad file; exit 7`;
    const script = `[ $RANK = 0 ] && { ${failing}; }; ${awaitEnds(1)}; ! kill -0 $(cat left) 2>&- && cat $MUSTER_ENDS`;
    const { status, stdout, stderr } = await run("-n 2 --on-failure continue", script, { cwd });
    expect(stderr).toBe(`muster: rank 0 on ${HOST} exited with status 7; its last output:\n  | bad file\n`);
    expect([status, stdout]).toEqual([0, `bad file\n{"replaces":false}\n${end(0, 0, false)}\n`]);
  });

  test("a success before the last failure leaves the first failure's status", async () => {
    const script = `case $RANK in 0) exit 7 ;; 1) ${awaitEnds(1)} ;; 2) ${awaitEnds(2)}; exit 9 ;; esac`;
    const { status, stderr } = await run("-n 3 --on-failure continue", script);
    expect(stderr).toMatch(/status 7\n.*status 9\nmuster: no rank ended well .* rank 0 on \S+ exited with status 7\n$/);
    expect(status).toBe(7);
  });
});

describe.concurrent("a node", () => {
  test.each([
    ["SIGKILL", 137, "lost the launcher of rank 0"],
    ["SIGTERM", 143, "got SIGTERM"],
  ])("that is lost to %s is outlived, even the first, and others are still replaced", async (signal, own, named) => {
    const cwd = scratch();
    const script = `touch $RANK$MUSTER_START; case $RANK$MUSTER_START in 0 | 21) exec sleep 600 ;;
      1) ${awaitFiles("21")}; cat $MUSTER_ENDS ;; 2) ${awaitEnds(1)}; exit 9 ;; esac`;
    const flags = `--nnodes 3 --master 127.0.0.1:${freePort()} --on-failure replace`;
    const launchers = [0, 1, 2].map((node) => launch(`${flags} --node-rank ${node}`, script, { cwd }));
    await untilExists(cwd, "0", "1", "2");
    launchers[0].child.kill(signal);
    const results = await Promise.all(launchers.map(({ done }) => done));
    expect(results[1].stdout).toBe(`{"replaces":true}\n${end(0, 0, false)}\n${end(2, 0, true)}\n`);
    expect(results[1].stderr).toContain(named);
    expect(results.map(({ status }) => status)).toEqual([own, 0, 0]);
  });
});

describe.concurrent("replace", () => {
  test("a rank starts again on its socket, up to the limit", async () => {
    const failing = "echo $MUSTER_REPLACEMENT:$MUSTER_START $(basename $MUSTER_SOCKET) $MUSTER_RANK; kill -9 $$";
    const script = `[ $RANK = 1 ] && { ${failing}; }; ${awaitEnds(3)}; cat $MUSTER_ENDS`;
    const { status, stdout, stderr } = await run("-n 2 --on-failure replace --max-restarts 2", script);
    const told = ['{"replaces":true}', end(1, 0, true), end(1, 1, true), end(1, 2, false)];
    expect(stdout.split("\n")).toEqual([": 1.sock 1", "1:1 1.sock 1", "1:2 1.sock 1", ...told, ""]);
    expect(stderr).toMatch(/starting rank 1 again \(1 of 2\)[\s\S]*starting rank 1 again \(2 of 2\)/);
    expect(status).toBe(0);
  });

  test("a replacement that has nobody left to join is ended, which is no failure", async () => {
    const cwd = scratch();
    const script = `case $RANK$MUSTER_START in 1) exit 3 ;; 11) echo $$ >pid; touch up; exec sleep 600 ;; esac; ${awaitFiles("up")}`;
    const { status, stderr } = await run("-n 2 --on-failure replace", script, { cwd });
    expect(stderr).toContain("ending the replacement of rank 1");
    expect([status, isAlive(Number(readFileSync(join(cwd, "pid"), "utf8")))]).toEqual([0, false]);
  });

  test("the limit counts for all nodes together, and each hears of every end", async () => {
    const script = `case $RANK in 0) exit 5 ;; 1) ${awaitEnds(2)}; exit 6 ;; esac; ${awaitEnds(3)}; cat $MUSTER_ENDS`;
    const flags = `--nnodes 2 --master 127.0.0.1:${freePort()} --on-failure replace --max-restarts 1`;
    const [first, second] = await Promise.all(
      [0, 1].map((node) => launch(`${flags} --node-rank ${node} -n ${node + 1}`, script).done),
    );
    expect(lines(second.stdout)).toEqual(
      ['{"replaces":true}', end(0, 0, true), end(0, 1, false), end(1, 0, false)].sort(),
    );
    expect([first.status, second.status, first.stderr]).toEqual([0, 0, second.stderr]);
  });
});

describe.each(["stop", "continue"])("with --on-failure %s, output that cannot be written", (mode) => {
  const flags = `-n 2 --on-failure ${mode}`;

  test("is named, and not the SIGPIPE that follows", async () => {
    const { status, stderr } = await start(["sh", "-c", `muster run ${flags} yes >/dev/full`]).done;
    expect([status, stderr]).toEqual([1, expect.stringMatching(/no space left/i)]);
  });

  test("is no success when a signal cuts it short", async () => {
    const cwd = scratch();
    const ranks = "head -c 50000 /dev/zero; echo $$ >pid.$RANK.new; mv pid.$RANK.new pid.$RANK";
    const script = `mkfifo out; exec 9<>out; exec muster run ${flags} sh -c '${ranks}' >out`;
    const { child, done } = start(["sh", "-c", script], { cwd });
    await untilExists(cwd, "pid.0", "pid.1");
    await until(() => !["pid.0", "pid.1"].some((name) => isAlive(Number(readFileSync(join(cwd, name), "utf8")))));
    // Any moment gives this status. The pause makes it likely that the launcher is only draining by then.
    await Bun.sleep(500);
    child.kill("SIGTERM");
    expect((await done).status).toBe(143);
  });
});
