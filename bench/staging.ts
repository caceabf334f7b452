/** Staging a tree again when nothing has changed, beside rsync. */
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { MUSTER, scratch } from "../test/support/muster.ts";
import { type Host, output } from "./host.ts";
import { against, figure, median, table } from "./report.ts";

const [DIRECTORIES, FILES_EACH] = [2000, 50];
const GOAL = 0.5;

function plantTree(top: string): void {
  for (let index = 0; index < DIRECTORIES; index++) {
    const directory = join(top, `part-${index % 40}`, `class-${index}`);
    mkdirSync(directory, { recursive: true });
    for (let file = 0; file < FILES_EACH; file++)
      writeFileSync(join(directory, `sample-${file}.dat`), `${index} ${file}`);
  }
}

/** Seconds on the clock, and of the processors for all the processes that it waits for. */
async function timed(host: Host, argv: string[]): Promise<[wall: number, cpu: number]> {
  const printed = await output(host, ["bash", "-c", 'TIMEFORMAT="%R %U %S"; { time "$@"; } 2>&1', "-", ...argv]);
  const [wall = 0, user = 0, system = 0] = (printed.trim().split("\n").at(-1) ?? "").split(" ").map(Number);
  return [wall, user + system];
}

export async function archiveRerun(host: Host, rounds: number): Promise<string> {
  const base = scratch();
  plantTree(join(base, "0"));
  const contenders = [
    [MUSTER, "run", "-n2", "sh", "-c", 'exec muster broadcast --archive --file "$0/$MUSTER_RANK"', base],
    ["rsync", "--archive", "--hard-links", "--sparse", `${base}/0/`, `${base}/rsync/`],
  ];
  for (const argv of contenders) await output(host, argv);
  const differences = await output(host, [
    "rsync",
    "-aHc",
    "--dry-run",
    "--itemize-changes",
    `${base}/0/`,
    `${base}/1/`,
  ]);
  if (differences !== "") throw new Error(`muster's copy differs:\n${differences}`);
  await output(host, ["sync", "--file-system", base]);

  const times: [number, number][][] = contenders.map(() => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, argv] of contenders.entries()) times[index]?.push(await timed(host, argv));
  }
  const rows = ["elapsed", "CPU"].map((name, kind) => {
    const [ours = 0, theirs = 0] = times.map((each) => median(each.map((time) => time[kind] as number)));
    return [name, figure(ours), figure(theirs), against(theirs / ours, kind === 0 ? GOAL : undefined)];
  });
  return table(
    `A rerun with no change, ${(DIRECTORIES * FILES_EACH).toLocaleString("en-US")} files, seconds`,
    ["", "`muster run -n 2 muster broadcast --file --archive`", "`rsync -aHS`", "rsync's time divided by muster's"],
    rows,
  );
}
