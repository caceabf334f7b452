/** The doctor on several hosts, some of them badly set up. */
import { expect, test } from "bun:test";
import { createNetwork } from "./support/hosts.ts";

const HOSTS = ["alpha", "beta", "gamma", "delta"];

function everywhere({ hosts }, script, env = {}) {
  const shared = { MUSTER_SIZE: `${hosts.length}`, MUSTER_RENDEZVOUS: "alpha:29400", ...env };
  return Promise.all(
    hosts.map((host, rank) => host.start(["sh", "-c", script], { env: { ...shared, MUSTER_RANK: `${rank}` } }).done),
  );
}

function firewall(host, rule) {
  return host.shell(
    `nft 'add table inet f; add chain inet f in { type filter hook input priority 0; }; add rule inet f in ${rule}'`,
  );
}

test("healthy hosts meet, and the job then forms at the same address", async () => {
  await using network = await createNetwork(HOSTS);
  const [first, ...others] = await everywhere(network, "muster doctor && muster allreduce 1");
  expect(first.stdout).toContain(`offers ${network.hosts[0].ipv4} (eth0)`);
  expect(first.stdout).toContain("HTTP on alpha, port 29400, chosen by MUSTER_RENDEZVOUS");
  expect(first.stdout).toMatch(/4 ranks on 4 hosts met, and each reaches every other\n\nNo problems.*\n4\n$/);
  expect(others.map(({ stdout }) => stdout)).toEqual(["4\n", "4\n", "4\n"]);
});

test.each([
  ["needs", 1, 2],
  ["does not need", 2, 1],
])("a firewall on a path that forming %s is named", async (_, from, to) => {
  await using network = await createNetwork(HOSTS);
  const [source, target] = [network.hosts[from], network.hosts[to]];
  await firewall(target, `ip saddr ${source.ipv4} tcp flags == syn drop`);
  const results = await everywhere(network, "muster doctor --json");
  expect(results.map(({ status }) => status)).toEqual([1, 1, 1, 1]);
  // Where the ranks cannot compare notes, each tells its own.
  for (const { stdout } of results.filter(({ stdout }, rank) => rank === 0 || stdout)) {
    expect(JSON.parse(stdout).findings.filter(({ level }) => level === "problem")).toMatchObject([
      {
        check: "peers",
        message: expect.stringMatching(`cannot reach rank ${to} on ${target.name} .*${target.ipv4}:`),
        fix: expect.stringContaining("MUSTER_PORTS"),
      },
    ]);
  }
});

test("a firewall that rejects is named by every rank, and none blames a rank that has ended because of it", async () => {
  await using network = await createNetwork(HOSTS);
  await firewall(network.hosts[2], `ip saddr ${network.hosts[1].ipv4} tcp flags == syn reject with tcp reset`);
  for (const { stdout } of await everywhere(network, "muster doctor --json")) {
    expect(JSON.parse(stdout).findings.filter(({ level }) => level === "problem")).toMatchObject([
      { message: expect.stringMatching(/^rank 2 on gamma .*firewall/), fix: expect.stringContaining("MUSTER_PORTS") },
    ]);
  }
});

test("a closed rendezvous port is a finding on both sides", async () => {
  await using network = await createNetwork(HOSTS.slice(0, 2));
  await firewall(network.hosts[0], "iifname eth0 tcp dport 29400 reject");
  const [first, second] = await everywhere(network, "muster doctor --timeout 1");
  expect(first).toMatchObject({ status: 1, stdout: expect.stringMatching(/problem .*waiting for rank 1/) });
  expect(second).toMatchObject({ status: 1, stdout: expect.stringMatching(/problem .*alpha:29400/) });
});

test("a name that does not resolve, a small /dev/shm and a loopback interface are pointed out", async () => {
  await using network = await createNetwork(["alpha"]);
  await network.hosts[0].shell("mount -t tmpfs -o size=64m small /dev/shm");
  const env = { MUSTER_SIZE: "2", MUSTER_RENDEZVOUS: "absent:29400", GLOO_SOCKET_IFNAME: "lo" };
  const [{ stdout }] = await everywhere(network, "muster doctor --local", env);
  expect(stdout).toMatch(/warning +the name "absent" does not resolve here\n +fix: set MUSTER_RENDEZVOUS/);
  expect(stdout).toMatch(/warning +\/dev\/shm has 64.0 MiB.*\n +fix: .*--shm-size/);
  expect(stdout).toMatch(/warning +no other host can reach this one.*\n +fix: unset GLOO_SOCKET_IFNAME/);
});
