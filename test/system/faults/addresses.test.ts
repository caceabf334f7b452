/** With no setting, ranks find a way to each other; where there is none, the error says what was tried. */
import { expect, test } from "bun:test";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { scratch, until } from "../../support/muster.ts";
import { createNetwork } from "../support/hosts.ts";
import { firewall, outputs, runRanks, startRanks, sumFile } from "./support.ts";

const TWO = ["alpha", "beta"];
const HTTP = { MUSTER_RENDEZVOUS: "alpha:29400" };
const SUM_AND_ADDRESS = 'echo "$(muster allreduce 2) $(muster address)"; muster barrier';

const bridgeAt = (host, name, address) =>
  host.shell(`ip link add ${name} up type bridge; ip a add ${address} dev ${name}`);

/** Gives each host addresses that the other routes to and gets no answer from, and makes its name prefer the first. */
async function addDeadEnds({ hosts, names }, count) {
  for (const [index, host] of hosts.entries()) {
    const dead = Array.from({ length: count }, (_, number) => `10.77.${100 + index}.${number + 1}`);
    await host.shell(dead.map((address) => `ip a add ${address}/32 dev eth0`).join("\n"));
    await firewall(host, `ip daddr 10.77.${100 + index}.0/24 counter drop`);
    host.setNames({ ...names, [host.name]: dead });
  }
}

const AWKWARD = {
  "each host's name resolves to 127.0.1.1": ({ hosts, names }) => {
    for (const host of hosts) host.setNames({ ...names, [host.name]: ["127.0.1.1"] });
  },
  "no host's name resolves on that host": ({ hosts: [alpha, beta] }) => {
    alpha.setNames({});
    beta.setNames({ alpha: alpha.addresses });
  },
  "every host prefers a bridge with the same address": async ({ hosts, names }) => {
    for (const host of hosts) {
      await bridgeAt(host, "docker0", "172.17.0.1/16");
      host.setNames({ ...names, [host.name]: ["172.17.0.1"] });
    }
  },
  "each host's first 20 addresses lead nowhere": (network) => addDeadEnds(network, 20),
  "each host has 40 idle bridges": ({ hosts }) =>
    Promise.all(
      hosts.map((host, index) =>
        host.shell(
          `for n in {1..40}; do echo link add br$n up type bridge; echo a add 172.2${index}.$n.1/24 dev br$n; done | ip -b -`,
        ),
      ),
    ),
  "proxy variables are set": () => ({
    env: Object.fromEntries(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map((name) => [name, "http://127.0.0.1:9"])),
  }),
  "the first host goes by an alias": ({ hosts: [alpha, beta] }) => {
    beta.setNames({ front: alpha.addresses });
    return { env: { MUSTER_RENDEZVOUS: "front:29400" } };
  },
};

test.each(Object.keys(AWKWARD))("a job forms and knows its addresses when %s", async (kind) => {
  await using network = await createNetwork(TWO);
  const { hosts } = network;
  const results = await runRanks(hosts, SUM_AND_ADDRESS, { ...HTTP, ...(await AWKWARD[kind](network))?.env });
  expect(outputs(results)).toEqual(hosts.map((host) => `4 ${host.ipv4}\n`));
});

test.each([
  ["ipv6", "ipv6", ["fd77::1", "fd77::2"]],
  ["dual", "ipv6", ["fd77::1", "fd77::2"]],
  ["ipv4", "dual", ["10.77.0.1", "10.77.0.2"]],
])("hosts with %s and %s addresses form a job", async (first, second, addresses) => {
  await using network = await createNetwork([
    { name: "alpha", family: first },
    { name: "beta", family: second },
  ]);
  expect(outputs(await runRanks(network.hosts, SUM_AND_ADDRESS, HTTP))).toEqual(addresses.map((each) => `4 ${each}\n`));
});

test("the first host's name may appear late", async () => {
  await using network = await createNetwork(TWO);
  const [alpha, beta] = network.hosts;
  beta.setNames({});
  const ranks = startRanks(network.hosts, "muster allreduce 2", HTTP);
  await until(async () => (await alpha.shell("ss -Hltn sport 29400")) && (await beta.shell("ss -Hltn")));
  beta.setNames(network.names);
  expect(outputs(await Promise.all(ranks.map(({ done }) => done)))).toEqual(["4\n", "4\n"]);
});

