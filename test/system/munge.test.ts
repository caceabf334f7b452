/** Hosts whose MUNGE differs or is missing, and the handshake itself, with real daemons and no scheduler. */
import { afterAll, beforeAll, expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { findMunge } from "../../src/auth/munge.ts";
import { Envelope } from "../../src/store/etcd/envelope.ts";
import { HEADERS, keyRequest } from "../../src/store/http/protocol.ts";
import { serveStore } from "../../src/store/http/server.ts";
import { cleanUpAfterEach, httpLocation, NEVER, open } from "../stores/support.ts";
import { scratch, until } from "../support/muster.ts";
import { startEtcd } from "./support/etcd.ts";
import { createNetwork } from "./support/hosts.ts";
import { succeed } from "./support/job.ts";
import { startMunge } from "./support/munge.ts";
import { untilServing } from "./support/programs.ts";
import { createUsers, publicScratch } from "./support/users.ts";

let [network, a, b, alice, bob, realm] = [];
let jobs = 0;

function configuration(socket) {
  const path = join(publicScratch(), "slurm.conf");
  writeFileSync(path, `AuthInfo=socket=${socket}\n`);
  return path;
}

async function newRealm() {
  const { server, socket } = await startMunge(a, publicScratch());
  return { server, SLURM_CONF: configuration(socket) };
}

beforeAll(async () => {
  network = await createNetwork(["a", "b"]);
  [a, b] = network.hosts;
  [alice, bob] = await createUsers(network.hosts, ["alice", "bob"]);
  realm = await newRealm();
});
afterAll(() => network?.close());
cleanUpAfterEach();

/** The variables of the two tasks of a step on a and b. */
function step(shared) {
  const job = { SLURM_JOB_ID: `${++jobs}`, SLURM_STEP_ID: "0", SLURM_STEP_NUM_TASKS: "2", SLURM_STEP_NODELIST: "a,b" };
  return ["0", "1"].map((SLURM_PROCID) => ({ ...job, SLURM_PROCID, SLURM_CONF: realm.SLURM_CONF, ...shared }));
}

const sum = (user, host, env, ...flags) =>
  user.start(host, ["bash", "-c", 'muster allreduce 1 "$@"; exit', "-", ...flags], env);
const withoutDaemon = () => ({ SLURM_CONF: configuration(join(scratch(), "absent")) });

test("a rank whose host has no MUNGE is told so, and the job waits for one that has", async () => {
  const [first, second] = step();
  const leader = sum(alice, a, first);
  const { status, stderr } = await sum(alice, b, { ...second, ...withoutDaemon() }).done;
  expect(stderr).toMatch(/demands MUNGE, but here no MUNGE daemon answers at .*MUSTER_AUTH=none/);
  expect(status).toBe(2);
  expect(await succeed(leader, sum(alice, b, second))).toEqual(["2\n", "2\n"]);
});

test.each([
  ["no MUNGE", withoutDaemon, /does not use MUNGE.*MUSTER_AUTH=none/],
  [
    "another MUNGE key",
    async () => ({ SLURM_CONF: (await newRealm()).SLURM_CONF }),
    /Invalid credential.*MUSTER_AUTH=none/,
  ],
])("a rank does not join a rank 0 with %s, and says why", async (_, theirs, reason) => {
  const [first, second] = step();
  const leader = sum(alice, a, { ...first, ...(await theirs()) }, "--timeout", "4");
  const { stdout, stderr } = await sum(alice, b, second, "--timeout", "3").done;
  expect({ stdout, stderr }).toEqual({ stdout: "", stderr: expect.stringMatching(reason) });
  expect((await leader.done).stderr).toContain("rank 1");
});

test("a rank outside the scheduler uses MUNGE when the store demands it", async () => {
  const env = { MUSTER_SIZE: "2", MUSTER_JOB: "mixed", MUSTER_RENDEZVOUS: "a:29400", SLURM_CONF: realm.SLURM_CONF };
  const leader = sum(alice, a, { ...env, MUSTER_RANK: "0", PBS_JOBID: "7.server", MUSTER_SOURCE: "muster" });
  expect((await sum(bob, b, { ...env, MUSTER_RANK: "1" }).done).stderr).toContain("another user");
  expect(await succeed(leader, sum(alice, b, { ...env, MUSTER_RANK: "1" }))).toEqual(["2\n", "2\n"]);
});

test("a daemon that has died counts as none, and one that is stuck does not", async () => {
  const { server, SLURM_CONF } = await newRealm();
  const doctor = () => alice.start(a, ["muster", "doctor", "--local"], step({ SLURM_CONF })[0]).done;
  server.child.kill("SIGSTOP");
  expect(await doctor()).toMatchObject({ status: 1, stdout: expect.stringMatching(/problem +the MUNGE daemon at/) });
  server.child.kill("SIGKILL");
  await server.done;
  expect(await doctor()).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/nothing protects.*no MUNGE daemon/),
  });
});

