/** Input far past each limit of docs/security.md is refused, within a cap on memory and on time. */
import { expect, test } from "bun:test";
import { once } from "node:events";
import { createConnection } from "node:net";
import { join } from "node:path";
import { LIMITS } from "../../src/util/limits.ts";
import { cleanEnv, scratch, start } from "../support/muster.ts";
import { freePort } from "../support/ports.ts";

const CAPPED = ["prlimit", "--as=2000000000", "timeout", "-k1", "60"];
const MIB = 2 ** 20;

test.each([
  ["MUSTER_RANK=0 MUSTER_SIZE=99999999999 muster role", 2, LIMITS.ranks],
  ["muster run -n 99999999999 true", 2, LIMITS.ranks],
  [
    "SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST='a[1-99999]b[1-99999]' muster role",
    2,
    LIMITS.hostListNames,
  ],
  ["yes 1 | muster allreduce -", 2, `${LIMITS.inlineValues} numbers`],
  ["{ echo [; yes 1,; } | muster allreduce -", 2, `${LIMITS.inlineValues} values`],
  ["yes [ | muster allreduce -", 2, `${LIMITS.jsonDepth} deep`],
  ["yes '' | muster allreduce -", 2, `${LIMITS.textInputBytes} bytes`],
  ["muster reduce - </dev/zero", 2, `${LIMITS.textInputBytes} bytes`],
  ["{ echo 1; yes '' | head -c 200M; echo x; } | muster allreduce -", 2, `line ${200 * MIB + 2},`],
  ["yes | muster scatter -", 2, `${LIMITS.ranks} lines`],
  ["yes | tr '\\n' '\\r' | head -c 200M | muster alltoall -", 2, `${LIMITS.ranks} lines`],
  ["yes | muster shard -", 2, `${LIMITS.shardPipeBytes / 2 ** 30} GiB`],
  ["head -c 300M /dev/zero | muster broadcast --json -", 2, LIMITS.jsonResultBytes],
  ["ulimit -v 600000; yes | muster broadcast -", 1, "ulimit -v"],
  ["MUSTER_TOKEN_FILE=/dev/zero muster run -n 2 muster barrier", 2, LIMITS.tokenFileBytes],
  [
    "truncate -s 40M m; muster run -n 2 sh -c '[ $MUSTER_RANK = 1 ] && exec muster recv 0 --tag 1; while muster send 1 --file m --timeout 2; do :; done; exit 3'",
    3,
    "send to rank 1",
  ],
])("%s", async (script, status, named) => {
  const result = await start([...CAPPED, "bash", "-c", `${script}; exit`], { cwd: scratch() }).done;
  expect(result).toMatchObject({ status, stdout: "", stderr: expect.stringContaining(String(named)) });
});

async function serve(args, env) {
  const child = Bun.spawn([...CAPPED, "muster", ...args], { env: cleanEnv(env), stdin: "ignore" });
  await child.stdout.getReader().read();
  return {
    child,
    [Symbol.asyncDispose]() {
      child.kill();
      return child.exited;
    },
  };
}

/** Sends `head`, and then `piece` again and again until an answer starts. */
async function flood(address, head, piece) {
  const socket = createConnection(address).on("error", () => {});
  const pump = () => {
    while (!socket.destroyed && socket.write(piece));
  };
  socket.on("drain", pump).write(head, pump);
  try {
    return String(await new Promise((resolve) => socket.once("data", resolve).once("close", () => resolve("closed"))));
  } finally {
    socket.destroy();
  }
}

const CHUNK = `10000\r\n${"x".repeat(0x10000)}\r\n`;

test("an agent refuses a line and a request without end, and stops reading calls that wait", async () => {
  const path = join(scratch(), "agent");
  await using agent = await serve(["agent", `--owner=${process.pid}`], { MUSTER_SOCKET: path });
  expect(await flood(path, "", "x".repeat(MIB))).toContain(`${LIMITS.rpcLineBytes} bytes`);
  const head = "POST / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n";
  expect(await flood(`${path}.http`, head, CHUNK)).toStartWith("HTTP/1.1 413");

  const calls = '{"jsonrpc":"2.0","id":1,"method":"recv","params":{"from":0}}\n'.repeat(200 * LIMITS.rpcCallsInFlight);
  const socket = createConnection(path);
  const taken = Promise.race([once(socket, "drain").then(() => "all"), Bun.sleep(3000).then(() => "some")]);
  socket.write(calls);
  expect(await taken).toBe("some");
  socket.destroy();
  const { stdout } = await start(["muster", "allreduce", "1"], { env: { MUSTER_SOCKET: path } }).done;
  expect([stdout, agent.child.exitCode]).toEqual(["1\n", null]);
});

test("a store refuses a value without end, and values without number", async () => {
  const port = freePort();
  await using _ = await serve(["store", `127.0.0.1:${port}`]);
  const address = { host: "127.0.0.1", port };
  const put = (key, header) => `PUT /s/${key} HTTP/1.1\r\nHost: x\r\n${header}\r\n\r\n`;
  expect(await flood(address, put("k", `Content-Length: ${2 ** 40}`), CHUNK)).toStartWith("HTTP/1.1 413");
  const body = new Uint8Array(8 * MIB);
  let [status, stored] = [200, 0];
  for (; status === 200; stored += body.length) {
    const url = `http://127.0.0.1:${port}/s/${stored}`;
    ({ status } = await fetch(url, { method: "PUT", body, proxy: false, keepalive: false }));
  }
  expect([status, stored]).toEqual([507, LIMITS.storeTotalBytes]);
});