test("a routed host offers the address that it keeps on its loopback interface", async () => {
  await using network = await createNetwork(TWO);
  for (const host of network.hosts) {
    await host.shell(`ip a flush dev eth0; ip a add ${host.ipv4}/32 dev lo; ip route add 10.77.0.0/16 dev eth0`);
  }
  expect(outputs(await runRanks(network.hosts, SUM_AND_ADDRESS, HTTP))).toEqual(["4 10.77.0.1\n", "4 10.77.0.2\n"]);
});

test("once a host has answered, its dead ends are not dialled again", async () => {
  await using network = await createNetwork(TWO);
  const [alpha] = network.hosts;
  await addDeadEnds(network, 1);
  const dropped = async () => Number(/packets (\d+)/.exec(await alpha.shell("nft list ruleset"))[1]);
  const gate = join(scratch(), "gate");
  const script = `muster barrier; touch ready; until [ -e ${gate} ]; do sleep 0.01; done
    [ $MUSTER_RANK = 0 ] || for n in {1..10}; do muster status >/dev/null; done; muster barrier`;
  const ranks = startRanks(network.hosts, script, { MUSTER_RENDEZVOUS: scratch() });
  await until(() => network.hosts.every((host) => existsSync(join(host.directory, "ready"))));
  const before = await dropped();
  await Bun.write(gate, "");
  outputs(await Promise.all(ranks.map(({ done }) => done)));
  expect(before).toBeGreaterThan(0);
  // On a busy machine the proven address may now and then use up its head start.
  expect((await dropped()) - before).toBeLessThan(10);
});

test("a program that hangs up at a host's first address does not keep a rank from its second", async () => {
  await using network = await createNetwork([...TWO, "gamma"]);
  const [alpha, beta, gamma] = network.hosts;
  await alpha.shell("echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore");
  await bridgeAt(alpha, "private", `${gamma.ipv4}/32`);
  alpha.setNames({ alpha: [gamma.ipv4] });
  const server = 'Bun.listen({ hostname: "0.0.0.0", port: 41000, socket: { data: (socket) => socket.end() } })';
  gamma.start([process.execPath, "-e", server]);
  await until(() => gamma.shell("ss -Hltn sport 41000"));
  const results = await runRanks([alpha, beta], SUM_AND_ADDRESS, {
    MUSTER_RENDEZVOUS: scratch(),
    MUSTER_PORTS: "41000",
  });
  expect(outputs(results)).toEqual([`4 ${alpha.ipv4}\n`, `4 ${beta.ipv4}\n`]);
});

test("--interface, --hostname and their variables restrict the addresses", async () => {
  await using network = await createNetwork(TWO);
  for (const [index, host] of network.hosts.entries()) {
    await host.shell(`ip link add fast link eth0 up type macvlan; ip a add 10.88.0.${index + 1}/24 dev fast`);
    await firewall(host, "ip daddr 10.77.0.0/16 counter drop");
    host.setNames({ ...network.names, "own-fast": [`10.88.0.${index + 1}`] });
  }
  for (const [flags, env] of [
    ["--interface fast", {}],
    ["--hostname own-fast", {}],
    ["", { MUSTER_INTERFACE: "fast", GLOO_SOCKET_IFNAME: "eth0" }],
    ["", { GLOO_SOCKET_IFNAME: "lo,fast" }],
  ]) {
    const script = `muster join ${flags} >/dev/null; ${SUM_AND_ADDRESS}`;
    const results = await runRanks(network.hosts, script, { MUSTER_RENDEZVOUS: scratch(), ...env });
    expect(outputs(results)).toEqual(["4 10.88.0.1\n", "4 10.88.0.2\n"]);
  }
  for (const host of network.hosts) expect(await host.shell("nft list ruleset")).toContain("packets 0 ");

  for (const [flag, value] of [
    ["--interface", "ib0"],
    ["--hostname", "beta"],
    ["--hostname", "0.0.0.0"],
  ]) {
    const env = { MUSTER_RANK: "0", MUSTER_SIZE: "2", ...HTTP };
    const { status, stderr } = await network.hosts[0].start(["muster", "barrier", flag, value], { env }).done;
    expect([status, stderr]).toEqual([2, expect.stringMatching(`${flag}.*${value}.*expected`)]);
  }
});

