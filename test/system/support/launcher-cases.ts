/** Command lines and variables, made from the table of a real launcher's parser. */

const TWO_NODES = "--nnodes 2 --master_addr alpha --master_port 6000 --node_rank 1";
const GPUS = { CUDA_VISIBLE_DEVICES: "4,5" };
const OLDER_PS = "--server_num 1 --worker_num 2";

/**
 * For each flag that takes more than its parser's choices: values that mean something, and the flags and variables
 * beside which they show. A flag that is missing here fails the test.
 */
const SAMPLES = {
  torchrun: {
    nnodes: [["2", "1:1", "2:2", "2:4", "0", "3:2"], "--master_addr alpha --master_port 6000"],
    nproc_per_node: [["3", "cpu", "auto", "gpu", "xpu", "0"]],
    rdzv_backend: [["c10d", "etcd"], "--nnodes 2 --rdzv_endpoint alpha:6000"],
    rdzv_endpoint: [["beta:7000", "alpha:6000", "[::1]:7000", "beta:70000"], TWO_NODES],
    rdzv_id: [["training"], TWO_NODES],
    rdzv_conf: [["join_timeout=900", "timeout=60, read_timeout=5", "is_host=1,last_call_timeout=3"], TWO_NODES],
    standalone: [[], "--master_addr beta --master_port 6000 --rdzv_backend etcd --node_rank 1"],
    max_restarts: [["2", "-1"]],
    monitor_interval: [["5"]],
    event_log_handler: [["console"]],
    role: [["trainer"]],
    log_dir: [["logs", "/dev/null"]],
    redirects: [["3", "0:1,1:2", "4"]],
    tee: [["3", "0:1,1:2", "4"]],
    log_line_prefix_template: [["$rank: "], "--tee 3"],
    local_ranks_filter: [["0,1"]],
    duplicate_stdout_filters: [["loss"]],
    duplicate_stderr_filters: [["loss"]],
    node_rank: [["1"], "--nnodes 2 --master_addr alpha --master_port 6000"],
    master_addr: [["beta", "localhost", "[::1]"], "--nnodes 2 --master_port 6000 --node_rank 1"],
    master_port: [["6000", "70000"], "--nnodes 2 --master_addr alpha --node_rank 1"],
    local_addr: [["alpha"]],
    logs_specs: [["default"]],
    signals_to_handle: [["SIGTERM,SIGUSR1"]],
    shutdown_timeout: [["10", "-1"]],
    virtual_local_rank: [[], "--nproc_per_node 2", GPUS],
    run_path: [[], "--no_python"],
  },
  paddle: {
    master: [["10.77.0.1:6000"], "--nnodes 2 --rank 1"],
    legacy: [["true"], "--nproc_per_node 2"],
    rank: [["1"], "--nnodes 2 --master 10.77.0.1:6000"],
    log_level: [["debug", "WARNING", "FATAL", "NOTSET"]],
    log_overwrite: [["yes"]],
    sort_ip: [["true"]],
    enable_gpu_log: [["false"]],
    nnodes: [["2", "2:4"], "--master 10.77.0.1:6000"],
    nproc_per_node: [["2", "1"], "", GPUS],
    log_dir: [["logs"]],
    run_mode: [["ps", "collective", "rpc"]],
    job_id: [["training"]],
    devices: [["5", "4,5", "6"], "", GPUS],
    host: [["10.77.0.2"], "--ips 10.77.0.1,10.77.0.2"],
    ips: [["10.77.0.2,10.77.0.1", "127.0.0.1,10.77.0.1"], "--nproc_per_node 2"],
    start_port: [["7000"], "--ips 10.77.0.1,10.77.0.2"],
    auto_parallel_config: [["absent.json"]],
    auto_cluster_config: [["true"]],
    auto_tuner_json: [["absent.json"]],
    servers: [["10.77.0.1:7000,10.77.0.2:7000"], "--trainers 10.77.0.1:7001"],
    trainers: [["10.77.0.1:7001,10.77.0.2:7001"], "--servers 10.77.0.1:7000"],
    trainer_num: [["2"]],
    server_num: [["2"]],
    gloo_port: [["7100"], "--servers 10.77.0.1:7000 --trainers 10.77.0.1:7001"],
    with_gloo: [["0"], "--server_num 1"],
    max_restart: [["1"], "--elastic_level -1"],
    elastic_level: [["1", "0"]],
    elastic_timeout: [["60"]],

    backend: [["gloo"], "--nproc_per_node 2"],
    gpus: [["4,5"], "", GPUS],
    cluster_topo_path: [["absent.json"]],
    rank_mapping_path: [["absent.json"]],
    enable_auto_mapping: [["true"]],
    workers: [["127.0.0.1:7001,127.0.0.1:7002"], "--servers 127.0.0.1:7000"],
    worker_num: [["2"], "--server_num 1"],
    coordinators: [["127.0.0.1:7003"], `${OLDER_PS} --coordinator_num 1`],
    coordinator_num: [["1"], OLDER_PS],
    heter_workers: [["127.0.0.1:7003"], `${OLDER_PS} --heter_devices cpu`],
    heter_worker_num: [["2;1"], `${OLDER_PS} --heter_devices cpu;cpu`],
    heter_devices: [["cpu"], `${OLDER_PS} --heter_worker_num 1`],
    http_port: [["7100"], OLDER_PS],
    elastic_server: [["127.0.0.1:1"]],
    elastic_pre_hook: [["true"]],
    np: [["2"]],
    scale: [["1"]],
    force: [["true"]],
  },
};

