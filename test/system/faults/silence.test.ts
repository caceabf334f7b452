/** Networks that lose packets and say nothing. */
import { expect, test } from "bun:test";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { scratch, until } from "../../support/muster.ts";
import { createNetwork } from "../support/hosts.ts";
import { firewall, outputs, runRanks, startRanks, sumFile } from "./support.ts";

const settings = () => ({ MUSTER_RENDEZVOUS: scratch(), MUSTER_LIVENESS: "4" });

test.concurrent.each([
  ["waiting for it", "[ $MUSTER_RANK != 2 ] || sleep 600; muster barrier"],
  ["in the midst of sums", "truncate -s 8M data; while :; do muster allreduce --dtype uint8 --file data; done"],
])("a host that goes silent is named by all the others, %s", async (_, script) => {
  await using network = await createNetwork(["alpha", "beta", "gamma", "delta"]);
  const ranks = startRanks(network.hosts, `muster barrier; touch ready; ${script}`, settings());
  await until(() => network.hosts.every((host) => existsSync(join(host.directory, "ready"))));
  const { ipv4 } = network.hosts[2];
  await Promise.all(network.hosts.map((host, rank) => firewall(host, rank === 2 ? "drop" : `ip saddr ${ipv4} drop`)));
  for (const { status, stderr } of await Promise.all(ranks.toSpliced(2, 1).map(({ done }) => done))) {
    expect([status, stderr]).toEqual([4, expect.stringContaining("rank 2 on gamma has gone silent")]);
  }
});

test.concurrent("a path that drops only full-sized packets is an error, though heartbeats pass", async () => {
  await using network = await createNetwork(["alpha", "beta"]);
  await firewall(network.hosts[1], "meta length > 1400 drop");
  for (const { status, stderr } of await runRanks(network.hosts, sumFile(1_000_000), settings())) {
    expect([status, stderr]).toEqual([
      1,
      expect.stringMatching(/cannot reach rank 1 on beta.*10\.77\.0\.2:\d+.*timed out/),
    ]);
  }
});

test.concurrent("a rank that leaves a full link unread for longer than the liveness limit is only late", async () => {
  await using network = await createNetwork(["alpha", "beta"]);
  const script = `muster barrier; [ $MUSTER_RANK = 0 ] || sleep 9; ${sumFile(30_000_000)}`;
  expect(outputs(await runRanks(network.hosts, script, settings()))).toEqual(["3\n", "3\n"]);
});
