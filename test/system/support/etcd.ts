/** A real etcd on loopback: this machine's, or a test host's. */
import { scratch, start } from "../../support/muster.ts";
import { freePorts } from "../../support/ports.ts";
import { installed, untilServing } from "./programs.ts";

/** For `await using`. `scheme` and `flags` are for its clients' side. */
export async function startEtcd(size = 1, { scheme = "http", flags = [], host = { start } } = {}) {
  const ports = freePorts(2 * size);
  const peerUrl = (index) => `http://127.0.0.1:${ports[size + index]}`;
  const cluster = Array.from({ length: size }, (_, index) => `m${index}=${peerUrl(index)}`).join(",");
  const members = ports.slice(0, size).map((port, index) => {
    const url = `${scheme}://127.0.0.1:${port}`;
    const argv = [
      installed("etcd", "bin/etcd"),
      ...[`--name=m${index}`, `--data-dir=${scratch()}`, `--initial-cluster=${cluster}`, "--logger=zap"],
      ...[`--listen-peer-urls=${peerUrl(index)}`, `--initial-advertise-peer-urls=${peerUrl(index)}`],
      ...[`--listen-client-urls=${url}`, `--advertise-client-urls=${url}`, ...flags],
    ];
    const member = {
      host: "127.0.0.1",
      port,
      url,
      server: host.start(argv),
      signal: (name) => member.server.child.kill(name),
      kill() {
        member.signal("SIGKILL");
        return member.server.done;
      },
      restart() {
        member.server = host.start(argv);
      },
    };
    return member;
  });

  /** Runs etcd's own client against the given members, and returns what it prints if it succeeds. */
  const control = async (words, among = members) => {
    const endpoints = `--endpoints=${among.map(({ url }) => url).join(",")}`;
    const trust = scheme === "https" ? ["--insecure-transport=false", "--insecure-skip-tls-verify"] : [];
    const { status, stdout } = await host.start([installed("etcd", "bin/etcdctl"), endpoints, ...trust, ...words]).done;
    return status === 0 ? stdout : undefined;
  };
  const stop = async () => void (await Promise.all(members.map((member) => member.kill())));
  /** After an election, etcd 3.4 may accept writes while one member answers no read for 7 s. */
  const untilReadable = (among) =>
    untilServing(
      among.map(({ server }) => server),
      () => control(["endpoint", "health"], among).then((printed) => printed !== undefined),
    );
  await untilReadable(members);
  return {
    members,
    url: `etcd://${members.map(({ port }) => `127.0.0.1:${port}`).join(",")}`,
    control,
    untilReadable,
    async keys(among) {
      // A read fails if it meets an election.
      for (;;) {
        const printed = await control(["get", "--prefix", "--keys-only", "/"], among);
        if (printed !== undefined) return printed.split("\n").filter(Boolean);
      }
    },
    async leader() {
      const statuses = JSON.parse(await control(["endpoint", "status", "--write-out=json"]));
      const { Endpoint } = statuses.find(({ Status }) => Status.leader === Status.header.member_id);
      return members.find(({ url }) => url === Endpoint);
    },
    stop,
    [Symbol.asyncDispose]: stop,
  };
}
