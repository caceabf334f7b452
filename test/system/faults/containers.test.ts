/** What a container may lack, and disks that fail. */
import { expect, test } from "bun:test";
import { MUSTER } from "../../support/muster.ts";
import { createNetwork } from "../support/hosts.ts";
import { outputs, runRanks, sumFile } from "./support.ts";

const JOB = `echo $(muster allreduce 2) $(echo word | muster broadcast -); ${sumFile(3_000_000)}`;
const RESULT = "4 word\n3\n";
const NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];

/**
 * A host whose /tmp, /var/tmp and /mnt are its own. /mnt has the binary, where any user can run it, and `enter` is
 * shell that goes to a directory there and unsets what the tests usually set.
 */
async function container() {
  const network = await createNetwork(["alpha"]);
  const [host] = network.hosts;
  await host.shell(`
    mount -t tmpfs tmpfs /mnt; mkdir -m 1777 /mnt/bin /mnt/work; touch /mnt/bin/muster
    mount --bind '${MUSTER}' /mnt/bin/muster
    mount -t tmpfs tmpfs /var/tmp; mount -t tmpfs tmpfs /tmp; mkdir -p '${host.directory}'`);
  return { host, [Symbol.asyncDispose]: network.close };
}

const BARE = [
  "env",
  "--chdir=/mnt/work",
  "-u",
  "HOME",
  "-u",
  "TMPDIR",
  "-u",
  "MUSTER_RUNTIME_DIR",
  "PATH=/mnt/bin:/usr/bin:/bin",
];
const apart = (setup) => [
  "unshare",
  "--mount",
  "--pid",
  "--fork",
  "--mount-proc",
  "sh",
  "-ec",
  `${setup}; exec "$@"`,
  "sh",
];

const LACKS = {
  "a tiny, full /dev/shm": ["mount -o remount,size=4k /dev/shm; head -c 4096 /dev/zero >/dev/shm/full"],
  "a read-only /dev/shm": ["mount -o remount,ro /dev/shm"],
  "a noexec /tmp": ["mount -o remount,noexec /tmp"],
  "a read-only /tmp": ["mount -o remount,ro /tmp"],
  "an ordinary user": [":", NOBODY],
  "a runtime directory that another user made first": ["mkdir -m 777 /tmp/muster-65534", NOBODY],
  "no /proc": ["mount -t tmpfs tmpfs /proc"],
};

test.each(Object.keys(LACKS))("a job with no home works with %s, by hand and under muster run", async (kind) => {
  await using box = await container();
  const [setup, wrap = []] = LACKS[kind];
  await box.host.shell(setup);
  const byHand = await runRanks([box.host, box.host], JOB, { MUSTER_RENDEZVOUS: "localhost:29400" }, [
    ...BARE,
    ...wrap,
  ]);
  expect(outputs(byHand)).toEqual([RESULT, RESULT]);
  const launched = box.host.start([
    ...BARE,
    ...wrap,
    "muster",
    "run",
    "-n",
    "2",
    "bash",
    "-ec",
    `out=$(${JOB}); echo $out`,
  ]);
  expect(outputs([await launched.done])).toEqual(["4 word 3\n4 word 3\n"]);
});

test("with no /proc, --out replaces the file behind a link, and broadcast --file copies a directory", async () => {
  await using box = await container();
  await box.host.shell("mount -t tmpfs tmpfs /proc");
  const script = `export MUSTER_SOCKET=$(muster join)
    mkdir $MUSTER_RANK; cd $MUSTER_RANK; printf '!' >data; echo old >real; ln -s real link
    (muster allreduce --dtype uint8 --file data --out link; cat real)
    [ $MUSTER_RANK = 1 ] || { mkdir tree; echo leaf >tree/file; }; muster broadcast --file tree; cat tree/file`;
  const results = await runRanks([box.host, box.host], script, { MUSTER_RENDEZVOUS: "localhost:29400" }, BARE);
  expect(outputs(results)).toEqual(["Bleaf\n", "Bleaf\n"]);
});

test("ranks that cannot see each other's files or processes, and have the same pids, form a job", async () => {
  await using box = await container();
  const wrap = [...apart("for each in /tmp /dev/shm /mnt/work; do mount -t tmpfs tmpfs $each; done"), ...BARE];
  const results = await runRanks([box.host, box.host], JOB, { MUSTER_RENDEZVOUS: "localhost:29400" }, wrap);
  expect(outputs(results)).toEqual([RESULT, RESULT]);
});

test("ranks that share their files but not their processes form a job", async () => {
  await using box = await container();
  const results = await runRanks([box.host, box.host], JOB, { MUSTER_RENDEZVOUS: "/mnt/work" }, [
    ...apart(":"),
    ...BARE,
  ]);
  expect(outputs(results)).toEqual([RESULT, RESULT]);
});

const LONG = `/mnt/work/${"long-".repeat(40)}`;
const PYTHON_SUM = `python3 -c '
import json, socket, sys
with socket.socket(socket.AF_UNIX) as agent:
    agent.connect(sys.argv[1])
    agent.sendall(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "allreduce", "params": {"value": 2}}).encode() + b"\\n")
    print(json.loads(agent.makefile().readline())["result"])'`;

