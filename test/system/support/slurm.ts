/** A real Slurm cluster on test hosts, with all of its files in a scratch directory. */
import { chmodSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { scratch } from "../../support/muster.ts";
import { startMunge } from "./munge.ts";
import { untilServing } from "./programs.ts";

/**
 * Starts the controller on `login` and a node daemon on each of `nodes`. Returns the variables that clients need.
 * With `prefix`, Slurm's name for each node starts with it, and so does not resolve. `settings` are lines of slurm.conf.
 */
export async function startSlurm(login, nodes, { prefix = "", settings = [] } = {}) {
  if (!Bun.which("slurmd")) throw new Error("Slurm is not on the PATH: run scripts/install-programs slurm");
  const directory = scratch();
  // Other users read the configuration, and reach MUNGE.
  chmodSync(directory, 0o755);
  const env = { SLURM_CONF: join(directory, "slurm.conf") };
  const socket = join(directory, "munge.socket");
  const names = nodes.map((node) => prefix + node.name).join(",");
  const hostNames = nodes.map((node) => node.name).join(",");
  // The nodes claim more processors than the machine has, so that several jobs run at once.
  writeFileSync(
    env.SLURM_CONF,
    `ClusterName=test
    SlurmctldHost=${login.name}
    SlurmUser=root
    AuthInfo=socket=${socket}
    StateSaveLocation=${directory}/state
    SlurmctldPidFile=${directory}/slurmctld.pid
    SlurmdPidFile=${directory}/%n.pid
    SlurmdSpoolDir=${directory}/%n
    MailProg=/bin/true
    ProctrackType=proctrack/linuxproc
    SelectType=select/cons_tres
    SelectTypeParameters=CR_CPU
    SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
    SlurmdParameters=config_overrides
    ${settings.join("\n")}
    NodeName=${names} NodeHostname=${hostNames} CPUs=32
    PartitionName=all Nodes=ALL Default=YES\n`,
  );
  // Left to detect the version, slurmd insists on the machine's control groups, which these tests stay out of.
  writeFileSync(join(directory, "cgroup.conf"), "CgroupPlugin=cgroup/v1\n");
  for (const node of nodes) mkdirSync(join(directory, prefix + node.name));

  const servers = [(await startMunge(login, directory, socket)).server];
  servers.push(login.start(["slurmctld", "-D"], { env }));
  await untilServing(servers, () => login.shell("ss -Hlt sport = 6817"));
  servers.push(...nodes.map((node) => node.start(["slurmd", "-D"], { env })));
  await untilServing(servers, async () => (await login.shell("sinfo --noheader --format=%T", { env })) === "idle\n");
  return env;
}