test("the library's own socket is the default, and a host without the library runs unprotected", async () => {
  await using lone = await createNetwork(["a"]);
  const [host] = lone.hosts;
  await host.shell("mount -t tmpfs tmpfs /run; mkdir /run/munge");
  await startMunge(host, scratch(), "/run/munge/munge.socket.2");
  const tasks = step({ SLURM_CONF: "/dev/null" });
  const doctor = async () => (await succeed(...tasks.map((env) => host.start(["muster", "doctor"], { env }))))[0];
  expect(await doctor()).toMatch(/2 ranks on 1 host met/);
  expect(await doctor()).toContain("MUNGE protects the job");
  await host.shell(`mount --bind /dev/null "$(ldconfig -p | awk '$1 == "libmunge.so.2" { print $NF }')"`);
  expect(await doctor()).toMatch(/nothing protects.*no MUNGE library[\s\S]*2 ranks on 1 host met/);
});

test("muster store keeps its user's batch jobs apart from what anyone may use", async () => {
  const store = alice.start(a, ["muster", "store", "29500"], { SLURM_CONF: realm.SLURM_CONF });
  await untilServing([store], () => a.shell("ss -Hlt sport = 29500"));
  const [first, second] = step({ MUSTER_RENDEZVOUS: "a:29500" });
  const leader = sum(alice, a, first);
  expect(await sum(bob, b, second).done).toMatchObject({ status: 2, stderr: expect.stringContaining("another user") });
  const unchecked = [first, second].map((env) => sum(bob, b, { ...env, MUSTER_AUTH: "none" }));
  expect(await succeed(...unchecked)).toEqual(["2\n", "2\n"]);
  expect(await succeed(leader, sum(alice, b, second))).toEqual(["2\n", "2\n"]);
  store.child.kill();
});

async function guardedStore() {
  const munge = await findMunge(realm.SLURM_CONF);
  const server = serveStore("127.0.0.1", 0, undefined, undefined, { munge, key: "the-key" });
  return { munge, port: server.port, [Symbol.asyncDispose]: server.stop };
}

test("a credential is good once, for its own nonces, and from the store's user", async () => {
  await using store = await guardedStore();
  const url = `http://127.0.0.1:${store.port}/_/key`;
  const challenge = (await fetch(url)).headers.get(HEADERS.munge);
  const present = (nonces, credential) => fetch(url, { headers: { [HEADERS.credential]: `${nonces} ${credential}` } });
  const refusal = async (...shown) => (await present(...shown)).headers.get(HEADERS.refusal);
  const credentialFor = (nonces) => store.munge.encode(keyRequest(nonces));
  const socket = (await Bun.file(realm.SLURM_CONF).text()).trim().split("=")[2];

  const nonces = `${challenge} 1`;
  const credential = credentialFor(nonces);
  const answer = await (await present(nonces, credential)).text();
  const decoding = await bob.start(a, ["bash", "-c", 'unmunge -S "$0" <<<"$1"', socket, answer]).done;
  expect(decoding.stderr).toContain("Unauthorized");
  expect(store.munge.decode(answer)).toEndWith(`${nonces}\nthe-key`);

  expect(await refusal(nonces, credential)).toBe("wrong");
  expect(await refusal(nonces, credentialFor(nonces))).toBe("stale");
  expect(await refusal("another-store 2", credentialFor("another-store 2"))).toBe("stale");
  expect(await refusal(`${challenge} 3`, credentialFor(`${challenge} 4`))).toBe("wrong");
  expect(await refusal(`${challenge} 5`, "nonsense")).toBe("wrong");
  const [unrestricted] = await succeed(bob.start(a, ["munge", "-S", socket, "-s", keyRequest(`${challenge} 6`)]));
  expect(await refusal(`${challenge} 6`, unrestricted.trim())).toBe("user");
});

