import {
  chmodSync,
  closeSync,
  ftruncateSync,
  linkSync,
  lstatSync,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  symlinkSync,
  writeFileSync,
  writeSync,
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

/** Data at these offsets, and holes elsewhere. */
function plantSparse(path, size, offsets) {
  const file = openSync(path, "w");
  for (const offset of offsets) writeSync(file, noise(5000), 0, 5000, offset);
  ftruncateSync(file, size);
  closeSync(file);
}

/** A tree with all that only an archive keeps. */
export function plantArchive(top) {
  plant(top, { plain: "text", old: "", pointer: { link: "plain" }, a: { b: { first: noise(70_000) } }, z: {} });
  for (const name of ["second", "a/third", "z/fourth"]) linkSync(`${top}/a/b/first`, `${top}/${name}`);
  plantSparse(`${top}/holes`, 12 * MIB, [3 * MIB, 5 * MIB + 1, 9 * MIB]);
  plantSparse(`${top}/ends in data`, 4 * MIB, [0, 4 * MIB - 5000]);
  plantSparse(`${top}/a/void`, 4 * MIB, []);
  const touch = (time, ...names) =>
    Bun.spawnSync(["touch", "--no-dereference", `--date=@${time}`, ...names], { cwd: top });
  touch("1500000000.123456789", "plain", "pointer", "second", "a/b", "z", ".");
  touch("-86400.25", "old");
  chmodSync(`${top}/a/b`, 0o555);
}

/** As `picture`, with the exact times, each file's first name, and the whole MiB that it takes. */
export function archived(top) {
  const entries = picture(top);
  const firstNames = new Map();
  for (const path of Object.keys(entries).sort()) {
    const { mtimeNs, ino, blocks } = lstatSync(raw(top + path), { bigint: true });
    if (!firstNames.has(ino)) firstNames.set(ino, path);
    entries[path] += ` ${mtimeNs} ${firstNames.get(ino)} ${blocks / 2048n}`;
  }
  return entries;
}
