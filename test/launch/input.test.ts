import { describe, expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { cleanEnv, MUSTER, scratch, until } from "../support/muster.ts";
import { freePort } from "../support/ports.ts";
import { awaitFiles, executable, launch, lines, run, untilExists } from "./support.ts";

/** Rank $ASKER asks for a name, and the others wait for it. */
const ASK = `#!/bin/sh
echo $$ >pid$RANK
[ $RANK = $ASKER ] && { printf 'name? '; read -r name; echo "hello $name"; }
muster barrier`;

/** An interactive shell with job control, on a pseudo-terminal, in a directory that has ./ask. */
function openShell(env) {
  const cwd = scratch();
  executable(cwd, "ask", ASK);
  let screen = "";
  const child = Bun.spawn(["setsid", "--ctty", "--wait", "bash", "--norc", "-ib"], {
    cwd,
    env: cleanEnv({ TERM: "dumb", PS1: "$ ", ASKER: "0", ...env }),
    terminal: { cols: 200, data: (_, chunk) => (screen += Buffer.from(chunk)) },
  });
  let seen = 0;
  return {
    cwd,
    type: (text) => child.terminal.write(text),
    screen: () => screen,
    /** Waits for text after the last that it waited for. */
    async shows(text) {
      await until(() => screen.includes(text, seen));
      seen = screen.indexOf(text, seen) + text.length;
    },
    async [Symbol.asyncDispose]() {
      child.terminal.close();
      await child.exited;
    },
  };
}

/** The fields of rank 0's /proc/PID/stat, from its state on. */
function statOf(cwd) {
  const pid = Number(readFileSync(join(cwd, "pid0"), "utf8"));
  return readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ");
}

/** The shell's answer differs from the echo of what was typed. */
async function expectShellAnswers(shell) {
  for (const number of [1, 2, 3]) {
    shell.type(`echo shell$((${number} * 11))\n`);
    await shell.shows(`shell${number * 11}`);
  }
}

async function answerInForeground(shell) {
  shell.type("fg; echo status $?\n");
  await shell.shows("./ask");
  shell.type("Ada\n");
  await shell.shows("hello Ada");
  await shell.shows("status 0");
}

describe.concurrent("--stdin", () => {
  const READ = 'echo "$RANK:$(cat)"';

  test.each([
    ["2", ["0:", "1:", "2:text"]],
    ["none", ["0:", "1:", "2:"]],
  ])("%s decides who reads", async (rank, expected) => {
    expect(lines((await run(`-n 3 --stdin ${rank}`, READ, { stdin: "text" })).stdout)).toEqual(expected);
  });

  test("counts ranks across the nodes", async () => {
    const flags = `-n 2 --stdin 3 --nnodes 2 --master 127.0.0.1:${freePort()}`;
    const nodes = [0, 1].map((node) => launch(`${flags} --node-rank ${node}`, READ, { stdin: "text" }).done);
    expect(lines((await Promise.all(nodes)).map(({ stdout }) => stdout).join(""))).toEqual([
      "0:",
      "1:",
      "2:",
      "3:text",
    ]);
  });

  test("shows that rank's prompt through pipes too", async () => {
    const cwd = scratch();
    const argv = [MUSTER, "run", "-n", "2", "--stdin", "1", "--label", executable(cwd, "ask", ASK)];
    const child = Bun.spawn(argv, { cwd, env: cleanEnv({ ASKER: "1" }), stdin: "pipe", stdout: "pipe" });
    const { value } = await child.stdout.getReader().read();
    expect(Buffer.from(value).toString()).toBe("[1] name? ");
    child.stdin.end();
    expect(await child.exited).toBe(0);
  });
});

describe.concurrent("in a terminal", () => {
  test("the first rank's prompt shows before its answer", async () => {
    await using shell = openShell();
    shell.type("muster run -n 2 ./ask; echo status $?\n");
    await shell.shows("name? ");
    shell.type("Ada\n");
    await shell.shows("hello Ada");
    await shell.shows("status 0");
  });

  test("a line that is merely slow stays whole", async () => {
    await using shell = openShell();
    const slow = `printf first; sleep 0.5; touch 0; ${awaitFiles(1)}; echo " half"`;
    executable(shell.cwd, "slow", `if [ $RANK = 0 ]; then ${slow}; else ${awaitFiles(0)}; echo other; touch 1; fi`);
    shell.type("muster run -n 2 ./slow; echo status $?\n");
    await shell.shows("status 0");
    expect(shell.screen()).toContain("first half");
  });

  test("Python's debugger works on a chosen rank", async () => {
    await using shell = openShell();
    executable(shell.cwd, "bug.py", 'import os\nrank = int(os.environ["RANK"])\nif rank == 1:\n  breakpoint()\npass\n');
    shell.type("muster run -n 2 --stdin 1 bug.py; echo status $?\n");
    await shell.shows("(Pdb) ");
    shell.type("p rank + 41\n");
    await shell.shows("42");
    await shell.shows("(Pdb) ");
    shell.type("c\n");
    await shell.shows("status 0");
  });

  test("a background job leaves the input to the shell, and gets it in the foreground", async () => {
    await using shell = openShell();
    shell.type("muster run -n 2 ./ask &\n");
    await shell.shows("name? ");
    await expectShellAnswers(shell);
    await answerInForeground(shell);
  });

  test("Ctrl-D ends the input of a job that began in the background, which holds no descriptor of the relay's", async () => {
    await using shell = openShell();
    executable(shell.cwd, "count", 'echo "open: $(ls /proc/self/fd | xargs)"; echo "lines: $(wc -l)"');
    shell.type("muster run ./count &\n");
    await shell.shows("open: 0 1 2 3\r");
    shell.type("fg\n");
    await shell.shows("./count");
    shell.type("a\nb\n\x04");
    await shell.shows("lines: 2");
  });

  test("a job that is suspended at its prompt and sent to the background leaves the input to the shell", async () => {
    await using shell = openShell();
    shell.type("muster run -n 2 ./ask\n");
    await shell.shows("name? ");
    shell.type("\x1a");
    await shell.shows("Stopped");
    shell.type("bg\n");
    await shell.shows("Stopped");
    await expectShellAnswers(shell);
    await answerInForeground(shell);
  });

  test("a job that is sent to the background runs until it reads, and can then be killed", async () => {
    await using shell = openShell();
    executable(shell.cwd, "work", `echo $$ >pid0; mkfifo go; echo working; read -r _ <go; touch worked; read -r name`);
    shell.type("muster run ./work\n");
    await shell.shows("working");
    shell.type("\x1a");
    await shell.shows("Stopped");
    await until(() => statOf(shell.cwd)[0] === "T");
    shell.type("bg; echo >go\n");
    await untilExists(shell.cwd, "worked");
    await shell.shows("Stopped");
    shell.type("kill %1\n");
    await shell.shows("Exit 143");
  });
});
