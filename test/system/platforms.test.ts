/** Platforms that cannot run here. Each is played by its documented variables, on test hosts named as it names them. */
import { expect, test } from "bun:test";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT, scratch, until } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";
import { newJob, succeed } from "./support/job.ts";

const THREE = ["alpha", "beta", "gamma"];

function hostFile(names) {
  const path = join(scratch(), "hosts");
  writeFileSync(path, `${names.join("\n")}\n`);
  return path;
}

/** A source, its hosts in rank order, and the variables of rank i. */
const PLATFORMS = [
  [
    "lws",
    ["serve-0", "serve-0-1", "serve-0-2"],
    (i) => ({ LWS_LEADER_ADDRESS: "serve-0", LWS_GROUP_SIZE: 3, LWS_WORKER_INDEX: i }),
  ],
  [
    "pytorchjob",
    ["train-master-0", "train-worker-0", "train-worker-1"],
    (i) => ({
      MASTER_ADDR: "train-master-0",
      MASTER_PORT: 23456,
      RANK: i,
      WORLD_SIZE: 3,
      PET_NODE_RANK: i,
      PET_NNODES: 3,
    }),
  ],
  [
    "sagemaker",
    ["algo-1", "algo-10", "algo-2"],
    (i, hosts) => ({
      SM_HOSTS: JSON.stringify(hosts.map((host) => host.name)),
      SM_CURRENT_HOST: hosts[i].name,
      SM_NETWORK_INTERFACE_NAME: "eth0",
      TRAINING_JOB_NAME: "train",
    }),
  ],
  ...[0, 1].map((main) => [
    "aws-batch",
    THREE,
    (i, hosts) => ({
      AWS_BATCH_JOB_ID: `5f2c#${i}`,
      AWS_BATCH_JOB_ATTEMPT: 1,
      AWS_BATCH_JOB_NUM_NODES: 3,
      AWS_BATCH_JOB_NODE_INDEX: i,
      AWS_BATCH_JOB_MAIN_NODE_INDEX: main,
      ...(i !== main && { AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS: hosts[main].ipv4 }),
    }),
  ]),
  [
    "horovod",
    THREE,
    (i) => ({
      HOROVOD_RANK: i,
      HOROVOD_SIZE: 3,
      HOROVOD_LOCAL_RANK: 0,
      HOROVOD_LOCAL_SIZE: 1,
      HOROVOD_HOSTNAME: THREE[i],
      HOROVOD_GLOO_RENDEZVOUS_ADDR: "alpha",
      HOROVOD_GLOO_RENDEZVOUS_PORT: 40000,
    }),
  ],
  [
    "dmlc",
    THREE,
    (i) => ({
      DMLC_ROLE: "worker",
      DMLC_TASK_ID: i,
      DMLC_NUM_WORKER: 3,
      DMLC_NUM_SERVER: 0,
      DMLC_PS_ROOT_URI: "alpha",
      DMLC_PS_ROOT_PORT: 9091,
    }),
  ],
  ["env", THREE, (i) => ({ RANK: i, WORLD_SIZE: 3, LOCAL_RANK: 0, MASTER_ADDR: "alpha", MASTER_PORT: 29500 })],
  ["pmix", THREE, (i) => ({ PMIX_RANK: i, PMIX_NAMESPACE: "prterun-alpha-71@1", MUSTER_SIZE: 3 })],
  [
    "lsf",
    THREE,
    (i) => ({ LSB_JOBID: 71, LSF_PM_TASKID: i + 1, LSB_DJOB_NUMPROC: 3, LSB_MCPU_HOSTS: "alpha 1 beta 1 gamma 1" }),
  ],
  [
    "lsf",
    THREE,
    (i) => ({
      LSB_JOBID: 72,
      JSM_NAMESPACE_RANK: i,
      JSM_NAMESPACE_SIZE: 3,
      JSM_NAMESPACE_LOCAL_RANK: 0,
      LSB_DJOB_RANKFILE: hostFile(["launch", ...THREE]),
    }),
  ],
  [
    "pbs",
    THREE,
    (i) => ({ PBS_JOBID: "71.server", PBS_VNODENUM: i, PBS_NODENUM: i, PBS_NP: 3, PBS_NODEFILE: hostFile(THREE) }),
  ],
  [
    "pbs",
    THREE,
    (i) => ({ PBS_JOBID: "72.server", PBS_NODENUM: i, PBS_TASKNUM: `0000000${i + 2}`, MUSTER_RANK: i, MUSTER_SIZE: 3 }),
  ],
  [
    "lsf",
    THREE,
    (i) => ({
      LSB_JOBID: 73,
      LSB_MCPU_HOSTS: "launch 1 alpha 1 beta 1 gamma 1",
      LSB_DJOB_RANKFILE: hostFile(["launch", ...THREE]),
      JSM_NAMESPACE_RANK: i,
      JSM_NAMESPACE_SIZE: 3,
      OMPI_COMM_WORLD_RANK: i,
      OMPI_COMM_WORLD_SIZE: 3,
    }),
  ],
  ["flux", THREE, (i) => ({ FLUX_TASK_RANK: i, FLUX_JOB_SIZE: 3, FLUX_TASK_LOCAL_ID: 0, FLUX_JOB_ID: "ƒ3ETxsR9H" })],
  ["pals", THREE, (i) => ({ PALS_RANKID: i, PALS_LOCAL_RANKID: 0, PALS_APID: "5c1e", PMI_RANK: i, PMI_SIZE: 3 })],
  ["mvapich", THREE, (i) => ({ MV2_COMM_WORLD_RANK: i, MV2_COMM_WORLD_SIZE: 3, MPIRUN_ID: 71 })],
  [
    "skypilot",
    THREE,
    (i, hosts) => ({ SKYPILOT_NODE_RANK: i, SKYPILOT_NODE_IPS: hosts.map((host) => host.ipv4).join("\n") }),
  ],
  [
    "google-batch",
    THREE,
    (i) => ({ BATCH_TASK_INDEX: i, BATCH_TASK_COUNT: 3, BATCH_JOB_UID: "j-71", BATCH_HOSTS_FILE: hostFile(THREE) }),
  ],
  ["volcano", THREE, (i) => ({ VC_TASK_INDEX: i, VC_WORKER_HOSTS: THREE.join(), VC_WORKER_NUM: 3 })],
  ["jaxjob", THREE, (i) => ({ PROCESS_ID: i, NUM_PROCESSES: 3, COORDINATOR_ADDRESS: "alpha", COORDINATOR_PORT: 6666 })],
  ["tpu", THREE, (i) => ({ TPU_WORKER_ID: i, TPU_WORKER_HOSTNAMES: THREE.join() })],
];

