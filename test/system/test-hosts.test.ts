/** The other tests rely on these properties of test hosts, to mean something and to be safe. */
import { expect, test } from "bun:test";
import { existsSync, readFileSync } from "node:fs";
import { hostname, networkInterfaces } from "node:os";
import { until } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";

const SERVER = `Bun.serve({ hostname: "::", port: 8000, fetch: (request, server) => new Response(server.requestIP(request).address) })`;

test("hosts reach each other by name over the families that they have", async () => {
  await using network = await createNetwork([
    "four",
    { name: "six", family: "ipv6" },
    { name: "both", family: "dual" },
  ]);
  const [four, six, both] = network.hosts;
  both.start([process.execPath, "--eval", SERVER]);
  await until(() => both.shell("ss -Hlt"));

  expect(await four.shell("curl -sS http://both:8000")).toEndWith(four.ipv4);
  expect(await six.shell("curl -sS http://both:8000")).toBe(six.ipv6);
  expect(await four.shell("hostname; hostname -I")).toBe(`four\n${four.ipv4} \n`);
  expect(await six.shell("hostname; hostname -I")).toBe(`six\n${six.ipv6} \n`);
});

test("a host has no way out, and the machine is unchanged", async () => {
  const machine = () => [hostname(), Object.keys(networkInterfaces()), readFileSync("/etc/hosts", "utf8")];
  const before = machine();
  await using network = await createNetwork([{ name: "alpha", family: "dual" }]);
  expect(await network.hosts[0].shell("ip -4 route show default; ip -6 route show default")).toBe("");
  expect(await network.bridge.shell("ls /sys/class/net/bridge/brif")).toBe("port1\n");
  expect(machine()).toEqual(before);
});

test("names can change while a host runs", async () => {
  await using network = await createNetwork(["alpha"]);
  const [alpha] = network.hosts;
  expect((await alpha.start(["getent", "hosts", "late"]).done).status).toBe(2);
  alpha.setNames({ late: alpha.addresses });
  expect(await alpha.shell("getent hosts late")).toStartWith(alpha.ipv4);
});

test("the pid is the program's, and closing ends even what detached itself", async () => {
  await using network = await createNetwork(["alpha"]);
  const { pid, done } = network.hosts[0].start(["bash", "-c", "setsid sleep 600 &>/dev/null & echo $$ $!"]);
  const [shell, detached] = (await done).stdout.split(" ").map(Number);
  expect(shell).toBe(pid);
  expect(existsSync(`/proc/${detached}/ns/net`)).toBe(true);
  await network.close();
  expect(existsSync(`/proc/${detached}/ns/net`)).toBe(false);
});
