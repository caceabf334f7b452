import { expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { readToken } from "../../src/store/token.ts";
import { scratch } from "../support/muster.ts";
import { freePorts } from "../support/ports.ts";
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
  stopLater,
} from "./support.ts";

cleanUpAfterEach();

function file(contents) {
  const path = join(scratch(), "token");
  writeFileSync(path, contents);
  return path;
}

test("the token comes from a variable or a file, without its line end", () => {
  expect(readToken({ MUSTER_TOKEN: "", MUSTER_TOKEN_FILE: "" })).toBeUndefined();
  expect(readToken({ MUSTER_TOKEN: "a b\r" })).toBe("a b");
  for (const contents of ["a b", "a b\n", "\uFEFFa b\r\n"]) {
    expect(readToken({ MUSTER_TOKEN_FILE: file(contents), MUSTER_TOKEN: "a b" })).toBe("a b");
  }
  expect(readToken({ MUSTER_TOKEN_FILE: file(Buffer.from([0xff, 0x0a])) })).toBe("ff0a");
});

test("a token file that will not do is named", () => {
  expect(() => readToken({ MUSTER_TOKEN_FILE: join(scratch(), "none") })).toThrow(/MUSTER_TOKEN_FILE.*no such file/);
  expect(() => readToken({ MUSTER_TOKEN_FILE: scratch() })).toThrow(/MUSTER_TOKEN_FILE.*directory/);
  expect(() => readToken({ MUSTER_TOKEN_FILE: file("\n") })).toThrow("empty");
  expect(() => readToken({ MUSTER_TOKEN_FILE: "/dev/zero" })).toThrow("at most");
  expect(() => readToken({ MUSTER_TOKEN_FILE: file("one"), MUSTER_TOKEN: "two" })).toThrow("different secrets");
});

const NAMES_THE_TOKEN = { kind: "usage", message: expect.stringContaining("MUSTER_TOKEN") };

test.each([
  ["right", "wrong"],
  ["right", undefined],
  [undefined, "right"],
])("a host with the token %p refuses a rank with %p", async (hostToken, token) => {
  const location = httpLocation({ ports: freePorts(2) });
  const host = await open(location, { host: "yes", token: hostToken });
  await host.put("w/leader", "secret", NEVER);
  const rank = await open(location, { token });
  expect(await failureOf(rank.watch("w/leader", undefined, NEVER))).toMatchObject(NAMES_THE_TOKEN);
  expect(await failureOf(rank.put("w/leader", "changed", NEVER))).toMatchObject(NAMES_THE_TOKEN);
  expect(await rank.list("w")).toEqual([]);
  await rank.remove("w/leader");
  expect(await host.list("w")).toEqual(["secret"]);
});

test("a rank with a token puts nothing in Paddle's store", async () => {
  const paddle = stopLater(paddleStandIn());
  const rank = await open(httpLocation({ ports: [paddle.port] }), { token: "right" });
  expect(await failureOf(rank.put("w/leader", "secret", NEVER))).toMatchObject(NAMES_THE_TOKEN);
  expect(paddle.requests.filter(({ method }) => method === "PUT")).toEqual([]);
});

/** A rank whose requests pass through `relay`, on their way to a store with the same token. */
async function relayed(relay) {
  const token = "correct horse";
  const { port } = await startStore(undefined, { MUSTER_TOKEN: token });
  const front = listener(0, async (socket, chunk) => socket.write(await relay(chunk.toString(), port)));
  return { port, rank: await open(httpLocation({ ports: [front.port] }), { token }) };
}

test("recorded traffic holds no token and cannot be used again", async () => {
  const recorded = [];
  const { port, rank } = await relayed(async (request, port) => {
    recorded.push({ request, answer: await raw(port, request) });
    return recorded.at(-1).answer;
  });
  await rank.put("w/leader", "old", NEVER);
  await rank.put("w/leader", "new", NEVER);
  expect(await rank.watch("w/leader", undefined, NEVER)).toBe("new");
  expect(JSON.stringify(recorded)).not.toContain("horse");
  expect(recorded).toHaveLength(4);
  for (const { request } of recorded) expect(await raw(port, request)).toStartWith("HTTP/1.1 401");
  for (const method of ["GET", "PUT", "DELETE"]) {
    expect(await raw(port, `${method} /j_worker/0 HTTP/1.0\r\nContent-Length: 0\r\n\r\n`)).toStartWith("HTTP/1.1 401");
  }
  expect(await rank.list("w")).toEqual(["new"]);
});

test("a request or an answer that changed on the way is not accepted", async () => {
  const statuses = [];
  const { rank } = await relayed(async (request, port) => {
    const altered = request.startsWith("PUT") && statuses.length === 0;
    const answer = await raw(port, altered ? request.replace(/true$/, "fake") : request);
    if (request.startsWith("PUT")) statuses.push(answer.split(" ")[1]);
    return answer.replace(/true$/, "fake");
  });
  await rank.put("w/leader", "true", NEVER);
  expect(statuses).toEqual(["400", "200"]);
  expect(await failureOf(rank.watch("w/leader", undefined, NEVER))).toMatchObject(NAMES_THE_TOKEN);
});
