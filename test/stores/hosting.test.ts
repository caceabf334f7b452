import { expect, test } from "bun:test";
import { ROOT, start, until } from "../support/muster.ts";
import { freePorts, socketsOn } from "../support/ports.ts";
import { paddleStandIn } from "./paddle-stand-in.ts";
import {
  cleanUpAfterEach,
  failureOf,
  httpLocation,
  listener,
  NEVER,
  open,
  raw,
  startStore,
  staysPending,
  stopLater,
} from "./support.ts";

cleanUpAfterEach();

async function hostWithEntry(location, options) {
  const host = await open(location, { host: "yes", ...options });
  await host.put("server/leader", location.job, NEVER);
  return host;
}

test("a rank may come first, and is told why it waits", async () => {
  const location = httpLocation({ host: "localhost" });
  const rank = await open(location);
  const watching = rank.watch("server/leader", undefined, NEVER);
  expect(await rank.list("server/waiting")).toEqual([]);
  expect(rank.describe()).toContain(`127.0.0.1:${location.ports[0]}: connection refused`);
  const host = await hostWithEntry(location);
  expect(await watching).toBe("job");
  expect([host.hosted, rank.hosted]).toEqual([true, false]);
  expect(socketsOn(location.ports[0]).filter(({ state }) => state === "0A")).toEqual([
    { local: expect.stringMatching(/^0100007F:/), state: "0A" },
  ]);
});

test("a closed host leaves nothing on its port, whoever was connected", async () => {
  const location = httpLocation();
  const [port] = location.ports;
  const host = await hostWithEntry(location);
  const rank = await open(location);
  expect(await rank.watch("server/leader", undefined, NEVER)).toBe("job");
  const waiting = failureOf(rank.watch("server/leader", "job", NEVER));
  const idle = await Bun.connect({ hostname: "127.0.0.1", port, allowHalfOpen: true, socket: { data() {} } });
  idle.write("GET /");
  expect(await staysPending(waiting)).toBe(true);
  await host.close(NEVER);
  expect(socketsOn(port)).toEqual([]);
  idle.terminate();
});

test("strangers and other jobs on the derived ports are passed over", async () => {
  const ports = freePorts(5);
  listener(ports[0]);
  listener(ports[1], (socket) => socket.end("SSH-2.0\r\n"));
  await startStore([`127.0.0.1:${ports[2]}`]);
  await hostWithEntry(httpLocation({ ports, job: "theirs" }), { token: "theirs" });
  const watching = (await open(httpLocation({ ports }))).watch("server/leader", undefined, NEVER);
  const host = await hostWithEntry(httpLocation({ ports }));
  expect(await watching).toBe("job");
  expect(host.describe()).toContain(`127.0.0.1:${ports[4]}`);
});

test("of many ranks that may host, one does, even after an earlier port comes free", async () => {
  const location = httpLocation({ ports: freePorts(3) });
  const stranger = listener(location.ports[0]);
  const ranks = await Promise.all(["if-local", "if-local", "if-local"].map((host) => open(location, { host })));
  await until(() => ranks.some((rank) => rank.hosted));
  stranger.stop(true);
  ranks.push(await open(location, { host: "yes" }));
  await Promise.all(ranks.map((rank, index) => rank.put(`w/waiting/${index}`, "", NEVER)));
  for (const rank of ranks) expect(await rank.list("w/waiting")).toHaveLength(4);
  expect(ranks.filter((rank) => rank.hosted)).toHaveLength(1);
});

test("a store that already answers is used, and replaced when it goes", async () => {
  const alone = await startStore();
  const location = httpLocation({ ports: [alone.port] });
  const first = await hostWithEntry(location);
  expect(first.hosted).toBe(false);
  const vanishing = first.watch("server/leader", "job", NEVER);
  await alone.stop();
  expect(await vanishing).toBeUndefined();
  expect(first.hosted).toBe(true);
});

