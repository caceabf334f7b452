import { describe, expect, test } from "bun:test";
import { muster, start } from "../support/muster.ts";
import { BATCH, OPEN_MPI, PS_HETER, PS_SERVER, PS_WORKER, STEP, TORCHRUN, vars } from "./support.ts";

const out = async (args, env, stdin) => (await muster(args, { env, stdin })).stdout;
const COORDINATOR = { ...PS_WORKER, TRAINING_ROLE: "COORDINATOR" };

describe("role", () => {
  test("the table gives each value's origin", async () => {
    const table = await out(["role"], STEP);
    expect(table).toMatch(/^rank +4 +SLURM_PROCID$/m);
    expect(table).toMatch(/^hosts +n2,n3,n4 +SLURM_STEP_NODELIST$/m);
  });

  test("a key prints one value, however it is spelled", async () => {
    for (const key of ["nodeRank", "node-rank", "NODE_RANK"]) expect(await out(["role", key], STEP)).toBe("2\n");
    expect(await out(["role", "hosts"], STEP)).toBe("n2,n3,n4\n");
    expect(await out(["role", "hosts", "--json"], STEP)).toBe('["n2","n3","n4"]\n');
  });

  test("--env describes the process and changes no later identity", async () => {
    const script = 'eval "$(muster role --env)"; echo "$MUSTER_ROLE_NODE_NUM"; "$@" muster role rank';
    const step = Object.entries(STEP).map((entry) => entry.join("="));
    expect((await start(["sh", "-c", script, "sh", "env", ...step], { env: BATCH }).done).stdout).toBe("4\n4\n");
  });

  test.each([
    ["all", PS_WORKER, 2, 5],
    ["all", PS_SERVER, 4, 5],
    ["server", PS_SERVER, 1, 2],
    ["node", TORCHRUN, 1, 2],
    ["leaders", STEP, 2, 3],
    ["leaders", BATCH, 0, 1],
    ["node", vars("PADDLE_TRAINER_ENDPOINTS=a:1,a:2 PADDLE_TRAINER_ID=1"), 1, 2],
  ])("--world %s, case %#", async (world, env, rank, size) => {
    expect(JSON.parse(await out(["role", "--json", "--world", world], env))).toMatchObject({ rank, size });
  });
});

test.each([
  ["role rnak", {}, "did you mean rank"],
  ["role constructor", {}, "unknown key"],
  ["role firstHost", OPEN_MPI, "firstHost is unknown"],
  ["role --env --json", {}, "--env"],
  ["role --world everyone", {}, "--world"],
  ["role --world server", PS_WORKER, "world server"],
  ["role --world all", PS_HETER, "world all"],
  ["role --world leaders", TORCHRUN, "world leaders"],
  ["role --world leaders", OPEN_MPI, "nodeRank"],
  ["role --world node --rank 0 --size 2", {}, "localRank"],
  ["shard a -", {}, "not both"],
  ["shard a", COORDINATOR, "coordinator"],
  ["shard a", { ...PS_HETER, PADDLE_TRAINERS_NUM: "1" }, "no share"],
  ["shard a", { PADDLE_TRAINERS_NUM: "2" }, "PADDLE_TRAINER_ENDPOINTS"],
  ["shard a --mode collective", { PADDLE_TRAINERS_NUM: "2" }, "PADDLE_TRAINER_ENDPOINTS"],
  ["shard a --mode ps", { PADDLE_TRAINER_ENDPOINTS: "a:1,b:1" }, "PADDLE_PSERVERS_IP_PORT_LIST"],
  ["shard a", { ...BATCH, SLURM_ARRAY_TASK_ID: "0" }, "--source slurm-array"],
])("%s is a usage error, case %#", async (line, env, cause) => {
  const run = await muster(line.split(" "), { env });
  expect(run).toMatchObject({ status: 2, stdout: "", stderr: expect.stringContaining(cause) });
});

describe("shard", () => {
  const shares = (items) =>
    Promise.all([0, 1, 2].map((rank) => out(["shard", "--rank", `${rank}`, "--size", "3", ...items])));

  test("cuts consecutive runs, the longer first", async () => {
    expect(await shares([..."gfedcba"])).toEqual(["g\nf\ne\n", "d\nc\n", "b\na\n"]);
    expect(await shares(["é", "b"])).toEqual(["é\n", "b\n", ""]);
    expect(await shares(["--json", "é"])).toEqual(['["é"]\n', "[]\n", "[]\n"]);
  });

  test("counts within the role, or the world", async () => {
    expect(await out(["shard", ..."abcde"], PS_SERVER)).toBe("d\ne\n");
    expect(await out(["shard", "--world", "all", ..."abcde"], PS_SERVER)).toBe("e\n");
    expect(await out(["shard", ..."abcde"], PS_HETER)).toBe("c\nd\n");
  });

  test("reads lines as editors write them", async () => {
    expect(await out(["shard", "-"], {}, "\uFEFFa\r\n\r\n \t\n b c \n\nd\r")).toBe("a\n b c \nd\n");
  });

  test("passes bytes that are not UTF-8", async () => {
    const stdin = Buffer.from([0xff, 0x61, 0x0a, 0xa0, 0x0a]);
    expect((await muster(["shard", "-"], { stdin })).bytes).toEqual(stdin);
    expect(await out(["shard", "-", "--json"], {}, stdin)).toBe('[{"base64":"/2E="},{"base64":"oA=="}]\n');
    const script = String.raw`muster shard "$(printf '\377a')" --world all b "$(printf '\376a')"`;
    expect((await start(["sh", "-c", script]).done).bytes.toString("latin1")).toBe("\xffa\nb\n\xfea\n");
  });

  test("in a batch script runs alone and mentions srun", async () => {
    const run = await muster(["shard", "a", "b"], { env: BATCH });
    expect(run).toMatchObject({ status: 0, stdout: "a\nb\n", stderr: expect.stringContaining("srun") });
    expect((await muster(["shard", "a"], { env: { ...BATCH, SLURM_NTASKS: "1" } })).stderr).toBe("");
  });

  test("runs alone when told to, whatever the environment hints", async () => {
    const env = { ...BATCH, SLURM_ARRAY_TASK_ID: "0", PADDLE_TRAINERS_NUM: "2" };
    expect(await out(["shard", "--source", "single", "a"], env)).toBe("a\n");
  });
});
