/**
 * Test hosts, for root. Each has its own network stack, host name, hosts file, boot id, /dev/shm and temporary
 * directory; other files and the process table are shared. Their bridge lives in one more namespace and nobody has a
 * default route, so the machine's own network is untouched and no packet can leave.
 *
 *     await using network = await createNetwork(["alpha", { name: "beta", family: "dual" }]);
 *     const [alpha, beta] = network.hosts;
 *     const { status, stdout } = await alpha.start(["muster", "role"], { env }).done;
 */
import { closeSync, constants, fstatSync, openSync, writeSync } from "node:fs";
import { join } from "node:path";
import { cleanEnv, scratch, start } from "../../support/muster.ts";

class Namespace {
  /** Private to this namespace by convention: its TMPDIR and muster's runtime directory. */
  directory = scratch();
  #holder;

  constructor(name) {
    this.name = name;
    this.setNames({});
    const script = join(import.meta.dir, "namespace.sh");
    this.#holder = Bun.spawn(["unshare", "--net", "--uts", "--ipc", "--mount", script, name, this.directory], {
      env: cleanEnv(),
      stdin: "pipe",
      stdout: "pipe",
      stderr: "inherit",
    });
    this.pid = this.#holder.pid;
  }

  async ready() {
    const { done } = await this.#holder.stdout.getReader().read();
    if (done) throw new Error(`cannot make the test host ${this.name}: it takes root, unshare and ip`);
  }

  /** The command line that runs `argv` here. Every step of it is an exec, so the pid stays the program's. */
  command(argv, cwd = this.directory) {
    return ["nsenter", `--target=${this.pid}`, "--net", "--uts", "--ipc", "--mount", "env", `--chdir=${cwd}`, ...argv];
  }

  /** Like `start` of test/support/muster.ts, on this host. */
  start(argv, { env, stdin, cwd } = {}) {
    const local = { TMPDIR: this.directory, MUSTER_RUNTIME_DIR: this.directory };
    return start(this.command(argv, cwd), { env: { ...local, ...env }, stdin });
  }

  /** Runs shell commands that have to succeed, such as ip, nft, tc or mount, and returns their output. */
  async shell(script, options) {
    const { status, stdout, stderr } = await this.start(["bash", "-euo", "pipefail", "-c", script], options).done;
    if (status !== 0) throw new Error(`on ${this.name}, status ${status} from: ${script}\n${stderr}`);
    return stdout;
  }

  /** Replaces all that this host can resolve besides localhost, at once: `{ name: [address, …] }`. */
  setNames(names) {
    const entries = Object.entries({ localhost: ["127.0.0.1", "::1"], ...names });
    const lines = entries.flatMap(([name, addresses]) => addresses.map((address) => `${address} ${name}\n`));
    // Overwritten in place: a rename would leave the old file mounted, and truncation would show readers an empty one.
    const file = openSync(join(this.directory, "hosts"), constants.O_WRONLY | constants.O_CREAT);
    writeSync(file, lines.join("").padEnd(fstatSync(file).size, "\n"));
    closeSync(file);
  }

  /** Kills every process that was started here, detached ones too. */
  async close() {
    this.#holder.stdin.end();
    await this.#holder.exited;
  }
}

class Host extends Namespace {
  constructor(number, { name, family = "ipv4" }) {
    super(name);
    /** The bridge's end of this host's eth0. */
    this.port = `port${number}`;
    this.ipv4 = family === "ipv6" ? undefined : `10.77.${number >> 8}.${number & 255}`;
    this.ipv6 = family === "ipv4" ? undefined : `fd77::${number.toString(16)}`;
    this.addresses = [this.ipv4, this.ipv6].filter(Boolean);
  }

  async plugInto(bridge) {
    await bridge.shell(`
      ip link add ${this.port} type veth peer name eth0 netns ${this.pid}
      ip link set ${this.port} master bridge up`);
    await this.shell(`
      echo ${this.ipv6 ? 0 : 1} >/proc/sys/net/ipv6/conf/eth0/disable_ipv6
      echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad
      ${this.ipv4 ? `ip address add ${this.ipv4}/16 dev eth0` : ""}
      ${this.ipv6 ? `ip address add ${this.ipv6}/64 dev eth0 nodad` : ""}
      ip link set eth0 up`);
    // The kernel reports a carrier up to a second late, and until then the bridge drops this host's packets.
    await bridge.shell(`until [[ $(<"/sys/class/net/${this.port}/brport/state") == 3 ]]; do sleep 0.01; done`);
    await this.shell(`until [[ $(</sys/class/net/eth0/operstate) == up ]]; do sleep 0.01; done`);
  }
}

/**
 * Makes a host for each name or `{ name, family }`, where family is "ipv4" (the default), "ipv6" or "dual". Every host
 * starts out resolving `names`, which has all of them. `bridge` runs commands beside the device of that name.
 */
export async function createNetwork(descriptions) {
  const bridge = new Namespace("bridge");
  const hosts = descriptions.map((host, i) => new Host(i + 1, typeof host === "string" ? { name: host } : host));
  const names = Object.fromEntries(hosts.map((host) => [host.name, host.addresses]));
  const all = [bridge, ...hosts];
  const close = async () => void (await Promise.all(all.map((namespace) => namespace.close())));
  try {
    await Promise.all(all.map((namespace) => namespace.ready()));
    await bridge.shell("ip link add name bridge up type bridge mcast_snooping 0");
    await Promise.all(hosts.map((host) => host.plugInto(bridge)));
  } catch (error) {
    await close();
    throw error;
  }
  for (const host of hosts) host.setNames(names);
  return { hosts, bridge, names, close, [Symbol.asyncDispose]: close };
}
