import { afterAll, describe, expect, test } from "bun:test";
import { statSync } from "node:fs";
import { LIMITS } from "../../src/util/limits.ts";
import { expectUsage, failure } from "../collectives/support.ts";
import { connect, startAgents } from "../support/job.ts";
import { exchange, post, request, SOCKETS } from "./support.ts";

const pair = await startAgents(2);
afterAll(() => pair[Symbol.asyncDispose]());
const { path } = pair[0];

const result = (id, text) => `{"jsonrpc":"2.0","id":${id},"result":${text}}`;
const lines = (text) =>
  text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));

describe.each(Object.keys(SOCKETS))("on the %s socket", (name) => {
  const ask = (message, rank = 0) => SOCKETS[name](pair[rank].path, message);

  test.each([
    [
      "allreduce",
      '{"value":{"loss":0.5,"seen":[3,4]}}',
      '{"value":{"seen":[4,5],"loss":0.75}}',
      '{"loss":1.25,"seen":[7,9]}',
    ],
    [
      "allreduce",
      '{"value":[9007199254740993,1.0,1e3,-0.0]}',
      '{"value":[2,1,1,-0.0]}',
      "[9007199254740995,2.0,1001.0,-0.0]",
    ],
    [
      "allreduce",
      '{"value":18446744073709551615,"dtype":"UINT64"}',
      '{"value":0,"dtype":"uint64"}',
      "18446744073709551615",
    ],
    ["allreduce", '{"value":[NaN,-Infinity,"Infinity"]}', '{"value":[1,1,Infinity]}', '["NaN","-Infinity","Infinity"]'],
    [
      "allreduce",
      '{"value":[true,1],"op":"all"}',
      '{"value":[false,2],"op":"all","dtype":null,"timeout":"5m"}',
      "[false,1]",
    ],
    ["allreduce", '{"value":[]}', '{"value":[]}', "[]"],
    ["reduce", '{"value":1,"root":1}', '{"value":1,"root":1.0}', "null"],
    ["reduce_scatter", '{"value":[1,2,3]}', '{"value":[1,2,3]}', "[2,4]"],
    [
      "allgather",
      '{"value":[1.0,9007199254740993,"NaN é"]}',
      '{"value":null}',
      '[[1.0,9007199254740993,"NaN é"],null]',
    ],
    ["gather", '{"value":"\\ud800"}', '{"value":{"base64":"/w=="}}', '["\\ud800",{"base64":"/w=="}]'],
    ["broadcast", '{"root":1}', '{"root":1,"value":"\\ufeff\\u0000"}', '"\uFEFF\\u0000"'],
    ["shard", '{"items":[1.0,"b",{}]}', '{"items":[]}', '[1.0,"b"]'],
    ["barrier", "[]", "null", "null"],
  ])("%s of %s and %s", async (method, first, second, expected) => {
    const [reply] = await Promise.all([ask(request(1, method, first)), ask(request(1, method, second), 1)]);
    expect(reply).toBe(`${result(1, expected)}\n`);
  });

  test.each(['"a"', "null", "0", "1.50", "18446744073709551615"])("the id %s comes back as it was", async (id) => {
    expect(await ask(`\uFEFF ${request(id, "address")}\r`)).toBe(`${result(id, '"127.0.0.1"')}\n`);
  });

  test.each(
    [
      ['{"id":1,', null, -32700, "not JSON"],
      [Buffer.from('"\xff"', "latin1"), null, -32700, "not UTF-8"],
      ["7", null, -32600, "a request is a JSON object"],
      ["[]", null, -32600, "a batch holds"],
      ['{"id":1,"method":"role"}', 1, -32600, '"jsonrpc": "2.0"'],
      ['{"jsonrpc":"2.0","method":1}', null, -32600, "a method, as a string"],
      [request("{}", "role"), null, -32600, "id is a string"],
      [request(1, "reduce-scatter"), 1, -32601, "did you mean reduce_scatter?"],
      [request(1, "constructor"), 1, -32601, "rpc.discover lists them"],
      [request(1, "once"), 1, -32601, "unknown method"],
      [request(1, "allreduce", "[1]"), 1, -32602, "named parameters"],
      [request(1, "rpc.discover", '{"a":1}'), 1, -32602, 'no parameter "a"'],
      [request(1, "allgather", `{"value":${"[".repeat(1e6)}`), null, -32600, "nested more than 128 deep"],
      [
        request(1, "allreduce", `{"value":[${"1,".repeat(LIMITS.inlineValues)}1]}`),
        null,
        -32600,
        "pass large data in a file",
      ],
    ].map(([message, ...rest]) => [rest[2], message, ...rest]),
  )("an error says %s", async (_, message, id, code, words) => {
    const error = { code, message: expect.stringContaining(words), data: { kind: "usage", ranks: [] } };
    expect(JSON.parse(await ask(message))).toEqual({ jsonrpc: "2.0", id, error });
  });

  test("nesting up to the limit is served", async () => {
    const value = `${"[".repeat(LIMITS.jsonDepth - 2)}1${"]".repeat(LIMITS.jsonDepth - 2)}`;
    const replies = await Promise.all(pair.map(({ rank }) => ask(request(1, "allreduce", `{"value":${value}}`), rank)));
    expect(replies[0]).toBe(`${result(1, value.replace("1", "2"))}\n`);
  });

  test("a batch runs in order, and answers all but its notifications", async () => {
    const batch = (rank) => [
      request(1, "allreduce", '{"value":1}'),
      request(undefined, "send", `{"to":${1 - rank},"value":"a"}`),
      request(undefined, "send", `{"to":${1 - rank},"value":"b"}`),
      request(2, "recv", `{"from":${1 - rank}}`),
      request(3, "recv", `{"from":${1 - rank}}`),
      "1",
      request(4, "broadcast", `{"value":${rank}}`),
    ];
    for (const reply of await Promise.all(pair.map(({ rank }) => ask(`[${batch(rank)}]`, rank)))) {
      const outcomes = JSON.parse(reply).map(({ id, result, error }) => [id, result ?? error.code]);
      expect(outcomes).toEqual([
        [1, 2],
        [2, "a"],
        [3, "b"],
        [null, -32600],
        [4, 0],
      ]);
    }
  });

  test("a collective or recv without an id is not run, and no notification is answered", async () => {
    await pair[1].call("send", { to: 0, value: "kept" });
    const notifications = [["allreduce", '{"value":100}'], ["recv", '{"from":1}'], ["nothing"], ["role", '{"x":1}']];
    for (const each of notifications) expect(await ask(request(undefined, ...each))).toBe("");
    expect(await ask(`[${request(undefined, "barrier")}]`)).toBe("");
    expect(await pair.all("allreduce", { value: 1 })).toEqual([2, 2]);
    expect(await pair[0].call("recv", { from: 1 })).toBe("kept");
  });
});

