/** Jobs of random size and layout. Their scripts only idle; the soak's callers make their calls. */
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { agentAt, track } from "../failures/processes.ts";
import { connect } from "../support/job.ts";
import { cleanEnv, MUSTER, scratch, until } from "../support/muster.ts";
import { Callers, World } from "./worlds.ts";

const IDLE = ["tail", `--pid=${process.pid}`, "-f", "/dev/null"];
/** It outlasts a launcher's SIGTERM, so that the survivors of a fault can be asked what they saw. */
const SCRIPT = `trap '' TERM; echo "$MUSTER_RANK $$ $MUSTER_SOCKET"; exec ${IDLE.join(" ")}`;

function spawn(argv, env) {
  return Bun.spawn(argv, { env: cleanEnv(env), stdin: "ignore", stderr: "ignore" });
}

async function firstLines(child, count) {
  let text = "";
  for await (const chunk of child.stdout.values({ preventCancel: true })) {
    text += Buffer.from(chunk);
    if (text.split("\n").length > count) return text.split("\n").slice(0, count);
  }
  throw new Error(`a process of the job ended with status ${await child.exited} before it was ready`);
}

/** It is empty while the process changes its program. */
function environmentOf(pid) {
  const entries = [...readFileSync(`/proc/${pid}/environ`, "utf8").matchAll(/([^=]+)=([^\0]*)\0/g)];
  return entries.length > 0 && Object.fromEntries(entries.map(([, name, value]) => [name, value]));
}

async function startByHand(job, rank, env) {
  const script = spawn(IDLE);
  const identity = { MUSTER_RANK: `${rank}`, MUSTER_SIZE: `${job.size}`, MUSTER_RENDEZVOUS: job.rendezvous };
  const agent = spawn([MUSTER, "agent", `--owner=${script.pid}`], { ...identity, ...env });
  const member = { rank, script: track(script.pid), agent: track(agent.pid) };
  job.members[rank] = member;
  [member.socket] = await firstLines(agent, 1);
  member.env = { ...identity, ...env, MUSTER_SOCKET: member.socket };
}

async function startLauncher(job, count, flags, env) {
  const child = spawn([MUSTER, "run", "-n", `${count}`, "--grace", "3600", ...flags, "sh", "-c", SCRIPT], env);
  const launcher = track(child.pid);
  job.launchers.push(launcher);
  for (const line of await firstLines(child, count)) {
    const [, rank, pid, socket] = /^(\d+) (\d+) (.*)$/.exec(line);
    const env = await until(() => environmentOf(pid));
    job.members[rank] = { rank: Number(rank), script: track(pid), agent: agentAt(socket), socket, launcher, env };
  }
}

export class Job {
  directory = scratch();
  rendezvous = join(process.env.TEST_SCRATCH, "rendezvous");
  members = [];
  launchers = [];
  splits = [];

  /** `hosting` is the number of launchers; with none, the ranks are set by hand. */
  constructor(random, { hosting = random.pick([0, 0, 1, 2]), liveness } = {}) {
    this.size = random.pick([2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 3, 4, 4, 4, 5, 8]);
    this.random = random;
    this.hosting = hosting;
    this.liveness = liveness;
    this.layout = random.pick(hosting === 1 ? ["shm", "tcp"] : ["shm", "tcp", "mixed"]);
    this.algorithm = random.pick(["auto", "auto", "auto", "doubling", "halving", "ring", "host"]);
    this.split = 1 + random.below(this.size - 1);
    const mixed = () => random.pick(["shm", "shm", "tcp"]);
    this.transports = Array.from({ length: this.size }, () => (this.layout === "mixed" ? mixed() : this.layout));
  }

  toString() {
    return `${this.size} ranks, ${this.hosting} launchers, ${this.transports}, algorithm ${this.algorithm}`;
  }

  async start() {
    const envOf = (index) => ({
      MUSTER_TRANSPORT: this.transports[index],
      MUSTER_ALGORITHM: this.algorithm,
      MUSTER_JOB: this.directory,
      ...(this.liveness && { MUSTER_LIVENESS: `${this.liveness}` }),
    });
    if (this.hosting === 0) {
      await Promise.all(this.transports.map((_, rank) => startByHand(this, rank, envOf(rank))));
    } else if (this.hosting === 1) {
      await startLauncher(this, this.size, [], envOf(0));
    } else {
      const flags = (node) => ["--nnodes=2", `--node-rank=${node}`, `--rendezvous=${this.rendezvous}`];
      const counts = [this.split, this.size - this.split];
      await Promise.all(counts.map((count, node) => startLauncher(this, count, flags(node), envOf(node))));
    }
    for (const member of this.members) {
      const { socket, call, close } = await connect(member.socket);
      const refuse = () => Promise.reject(new Error("the agent has closed the connection"));
      Object.assign(member, { close, call: (...given) => (socket.readyState > 0 ? call(...given) : refuse()) });
      member.callers = new Callers(this.random, this.directory, member);
    }
    this.world = new World(this, undefined, this.members);
    await this.all("join");
  }

  all(method) {
    return Promise.all(this.members.map((member) => member.call(method)));
  }

  audit() {
    return Promise.all(this.members.map(({ callers }) => callers.audit()));
  }

  #killPrograms() {
    return Promise.all(this.members.flatMap(({ callers }) => callers?.programs.map((program) => program.kill())));
  }

  /** Only the scripts are killed. Agents and launchers must end by themselves. */
  async end() {
    await this.audit();
    await this.#killPrograms();
    for (const { script, agent, close } of this.members.flat()) {
      agent.signal("SIGCONT");
      script.signal();
      close?.();
    }
    const processes = [...this.launchers, ...this.members.flatMap(({ script, agent }) => [script, agent])];
    await Promise.all(processes.map((each) => each.ended()));
    rmSync(this.directory, { recursive: true });
  }

  /** After a failure of the soak itself. */
  kill() {
    this.#killPrograms();
    for (const each of [...this.launchers, ...this.members.flatMap(({ script, agent }) => [script, agent])])
      each.signal();
  }
}
