import { parseList } from "../identity/values.ts";
import { clusterDevices, countHardware } from "../launch/devices.ts";
import { consecutivePorts } from "../launch/endpoints.ts";
import { cloudHasPeers, cloudLayout, type Layout, layoutFromArguments, onPaddleCloud } from "../launch/layout.ts";
import { LOOPBACK } from "../util/addresses.ts";
import { badValue, usageError } from "../util/errors.ts";
import type { Setting } from "../util/parse.ts";
import { formatTable } from "../util/wording.ts";
import type { Command, Invocation } from "./command.ts";
import { print, warn } from "./output.ts";

async function readLayout({ flags, env }: Invocation): Promise<Layout> {
  const given = (flag: string): Setting | undefined => {
    const text = flags[flag.replaceAll("_", "-")];
    return text === undefined ? undefined : { name: `--${flag}`, text };
  };
  const [nodes, node, selected, startedPort] = ["cluster_node_ips", "node_ip", "selected_devices", "started_port"].map(
    given,
  );
  const devices = clusterDevices(selected, env, countHardware);
  if (devices.length === 0) {
    if (selected) throw badValue(selected.name, selected.text, "at least one device, such as 0,1");
    throw usageError("this node has no GPU to count; name the devices with --selected_devices, such as 0,1");
  }

  const useCloud = flags["use-paddlecloud"] === undefined ? onPaddleCloud(env) : flags["use-paddlecloud"] === "true";
  if (useCloud && cloudHasPeers(env)) {
    const layout = cloudLayout(env, devices, startedPort);
    if (nodes && parseList(nodes).join() !== layout.nodes.map(({ addr }) => addr).join()) {
      warn(`PADDLE_TRAINERS overrides ${nodes.name}`);
    }
    if (node && node.text.trim() !== env.POD_IP?.trim()) warn(`POD_IP overrides ${node.name}`);
    return layout;
  }

  const list = nodes ?? { name: "--cluster_node_ips", text: LOOPBACK };
  const ports =
    parseList(list).length === 1 && !startedPort && !useCloud
      ? devices.map((await import("../launch/ports.ts")).freePorts(env))
      : consecutivePorts(startedPort ?? { name: "the default port", text: "6070" }, devices.length);
  return layoutFromArguments(list, node ?? { name: "--node_ip", text: LOOPBACK }, devices, ports);
}

function table({ nodeRank, nodes }: Layout): string {
  const rows = nodes.flatMap(({ trainers }, node) =>
    trainers.map(({ rank, endpoint, devices }) => [
      node === nodeRank ? `${node} (this)` : `${node}`,
      `${rank}`,
      endpoint,
      devices.join(),
    ]),
  );
  return formatTable([["node", "rank", "endpoint", "devices"], ...rows]);
}

export const clusterCommand: Command = {
  summary: "Print Paddle's cluster layout: each trainer's rank, endpoint and device",
  details:
    "The layout comes from PaddleCloud's variables where they are set, else from the flags. Nothing is contacted.",
  example: "muster cluster --cluster_node_ips 10.0.0.1,10.0.0.2 --node_ip 10.0.0.2 --selected_devices 0,1",
  flags: [
    { name: "cluster-node-ips", value: "LIST", help: "the nodes' addresses (default 127.0.0.1)" },
    { name: "node-ip", value: "ADDRESS", help: "this node's item of that list (default 127.0.0.1)" },
    { name: "selected-devices", value: "LIST", help: "one trainer for each (default: every GPU)" },
    { name: "started-port", value: "PORT", help: "each node's first port" },
    { name: "use-paddlecloud", help: "read PaddleCloud's variables, or with =false do not (default: if they are set)" },
  ],
  async run(invocation) {
    const layout = await readLayout(invocation);
    print(invocation.flags.json === "true" ? `${JSON.stringify(layout)}\n` : table(layout));
    return 0;
  },
};
