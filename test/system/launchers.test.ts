/** Gives muster and the real launchers the same command lines and variables, and compares the children. */
import { expect, test } from "bun:test";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT, scratch } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";
import { jobFile, succeed } from "./support/job.ts";
import { generateCases } from "./support/launcher-cases.ts";
import { installed } from "./support/programs.ts";

const REFUSED = /^refused$/;
const IN_BOTH = [["a value that makes no sense", REFUSED, /a b\?/]];

/** Words of the manual, the difference that they account for, and the cases in which they may. */
const DIFFERENCES = {
  torchrun: [
    ["`TORCHELASTIC_RUN_ID` is fresh", /^TORCHELASTIC_RUN_ID$/, /^(?!rdzv_id: )/],
    ["`TORCHELASTIC_USE_AGENT_STORE` is `False`", /^TORCHELASTIC_USE_AGENT_STORE$/],
    ["or a flag or variable that is torchrun's", /^TORCH_NCCL_ASYNC/, /^(max_restarts|log_dir|shutdown_timeout): --/],
    ["the variable of a refused flag", /^(accepted|TORCH_NCCL_ASYNC.*)$/, /PET_(EVENT_LOG_HANDLER|DUPLICATE_STD)/],
    ["A blank variable counts as unset", /^TORCH_NCCL_ASYNC/, /PET_\w+= /],
    ["`--event-log-handler`", REFUSED, /^event_log_handler: .*--event/],
    ["`--duplicate-stdout-filters`, `--duplicate-stderr-filters`", REFUSED, /^duplicate_std.*--duplicate/],
    ["etcd needs no Python module", /^accepted$/, /backend[= ]etcd/i],
    ["`--numa-binding`", REFUSED, /^numa_binding: /],
    ...IN_BOTH,
  ],
  paddle: [
    ["`PADDLE_AUTO_CLUSTER` is not set", /^PADDLE_AUTO_CLUSTER$/],
    ["No log directory unless", /^PADDLE_LOG_DIR$/, /^(?!log_dir: )/],
    ["`POD_IP` is `127.0.0.1`", /^POD_IP$/, /^(run_mode|trainer_num|server_num|with_gloo): /],
    ["`PADDLE_MASTER` is not set with `--ips`", /^PADDLE_MASTER$/, /^(host|ips|start_port): /],
    ["`--legacy true`", REFUSED, /^legacy: .*true/],
    ["`--auto_tuner_json`", REFUSED, /^(auto_\w+|cluster_topo_path|rank_mapping_path|enable_auto_mapping): /],
    ["`--elastic_server`", REFUSED, /^(elastic_server|elastic_pre_hook|scale|force): /],
    ["`--elastic_level 0`", REFUSED, /^elastic_level: .*=0/],
    ["`--servers` without `--trainers`", REFUSED, /^(servers|trainers): .*(--servers|--trainers|ENDPOINTS)= /],
    ["A blank variable counts as unset", /^PADDLE_/, /ENDPOINTS= .*--(servers|trainers) .*--/],
    ["`--log_l`", REFUSED, /--log_l /],
    ["`--np` and `--nproc` are `-n`", /^accepted$/, /^np: /],
    ["the variable of a refused flag", /^accepted$/, /PADDLE_AUTO_/],
    ["`--elastic_timeout`", /^accepted$/, /PADDLE_ELASTIC_TIMEOUT=a/],
    ["`--enable_auto_mapping False`", /^accepted$/, /--enable_auto_mapping=False/],
    [
      "`PADDLE_LOCAL_DEVICE_IDS`",
      /^(PADDLE_(WITH_GLOO|GLOO_(RENDEZVOUS|FS_PATH)|(LOCAL|WORLD)_DEVICE_IDS)|FLAGS_selected_accelerators)$/,
      /^(backend|gpus|scale|force): /,
    ],
    ["`PADDLE_DISTRI_BACKEND` only", /^PADDLE_DISTRI_BACKEND$/, /^gpus: /],
    ...IN_BOTH,
  ],
};

/** Their values are free ports, fresh names or paths of the run, so only their presence can agree. */
const FRESH = /^(POD_NAME|PADDLE_GLOO_FS_PATH)$/;

/** Free ports differ from run to run. The cases fix only ports below 30000. */
function settle(value) {
  return value?.replace(/[^,]+:[3-6]\d{4}\b|^[3-6]\d{4}$/g, "free");
}

/** Each is "refused", "accepted", "children", "argv", or the name of a variable that the real launcher sets. */
function compare(real, own) {
  if (!real.children || !own.children) return real.children ? ["refused"] : own.children ? ["accepted"] : [];
  if (real.children.length !== own.children.length) return ["children"];
  const found = real.children.flatMap(({ argv, env }, index) => {
    const child = own.children[index];
    const agrees = (name) =>
      env[name] === "*" || FRESH.test(name) ? name in child.env : settle(env[name]) === settle(child.env[name]);
    return [...(Bun.deepEquals(argv, child.argv) ? [] : ["argv"]), ...Object.keys(env).filter((name) => !agrees(name))];
  });
  return [...new Set(found)];
}

async function askOracle(host, launcher, mode, input) {
  const file = join(scratch(), "exchange.json");
  writeFileSync(file, JSON.stringify(input));
  const python = installed(launcher === "torchrun" ? "torch" : "paddle", "bin/python3");
  await succeed(host.start([python, jobFile("launcher_oracle.py"), launcher, mode, file]));
  return JSON.parse(readFileSync(file, "utf8"));
}

async function askMuster(host, cases) {
  const outcomes = [];
  const queue = cases.entries();
  const work = async () => {
    for (const [index, { words, env }] of queue) {
      const { status, stdout, stderr } = await host.start(["muster", "run", "--dry-run", "--json", ...words], { env })
        .done;
      expect([0, 2], `${words.join(" ")}: ${stderr}`).toContain(status);
      outcomes[index] = status === 0 ? JSON.parse(stdout) : { refusal: stderr };
    }
  };
  await Promise.all([work(), work()]);
  return outcomes;
}

test.each(["torchrun", "paddle"])(
  "muster differs from %s only as docs/torchrun-and-paddle.md says",
  async (launcher) => {
    await using network = await createNetwork(["alpha"]);
    const [alpha] = network.hosts;
    const cases = generateCases(launcher, await askOracle(alpha, launcher, "table", null));
    const [real, own] = await Promise.all([askOracle(alpha, launcher, "outcomes", cases), askMuster(alpha, cases)]);
    const bothStart = cases.filter((_, index) => real[index].children && own[index].children);
    expect(bothStart.length).toBeGreaterThan(cases.length / 2);

    const unseen = new Set(DIFFERENCES[launcher]);
    const unlisted = cases.flatMap((each, index) =>
      compare(real[index], own[index]).flatMap((difference) => {
        const line = [`${each.flag}:`, ...Object.entries(each.env).map((pair) => pair.join("=")), ...each.words].join(
          " ",
        );
        const listed = DIFFERENCES[launcher].find(([, what, where = /^/]) => what.test(difference) && where.test(line));
        unseen.delete(listed);
        return listed ? [] : `${line}: ${difference} ${real[index].refusal ?? own[index].refusal ?? ""}`;
      }),
    );
    expect(unlisted).toEqual([]);
    expect([...unseen], "differences that no longer exist").toEqual([]);
    const manual = readFileSync(join(ROOT, "docs/torchrun-and-paddle.md"), "utf8").replace(/\s+/g, " ");
    for (const [words] of DIFFERENCES[launcher]) expect(manual.includes(words), `the manual says ${words}`).toBe(true);
  },
);
