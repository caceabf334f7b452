/** Staging between hosts, onto their own disks and onto one that they share. */
import { expect, test } from "bun:test";
import { chmodSync, chownSync, copyFileSync, linkSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { archived, inodes, MIB, noise, picture, plant, plantArchive } from "../staging/support.ts";
import { MUSTER, scratch, start } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";

const HOSTS = ["alpha", "beta", "gamma", "delta"];

/** A rank on each of these hosts, with a path each. */
function stage(hosts, paths, command = "broadcast") {
  const env = { MUSTER_SIZE: `${hosts.length}`, MUSTER_RENDEZVOUS: scratch() };
  const script = `muster ${command} --file "$0"; exit`;
  return Promise.all(
    hosts.map(
      (host, rank) => host.start(["sh", "-c", script, paths[rank]], { env: { ...env, MUSTER_RANK: `${rank}` } }).done,
    ),
  );
}

async function expectStaged(hosts, paths, command) {
  expect(await stage(hosts, paths, command)).toMatchObject(hosts.map(() => ({ status: 0, stderr: "" })));
}

const sentBy = async (host) => Number(await host.shell("cat /sys/class/net/eth0/statistics/tx_bytes"));

test("each host sends the data at most once, and not at all the second time", async () => {
  await using network = await createNetwork(HOSTS);
  const hosts = [...network.hosts, network.hosts[1]];
  const paths = hosts.map((host) => `${host.directory}/data`);
  plant(paths[0], { big: noise(20 * MIB), small: { a: "a", b: { link: "a" } } });
  await expectStaged(hosts, paths);
  for (const path of paths) expect(picture(path)).toEqual(picture(paths[0]));
  const first = await Promise.all(network.hosts.map(sentBy));
  expect(first.map((bytes) => Math.round(bytes / (20 * MIB)))).toEqual([1, 1, 1, 0]);
  await expectStaged(hosts, paths);
  expect((await sentBy(hosts[0])) - first[0]).toBeLessThan(MIB / 10);
});

test("hosts share the root's path, and another", async () => {
  await using network = await createNetwork(HOSTS);
  const [source, copy] = [scratch(), `${scratch()}/copy`];
  plant(source, { big: noise(9 * MIB), small: { a: "a" } });
  const before = inodes(source);
  await expectStaged(network.hosts, [source, copy, source, copy]);
  expect(inodes(source)).toEqual(before);
  expect(picture(copy)).toEqual(picture(source));
});

test("a full disk fails every rank with its host and path, and keeps the old file", async () => {
  await using network = await createNetwork(HOSTS.slice(0, 3));
  const gamma = network.hosts[2];
  const paths = network.hosts.map((host) => `${host.directory}/data`);
  plant(paths[0], { big: noise(20 * MIB) });
  await gamma.shell("mkdir data; mount -t tmpfs -o size=10m small data; echo old >data/big");
  for (const { status, stderr } of await stage(network.hosts, paths)) {
    expect([status, stderr]).toEqual([
      1,
      `muster: rank 2 on gamma: cannot write "${paths[2]}/big": no space left on device\n`,
    ]);
  }
  expect(await gamma.shell("ls -A data; cat data/big")).toBe("big\nold\n");
});

test("a user who is not root updates a read-only tree", async () => {
  const nobody = 65534;
  const home = mkdtempSync(`${tmpdir()}/muster-user-`);
  using _ = { [Symbol.dispose]: () => rmSync(home, { recursive: true }) };
  chownSync(home, nobody, nobody);
  copyFileSync(MUSTER, `${home}/muster`);
  const run = async (content) => {
    plant(`${home}/0`, { mode: 0o555, is: { sub: { mode: 0o555, is: { file: { mode: 0o4555, is: content } } } } });
    const user = ["setpriv", `--reuid=${nobody}`, `--regid=${nobody}`, "--clear-groups"];
    const job = ["./muster", "run", "-n", "2", "sh", "-c", "./muster broadcast --file $MUSTER_RANK"];
    const result = await start([...user, ...job], { cwd: home, env: { HOME: home, MUSTER_RUNTIME_DIR: home } }).done;
    expect(result).toMatchObject({ status: 0, stderr: "" });
    expect(readFileSync(`${home}/1/sub/file`, "utf8")).toBe(content);
    // Another user's file loses its set-user-id bit.
    chmodSync(`${home}/0/sub/file`, 0o555);
    expect(picture(`${home}/1`)).toEqual(picture(`${home}/0`));
  };
  await run("one");
  await run("two");
  expect(readdirSync(`${home}/1`)).toEqual(["sub"]);
});

test("an archive keeps a shared source's time, and a sparse file of 1 TiB costs only its data", async () => {
  await using network = await createNetwork(HOSTS.slice(0, 3));
  const [source, copy] = [scratch(), scratch()];
  plantArchive(source);
  const before = archived(source);
  await expectStaged(network.hosts, [source, source, copy], "broadcast --archive");
  expect([archived(source), archived(copy)]).toEqual([before, before]);

  await network.hosts[0].shell("truncate -s 1T vast; echo end >>vast", { cwd: source });
  await expectStaged(network.hosts, [source, source, copy], "broadcast --archive");
  expect(await network.hosts[2].shell("stat -c %s vast; tail -c 4 vast", { cwd: copy })).toBe(`${2 ** 40 + 4}\nend\n`);
  expect(await sentBy(network.hosts[0])).toBeLessThan(MIB);
});

test("more ranks than the root takes at once gather trees, one of several pages", async () => {
  await using network = await createNetwork(HOSTS.slice(0, 2));
  const hosts = Array.from({ length: 11 }, (_, rank) => network.hosts[rank % 2]);
  const [paths, into] = [hosts.map(() => scratch()), scratch()];
  for (const [rank, path] of paths.entries()) plant(path, { data: noise((rank % 4) * 2 * MIB), rank: `${rank}` });
  plant(paths[3], { many: { first: "linked" } });
  for (let index = 0; index < 9000; index++) linkSync(`${paths[3]}/many/first`, `${paths[3]}/many/${index}`);
  expect(await stage(hosts, paths, `gather --archive --into ${into}`)).toMatchObject(hosts.map(() => ({ status: 0 })));
  for (const [rank, path] of paths.entries()) expect(archived(`${into}/${rank}`)).toEqual(archived(path));
});

test("an archive is as faithful on a file system that is taken for a server's", async () => {
  await using network = await createNetwork(HOSTS.slice(0, 1));
  const [host] = network.hosts;
  const source = scratch();
  plantArchive(source);
  await host.shell("mkdir other; mount -t ramfs ramfs other");
  const [middle, copy] = [`${host.directory}/other/tree`, scratch()];
  for (const paths of [
    [source, middle],
    [source, middle],
    [middle, copy],
  ])
    await expectStaged([host, host], paths, "broadcast --archive");
  // ramfs cannot tell where its holes are.
  const withoutHoles = (top) =>
    Object.entries(archived(top))
      .map(([path, text]) => [path, text.replace(/ \d+$/, "")])
      .sort();
  expect(withoutHoles(copy)).toEqual(withoutHoles(source));
});