test.each([
  ["MUSTER_RUNTIME_DIR", () => LONG],
  ["MUSTER_SOCKET", (rank) => `${LONG}/${rank}.sock`],
])("with a %s past 108 bytes, the path that join prints suits a plain client", async (name, value) => {
  await using box = await container();
  await box.host.shell(`mkdir ${LONG}`);
  const script = `export ${name}=$VALUE; path=$(muster join); ${PYTHON_SUM} "$path"; muster allreduce 3; ls ${LONG} | grep -qc .`;
  const env = (rank) => ({ MUSTER_RENDEZVOUS: "localhost:29400", VALUE: value(rank) });
  expect(outputs(await runRanks([box.host, box.host], script, env, BARE))).toEqual(["4\n6\n", "4\n6\n"]);
});

test("with a runtime path past 108 bytes, muster run's MUSTER_SOCKET suits a plain client", async () => {
  await using box = await container();
  await box.host.shell(`mkdir ${LONG}`);
  const argv = [
    ...BARE,
    `MUSTER_RUNTIME_DIR=${LONG}`,
    "muster",
    "run",
    "-n",
    "2",
    "sh",
    "-c",
    `${PYTHON_SUM} "$MUSTER_SOCKET"`,
  ];
  expect(outputs([await box.host.start(argv).done])).toEqual(["4\n4\n"]);
});

test("another user can neither reach an agent's socket nor put one in its place", async () => {
  await using box = await container();
  const run = (script, wrap = []) => box.host.start([...BARE, ...wrap, "bash", "-c", script]).done;
  const intrude = `${NOBODY.join(" ")} ${PYTHON_SUM}`;
  const reached = await run(
    `path=$(muster join); ${intrude} $path; export MUSTER_SOCKET=/tmp/own; muster join; ${intrude} /tmp/own`,
  );
  expect(reached.stderr.match(/PermissionError/g)).toHaveLength(2);

  await run(
    `python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("/tmp/a")'; ln -s /mnt/work/kept /tmp/b.lock`,
    NOBODY,
  );
  for (const command of ["MUSTER_SOCKET=/tmp/a muster barrier", "MUSTER_SOCKET=/tmp/b muster join"]) {
    expect(await run(command)).toMatchObject({ status: 1, stderr: expect.stringContaining("belongs to another user") });
  }
  expect(await run("mkdir -m 777 open; MUSTER_SOCKET=$PWD/open/rank muster join")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("another user could replace a socket in /mnt/work/open"),
  });
});

const PATHS = [
  ["in place", {}, ""],
  ["into another file", {}, "--out out.$MUSTER_RANK"],
  ["over TCP", { MUSTER_TRANSPORT: "tcp" }, ""],
];

/** Rank 1 has mapped its file and waits in the call when rank 0 cuts the file short and enters too. */
test.each(PATHS)("a file that is truncated mid-call, %s, fails the call and no agent", async (_, env, flags) => {
  await using box = await container();
  const script = `truncate -s 32M data.$MUSTER_RANK; muster barrier
    if [ $MUSTER_RANK = 0 ]; then until muster status | grep -q allreduce; do :; done; truncate -s 5M data.1; fi
    muster allreduce --dtype float32 --file data.$MUSTER_RANK ${flags} || echo $?
    muster leave; ls -A | grep -c '^out' || true`;
  const results = await runRanks([box.host, box.host], script, { MUSTER_RENDEZVOUS: "/mnt/work/store", ...env }, BARE);
  expect(outputs(results)).toEqual(["1\n0\n", "1\n0\n"]);
  for (const { stderr } of results) expect(stderr).toMatch(/file.* of rank 1 on alpha/);
});

test.each([
  [
    "a sparse file that is reduced in place",
    "truncate -s 8M $DIR/sparse; muster allreduce --dtype uint8 --file $DIR/sparse",
  ],
  ["--out", "muster allreduce --dtype uint8 --file data --out $DIR/result"],
  ["broadcast --file", "[ $MUSTER_RANK = 1 ] || cp data $DIR/result; muster broadcast --file $DIR/result"],
])("a full disk under %s is an error on every rank, and leaves no part of a file", async (_, command) => {
  await using box = await container();
  await box.host.shell("cd /mnt/work; mkdir 0 1; mount -t tmpfs -o size=1M tmpfs 1; head -c 8M /dev/urandom >data");
  const env = (rank) => ({ MUSTER_RENDEZVOUS: "/mnt/work/store", DIR: `/mnt/work/${rank}` });
  const [first, second] = await runRanks([box.host, box.host], `muster barrier; ${command}`, env, BARE);
  expect([second.status, second.stderr]).toEqual([1, expect.stringMatching(/full|No space/i)]);
  expect(first.stderr).toContain("rank 1");
  expect([1, 4]).toContain(first.status);
  expect(await box.host.shell("ls -A /mnt/work/1")).toMatch(/^(sparse\n)?$/);
});
