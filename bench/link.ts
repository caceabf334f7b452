/** Two hosts of two ranks, on a link of 1 Gbit/s each way. */
import { MUSTER } from "../test/support/muster.ts";
import { createNetwork } from "../test/system/support/hosts.ts";
import { type Host, microseconds, output } from "./host.ts";
import { against, figure, table } from "./report.ts";

const BYTES = 2 ** 26;
const BITS_PER_SECOND = 1e9;
/** Of a 1,514-byte frame, TCP with timestamps leaves this much for data. */
const PAYLOAD_SHARE = 1448 / 1514;
/** `muster bench` runs a size this long once to calibrate, nine times to time it, and twice to check it. */
const CALLS = 12;

async function bytesSent(host: Host): Promise<number> {
  return Number(await output(host, ["cat", "/sys/class/net/eth0/statistics/tx_bytes"]));
}

export async function acrossHosts(): Promise<string> {
  await using network = await createNetwork(["alpha", "beta"]);
  for (const host of network.hosts)
    await host.shell("tc qdisc add dev eth0 root tbf rate 1gbit burst 128kb latency 20ms");
  const [printed = ""] = await Promise.all(
    network.hosts.map((host: Host, index: number) =>
      output(host, [
        MUSTER,
        "run",
        "-n2",
        "--nnodes=2",
        `--node-rank=${index}`,
        "--master=alpha:29500",
        MUSTER,
        "bench",
        "--json",
        `--sizes=${BYTES}`,
      ]),
    ),
  );
  const seconds = (microseconds(printed)[0] ?? 0) / 1e6;
  const least = (8 * BYTES) / (BITS_PER_SECOND * PAYLOAD_SHARE);
  const crossings = Math.max(...(await Promise.all(network.hosts.map(bytesSent)))) / CALLS / BYTES;
  return table(
    "All-reduce of 64 MiB, 2 hosts of 2 ranks, 1 Gbit/s",
    ["seconds", "the least that TCP on the link allows", "share reached", "bytes sent by a host for each byte reduced"],
    [[figure(seconds), figure(least), against(least / seconds, 0.9), figure(crossings)]],
  );
}