test("only their user can reach the sockets", () => {
  expect([path, `${path}.http`].map((each) => statSync(each).mode & 0o777)).toEqual([0o600, 0o600]);
});

test("a bad parameter is named with what it held, and fails only its call", async () => {
  const cases = [
    ["allreduce", { valeu: 1 }, 'allreduce has no parameter "valeu"; did you mean value?'],
    ["barrier", { root: 0 }, "it takes name, world, timeout"],
    ["allreduce", {}, "allreduce needs a value or a file"],
    ["allreduce", { value: "1" }, 'value is "1"; expected a number'],
    ["allreduce", { value: { a: [null] } }, 'value["a"][0] is null'],
    ["allreduce", { value: 1, op: "add" }, 'op is "add"; expected one of sum'],
    ["broadcast", { root: 2 }, "root is 2; expected a rank of the world worker, from 0 to 1"],
    ["broadcast", { root: "0" }, 'root is "0"; expected an integer'],
    ["broadcast", { root: { rawJSON: "0" } }, "expected an integer"],
    ["broadcast", { value: { base64: "%" } }, "not base64"],
    ["barrier", { timeout: -1 }, "timeout is -1; expected seconds"],
    ["barrier", { timeout: "soon" }, 'timeout is "soon"; expected seconds'],
    ["barrier", { world: "galaxy" }, 'world is "galaxy"'],
    ["send", { value: 1 }, "send needs the parameter to"],
    ["send", { to: 1, value: 1, tag: 2 ** 32 }, "from 0 to 4294967295"],
    ["scatter", { items: [1] }, "was given 1 value; expected 2"],
    ["alltoall", { value: 1 }, "value is no array"],
  ];
  for (const [method, params, words] of cases) await expectUsage(pair[0].call(method, params), words);
  expect(await pair.all("barrier")).toEqual([null, null]);
});

test("collectives run in the order received, and hold up neither messages nor another world", async () => {
  const numbers = [...Array(200).keys()];
  const sums = (agent) => Promise.all(numbers.map((value) => agent.call("allreduce", { value })));
  const waiting = sums(pair[0]);
  expect(await pair[0].call("status")).toBeObject();
  expect(await pair[0].call("role")).toMatchObject({ rank: 0, size: 2 });
  expect(await pair.all("allreduce", { world: "node", value: 4 })).toEqual([8, 8]);
  await pair.all("send", (rank) => ({ to: 1 - rank, value: rank }));
  expect(await pair.all("recv", (rank) => ({ from: 1 - rank }))).toEqual([1, 0]);
  expect(Bun.peek.status(waiting)).toBe("pending");
  expect(await Promise.all([waiting, sums(pair[1])])).toEqual(pair.map(() => numbers.map((value) => 2 * value)));
});

