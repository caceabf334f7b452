/** The HTTP store is found whatever its host's name means to each machine. */
import { expect, test } from "bun:test";
import { join } from "node:path";
import { ROOT, until } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";

const TIMEOUT = 60_000;
const DERIVED = { kind: "http", job: "job", origin: "the test", host: "alpha", ports: [21_000, 22_000] };
const CONFIGURED = { ...DERIVED, ports: [21_000], configured: true };

function rank(machine, location, host) {
  return machine.start([process.execPath, join(ROOT, "test/stores/rank.ts"), JSON.stringify(location), host]).done;
}

const listening = (machine) => until(() => machine.shell("ss -Hlt"));
const printed = async (...ranks) => (await Promise.all(ranks)).map(({ stdout, stderr }) => stdout + stderr);
const MET = ["hosted true\n", "met\nhosted false\n"];

test.each([
  ["resolves to 127.0.1.1 at home", "dual", "ipv4", { alpha: ["127.0.1.1"] }],
  ["does not resolve at home", "ipv4", "ipv4", {}],
  ["is reached over IPv6", "dual", "ipv6", undefined],
  ["has only IPv6", "ipv6", "dual", undefined],
])(
  "a first host whose name %s",
  async (_, first, second, names) => {
    await using network = await createNetwork([
      { name: "alpha", family: first },
      { name: "beta", family: second },
    ]);
    const [alpha, beta] = network.hosts;
    if (names) alpha.setNames(names);
    for (const other of [alpha, beta]) {
      expect(await printed(rank(alpha, DERIVED, "yes"), rank(other, DERIVED, "no"))).toEqual(MET);
    }
  },
  TIMEOUT,
);

test(
  "a name that appears late, first with an address that leads nowhere",
  async () => {
    await using network = await createNetwork(["alpha", "beta"]);
    const [alpha, beta] = network.hosts;
    const location = { ...CONFIGURED, host: "alias" };
    const ranks = [rank(alpha, location, "yes"), rank(beta, location, "no")];
    await listening(alpha);
    beta.setNames({ alias: ["10.77.9.9"] });
    await until(() => beta.shell("ss -Ht state syn-sent dst 10.77.9.9"));
    beta.setNames({ alias: ["10.77.9.9", alpha.ipv4] });
    expect(await printed(...ranks)).toEqual(MET);
  },
  TIMEOUT,
);

test(
  "rank 0's entry reaches a store that starts late on another machine",
  async () => {
    await using network = await createNetwork(["alpha", "beta", "gamma"]);
    const [alpha, beta, gamma] = network.hosts;
    const ranks = [rank(beta, CONFIGURED, "yes"), rank(gamma, CONFIGURED, "if-local")];
    await listening(beta);
    alpha.start(["muster", "store", "alpha:21000"]);
    expect(await printed(...ranks)).toEqual(["hosted false\n", "met\nhosted false\n"]);
  },
  TIMEOUT,
);

test(
  "a rank on the first host serves a rank 0 that is elsewhere",
  async () => {
    await using network = await createNetwork(["alpha", "beta"]);
    const [alpha, beta] = network.hosts;
    const ranks = [rank(beta, DERIVED, "yes"), rank(alpha, DERIVED, "if-local")];
    expect(await printed(...ranks)).toEqual(["hosted false\n", "met\nhosted true\n"]);
  },
  TIMEOUT,
);
