import { afterEach } from "bun:test";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { openStore } from "../../src/store/open-store.ts";
import { cleanEnv, MUSTER, scratch } from "../support/muster.ts";
import { freePorts } from "../support/ports.ts";

export const NEVER = new AbortController().signal;
const cleanUps = [];

/** Each test file calls this once. */
export function cleanUpAfterEach() {
  afterEach(async () => {
    for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
  });
}

export function stopLater(server) {
  cleanUps.push(() => server.stop(true));
  return server;
}

export async function open(location, options = {}) {
  const store = await openStore(location, { token: undefined, host: "no", ...options });
  cleanUps.push(() => store.close(AbortSignal.abort()));
  return store;
}

export function fileLocation(more = {}) {
  return { kind: "file", job: "job", origin: "the test", directory: scratch(), local: false, ...more };
}

export function httpLocation(more = {}) {
  const ports = more.ports ?? freePorts(1);
  const configured = ports.length === 1;
  return { kind: "http", job: "job", origin: "the test", host: "127.0.0.1", ports, configured, paddle: false, ...more };
}

export function hdfsLocation(more = {}) {
  const hadoop = join(scratch(), "hadoop");
  symlinkSync(join(import.meta.dir, "hadoop-stand-in"), hadoop);
  return { kind: "hdfs", job: "job", origin: "the test", path: "hdfs:///meeting place", hadoop, ...more };
}

/** Runs `muster store`, and resolves once it has printed its line. */
export async function startStore(args = ["127.0.0.1:0"], env = {}, wrapper = []) {
  const child = Bun.spawn([...wrapper, MUSTER, "store", ...args], { env: cleanEnv(env), stdout: "pipe" });
  const stop = () => {
    child.kill();
    return child.exited;
  };
  cleanUps.push(stop);
  const line = Buffer.from((await child.stdout.getReader().read()).value).toString();
  return { child, line, port: Number(/:(\d+)\D*$/.exec(line)[1]), stop };
}

/** A listener on loopback that does `onData` with whatever it is sent. */
export function listener(port, onData = () => {}) {
  return stopLater(Bun.listen({ hostname: "127.0.0.1", port, socket: { data: onData } }));
}

/** Sends bytes as they are, and resolves with the first that come back. */
export async function raw(port, request) {
  const { promise, resolve } = Promise.withResolvers();
  const socket = await Bun.connect({
    hostname: "127.0.0.1",
    port,
    socket: { data: (_, chunk) => resolve(chunk.toString()), close: () => resolve("") },
  });
  socket.write(request);
  return promise.finally(() => socket.terminate());
}

/** Whether a promise is still unsettled after a pause in which it would have settled. */
export function staysPending(promise) {
  const settled = () => false;
  return Promise.race([promise.then(settled, settled), Bun.sleep(250).then(() => true)]);
}

export function failureOf(promise) {
  return promise.then(
    () => undefined,
    (error) => error,
  );
}