/** No number, list, address or choice. */
const NONSENSE = "a b?";

/** The shortest beginning that only this flag has, and the longest. */
function abbreviations(spelling, rivals) {
  const beginnings = Array.from(spelling, (_, length) => spelling.slice(0, length)).slice(3);
  const own = beginnings.filter((beginning) => !rivals.some((rival) => rival.startsWith(beginning)));
  return [...new Set([own[0], own.at(-1)])].filter(Boolean);
}

function casesOfFlag(launcher, flag, table) {
  const sample = SAMPLES[launcher][flag.name];
  if (!sample && !flag.isSwitch && flag.choices.length === 0) throw new Error(`no sample for ${flag.spellings[0]}`);
  const [samples = [], context = "", beside = {}] = sample ?? [];
  const make = (words, env = {}) => ({
    flag: flag.name,
    words: [...context.split(" ").filter(Boolean), ...words, "train.py", "--nnodes", "9", "-x", "a b"],
    env: { ...beside, ...env },
  });
  const [long] = flag.spellings.filter((spelling) => spelling.startsWith("--"));
  const rivals = table.flatMap((other) => other.spellings).filter((spelling) => spelling !== long);
  const spellings = [...flag.spellings, ...abbreviations(long, [...rivals, "--help"])];
  const byVariable = (values) => (flag.variable ? values.map((value) => make([], { [flag.variable]: value })) : []);
  if (flag.isSwitch) return [...spellings.map((each) => make([each])), ...byVariable(["1", "0", "2", NONSENSE])];

  const values = [...new Set([...samples, ...flag.choices, flag.default ?? NONSENSE, NONSENSE])];
  const [first, second] = values;
  return [
    ...spellings.map((each) => make([each, first])),
    ...values.map((value) => make([`${long}=${value}`])),
    ...byVariable(values),
    // Which of the two wins.
    ...(flag.variable ? [make([long, first], { [flag.variable]: second })] : []),
  ];
}

/** Paddle hands a flag that its newer parser lacks to the older one, so there an abbreviation has both for rivals. */
export function generateCases(launcher, tables) {
  return tables.flatMap((table, index) =>
    table.flatMap((flag) => casesOfFlag(launcher, flag, tables.slice(0, index + 1).flat())),
  );
}
