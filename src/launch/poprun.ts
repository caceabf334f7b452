/** The command line of Graphcore's `poprun`, which starts an IPU job's instances itself. */

import { parseList } from "../identity/values.ts";
import { formatEndpoint, LAST_PORT } from "../util/addresses.ts";
import { badValue, usageError } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";
import { type Environment, type Flags, parseInteger, readVariable, type Setting } from "../util/parse.ts";

const FIRST_PORT = 8090;

/** `flags` and `script` are what follows the word `ipu`; `devices` is a count of IPUs. */
export function poprunCommand(
  devices: Setting | undefined,
  flags: Flags,
  script: string[],
  env: Environment,
): string[] {
  const required = (flag: string): Setting => {
    const text = flags[flag.replaceAll("_", "-")]?.trim();
    if (!text) throw usageError(`an IPU job needs --${flag} after the word ipu`);
    return { name: `--${flag}`, text };
  };
  if (!devices) throw usageError("an IPU job needs --devices, the number of IPUs, before the word ipu");
  const ipus = parseInteger(devices, 1);
  const hostList = required("hosts");
  const hosts = parseList(hostList);
  if (hosts.length === 0) throw badValue(hostList.name, hostList.text, "at least one host");
  const [perHostFlag, perReplicaFlag] = [required("nproc_per_host"), required("ipus_per_replica")];
  const perHost = parseInteger(perHostFlag, 1, LAST_PORT - FIRST_PORT);
  const perReplica = parseInteger(perReplicaFlag, 1);
  const [partition, server] = [required("ipu_partition"), required("vipu_server")];
  if (script.length === 0) throw usageError("an IPU job needs a script after its flags");

  if (ipus % perReplica !== 0)
    throw badValue(perReplicaFlag.name, perReplicaFlag.text, `a divisor of the ${ipus} IPUs`);
  const replicas = ipus / perReplica;
  const instances = hosts.length * perHost;
  if (replicas % instances !== 0 || instances > LIMITS.ranks) {
    const expected = `a number whose instances on ${hosts.length} hosts divide the ${replicas} replicas`;
    throw badValue(perHostFlag.name, perHostFlag.text, `${expected} and are at most ${LIMITS.ranks}`);
  }

  const endpoints = hosts.flatMap((host) =>
    Array.from({ length: perHost }, (_, at) => formatEndpoint(host, FIRST_PORT + at)),
  );
  const logLevel = readVariable(env, "POPART_LOG_LEVEL");
  const exports = (...variables: string[]): string => variables.map((variable) => `-x ${variable}`).join(" ");
  const common = exports(
    ...(logLevel ? [`${logLevel.name}=${logLevel.text}`] : []),
    `PADDLE_TRAINERS_NUM=${instances}`,
    `PADDLE_TRAINER_ENDPOINTS=${endpoints.join()}`,
  );
  const ownArguments = endpoints.map((endpoint, rank) => {
    const own = [
      `PADDLE_TRAINER_ID=${rank}`,
      `PADDLE_CURRENT_ENDPOINT=${endpoint}`,
      `PADDLE_RANK_IN_NODE=${rank % perHost}`,
    ];
    return `--instance-mpi-local-args=${rank}:${exports(...own)}`;
  });
  return [
    "poprun",
    `--num-instances=${instances}`,
    `--num-replicas=${replicas}`,
    `--ipus-per-replica=${perReplica}`,
    `--host=${hosts.join()}`,
    `--vipu-partition=${partition.text}`,
    `--vipu-server-host=${server.text}`,
    "--update-partition=no",
    "--vipu-server-timeout=120",
    "--print-topology=yes",
    "--numa-aware=yes",
    `--mpi-local-args=${common}`,
    ...ownArguments,
    "python3",
    ...script,
  ];
}
