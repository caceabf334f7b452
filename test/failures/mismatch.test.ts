import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { PeerEndpoint } from "../../src/comm/endpoint.ts";
import { readSettings } from "../../src/comm/settings.ts";
import { leaderKey, PROTOCOL_VERSION, parseEntry } from "../../src/membership/protocol.ts";
import { FileStore } from "../../src/store/file-store.ts";
import { freePort } from "../support/ports.ts";
import { expectExits, outputs, Scripts, TRANSPORTS } from "./support.ts";

/** What two ranks call, what the third does, and the words that show each side. */
const DISAGREEMENTS = {
  operation: ["barrier", "allreduce 1", "called barrier", "called allreduce"],
  count: ["allreduce 1 2", "allreduce 1 2 3", "of 2 ", "of 3 "],
  type: ["allreduce 1 --dtype int32", "allreduce 1 --dtype float32", "int32", "float32"],
  "given type": ["allreduce 1", "allreduce 1 --dtype int64", "int64"],
  operator: ["allreduce 1 --op min", "allreduce 1 --op max", "min", "max"],
  root: ["broadcast x --root 0", "broadcast x --root 2", "root 0", "root 2"],
  name: ["barrier saved", "barrier loaded", "saved", "loaded"],
  keys: [`allreduce '{"loss":1}'`, `allreduce '{"lose":1}'`, "loss", "lose"],
  "file size": [
    "allreduce --dtype int8 --file $DIR/small --out $DIR/$RANK",
    "allreduce --dtype int8 --file $DIR/large",
    "8 ",
    "1048576 ",
  ],
};

describe.concurrent.each(TRANSPORTS)("over %s, all ranks fail and show both sides", (transport) => {
  const job = new Scripts(3, { MUSTER_TRANSPORT: transport });
  afterAll(() => job[Symbol.dispose]());
  let lines = [];

  // One job for all cases, which shows too that ranks can leave a failed world and join again.
  beforeAll(async () => {
    writeFileSync(join(job.directory, "small"), Buffer.alloc(8));
    writeFileSync(join(job.directory, "large"), Buffer.alloc(2 ** 20));
    const cases = Object.entries(DISAGREEMENTS).map(
      ([name, [common, odd]]) => `muster barrier; if [ $RANK = 2 ]; then said=$(muster ${odd} 2>&1)
        else said=$(muster ${common} 2>&1); fi; echo "${name}: $? $RANK" $said; muster leave`,
    );
    writeFileSync(join(job.directory, "job.sh"), cases.join("\n"));
    const [text] = await outputs([job.startWith({}, "muster run -n 3 sh $DIR/job.sh")]);
    lines = text.split("\n");
  });

  test.each(Object.keys(DISAGREEMENTS))("if they differ in %s", (name) => {
    const said = lines.filter((line) => line.startsWith(`${name}: `)).sort();
    expect(said.map((line) => line.slice(name.length + 2).slice(0, 3))).toEqual(["5 0", "5 1", "5 2"]);
    for (const line of said) {
      for (const word of ["call 2", "rank 2 on", ...DISAGREEMENTS[name].slice(2)])
        expect(line.split("muster:")[1]).toContain(word);
    }
  });
});

describe.concurrent.each(["file", "http"])("forming through a %s store", (kind) => {
  const scripts = (size) => new Scripts(size, kind === "http" ? { MUSTER_RENDEZVOUS: `127.0.0.1:${freePort()}` } : {});

  test("ranks with different world sizes fail", async () => {
    using job = scripts(2);
    const both = [job.start(0, "muster barrier"), job.start(1, "muster barrier", { MUSTER_SIZE: "3" })];
    await expectExits(both, 5, "size of 2", "size of 3");
  });

  test.each([0, 1])("two live claims to rank %d fail", async (rank) => {
    using job = scripts(3);
    const claims = (rank === 0 ? [0, 0] : [0, 1, 1]).map((each) => job.start(each, "muster barrier"));
    await expectExits(claims, 5, `two processes claim rank ${rank}: both on `);
  });
});

test.concurrent("a rank with another protocol version fails, and so does rank 0", async () => {
  using job = new Scripts(2);
  const leader = job.start(0, "muster barrier");
  const store = new FileStore(job.rendezvous, "default", false);
  const { peer, secret } = parseEntry(await store.watch(leaderKey("worker"), undefined, new AbortController().signal));
  const endpoint = new PeerEndpoint({ size: 2, settings: readSettings({}, {}), oneHost: true }, { onEvent() {} });
  const report = { type: "report", version: PROTOCOL_VERSION + 1, rank: 1, size: 2, peer: endpoint.peer };
  // An endpoint that offers no address looks like one of another host.
  const { failure } = await endpoint
    .ask({ ...peer, addresses: ["127.0.0.1"] }, report, { secret })
    .finally(() => endpoint.close());
  expect(failure).toMatchObject({ kind: "mismatch", ranks: [0, 1] });
  await expectExits([leader], 5, failure.message, `version ${PROTOCOL_VERSION}`, `version ${PROTOCOL_VERSION + 1}`);
});

test.concurrent("a usage error fails only its own call", async () => {
  using job = new Scripts(2);
  const careless =
    "muster barrier; for bad in 'allreduce x' 'broadcast --root 9' 'send 7 x'; do muster $bad 2>&-; echo $?; done";
  const both = [job.start(0, "muster barrier; muster allreduce 1"), job.start(1, `${careless}; muster allreduce 2`)];
  expect(await outputs(both)).toEqual(["3", "2\n2\n2\n3"]);
});
