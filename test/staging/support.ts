import {
  chmodSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { muster } from "../support/muster.ts";

export const MIB = 2 ** 20;

export function noise(length) {
  return crypto.getRandomValues(Buffer.alloc(length));
}

/** Names have a character for each byte. */
const raw = (path) => Buffer.from(path, "latin1");

/** A string or a buffer is a file, `{ link }` a link, `{ mode, is }` anything with a mode, and the rest directories. */
export function plant(path, spec) {
  if (typeof spec === "string" || Buffer.isBuffer(spec)) return writeFileSync(raw(path), spec);
  if (spec.link) return symlinkSync(raw(spec.link), raw(path));
  if (spec.mode) {
    plant(path, spec.is);
    return chmodSync(raw(path), spec.mode);
  }
  mkdirSync(raw(path), { recursive: true });
  for (const [name, child] of Object.entries(spec)) plant(`${path}/${name}`, child);
}

/** All that a copy must share with its source, or with `describe`, something else of each entry. */
export function picture(top, describe = (stats, content) => `${stats.mode.toString(8)} ${content}`) {
  const entries = {};
  const visit = (path) => {
    const whole = raw(top + path);
    const stats = lstatSync(whole);
    const content = stats.isFile()
      ? Bun.hash(readFileSync(whole))
      : stats.isSymbolicLink() && readlinkSync(whole, "latin1");
    entries[path] = describe(stats, content);
    if (stats.isDirectory()) for (const name of readdirSync(whole, "latin1")) visit(`${path}/${name}`);
  };
  visit("");
  return entries;
}

/** Changes if a file is replaced or touched. */
export const inodes = (top) =>
  picture(top, (stats) => (stats.isDirectory() ? stats.ino : `${stats.ino} ${stats.ctimeMs}`));

/** The command as that agent's rank. */
export function broadcast(agent, ...args) {
  return muster(["broadcast", "--json", ...args], { env: agent.env });
}

/** Resolves to the result of each rank, which has its own `--file`. */
export function stageAll(agents, paths, ...args) {
  return Promise.all(agents.map((agent) => broadcast(agent, "--file", paths[agent.rank], ...args)));
}