test("neither the key nor an entry crosses the wire in the clear", async () => {
  await using store = await guardedStore();
  let traffic = "";
  const recorder = createServer((client) => {
    const server = connect(store.port, "127.0.0.1");
    for (const [from, to] of [
      [client, server],
      [server, client],
    ]) {
      from.on("data", (bytes) => (traffic += bytes)).on("error", () => to.destroy());
      from.pipe(to);
    }
  });
  await new Promise((resolve) => recorder.listen(0, "127.0.0.1", resolve));
  const userCheck = { kind: "munge", munge: store.munge, isOutsider: false };
  const client = await open(httpLocation({ ports: [recorder.address().port] }), { userCheck });
  await client.put("world/leader", "the-secret", NEVER);
  expect(await client.watch("world/leader", undefined, NEVER)).toBe("the-secret");
  expect(await client.list("world")).toEqual(["the-secret"]);
  recorder.close();
  expect(traffic).toContain("world.leader");
  expect(traffic).not.toMatch(/the-key|the-secret/);
});

test("in etcd, only the job's user can read an entry or make one that counts", async () => {
  await using etcd = await startEtcd(1, { host: a });
  const [first, second] = step({ MUSTER_RENDEZVOUS: etcd.url, SLURM_STEP_NUM_TASKS: "3" });
  const third = { ...second, SLURM_PROCID: "2" };
  const leader = sum(alice, a, first);
  const key = await until(async () => (await etcd.keys())[0]);
  const entry = await etcd.control(["get", "--print-value-only", key]);
  expect(entry).toMatch(/^MUNGE:[\w+/=]+:\n$/);

  const refused = await Promise.all([
    sum(bob, a, second, "--timeout", "3").done,
    sum(alice, a, { ...third, ...withoutDaemon() }, "--timeout", "3").done,
  ]);
  expect(refused).toMatchObject([
    { status: 3, stdout: "", stderr: expect.stringContaining("an entry there is another user's") },
    { status: 3, stdout: "", stderr: expect.stringMatching(/demands MUNGE, but here no MUNGE daemon answers/) },
  ]);
  expect(await succeed(leader, sum(alice, a, second), sum(alice, a, third))).toEqual(["3\n", "3\n", "3\n"]);
  const [report] = await succeed(alice.start(a, ["muster", "doctor", "--local"], first));
  expect(report).toMatch(/MUNGE protects the job.*from forming/);
});

test("an entry for etcd can be read again, under its own key only, and a plain one does not count", async () => {
  const munge = await findMunge(realm.SLURM_CONF);
  const envelope = new Envelope({ kind: "munge", munge, isOutsider: false });
  const stored = envelope.wrap("/job/leader", "the\0secret");
  const outside = new Envelope({ kind: "none", reason: "no scheduler", onDemand: async () => munge });
  for (const reader of [envelope, envelope, outside])
    expect(await reader.unwrap("/job/leader", stored)).toBe("the\0secret");
  expect(await envelope.unwrap("/a", outside.wrap("/a", "followed"))).toBe("followed");

  const socket = (await Bun.file(realm.SLURM_CONF).text()).trim().split("=")[2];
  const again = await bob.start(a, ["bash", "-c", 'unmunge -S "$0" <<<"$1"', socket, stored]).done;
  expect(again).toMatchObject({ stdout: "", stderr: expect.stringContaining("Unauthorized") });
  const [theirs] = await succeed(bob.start(a, ["munge", "-S", socket, "-s", '["/other/leader","theirs"]']));
  for (const [text, reason] of [
    [stored, "another key"],
    [theirs.trim(), "another user's"],
    ["plain", "does not use MUNGE"],
    ["MUNGE:nonsense:", "cannot decode"],
  ]) {
    expect(await envelope.unwrap("/other/leader", text)).toEqual({ reason: expect.stringContaining(reason) });
  }
});
