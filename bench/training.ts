/** A training step of one unchanged script, on Gloo and with `--torch`, in turns. */
import { join } from "node:path";
import { installed } from "../test/system/support/programs.ts";
import { launchPython, PEERS } from "./contenders.ts";
import { type Host, output } from "./host.ts";
import { against, figure, median, table } from "./report.ts";

interface Row {
  milliseconds: number;
  weights: string;
  backend: string;
}

const SMALL = { sequences: 2, steps: 40 };
const LARGE = { sequences: 64, steps: 5 };
const CASES = [
  { name: "no communication", way: "alone", ...SMALL },
  { name: "DDP", way: "ddp", ...SMALL, goal: 1.4 },
  { name: "FSDP2", way: "fsdp2", ...SMALL, goal: 1.8 },
  { name: "no communication", way: "alone", ...LARGE },
  { name: "DDP", way: "ddp", ...LARGE },
  { name: "FSDP2", way: "fsdp2", ...LARGE },
];

async function train(host: Host, backend: "gloo" | "muster"): Promise<Row[]> {
  const cases = CASES.map(({ way, sequences, steps }) => `${way}:${sequences}:${steps}`);
  const argv = [installed("torch", "bin/python"), join(PEERS, "training.py"), ...cases];
  const printed = await output(host, launchPython(2, ...(backend === "muster" ? ["--torch"] : []), ...argv));
  const rows = JSON.parse(/^\[\{.*\]$/m.exec(printed)?.[0] ?? printed) as Row[];
  if (rows.some((row) => row.backend !== backend)) throw new Error(`the training did not run on ${backend}`);
  console.error(`training on ${backend}: ${rows.map((row) => figure(row.milliseconds)).join("  ")}`);
  return rows;
}

export async function training(host: Host, rounds: number): Promise<string> {
  const runs: Record<"gloo" | "muster", Row[]>[] = [];
  for (let round = 1; round <= rounds; round++) {
    const [gloo, muster] = [await train(host, "gloo"), await train(host, "muster")];
    if (gloo.some((row, index) => row.weights !== muster[index]?.weights)) throw new Error("the weights differ");
    runs.push({ gloo, muster });
  }
  const rows = CASES.map(({ name, sequences, goal }, index) => {
    const time = (backend: "gloo" | "muster"): number =>
      median(runs.map((run) => run[backend][index]?.milliseconds ?? Number.NaN));
    const [gloo, muster] = [time("gloo"), time("muster")];
    return [name, `${sequences}`, figure(gloo), figure(muster), against(gloo / muster, goal)];
  });
  const head = ["", "sequences of 16 tokens on a rank", "on Gloo", "on muster", "ratio"];
  return table("A training step of a transformer of 3.2 million parameters, 2 ranks: milliseconds", head, rows);
}