test("MUSTER_PORTS holds the store and every world's links, so a firewall can close all else", async () => {
  await using network = await createNetwork(TWO);
  const [alpha, beta] = network.hosts;
  for (const host of network.hosts)
    await firewall(host, "tcp flags syn / syn,ack tcp dport != 41000-41009 counter drop");
  const results = await runRanks(
    [alpha, alpha, beta, beta],
    `unset MUSTER_RANK MUSTER_SIZE
    echo $(muster allreduce 1) $(muster allreduce --world node 1) $( ((RANK % 2)) || muster allreduce --world leaders 1)
    muster barrier`,
    (rank) => ({
      RANK: `${rank}`,
      WORLD_SIZE: "4",
      MASTER_ADDR: "alpha",
      MASTER_PORT: "29500",
      MUSTER_PORTS: "41000-41009",
    }),
  );
  expect(outputs(results)).toEqual(["4 2 2\n", "4 2\n", "4 2 2\n", "4 2\n"]);
  for (const host of network.hosts) expect(await host.shell("nft list ruleset")).toContain("packets 0 ");
});

test.concurrent.each([
  [0, "drop"],
  [0, "reject with tcp reset"],
  [1, "drop"],
  [1, "reject with tcp reset"],
])("a port that rank %d's firewall blocks (%s) is named with its peer and address", async (rank, verdict) => {
  await using network = await createNetwork(TWO);
  const host = network.hosts[rank];
  await firewall(host, `tcp dport 41000 ${verdict}`);
  const env = { MUSTER_RENDEZVOUS: scratch(), MUSTER_PORTS: "41000", MUSTER_LIVENESS: "3" };
  const { status, stderr } = await startRanks(network.hosts, "muster barrier", env)[1 - rank].done;
  expect(stderr).toMatch(new RegExp(`rank ${rank} on ${host.name}.*${host.ipv4}:41000`));
  expect([1, 4]).toContain(status);
});

test.concurrent.each([
  ["the table's way to rank 2", [[2, 0]], /from rank 0 on alpha to rank 2 on gamma \(10\.77\.0\.3:41000/],
  [
    "a link between two others",
    [
      [1, 3],
      [3, 1],
    ],
    /from rank 1 on beta to rank 3 on delta \(10\.77\.0\.4:41000/,
  ],
])("a timeout that comes before a dial's end names the link, where a firewall drops %s", async (_, drops, link) => {
  await using network = await createNetwork([...TWO, "gamma", "delta"]);
  const { hosts } = network;
  for (const [to, from] of drops) await firewall(hosts[to], `ip saddr ${hosts[from].ipv4} tcp dport 41000 drop`);
  const env = { MUSTER_RENDEZVOUS: scratch(), MUSTER_PORTS: "41000" };
  for (const { status, stderr } of await runRanks(hosts, "muster barrier --timeout 3", env)) {
    expect([status, stderr]).toEqual([3, expect.stringContaining("links that are still being made")]);
    expect(stderr).toMatch(link);
  }
});

test.concurrent.each([0, 1])("a host with no address is named as that, when it holds rank %d", async (rank) => {
  await using network = await createNetwork(TWO);
  await network.hosts[rank].shell("ip a flush dev eth0");
  const { status, stderr } = await startRanks(network.hosts, "muster barrier", { MUSTER_RENDEZVOUS: scratch() })[1]
    .done;
  expect([status, stderr]).toEqual([1, expect.stringContaining(`${TWO[rank]} offers no address but loopback`)]);
});

test.each([
  ["side by side", [0, 0, 1, 1, 1, 2]],
  ["dealt round", [0, 1, 2, 0, 1, 1]],
])("several ranks on each of several hosts, %s, agree on small and large sums", async (_, places) => {
  await using network = await createNetwork([...TWO, "gamma"]);
  const leaders = [0, 1, 2].map((place) => places.indexOf(place));
  const script = `muster allreduce $MUSTER_RANK; ${sumFile(9_000_001)}; ${sumFile(1_000_003, "--world node")}
    if [ $LEADS = true ]; then ${sumFile(1_000_003, "--world leaders")}; fi
    muster broadcast --root 3 - < <(seq $((MUSTER_RANK * 100000))) | cksum
    muster barrier`;
  const hosts = places.map((place) => network.hosts[place]);
  const results = await runRanks(hosts, script, (rank) => ({ ...HTTP, LEADS: `${leaders.includes(rank)}` }));
  const sum = (ranks) => ranks.reduce((total, rank) => total + rank + 1, 0);
  const checksum = await hosts[0].shell("seq 300000 | cksum");
  expect(outputs(results)).toEqual(
    places.map((place, rank) => {
      const node = sum([...places.keys()].filter((other) => places[other] === place));
      return `15\n21\n${node}\n${leaders.includes(rank) ? `${sum(leaders)}\n` : ""}${checksum}`;
    }),
  );
});
