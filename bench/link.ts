/** Two hosts of two ranks, on a link of 1 Gbit/s each way. */
import { join } from "node:path";
import { createNetwork } from "../test/system/support/hosts.ts";
import { installed } from "../test/system/support/programs.ts";
import { BUILT, launch, PEERS } from "./contenders.ts";
import { type Host, output } from "./host.ts";
import { against, figure, table } from "./report.ts";

const BYTES = 2 ** 26;
const BITS_PER_SECOND = 1e9;
/** Of a 1,514-byte frame, TCP with timestamps leaves this much for data. */
const PAYLOAD_SHARE = 1448 / 1514;

export async function acrossHosts(): Promise<string> {
  await using network = await createNetwork(["alpha", "beta"]);
  for (const host of network.hosts)
    await host.shell("tc qdisc add dev eth0 root tbf rate 1gbit burst 128kb latency 20ms");
  const program = [installed("mpi4py", "bin/python"), join(PEERS, "across_hosts.py"), `${BYTES}`];
  const variables = [`PYTHONPATH=${BUILT}`, "OMP_NUM_THREADS=1"];
  const [printed = ""] = await Promise.all(
    network.hosts.map((host: Host, index: number) =>
      output(host, launch(2, variables, "--nnodes=2", `--node-rank=${index}`, "--master=alpha:29500", ...program)),
    ),
  );
  const { seconds, sent } = JSON.parse(printed) as { seconds: number; sent: number[] };
  const least = (8 * BYTES) / (BITS_PER_SECOND * PAYLOAD_SHARE);
  return table(
    "All-reduce of 64 MiB, 2 hosts of 2 ranks, 1 Gbit/s",
    ["seconds", "the least that TCP on the link allows", "share reached", "MiB sent by each rank"],
    [
      [
        figure(seconds),
        figure(least),
        against(least / seconds, 0.9),
        sent.map((bytes) => figure(bytes / 2 ** 20)).join(", "),
      ],
    ],
  );
}
