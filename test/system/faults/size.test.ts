/** Many ranks with few descriptors, and payloads whose sizes do not fit in 32 bits. */
import { expect, test } from "bun:test";
import { readdirSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { connect } from "../../support/job.ts";
import { scratch, until } from "../../support/muster.ts";
import { createNetwork } from "../support/hosts.ts";
import { outputs, runRanks } from "./support.ts";

/** Only a guard against hangs: on a busy machine these take minutes. */
const PATIENCE_MILLISECONDS = 900_000;
const LIMITED = ["prlimit", "--nofile=64:64"];

async function limitedAgents(host, size, rendezvous) {
  const directory = scratch();
  const startOne = async (rank) => {
    const path = join(directory, `${rank}`);
    const identity = { MUSTER_RANK: `${rank}`, MUSTER_SIZE: `${size}`, MUSTER_RENDEZVOUS: rendezvous };
    const env = { ...identity, MUSTER_SOCKET: path, MUSTER_TRANSPORT: "tcp" };
    const { pid } = host.start([...LIMITED, "muster", "agent", `--owner=${process.pid}`], { env });
    return { pid, ...(await until(() => connect(path).catch(() => undefined))) };
  };
  const ready = [];
  while (ready.length < size)
    ready.push(...(await Promise.all([0, 1, 2, 3].map((step) => startOne(ready.length + step)))));
  const all = (method, params = () => ({})) =>
    Promise.all(ready.map((agent, rank) => agent.call(method, params(rank))));
  return { pids: ready.map(({ pid }) => pid), all };
}

function countSockets(pid) {
  const directory = `/proc/${pid}/fd`;
  return readdirSync(directory).filter((name) => {
    try {
      return readlinkSync(join(directory, name)).startsWith("socket:");
    } catch {
      return false;
    }
  }).length;
}

test.each([
  ["a directory", scratch],
  ["HTTP", () => "localhost:29400"],
])(
  "256 ranks with 64 descriptors each form through %s and work over TCP",
  async (_, rendezvous) => {
    await using network = await createNetwork(["alpha"]);
    const { pids, all } = await limitedAgents(network.hosts[0], 256, rendezvous());
    const every = (value) => pids.map(() => value);
    const long = (rank) => `${rank}`.padEnd(200, ".");
    const digest = (value) => Bun.hash(JSON.stringify(value));

    await all("barrier");
    expect(await all("broadcast", (rank) => ({ root: 77, value: long(rank) }))).toEqual(every(long(77)));
    expect(await all("allreduce", (rank) => ({ value: rank }))).toEqual(every(32640));
    const file = (rank) => join(network.hosts[0].directory, `data.${rank}`);
    await Promise.all(pids.map((_, rank) => Bun.write(file(rank), new Int32Array(20_000).fill(rank))));
    await all("allreduce", (rank) => ({ file: file(rank), dtype: "int32" }));
    expect(new Int32Array(await Bun.file(file(200)).arrayBuffer())).toEqual(new Int32Array(20_000).fill(32640));
    // Twice 8 partners in the sums, twice 4 that are watched, and the agent's own few.
    expect(Math.max(...pids.map(countSockets))).toBeLessThanOrEqual(36);

    const values = pids.map((_, rank) => `rank ${rank}`);
    expect((await all("allgather", (rank) => ({ value: values[rank] }))).map(digest)).toEqual(every(digest(values)));
    const gathered = await all("gather", (rank) => ({ root: 100, value: long(rank) }));
    expect(gathered).toEqual(
      every(null).with(
        100,
        pids.map((_, rank) => long(rank)),
      ),
    );
  },
  PATIENCE_MILLISECONDS,
);

/** Sparse, with a mark at the start, on both sides of 2 GiB and 4 GiB, and at the end. */
const GIB = 2 ** 30;
const BYTES = 4 * GIB + 4096;
const MARKS = [0, 2 * GIB - 1, 2 * GIB, 4 * GIB - 1, 4 * GIB, BYTES - 1];
const makeMarked = (path, factor) =>
  MARKS.map((offset, index) => {
    const byte = `\\\\$(printf %o $((${index + 1} * ${factor})))`;
    return `printf "${byte}" | dd of=${path} bs=1 seek=${offset} conv=notrunc status=none`;
  }).join("\n");

test.each([
  ["allreduce of a file over TCP", "tcp", `muster allreduce --dtype uint8 --file data; cmp data sum`],
  ["allreduce of a file on one host", "auto", `muster allreduce --dtype uint8 --file data; cmp data sum`],
  ["broadcast from a pipe", "auto", "{ [ $MUSTER_RANK = 1 ] || cat data; } | muster broadcast - | cmp - first"],
  [
    "send from a pipe",
    "tcp",
    "if [ $MUSTER_RANK = 0 ]; then cat data | muster send 1 -; else muster recv 0 | cmp - first; fi",
  ],
])(
  "%s carries more than 4 GiB",
  async (_, transport, command) => {
    await using network = await createNetwork(["alpha"]);
    const [host] = network.hosts;
    // In the host's own /dev/shm, which goes with it.
    const script = `mkdir /dev/shm/$MUSTER_RANK; cd /dev/shm/$MUSTER_RANK
    ${makeMarked("data", "(MUSTER_RANK + 1)")}; ${makeMarked("first", 1)}; ${makeMarked("sum", 3)}
    ${command}; echo same`;
    const results = await runRanks([host, host], script, { MUSTER_RENDEZVOUS: scratch(), MUSTER_TRANSPORT: transport });
    expect(outputs(results)).toEqual(["same\n", "same\n"]);
  },
  PATIENCE_MILLISECONDS,
);