test.each(PLATFORMS)("%s, from its variables (%#)", async (source, names, variables) => {
  await using network = await createNetwork(names);
  const job = newJob();
  await succeed(...network.hosts.map((host, i) => host.start(job.argv, { env: variables(i, network.hosts) })));
  job.expectRanks(source, names);
});

test("tfjob, from its variables: the chief and workers are one world, and the servers another", async () => {
  const tasks = { chief: ["train-chief-0"], worker: ["train-worker-0", "train-worker-1"], ps: ["train-ps-0"] };
  const cluster = Object.fromEntries(
    Object.entries(tasks).map(([type, names]) => [type, names.map((name) => `${name}:2222`)]),
  );
  await using network = await createNetwork(Object.values(tasks).flat());
  const job = newJob();
  const pods = network.hosts.map((host) => {
    const [, type, index] = host.name.split("-");
    return host.start(job.argv, { env: { TF_CONFIG: JSON.stringify({ cluster, task: { type, index: +index } }) } });
  });
  await succeed(...pods);
  job.expectRanks("tfjob", [...tasks.chief, ...tasks.worker]);
  job.expectRanks("tfjob", tasks.ps, "server");
});

/** The pods of the example manifest. As in a cluster, a pod knows its own names, and others' only by the Service. */
async function examplePods() {
  const [service, { metadata, spec }] = Bun.YAML.parse(
    readFileSync(join(ROOT, "examples/kubernetes/indexed-job.yaml"), "utf8"),
  );
  const [container] = spec.template.spec.containers;
  const names = Array.from({ length: spec.completions }, (_, index) => `${metadata.name}-${index}`);
  const network = await createNetwork(names);
  const record = (pod, subdomain) => [`${pod.name}.${subdomain}.default.svc.cluster.local`, pod.addresses];
  const publish = (pods) => {
    const records = pods.map((pod) => record(pod, service.metadata.name));
    for (const pod of network.hosts) {
      const own = [record(pod, spec.template.spec.subdomain), [pod.name, pod.addresses]];
      pod.setNames(Object.fromEntries([...own, ...records]));
    }
  };
  const env = Object.fromEntries(container.env.map(({ name, value }) => [name, value]));
  const start = (argv) =>
    network.hosts.map((pod, index) =>
      pod.start(argv, { env: { ...env, HOME: pod.directory, HOSTNAME: pod.name, JOB_COMPLETION_INDEX: `${index}` } }),
    );
  publish(network.hosts);
  return { ...network, command: container.command, publish, start };
}

test("the example Indexed Job adds up its ranks", async () => {
  await using pods = await examplePods();
  expect(await succeed(...pods.start(pods.command))).toEqual(["3\n", "3\n", "3\n"]);
});

test("an Indexed Job runs the job script, though the Service's names appear after the pods", async () => {
  await using pods = await examplePods();
  pods.publish([]);
  const job = newJob();
  const finished = succeed(...pods.start(job.argv));
  await Promise.race([finished, until(() => pods.hosts[0].shell("ss -Hlt"))]);
  pods.publish(pods.hosts);
  await finished;
  job.expectRanks("kubernetes", ["sum-0", "sum-1", "sum-2"]);
});

test("muster run in each pod of an Indexed Job makes one job", async () => {
  await using pods = await examplePods();
  const job = newJob();
  await succeed(...pods.start(["muster", "run", "-n", "2", ...job.argv]));
  job.expectRanks("muster", ["sum-0", "sum-0", "sum-1", "sum-1", "sum-2", "sum-2"]);
});
