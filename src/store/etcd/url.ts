/** The spellings of an etcd's address. */
import { LAST_PORT, withoutBrackets } from "../../util/addresses.ts";
import { badValue, usageError } from "../../util/errors.ts";
import type { Setting } from "../../util/parse.ts";
import type { EtcdMember } from "../location.ts";

const CLIENT_PORT = 2379;
const MEMBER = /^(?:(?:etcd|http):\/\/)?(\[[\da-f:.]+\]|[\w.-]+)(?::(\d+))?\/*$/i;
/** Also as torchrun's own URLs ask for it. */
const WANTS_TLS = /(?:etcds|https|tls|ssl):\/\/|[?&](?:protocol=https|(?:ssl_|ca_?)?(?:cert|key)\w*=)/i;

export const USE_PLAIN_ETCD = "name an etcd that serves plain HTTP without passwords, a directory, or host:port";

export function isEtcdUrl(text: string): boolean {
  return /^etcd[\w+.-]*:\/\//i.test(text.trim());
}

/** No message shows an address that may hold a password. */
export function parseEtcdUrl({ name, text }: Setting): EtcdMember[] {
  const refuse = (what: string): Error =>
    usageError({ reason: `${name} ${what}, which muster does not support for etcd`, advice: USE_PLAIN_ETCD });
  if (/@|[?&](?:user|passw)/i.test(text)) throw refuse("gives a user name or a password");
  if (WANTS_TLS.test(text)) throw refuse("asks for TLS");
  const list = text.trim().replace(/^etcd:\/\//i, "");
  return list.split(",").map((member) => {
    const [, host, port = CLIENT_PORT] = MEMBER.exec(member.trim()) ?? [];
    if (host === undefined || Number(port) < 1 || Number(port) > LAST_PORT || !URL.canParse(`http://${host}`)) {
      throw badValue(name, text, "etcd://HOST:PORT[,HOST:PORT…], with an IPv6 address in brackets");
    }
    return { host: withoutBrackets(host), port: Number(port) };
  });
}
