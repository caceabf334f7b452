import { writeFileSync } from "node:fs";
import { cleanEnv, scratch, until } from "../support/muster.ts";

/** What is typed before the tab key, and the line that it must make. */
export const CASES = [
  ["muster broa", "muster broadcast"],
  ["muster --json allga", "muster --json allgather"],
  ["muster allreduce --dty", "muster allreduce --dtype"],
  ["muster allreduce --op pro", "muster allreduce --op product"],
  ["muster allreduce --dtype=bfl", "muster allreduce --dtype=bfloat16"],
  ["muster barrier --world lea", "muster barrier --world leaders"],
  ["muster role --source slurm-a", "muster role --source slurm-array"],
  ["muster broadcast --file weig", "muster broadcast --file weights.npy"],
  ["muster barrier weig", "muster barrier weig"],
  ["muster status --wat", "muster status --watch"],
  ["muster completion fis", "muster completion fish"],
  ["muster run -n 2 sha256s", "muster run -n 2 sha256sum"],
  ["muster once -- cat weig", "muster once -- cat weights.npy"],
];

/** Types each case into a real interactive shell, and resolves to the lines that the tab key made of them. */
export async function typeCases(argv, setUp) {
  const directory = scratch();
  writeFileSync(`${directory}/weights.npy`, "");
  let screen = "";
  const shell = Bun.spawn(argv, {
    cwd: directory,
    env: cleanEnv({ TERM: "xterm", HOME: scratch() }),
    terminal: { cols: 200, rows: 50, data: (_, chunk) => (screen += Buffer.from(chunk)) },
  });
  const lines = [];
  const enter = async (keys, ending) => {
    screen = "";
    shell.terminal.write(keys);
    const found = await until(() => ending.exec(screen));
    // The prompt comes once the shell has taken the terminal back, and until then a tab is only a character.
    await until(() => screen.slice(found.index).includes("ready>"));
    return found[1];
  };
  try {
    await enter(`${setUp}; echo set''up\n`, /setup/);
    // Control-A goes to the start of the line, which makes it the arguments of a command that prints them.
    for (const [typed] of CASES)
      lines.push(await enter(`${typed}\t\x01echo LINE'': \x05 :END\n`, /LINE: (.*?)=? :END/));
  } finally {
    shell.kill("SIGKILL");
    await shell.exited;
    shell.terminal.close();
  }
  return lines;
}

export const EXPECTED = CASES.map(([, line]) => line);
