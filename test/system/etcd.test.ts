import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { openStore } from "../../src/store/open-store.ts";
import { testStore } from "../stores/store-suite.ts";
import { cleanUpAfterEach, failureOf, NEVER, open, staysPending, stopLater } from "../stores/support.ts";
import { startAgent } from "../support/job.ts";
import { MUSTER, muster, start, until } from "../support/muster.ts";
import { freePort } from "../support/ports.ts";
import { startEtcd } from "./support/etcd.ts";
import { succeed } from "./support/job.ts";

let [etcd, living, abandoned] = [];
let jobs = 0;
beforeAll(async () => {
  etcd = await startEtcd();
  // Their leases run while the other tests do.
  living = await openStore({ ...locationOf(etcd), job: "living" }, {});
  await living.put("a/b", "kept", NEVER);
  abandoned = await killedJob();
});
afterAll(() => Promise.all([living?.close(), etcd?.stop()]));
cleanUpAfterEach();

const urlOf = (members) => `etcd://${members.map(({ port }) => `127.0.0.1:${port}`).join(",")}`;
const locationOf = ({ members }) => ({ kind: "etcd", job: `job ${++jobs}`, origin: "the test", members });

function job(MUSTER_RENDEZVOUS, size, shared = {}) {
  const env = { MUSTER_RENDEZVOUS, MUSTER_JOB: `job-${++jobs}`, MUSTER_SIZE: `${size}`, ...shared };
  const envOf = (rank, own) => ({ ...env, MUSTER_RANK: `${rank}`, ...own });
  return {
    envOf,
    sum: (rank, own, ...flags) =>
      start(["bash", "-c", 'muster allreduce 1 "$@"; exit', "-", ...flags], { env: envOf(rank, own) }),
    keys: async (store, among) => (await store.keys(among)).filter((key) => key.includes(`-${env.MUSTER_JOB}-`)),
  };
}

/** A job whose rank 0 was killed while it waited. */
async function killedJob() {
  const killed = job(etcd.url, 2);
  const leader = await startAgent(0, 2, etcd.url, killed.envOf(0));
  const forming = failureOf(leader.call("barrier"));
  await until(async () => (await killed.keys(etcd)).length === 1);
  await Promise.all([leader.stop("SIGKILL"), forming]);
  expect(await killed.keys(etcd)).toHaveLength(1);
  return killed;
}

async function doctor(url, shared) {
  const { stdout } = await muster(["doctor", "--local", "--json"], { env: job(url, 2, shared).envOf(0) });
  const { findings } = JSON.parse(stdout);
  return (name) => findings.filter(({ check }) => check === name).map(({ level, message }) => `${level}: ${message}`);
}

describe("etcd", () => testStore(() => [locationOf(etcd)]));

test("ranks meet in any order, ignore a proxy and leave nothing", async () => {
  const { sum, keys } = job(etcd.url, 3, { http_proxy: `http://127.0.0.1:${freePort()}` });
  const early = [sum(1), sum(2)];
  await until(async () => (await keys(etcd)).length === 2);
  expect(await succeed(...early, sum(0))).toEqual(["3\n", "3\n", "3\n"]);
  expect(await keys(etcd)).toEqual([]);
});

