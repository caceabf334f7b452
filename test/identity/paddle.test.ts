import { describe, expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import cases from "../conformance/roles.json";
import { muster, scratch } from "../support/muster.ts";
import { PS_HETER, PS_SERVER, PS_WORKER, refusal, report, vars } from "./support.ts";

describe("conformance", () => {
  for (const { name, mode, env, expect: expected, error } of cases) {
    test.concurrent(name, async () => {
      const run = await muster(["role", "--json", "--mode", mode], { env });
      if (error) {
        const message = refusal(() => report(env, { mode }));
        expect(message).toContain(error.names);
        expect(run).toMatchObject({ status: 2, stdout: "", stderr: `muster: ${message}\n` });
      } else {
        expect(report(env, { mode })).toMatchObject(expected);
        expect(JSON.parse(run.stdout)).toMatchObject(expected);
      }
    });
  }
});

test("a server list means ps mode, and a trainer list alone collective", () => {
  expect(report(PS_SERVER)).toMatchObject({ source: "paddle", role: "server", rank: 1, size: 2 });
  const collective = { ...PS_WORKER, PADDLE_PSERVERS_IP_PORT_LIST: " " };
  expect(report(collective)).toMatchObject({ source: "paddle", rank: 2, size: 3, serverNum: 0, hosts: ["w0", "w1"] });
  expect(report(vars("PADDLE_TRAINER_ID=3 PADDLE_TRAINER_ENDPOINTS=,")).source).toBe("single");
});

test("a heter worker's rank is its index less the workers", () => {
  expect(report(PS_HETER)).toMatchObject({ index: 4, rank: 1, size: 2 });
  expect(report(PS_HETER, { rank: "0" })).toMatchObject({ index: 3, rank: 0 });
});

test("bracketed IPv6 hosts stay apart", () => {
  expect(report(vars("PADDLE_TRAINER_ENDPOINTS=[fd00::1]:1,[fd00::2]:1,[fd00::1]:2")).nodeNum).toBe(2);
});

describe("the backup file", () => {
  const backup = (text) => {
    const path = join(scratch(), "backup.json");
    writeFileSync(path, text);
    return { PADDLE_BACKUP_ENV_PATH: path };
  };

  test("supplies the trainer list and nothing else", () => {
    const env = backup('{"PADDLE_TRAINER_ENDPOINTS":"a:1,b:1","PADDLE_TRAINER_ID":"1"}');
    expect(report(env)).toMatchObject({ source: "paddle", rank: 0, workerEndpoints: ["a:1", "b:1"] });
    expect(report({ ...PS_SERVER, ...env, PADDLE_TRAINER_ENDPOINTS: "" }).workerEndpoints).toEqual(["a:1", "b:1"]);
  });

  test("without the key leaves the list unset", () => {
    expect(report(backup("{}")).source).toBe("single");
  });

  test.each(['{"KEY":hunter2', "[]", '{"PADDLE_TRAINER_ENDPOINTS":3}'])("%s is refused, and not quoted", (text) => {
    const message = refusal(() => report(backup(text)));
    expect(message).toContain("PADDLE_BACKUP_ENV_PATH");
    expect(message).not.toContain("hunter2");
  });
});

describe("user-defined roles", () => {
  const example = { "server-endpoints": "127.0.0.1:36001,127.0.0.1:36001", "worker-num": "2", "current-id": "0" };
  const shared = { source: "user", index: 0, workerNum: 2, serverNum: 2, nodeNum: 0, distributed: true };

  test("Paddle's two examples", () => {
    const server = report({}, { ...example, role: "2" });
    expect(server).toMatchObject({ ...shared, role: "server", endpoint: "127.0.0.1:36001", isFirstWorker: false });
    const worker = report({}, { ...example, role: "Worker" });
    expect(worker).toMatchObject({ ...shared, role: "worker", isFirstWorker: true });
    expect(worker).not.toHaveProperty("endpoint");
  });

  test("a collective process is a worker, and no variable is read", () => {
    const env = { ...PS_SERVER, ...vars("MUSTER_RANK=0 MUSTER_SOURCE=slurm PADDLE_WITH_GLOO=x") };
    const found = report(env, { "worker-endpoints": "a:1,b:1", "current-id": "1", "worker-num": "0" });
    expect(found).toMatchObject({ source: "user", role: "worker", rank: 1, size: 2, endpoint: "b:1", nodeNum: 2 });
  });

  test("heter workers and coordinators", () => {
    expect(report({}, { ...example, role: "3", "current-id": "3" })).toMatchObject({ role: "heter_worker", rank: 1 });
    expect(report({}, { ...example, role: "5" })).toMatchObject({ role: "coordinator", isFirstWorker: false });
  });

  test.each([
    [{ ...example, role: "server", "current-id": "2" }, "--current-id"],
    [{ ...example, role: "worker", "current-id": "2" }, "--current-id"],
    [{ ...example, role: "worker", "worker-num": "0" }, "--worker-num"],
    [{ ...example, role: "4" }, "--role"],
    [example, "--role"],
    [{ role: "server", "current-id": "0", "worker-num": "1" }, "--server-endpoints"],
    [{ "worker-endpoints": "a:1" }, "--current-id"],
    [{ "worker-endpoints": "a:1", "current-id": "0", source: "slurm" }, "--source"],
  ])("%j names %s", (flags, name) => {
    expect(refusal(() => report({}, flags))).toContain(name);
  });
});
