import { allowedMunge, readAuthSettings } from "../auth/user-check.ts";
import { listeningAddress, literalAddresses } from "../store/http/location-host.ts";
import { readToken } from "../store/token.ts";
import { formatEndpoint, LAST_PORT } from "../util/addresses.ts";
import { badValue, quote, usageError } from "../util/errors.ts";
import { hostName } from "../util/machine.ts";
import { parseInteger, readSetting, type Setting } from "../util/parse.ts";
import { randomHex } from "../util/random.ts";
import type { Command, Invocation } from "./command.ts";
import { print, warn } from "./output.ts";

const ADDRESS = /^(?:(?:http:\/\/)?(\[[^\]]+\]|[^\s:/]*):)?(\d+)\/?$/i;

function parseAddress({ name, text }: Setting): { host: string | undefined; port: number } {
  const [, host, port] = ADDRESS.exec(text.trim()) ?? [];
  if (port === undefined || Number(port) > LAST_PORT) {
    throw badValue(name, text, `a port up to ${LAST_PORT}, HOST:PORT or http://HOST:PORT`);
  }
  return { host: host || undefined, port: Number(port) };
}

function chooseAddress({ operands, flags, env }: Invocation): { host: string | undefined; port: number } {
  const [operand, extra] = operands;
  if (extra !== undefined) throw usageError(`store takes one address, but was also given ${quote(extra)}`);
  const setting =
    operand === undefined
      ? readSetting(flags, "rendezvous", flags.port === undefined ? env : {}, "MUSTER_RENDEZVOUS")
      : { name: "the address", text: operand };
  const address = setting && parseAddress(setting);
  const port =
    flags.port === undefined ? address?.port : parseInteger({ name: "--port", text: flags.port }, 0, LAST_PORT);
  return { host: flags.host?.trim() || address?.host, port: port ?? 0 };
}

export const storeCommand: Command = {
  summary: "Run a server at which the ranks of any job can meet",
  operands: "[ADDRESS]",
  details:
    "ADDRESS is PORT, HOST:PORT or http://HOST:PORT (default: --rendezvous, else a free port). The store prints its " +
    "URL when it is ready and serves any number of jobs until SIGTERM or SIGINT.\nWith MUSTER_TOKEN " +
    "set, it demands proof of that secret. Without it, it keeps your batch jobs private through MUNGE, if this host has it.",
  example: "muster store 29400",
  flags: [
    { name: "host", value: "ADDRESS", help: "listen on this IP address only (default: all)" },
    { name: "port", value: "N", help: "listen on this port; 0 picks a free one" },
  ],
  async run(invocation) {
    const { host, port } = chooseAddress(invocation);
    const token = readToken(invocation.env);
    const munge = token === undefined ? await allowedMunge(readAuthSettings(invocation.env, {})) : undefined;
    const userGuard = typeof munge === "object" ? { munge, key: randomHex(32), servesAnyone: true } : undefined;
    const stopped = new Promise((resolve) => {
      process.once("SIGTERM", resolve);
      process.once("SIGINT", resolve);
    });
    const { serveStore } = await import("../store/http/server.ts");
    const wanted = invocation.flags.host?.trim() ?? "";
    const literal = literalAddresses(wanted)?.[0];
    const address = literal ?? listeningAddress(host);
    if (wanted && !literal)
      warn(`--host is ${quote(wanted)}, which is no IP address, so the store listens on every interface`);
    const server = serveStore(address, port, undefined, token, userGuard);
    const name = host === undefined || ["0.0.0.0", "::", "[::]"].includes(host) ? hostName() : host;
    const url = `http://${formatEndpoint(name, server.port)}`;
    print(`${invocation.flags.json === "true" ? JSON.stringify({ url, port: server.port }) : url}\n`);
    await stopped;
    await server.stop();
    return 0;
  },
};
