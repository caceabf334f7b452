/** What the tests of failures and of the agent share. */
import { expect } from "bun:test";
import { existsSync, readdirSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { startAgents } from "../support/job.ts";
import { MUSTER, scratch, start, until } from "../support/muster.ts";

export const HOST = hostname();
export const TRANSPORTS = ["shm", "tcp"];
const CODES = { usage: -32602, timeout: 1003, peer_lost: 1004, mismatch: 1005, task_failed: 1006, system: 1001 };

/** Agents whose world has formed. */
export async function formed(size, transport, env = {}) {
  const agents = await startAgents(size, { env: { MUSTER_TRANSPORT: transport, ...env } });
  await agents.all("join");
  return agents;
}

/** Starts a call, and resolves to its error, or to `{ result }`. */
export function attempt(agent, method, params) {
  return agent.call(method, params).then(
    (result) => ({ result }),
    (error) => error,
  );
}

/** Resolves once the agents have begun the calls that were sent to them before. */
export function begun(agents) {
  return Promise.all(agents.map((agent) => agent.call("role")));
}

/** Every outcome is this error, and its message holds all the words. */
export async function expectErrors(outcomes, kind, ranks, ...words) {
  for (const error of await Promise.all(outcomes)) {
    expect(error).toMatchObject({ code: CODES[kind], data: { kind, ranks } });
    for (const word of words) expect(error.message).toContain(word);
  }
}

/** A command of that agent's rank. */
export function command(agent, ...args) {
  return start([MUSTER, ...args], { env: agent.env });
}

export function untilDoing(agent, description) {
  return until(async () => (await agent.call("status")).ranks[agent.rank]?.doing?.description.includes(description));
}

const PRELUDE = 'set -u; mark() { : >"$DIR/$1"; }; await() { until [ -e "$DIR/$1" ]; do sleep 0.05; done; }';

/** Scripts with ranks set by hand, and a runtime directory of their own. They have `mark NAME` and `await NAME`. */
export class Scripts {
  directory = scratch();
  runtime = scratch();
  rendezvous = scratch();
  #started = [];

  constructor(size, env = {}) {
    this.size = size;
    this.env = env;
  }

  startWith(env, text) {
    const all = { DIR: this.directory, MUSTER_RUNTIME_DIR: this.runtime, ...this.env, ...env };
    const script = start(["bash", "-c", `${PRELUDE}\n${text}\nexit`], { env: all });
    this.#started.push(script);
    return script;
  }

  start(rank, text, env = {}) {
    const identity = { MUSTER_RANK: `${rank}`, MUSTER_SIZE: `${this.size}`, MUSTER_RENDEZVOUS: this.rendezvous };
    return this.startWith({ ...identity, ...this.env, ...env }, text);
  }

  startAll(text) {
    return Array.from({ length: this.size }, (_, rank) => this.start(rank, text));
  }

  mark(name) {
    writeFileSync(join(this.directory, name), "");
  }

  await(...names) {
    return until(() => names.every((name) => existsSync(join(this.directory, name))));
  }

  /** What the agents have in the runtime directory. */
  runtimeFiles() {
    return readdirSync(this.runtime, { recursive: true }).filter((name) => name.includes("/"));
  }

  /** The sockets of the agents that commands have started. */
  sockets() {
    return this.runtimeFiles()
      .filter((name) => /\/agent-[^.]+$/.test(name))
      .map((name) => join(this.runtime, name));
  }

  [Symbol.dispose]() {
    for (const { child } of this.#started) child.kill("SIGKILL");
  }
}

export function results(scripts) {
  return Promise.all(scripts.map(({ done }) => done));
}

/** What scripts printed that all had to succeed. On a loaded machine they may have said whom they were waiting for. */
export async function outputs(scripts) {
  const all = await results(scripts);
  const ends = all.map(({ status, stderr }) => [status, stderr.replace(/^.*is still waiting.*\n/gm, "")]);
  expect(ends).toEqual(all.map(() => [0, ""]));
  return all.map(({ stdout }) => stdout.trim());
}

export async function expectExits(scripts, status, ...words) {
  for (const result of await results(scripts)) {
    for (const word of words) expect(result.stderr).toContain(word);
    expect(result.status).toBe(status);
  }
}
