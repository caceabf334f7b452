/** What other people's tools make of the agent. */
import { expect, test } from "bun:test";
import { jsonSchema } from "@json-schema-tools/meta-schema";
import { openrpcDocument } from "@open-rpc/meta-schema";
import Ajv from "ajv";
import { JSONRPCClient } from "json-rpc-2.0";
import { startAgents } from "../support/job.ts";

function openRpcValidator() {
  const ajv = new Ajv({ strict: false, validateSchema: false, validateFormats: false, allErrors: true });
  // The OpenRPC schema refers to this one both with and without the final slash.
  ajv.addSchema(jsonSchema).addSchema({ ...jsonSchema, $id: jsonSchema.$id.replace(/\/$/, "") });
  const validate = ajv.compile(openrpcDocument);
  return (document) => (validate(document) ? [] : validate.errors);
}

test("rpc.discover is valid OpenRPC", async () => {
  await using agents = await startAgents(1);
  const document = await agents[0].call("rpc.discover");
  const problemsOf = openRpcValidator();
  expect(problemsOf(document)).toEqual([]);
  expect(document.methods.map(({ name }) => name)).toContain("reduce_scatter");

  document.methods[0].params[0].schema = { type: "word" };
  expect(problemsOf(document)).not.toEqual([]);
});

function overHttp(path) {
  const client = new JSONRPCClient(async (request) => {
    const response = await fetch("http://localhost/", {
      unix: `${path}.http`,
      method: "POST",
      body: JSON.stringify(request),
    });
    if (response.status === 200) client.receive(await response.json());
  });
  return client;
}

function overLines(agent) {
  const client = new JSONRPCClient(async (request) => {
    client.receive(JSON.parse(await agent.raw(JSON.stringify(request), request.id)));
  });
  return client;
}

test("the json-rpc-2.0 package calls both sockets", async () => {
  await using agents = await startAgents(2);
  const clients = [overHttp(agents[0].path), overLines(agents[1])];
  const sums = clients.map((client, rank) => client.request("allreduce", { value: { seen: [rank, 0.25] } }));
  expect(await Promise.all(sums)).toEqual(Array(2).fill({ seen: [1, 0.5] }));

  for (const client of clients) {
    expect(await client.request("role")).toMatchObject({ size: 2 });
    await expect(client.request("allreduse")).rejects.toMatchObject({ code: -32601 });
    const refusal = { code: -32602, data: { kind: "usage" } };
    await expect(client.request("allreduce", { value: 1, op: "median" })).rejects.toMatchObject(refusal);
  }

  clients[0].notify("send", { to: 1, value: "unasked" });
  expect(await clients[1].request("recv", { from: 0 })).toBe("unasked");

  const batch = ["a", "b"].map((item, id) => ({ jsonrpc: "2.0", id, method: "shard", params: { items: [item, "z"] } }));
  expect((await clients[0].requestAdvanced(batch)).map(({ result }) => result)).toEqual([["a"], ["b"]]);
});