test("a rank that waits holds a watch, and does not poll", async () => {
  const store = await open(locationOf(etcd));
  const reads = async () => {
    const metrics = await (await fetch(`${etcd.members[0].url}/metrics`, { proxy: false })).text();
    return Number(/^grpc_server_started_total\{grpc_method="Range".* (\d+)$/m.exec(metrics)[1]);
  };
  const [before, began] = [await reads(), performance.now()];
  const watching = store.watch("a/b", undefined, NEVER);
  expect(await staysPending(watching)).toBe(true);
  await store.put("a/b", "come", NEVER);
  expect(await watching).toBe("come");
  // A silent watch is renewed now and then.
  expect((await reads()) - before).toBeLessThanOrEqual(2 + (performance.now() - began) / 3000);
});

test("launchers meet there, and so do their ranks", async () => {
  const flags = ["--nnodes=2", "--nproc-per-node=2", `--rendezvous=${etcd.url}`, "--job=launched"];
  const node = (rank) => start([MUSTER, "run", ...flags, `--node-rank=${rank}`, MUSTER, "allreduce", "1"]);
  for (const printed of await succeed(node(0), node(1))) expect(printed.match(/4$/gm)).toEqual(["4", "4"]);
});

test("a rerun need not wait for a killed job's entry to go", async () => {
  const rerun = await killedJob();
  expect(await succeed(rerun.sum(1), rerun.sum(0))).toEqual(["2\n", "2\n"]);
});

test("a writer whose lease ran out puts back what it has not removed, and what nobody has replaced", async () => {
  await using own = await startEtcd();
  const location = locationOf(own);
  const [writer, other] = [await open(location), await open(location)];
  const revokeAll = async () => {
    const leases = (await own.control(["lease", "list"])).match(/^[0-9a-f]{16}$/gm);
    await Promise.all(leases.map((lease) => own.control(["lease", "revoke", lease])));
  };
  for (const key of ["a/removed", "a/replaced", "a/kept"]) await writer.put(key, key, NEVER);
  await writer.remove("a/removed");
  await revokeAll();
  await other.put("a/replaced", "newer", NEVER);
  expect(await other.watch("a/kept", undefined, NEVER)).toBe("a/kept");
  expect(await other.list("a")).toEqual(["a/kept", "newer"]);
  await revokeAll();
  await writer.put("b/late", "late", NEVER);
  expect(await other.list("b")).toEqual(["late"]);
});

test.each(["SIGKILL", "SIGSTOP"])("a job forms while three members lose their leader to %s", async (signal) => {
  await using three = await startEtcd(3);
  const leader = await three.leader();
  const rest = three.members.filter((member) => member !== leader);
  const url = urlOf([leader, ...rest]);
  const { sum, keys } = job(url, 3);
  const early = [sum(1), sum(2)];
  await until(async () => (await keys(three)).length === 2);
  leader.signal(signal);
  expect(await succeed(...early, sum(0))).toEqual(["3\n", "3\n", "3\n"]);
  expect(await keys(three, rest)).toEqual([]);
  await three.untilReadable(rest);
  expect((await doctor(url))("rendezvous")).toEqual([
    expect.stringMatching(/^ok: etcd at .*chosen by MUSTER_RENDEZVOUS/),
    expect.stringMatching(`^warning: etcd at 127.0.0.1:${leader.port}: `),
  ]);
  if (signal === "SIGSTOP") return;

  // Without a majority, requests wait for one.
  await rest[0].kill();
  const store = await open(locationOf(three));
  const putting = store.put("a/b", "late", NEVER);
  await until(() => store.describe().includes("no leader"));
  expect(await staysPending(putting)).toBe(true);
  leader.restart();
  await putting;
  await three.untilReadable([leader, rest[1]]);
  expect(await store.list("a")).toEqual(["late"]);
});

test("a timeout and the doctor say that etcd is not there", async () => {
  const port = freePort();
  const url = urlOf([{ port }]);
  const { status, stderr } = await job(url, 2).sum(1, {}, "--timeout=2").done;
  expect(stderr).toContain(`etcd at 127.0.0.1:${port} (connection refused)`);
  expect(status).toBe(3);
  expect((await doctor(url))("rendezvous")[1]).toBe(`problem: etcd at 127.0.0.1:${port}: connection refused`);
});

async function expectRefusal(url, words) {
  const { sum } = job(url, 2);
  for (const { status, stderr } of await Promise.all([sum(0).done, sum(1).done])) {
    expect({ status, stderr }).toEqual({ status: 2, stderr: expect.stringContaining(words) });
  }
  expect((await doctor(url))("rendezvous")[1]).toMatch(new RegExp(`^problem: .*${words}`));
}

test("an etcd that demands TLS is refused by name", async () => {
  await using secure = await startEtcd(1, { scheme: "https", flags: ["--auto-tls"] });
  await expectRefusal(secure.url, "demands TLS");
});

test("an etcd that demands a password is refused by name", async () => {
  await using locked = await startEtcd();
  expect((await doctor(urlOf([...etcd.members, ...locked.members])))("rendezvous")[1]).toContain(
    "different etcd clusters",
  );
  for (const words of ["user add root:x", "user grant-role root root", "auth enable"])
    await locked.control(words.split(" "));
  await expectRefusal(locked.url, "demands a user name and a password");
});

test("another HTTP server is refused, and so is a value that etcd will not hold", async () => {
  const server = stopLater(Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: () => new Response("hello") }));
  await expectRefusal(urlOf([server]), "is not etcd's version 3 JSON gateway");
  const store = await open(locationOf(etcd));
  expect((await failureOf(store.put("a/b", "x".repeat(1_600_000), NEVER))).message).toMatch(/refuses: .*too large/);
});

test("a token keeps out a rank that can read the entry, and the doctor says what protects the job", async () => {
  const { sum } = job(etcd.url, 2, { MUSTER_TOKEN: "right" });
  const leader = sum(0);
  for (const MUSTER_TOKEN of ["wrong", ""]) {
    const { status, stderr } = await sum(1, { MUSTER_TOKEN }).done;
    expect({ status, stderr }).toEqual({ status: 2, stderr: expect.stringContaining("MUSTER_TOKEN") });
  }
  expect(await succeed(leader, sum(1))).toEqual(["2\n", "2\n"]);
  expect((await doctor(etcd.url))("security")[0]).toMatch(/^warning: nothing protects the job/);
  expect((await doctor(etcd.url, { MUSTER_TOKEN: "x" }))("security")[0]).toMatch(/^ok: MUSTER_TOKEN.*from forming/);
});

test("a killed job's entry expires, and an older one of a living writer stays", async () => {
  while ((await abandoned.keys(etcd)).length > 0) await Bun.sleep(500);
  // An entry that had lapsed and been put back would have a later revision than the first.
  expect(await etcd.control(["get", "--prefix", "/muster/muster-living-", "-w=fields"])).toContain(
    '"CreateRevision" : 2\n',
  );
});