test("a client that half-closes still gets every reply, however late or long", async () => {
  const value = "x".repeat(5_000_000);
  const text = `\n${request(1, "broadcast", '{"root":1}')}\r\n\r\n${request(2, "send", '{"to":1,"value":0}')}`;
  const replies = exchange(path, text);
  // The send has no line end, so it runs only once the agent has seen the half-close.
  await pair[1].call("recv", { from: 0 });
  await pair[1].call("broadcast", { root: 1, value });
  const byId = lines(await replies).toSorted((a, b) => a.id - b.id);
  expect(byId.map((reply) => reply.result?.length)).toEqual([value.length, undefined]);
});

test("more calls than may be in flight wait their turn", async () => {
  const count = LIMITS.rpcCallsInFlight + 500;
  const text = Array.from({ length: count }, (_, id) => request(id, "allreduce", `{"value":${id}}`)).join("\n");
  for (const replies of await Promise.all(pair.map((agent) => exchange(agent.path, text)))) {
    expect(lines(replies).filter((reply) => reply.result === 2 * reply.id)).toHaveLength(count);
  }
});

test("a line past the limit is refused before its end, and the next is served", async () => {
  const tooLong = Buffer.alloc(LIMITS.rpcLineBytes + 1, "x");
  const message = expect.stringContaining(`${LIMITS.rpcLineBytes} bytes`);
  const replies = lines(await exchange(path, Buffer.concat([tooLong, Buffer.from(`x\n${request(1, "port")}`)])));
  expect(replies).toMatchObject([
    { id: null, error: { code: -32600, message } },
    { id: 1, result: expect.any(Number) },
  ]);
  const response = await post(path, tooLong);
  expect([response.status, await response.json()]).toMatchObject([413, { error: { code: -32600, message } }]);
});

test("HTTP serves only POST /, and on the wrong socket says where", async () => {
  expect((await post(path, undefined, { method: "GET" })).status).toBe(405);
  expect((await fetch("http://localhost/x", { unix: `${path}.http`, method: "POST" })).status).toBe(404);
  expect((await post(path, request(undefined, "port"))).status).toBe(204);
  expect((await post(path, request(1, "port"))).headers.get("Content-Type")).toBe("application/json");
  const astray = await post(path, request(1, "barrier"), { unix: path, keepalive: false });
  expect([astray.status, await astray.text()]).toEqual([400, expect.stringContaining(`${path}.http`)]);
  expect(await pair.all("allreduce", { value: 1 })).toEqual([2, 2]);
});

test("rpc.discover lists exactly the methods that answer, with their parameters", async () => {
  const { openrpc, methods } = await pair[0].call("rpc.discover");
  expect(openrpc).toMatch(/^1\.\d+\.\d+$/);
  expect(methods.map(({ name }) => name)).toEqual(expect.arrayContaining(["role", "reduce_scatter", "sendrecv"]));
  for (const { name, params } of methods) {
    const { message } = await failure(pair[0].call(name, { unheardOf: 1 }));
    expect(message.split("it takes ")[1].split(", ").sort()).toEqual(params.map((each) => each.name).sort());
  }
});

test.each(["lines", "http"])("a caller that leaves its collective on the %s socket fails the world", async (name) => {
  await using agents = await startAgents(2);
  const batch = `[${request(1, "barrier")},${request(2, "send", '{"to":1,"value":0}')}]`;
  const caller = new AbortController();
  if (name === "http") post(agents[0].path, batch, { signal: caller.signal }).catch(() => {});
  else {
    const { raw, close } = await connect(agents[0].path);
    raw(batch).catch(() => {});
    caller.signal.onabort = close;
  }
  await agents[1].call("recv", { from: 0 });
  caller.abort();
  expect(await failure(agents[1].call("recv", { from: 0 }))).toMatchObject({ code: 1004, data: { ranks: [0] } });
});

test("so does one that leaves while the agent has paused its reading", async () => {
  await using agents = await startAgents(2);
  const { raw, close } = await connect(agents[0].path);
  const barriers = Array.from({ length: LIMITS.rpcCallsInFlight - 1 }, (_, id) => request(id, "barrier"));
  const last = [request(-1, "send", '{"to":1,"value":0}'), request(-2, "barrier")];
  raw([...barriers, ...last].join("\n")).catch(() => {});
  await agents[1].call("recv", { from: 0 });
  close();
  expect(await failure(agents[1].call("recv", { from: 0 }))).toMatchObject({ code: 1004, data: { ranks: [0] } });
});
