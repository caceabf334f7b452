import { expect, test } from "bun:test";
import { PRIVATE, Table } from "../../src/store/http/table.ts";
import { jobSegment } from "../../src/store/store-names.ts";
import { LIMITS } from "../../src/util/limits.ts";
import { muster } from "../support/muster.ts";
import { freePort } from "../support/ports.ts";
import { cleanUpAfterEach, httpLocation, NEVER, open, raw, startStore, staysPending, stopLater } from "./support.ts";

cleanUpAfterEach();

async function client() {
  const { port } = await startStore();
  async function ask(method, path, body) {
    const answer = await fetch(`http://127.0.0.1:${port}${path}`, { method, body, proxy: false, keepalive: false });
    return [answer.status, await answer.text()];
  }
  const status = async (request) => Number((await raw(port, request)).split(" ")[1]);
  return { port, ask, status };
}

test("it takes its address in every spelling, prints its URL and ends cleanly", async () => {
  const port = freePort();
  const url = `http://127.0.0.1:${port}`;
  for (const [args, env, signal] of [
    [[`127.0.0.1:${port}`], {}, "SIGTERM"],
    [["--rendezvous", `${url}/`], {}, "SIGINT"],
    [["--host", "127.0.0.1", "--port", `${port}`], { MUSTER_RENDEZVOUS: "/a/directory" }, "SIGTERM"],
    [[], { MUSTER_RENDEZVOUS: url }, "SIGTERM"],
  ]) {
    const { line, child } = await startStore(args, env);
    expect(line).toBe(`${url}\n`);
    child.kill(signal);
    expect(await child.exited).toBe(0);
  }
  expect(JSON.parse((await startStore([url, "--json"])).line)).toEqual({ url, port });
});

test("a bad or taken address is an error", async () => {
  for (const args of [["/a/directory"], ["host:70000"], ["--port", "x"], ["1", "2"]]) {
    expect(await muster(["store", ...args])).toMatchObject({ status: 2, stdout: "" });
  }
  const { port } = await startStore();
  const { status, stderr } = await muster(["store", `127.0.0.1:${port}`]);
  expect([status, stderr]).toEqual([1, `muster: cannot listen on 127.0.0.1:${port}: address already in use\n`]);
});

test("it speaks Paddle's protocol", async () => {
  const { ask, status, port } = await client();
  expect(await ask("GET", "/job_worker/0")).toEqual([404, ""]);
  expect(await ask("DELETE", "/job_worker/0")).toEqual([200, ""]);
  for (const value of ["", "second"]) {
    expect(await ask("PUT", "/job_worker/0", value)).toEqual([200, ""]);
    expect(await ask("GET", "/job_worker/0")).toEqual([200, value]);
  }
  expect(await ask("DELETE", "/job_worker/0")).toEqual([200, ""]);
  expect(await raw(port, "GET /job_worker/0 HTTP/1.0\r\n\r\n")).toMatch(/ 200 .*content-length: 6\r\n.*\r\nsecond$/is);
  for (const path of ["/", "/one", "/a/b/c", "/a/b/"]) expect(await status(`GET ${path} HTTP/1.0\r\n\r\n`)).toBe(400);
  expect(await status("PUT /a/b HTTP/1.0\r\n\r\n")).toBe(400);
  for (const method of ["POST", "HEAD", "OPTIONS"]) expect(await status(`${method} /a/b HTTP/1.0\r\n\r\n`)).toBe(501);
  expect(await status("PUT /a%2Fb%zz/0 HTTP/1.0\r\nContent-Length: 1\r\n\r\nx")).toBe(200);
  expect(await ask("GET", "/a%2Fb%zz/0")).toEqual([200, "x"]);
});

test("a read can wait for a value, or for another", async () => {
  const { ask } = await client();
  expect(await ask("GET", "/s/k?wait=0.01")).toEqual([404, ""]);
  expect((await ask("GET", "/s/k?wait=soon"))[0]).toBe(400);
  for (const [query, value] of [
    ["", "one"],
    [`&unless=${Bun.SHA256.hash("one", "hex")}`, "two"],
  ]) {
    const reading = ask("GET", `/s/k?wait=50${query}`);
    expect(await staysPending(reading)).toBe(true);
    await ask("PUT", "/s/k", value);
    expect(await reading).toEqual([200, value]);
  }
});

test("values and their total are limited, and refused before they are sent", async () => {
  const { ask, status } = await client();
  const announce = (bytes) => status(`PUT /s/more HTTP/1.1\r\nHost: x\r\nContent-Length: ${bytes}\r\n\r\n`);
  expect(await announce(LIMITS.storeValueBytes + 1)).toBe(413);
  expect(await announce(2 ** 40)).toBe(413);
  const largest = new Uint8Array(LIMITS.storeValueBytes);
  // Keys count too, so the last of these does not fit.
  for (let key = 1; key < LIMITS.storeTotalBytes / largest.length; key++) {
    expect(await ask("PUT", `/s/${key}`, largest)).toEqual([200, ""]);
  }
  expect(await announce(largest.length)).toBe(507);
  expect(await ask("PUT", "/s/1", "")).toEqual([200, ""]);
  expect(await ask("PUT", "/s/more", largest)).toEqual([200, ""]);
});

test("garbage, half requests and idle connections change nothing", async () => {
  const { port, ask } = await client();
  const halves = [
    "",
    "GET /a",
    `PUT /s/half HTTP/1.1\r\nHost: x\r\nContent-Length: ${LIMITS.storeValueBytes}\r\n\r\nx`,
  ];
  for (let count = 0; count < 300; count++) {
    const socket = await Bun.connect({ hostname: "127.0.0.1", port, socket: { data() {} } });
    socket.write(halves[count % 3]);
    stopLater({ stop: () => socket.terminate() });
  }
  for (const garbage of ["\x16\x03\x01\x02\x00\x01\r\n\r\n", `GET /${"a".repeat(20_000)} HTTP/1.1\r\n\r\n`]) {
    expect(await raw(port, garbage)).not.toContain(" 200 ");
  }
  const rank = await open(httpLocation({ ports: [port] }));
  await rank.put("w/leader", "value", NEVER);
  expect(await rank.watch("w/leader", undefined, NEVER)).toBe("value");
  expect(await ask("GET", "/s/half")).toEqual([404, ""]);
});

test("with 64 descriptors it serves 255 ranks that all wait at once", async () => {
  const { port } = await startStore(undefined, {}, ["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh"]);
  const location = httpLocation({ ports: [port] });
  const ranks = await Promise.all(Array.from({ length: 255 }, () => open(location)));
  const watching = Promise.all(ranks.map((rank) => rank.watch("w/leader", undefined, NEVER)));
  expect(await staysPending(watching)).toBe(true);
  await (await open(location)).put("w/leader", "here", NEVER);
  expect(await watching).toEqual(Array(255).fill("here"));
});

test("a job's entry is removed also where only proved requests can reach it", () => {
  const table = new Table();
  for (const path of ["", PRIVATE].map((prefix) => `${prefix}${jobSegment("job")}/key`)) {
    table.set(path, new Blob(["value"]));
    expect(table.get(path)).toBeDefined();
    table.delete(path);
    expect(table.get(path)).toBeUndefined();
  }
});
