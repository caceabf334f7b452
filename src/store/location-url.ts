/** The spellings of a rendezvous. */
import { join, resolve } from "node:path";
import { LAST_PORT, withoutBrackets } from "../util/addresses.ts";
import { badValue } from "../util/errors.ts";
import { type Environment, readVariable, type Setting } from "../util/parse.ts";
import { isEtcdUrl, parseEtcdUrl } from "./etcd/url.ts";
import type { EtcdMember } from "./location.ts";

export type Location =
  | { kind: "file"; directory: string }
  | { kind: "http"; host: string; port: number }
  | { kind: "hdfs"; path: string; hadoop: string }
  | { kind: "etcd"; members: EtcdMember[] };

const EXPECTED = "a directory, file:///directory, host:port, http://host:port, etcd://host:port, hdfs://… or afs://…";

export function parseHostPort({ name, text }: Setting, address = text): Location {
  const [, host, port] = /^(\[[\w:.%-]+\]|[\w.-]+):(\d+)\/*$/.exec(address) ?? [];
  if (host === undefined || !(Number(port) >= 1 && Number(port) <= LAST_PORT)) {
    throw badValue(name, text, `host:port, with a port from 1 to ${LAST_PORT} and an IPv6 address in brackets`);
  }
  return { kind: "http", host: withoutBrackets(host), port: Number(port) };
}

/** The path picks the backend: Hadoop's for `hdfs:` and `afs:`, else the file system. */
export function parsePath(path: string, env: Environment): Location {
  if (!/^(hdfs|afs):/i.test(path)) return { kind: "file", directory: resolve(path) };
  const home = readVariable(env, "HADOOP_HOME");
  return {
    kind: "hdfs",
    path: path.replace(/^\w+/, (scheme) => scheme.toLowerCase()).replace(/([^/:])\/+$/, "$1"),
    hadoop: home ? join(resolve(home.text), "bin/hadoop") : "hadoop",
  };
}

function parseFileUrl({ name, text }: Setting, url: string): Location {
  const path = /^file:(?:\/\/(?:localhost)?(?=\/)|(?!\/\/))(\/.*)$/is.exec(url)?.[1];
  if (path === undefined) throw badValue(name, text, "file:///directory, with three slashes");
  try {
    return { kind: "file", directory: resolve(decodeURIComponent(path)) };
  } catch {
    // A percent sign that starts no escape is part of the name.
    return { kind: "file", directory: resolve(path) };
  }
}

export function parseRendezvous(setting: Setting, env: Environment): Location {
  const text = setting.text.trim();
  if (/^file:\//i.test(text)) return parseFileUrl(setting, text);
  if (/^(hdfs|afs):\//i.test(text)) return parsePath(text, env);
  if (isEtcdUrl(text)) return { kind: "etcd", members: parseEtcdUrl(setting) };
  const [, scheme, rest] = /^([a-z][\w+.-]*):\/\/(.*)$/is.exec(text) ?? [];
  if (scheme?.toLowerCase() === "http") return parseHostPort(setting, rest);
  if (scheme !== undefined || text === "") throw badValue(setting.name, setting.text, EXPECTED);
  // A colon before any slash is meant as an address; ./a:b names such a directory.
  if (/^[^/]*:[^/]*\/*$/.test(text)) return parseHostPort(setting, text);
  // The shell leaves the tilde of --rendezvous=~/meet as it is.
  const home = /^~(\/|$)/.test(text) ? readVariable(env, "HOME") : undefined;
  return { kind: "file", directory: home ? resolve(home.text, `.${text.slice(1)}`) : resolve(text) };
}