test("Paddle's store gets only requests that it can answer", async () => {
  const paddle = stopLater(paddleStandIn());
  const first = await hostWithEntry(httpLocation({ ports: [paddle.port], job: "a/b" }));
  await first.remove("server/leader");
  expect(first.hosted).toBe(false);
  for (const { path } of paddle.requests) expect(path).toMatch(/^\/muster-[\w-]+\/[\w.]+$/);
});

test("ranks that write to Paddle's store at once all appear in its list", async () => {
  const location = httpLocation({ ports: [stopLater(paddleStandIn()).port] });
  const ranks = await Promise.all(Array.from({ length: 8 }, () => open(location)));
  await Promise.all(ranks.map((rank, index) => rank.put(`w/waiting/${index}`, `${index}`, NEVER)));
  for (const rank of ranks) await rank.list("w/waiting");
  expect(await ranks[0].list("w/waiting")).toHaveLength(8);
});

test("a configured port that something else holds is named", async () => {
  const answers = [
    "SSH-2.0\r\n",
    "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok",
    "HTTP/1.0 404 Not Found\r\nContent-Length: 0\r\n\r\n",
  ];
  await Promise.all(
    answers.map(async (answer) => {
      const { port } = listener(0, (socket) => socket.end(answer));
      const error = await failureOf(hostWithEntry(httpLocation({ ports: [port] })));
      expect(error).toMatchObject({
        kind: "system",
        message: expect.stringContaining(`127.0.0.1:${port} is no store`),
      });
    }),
  );
  const { port } = listener(0);
  const first = await open(httpLocation({ ports: [port] }), { host: "yes" });
  await until(() => first.describe().includes("address already in use"));
  expect(first.describe()).toContain(`127.0.0.1:${port}: no answer`);
});

test("a host serves on while another world forms", async () => {
  const location = httpLocation();
  const host = await hostWithEntry(location);
  const other = await open(location, { host: "yes" });
  await other.put("worker/leader", "forming", NEVER);
  const closing = host.close(NEVER);
  expect(await staysPending(closing)).toBe(true);
  await other.remove("worker/leader");
  await closing;
});

test("a host serves on for a world that it was told to await", async () => {
  const location = httpLocation();
  const closing = (await open(location, { host: "yes", awaitWorld: "worker" })).close(NEVER);
  const worker = await open(location);
  await worker.put("all/leader", "", NEVER);
  await worker.remove("all/leader");
  expect(await staysPending(closing)).toBe(true);
  await worker.put("worker/leader", "", NEVER);
  await worker.remove("worker/leader");
  await closing;
});

test("a host serves on until Paddle's ranks have finished, or its signal aborts", async () => {
  for (const finish of ["delete", "abort"]) {
    const location = httpLocation();
    const host = await hostWithEntry(location);
    const ask = (method) => raw(location.ports[0], `${method} /job_worker/0 HTTP/1.0\r\nContent-Length: 0\r\n\r\n`);
    await ask("PUT");
    const stop = new AbortController();
    const closing = host.close(stop.signal);
    expect(await staysPending(closing)).toBe(true);
    if (finish === "abort") stop.abort();
    else expect(await ask("DELETE")).toStartWith("HTTP/1.1 200");
    await closing;
  }
});

test("the entry of a rank that died holds a host only for a while", async () => {
  const location = httpLocation();
  const host = await hostWithEntry(location);
  await (await open(location)).put("worker/leader", "abandoned", NEVER);
  await host.close(NEVER);
  expect(socketsOn(location.ports[0])).toEqual([]);
}, 60_000);

test("a rank ignores proxy variables, and a closed store keeps no process alive", async () => {
  const location = httpLocation();
  await hostWithEntry(location);
  const proxy = `http://127.0.0.1:${listener(0).port}`;
  const script = `import { openStore } from "${ROOT}/src/store/open-store.ts";
    const store = await openStore(${JSON.stringify(location)}, { host: "no" });
    const { signal } = new AbortController();
    console.log(await store.watch("server/leader", undefined, signal));
    await store.close(signal);`;
  const env = { http_proxy: proxy, HTTP_PROXY: proxy, ALL_PROXY: proxy };
  expect(await start([process.execPath, "-e", script], { env }).done).toMatchObject({ status: 0, stdout: "job\n" });
});
