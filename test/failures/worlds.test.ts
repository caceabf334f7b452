/** Which ranks each world waits for. */
import { describe, expect, test } from "bun:test";
import { freePorts } from "../support/ports.ts";
import { expectExits, outputs, results, Scripts } from "./support.ts";

/** A parameter-server job on loopback, under Paddle's HTTP setting. */
function paddleJob(servers, workers, more = {}) {
  const [store, ...ports] = freePorts(1 + servers + workers);
  const list = (some) => some.map((port) => `127.0.0.1:${port}`).join();
  const job = new Scripts(0, {
    PADDLE_PSERVERS_IP_PORT_LIST: list(ports.slice(0, servers)),
    ...(workers > 0 && { PADDLE_TRAINER_ENDPOINTS: list(ports.slice(servers)) }),
    PADDLE_TRAINERS_NUM: `${workers}`,
    POD_IP: "127.0.0.1",
    PADDLE_WITH_GLOO: "2",
    PADDLE_GLOO_RENDEZVOUS: "3",
    PADDLE_GLOO_HTTP_ENDPOINT: list([store]),
    ...more,
  });
  return Object.assign(job, {
    store,
    server: (index, text) => job.startWith({ TRAINING_ROLE: "PSERVER", PADDLE_PORT: `${ports[index]}` }, text),
    worker: (index, text) =>
      job.startWith(
        { TRAINING_ROLE: "TRAINER", PADDLE_TRAINER_ID: `${index}`, PADDLE_PORT: `${ports[servers + index]}` },
        text,
      ),
  });
}

const OWN_THEN_ALL = "echo $(muster allreduce 1) $(muster allreduce 1 --world all)";
const ALL_THEN_OWN = "echo $(muster allreduce 1 --world all) $(muster allreduce 1)";

describe.concurrent("under Paddle's HTTP setting", () => {
  test.each([
    [2, 3, OWN_THEN_ALL, "2 5", "3 5"],
    [2, 2, ALL_THEN_OWN, "4 2", "4 2"],
    [1, 1, OWN_THEN_ALL, "1 2", "1 2"],
    [2, 0, OWN_THEN_ALL, "2 2", ""],
    [1, 0, OWN_THEN_ALL, "1 1", ""],
  ])("%d servers and %d workers form their own worlds and all", async (servers, workers, text, ofServer, ofWorker) => {
    using job = paddleJob(servers, workers);
    const started = [
      ...Array.from({ length: workers }, (_, index) => job.worker(index, text)),
      ...Array.from({ length: servers }, (_, index) => job.server(index, text)),
    ];
    expect(await outputs(started)).toEqual([...Array(workers).fill(ofWorker), ...Array(servers).fill(ofServer)]);
  });

  test.each([1, 2])(
    "server 0 keeps the store until %d late workers have formed, then frees its port",
    async (count) => {
      using job = paddleJob(1, count);
      const server = job.server(
        0,
        "muster barrier & until muster status --json | grep -q forming; do sleep 0.05; done; mark waiting; wait $!; mark through; await end",
      );
      await job.await("waiting");
      const workers = Array.from({ length: count }, (_, index) => job.worker(index, "muster allreduce 1"));
      expect(await outputs(workers)).toEqual(workers.map(() => `${count}`));
      await job.await("through");
      Bun.listen({ hostname: "127.0.0.1", port: job.store, socket: { data() {} } }).stop();
      job.mark("end");
      await outputs([server]);
    },
  );

  test("server 0's timeout says that it waits for the workers", async () => {
    using job = paddleJob(1, 2);
    await expectExits([job.server(0, "muster barrier --timeout 2")], 3, "workers");
  });

  test("the workers do not wait for server 1", async () => {
    using job = paddleJob(2, 2);
    const server = job.server(0, "muster barrier & await end");
    expect(await outputs([0, 1].map((index) => job.worker(index, "muster allreduce 1")))).toEqual(["2", "2"]);
    job.mark("end");
    await results([server]);
  });

  test("a process gets an error from a world that it does not belong to", async () => {
    using job = paddleJob(1, 1);
    await expectExits([job.server(0, "muster barrier --world worker")], 2, "worker");
    await expectExits([job.worker(0, "muster barrier --world server")], 2, "server");
  });
});

test.concurrent("with Paddle's Gloo off, the workers form without any server", async () => {
  using job = paddleJob(1, 2, { PADDLE_WITH_GLOO: "0" });
  expect(await outputs([0, 1].map((index) => job.worker(index, "muster allreduce 1")))).toEqual(["2", "2"]);
});

test.concurrent("on one host, node has every rank, and leaders only the first", async () => {
  using job = new Scripts(3);
  const text =
    "muster allgather --world node $MUSTER_RANK | xargs; muster allreduce --world leaders 1 2>&- || echo refused $?; muster barrier";
  expect(await outputs(job.startAll(text))).toEqual(["0 1 2\n1", "0 1 2\nrefused 2", "0 1 2\nrefused 2"]);
});

test.concurrent("a process with no identity is alone in each of its worlds", async () => {
  using job = new Scripts(1);
  const text = "for world in worker all node leaders; do muster allreduce 7 --world $world; done | xargs";
  expect(await outputs([job.startWith({}, text)])).toEqual(["7 7 7 7"]);
});
