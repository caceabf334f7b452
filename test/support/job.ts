/** Jobs of real processes: shell scripts under `muster run`, and agents that a test talks to over their sockets. */
import { join } from "node:path";
import { cleanEnv, MUSTER, muster, scratch } from "./muster.ts";

/** Runs a shell script as every rank. `outputs[r]` is what rank r printed; `$DIR` is a directory that all share. */
export async function shellJob(size, script, { env, directory = scratch() } = {}) {
  const wrapped = `set -eu; exec >"$DIR/stdout.$MUSTER_RANK"; ${script}`;
  const result = await muster(["run", "-n", String(size), "bash", "-c", wrapped], { env: { DIR: directory, ...env } });
  const read = (rank) => Bun.file(join(directory, `stdout.${rank}`)).text();
  return { ...result, directory, outputs: await Promise.all(Array.from({ length: size }, (_, rank) => read(rank))) };
}

/** A JSON-RPC connection. `call` resolves to the result, or rejects with the error object. */
export async function connect(path) {
  const waiting = new Map();
  const decoder = new TextDecoder();
  let [received, unsent, lastId] = ["", Buffer.alloc(0), 0];
  const flush = () => {
    unsent = unsent.subarray(Math.max(socket.write(unsent), 0));
  };
  const socket = await Bun.connect({
    unix: path,
    socket: {
      data(_, chunk) {
        const lines = decoder.decode(chunk, { stream: true }).split("\n");
        lines[0] = received + lines[0];
        received = lines.pop();
        for (const line of lines) {
          const { id } = JSON.parse(line);
          waiting.get(id)?.resolve(line);
          waiting.delete(id);
        }
      },
      drain: flush,
      close() {
        for (const { reject } of waiting.values()) reject(new Error("the agent closed the connection"));
      },
    },
  });
  /** Sends a line as it is, and resolves to the text of the reply with that id. */
  const raw = (line, id) => {
    const reply = Promise.withResolvers();
    waiting.set(id, reply);
    unsent = Buffer.concat([unsent, Buffer.from(line), Buffer.from("\n")]);
    flush();
    return reply.promise;
  };
  const call = async (method, params = {}) => {
    const id = ++lastId;
    const reply = JSON.parse(await raw(JSON.stringify({ jsonrpc: "2.0", id, method, params }), id));
    if (reply.error) throw reply.error;
    return reply.result;
  };
  return { socket, raw, call, close: () => socket.terminate() };
}

/** One `muster agent`, owned by the test run, with a connection to it. */
export async function startAgent(rank, size, rendezvous, env = {}) {
  const path = join(scratch(), "agent");
  const identity = {
    MUSTER_RANK: `${rank}`,
    MUSTER_SIZE: `${size}`,
    MUSTER_RENDEZVOUS: rendezvous,
    MUSTER_SOCKET: path,
    ...env,
  };
  const child = Bun.spawn([MUSTER, "agent", `--owner=${process.pid}`], {
    env: cleanEnv(identity),
    stdin: "ignore",
    stderr: "inherit",
  });
  if ((await child.stdout.text()) !== `${path}\n`) throw new Error(`the agent of rank ${rank} did not start`);
  const stop = (signal = "SIGKILL") => {
    child.kill(signal);
    return child.exited;
  };
  return { rank, path, env: identity, child, pid: child.pid, stop, ...(await connect(path)) };
}

/** A world of agents, for `await using`. `env` may be a function of the rank. */
export async function startAgents(size, { env = {}, rendezvous = scratch() } = {}) {
  const envOf = typeof env === "function" ? env : () => env;
  const agents = await Promise.all(
    Array.from({ length: size }, (_, rank) => startAgent(rank, size, rendezvous, envOf(rank))),
  );
  return Object.assign(agents, {
    /** The same method on every rank. `params` may be a function of the rank. */
    all: (method, params) =>
      Promise.all(
        agents.map((agent) => agent.call(method, typeof params === "function" ? params(agent.rank) : params)),
      ),
    [Symbol.asyncDispose]: () => Promise.all(agents.map((agent) => agent.stop())),
  });
}
