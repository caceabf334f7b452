/** Large jobs: a real one on test hosts, and the forming of a far larger one in a simulation. */
import { join } from "node:path";
import { MUSTER } from "../test/support/muster.ts";
import { createNetwork } from "../test/system/support/hosts.ts";
import { installed } from "../test/system/support/programs.ts";
import { BUILT, PEERS } from "./contenders.ts";
import { type Host, output } from "./host.ts";
import { figure, table } from "./report.ts";
import { atStore, formSimulated } from "./simulated-forming.ts";

const RANKS_PER_HOST = 8;

async function realJob(hosts: number): Promise<string[]> {
  await using network = await createNetwork(Array.from({ length: hosts }, (_, index) => `node${index}`));
  const flags = [`-n${RANKS_PER_HOST}`, `--nnodes=${hosts}`, "--master=node0:29500", "--on-failure=continue"];
  const program = [installed("mpi4py", "bin/python"), "-S", join(PEERS, "large_job.py"), `${Date.now() / 1000}`];
  const [printed = ""] = await Promise.all(
    network.hosts.map((host: Host, index: number) =>
      output(host, [MUSTER, "run", ...flags, `--node-rank=${index}`, ...program], { PYTHONPATH: BUILT }),
    ),
  );
  const seconds = JSON.parse(printed) as number[];
  return [hosts * RANKS_PER_HOST, hosts, ...seconds.map((each) => 1000 * each)].map(figure);
}

async function simulatedForming(size: number): Promise<string[]> {
  const { table, busiest, store } = await atStore((port) => formSimulated(size, port));
  const text = JSON.stringify(table);
  const began = performance.now();
  JSON.parse(text);
  const parsing = performance.now() - began;
  return [size, store.requests, store.bytes / 1e6, busiest.questions, busiest.bytes / 1e6, parsing].map(figure);
}

export async function scale(): Promise<string> {
  const real = table(
    "A real job on test hosts: milliseconds",
    [
      "ranks",
      "hosts",
      "starting and forming",
      "an all-reduce of 8 B",
      "one `add` by every rank",
      "a kill and `regroup`",
    ],
    [await realJob(4), await realJob(32)],
  );
  const simulated = table(
    "Forming simulated ranks",
    [
      "ranks",
      "requests at the store",
      "MB at the store",
      "questions at rank 0",
      "MB at rank 0",
      "ms to parse the table",
    ],
    [await simulatedForming(1000), await simulatedForming(10_000)],
  );
  return real + simulated;
}
