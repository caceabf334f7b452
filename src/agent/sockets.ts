/** The agent's two sockets. */
import { closeSync, constants, existsSync, lstatSync, mkdirSync, openSync, rmSync, statSync } from "node:fs";
import { dirname } from "node:path";
import type { Socket } from "bun";
import { hasHungUp } from "../native/lifetime.ts";
import { lockRange } from "../native/memory.ts";
import { MusterError, systemError } from "../util/errors.ts";
import { refusePlanted } from "../util/runtime-directory.ts";
import { removeQuietly } from "../util/scratch-files.ts";
import type { Agent } from "./agent.ts";
import { ASK_CHANNEL, ASK_LIBRARY, Attachment } from "./attach.ts";
import { Connection } from "./connection.ts";
import { answerRecalls } from "./recall.ts";
import { RpcLines } from "./rpc-lines.ts";
import { FRAME } from "./shell-protocol.ts";
import { ShellSession } from "./shell-session.ts";

const HANG_UP_POLL_MILLISECONDS = 100;
const STICKY = 0o1000;

/** By a connection's first byte, which for JSON-RPC is none of these. */
const READERS: Record<number, typeof ShellSession | typeof Attachment> = {
  [FRAME.request]: ShellSession,
  [ASK_LIBRARY]: Attachment,
  [ASK_CHANNEL]: Attachment,
};

interface State {
  connection: Connection;
  reader?: RpcLines | ShellSession | Attachment;
  poller?: Timer;
}

/** A client cannot tell who answers, so nobody else may be able to put a socket in the place of this one. */
function refuseExposed(path: string): void {
  const directory = dirname(path);
  const { uid, gid, mode } = statSync(directory);
  const isShared = (mode & 0o002) !== 0 || ((mode & 0o020) !== 0 && gid !== process.getegid?.());
  if ((uid !== 0 && uid !== process.geteuid?.()) || (isShared && (mode & STICKY) === 0)) {
    const advice = "put MUSTER_SOCKET in a directory of your own";
    throw new MusterError("system", `another user could replace a socket in ${directory}; ${advice}`);
  }
  for (const suffix of ["", ".http", ".lock"]) refusePlanted(path + suffix);
}

/** Takes the lock that makes this the path's only agent. The kernel drops it however the process ends. */
export function claimPath(path: string): boolean {
  try {
    refuseExposed(path);
    const descriptor = openSync(`${path}.lock`, constants.O_WRONLY | constants.O_CREAT | constants.O_NOFOLLOW, 0o600);
    if (lockRange(descriptor, 0, 0, "exclusive")) return true;
    closeSync(descriptor);
    return false;
  } catch (cause) {
    throw cause instanceof MusterError ? cause : systemError(`cannot make a socket at ${path}`, cause);
  }
}

function removeSocket(path: string): void {
  const found = lstatSync(path, { throwIfNoEntry: false });
  if (found && !found.isSocket()) throw new MusterError("system", `cannot make a socket at ${path}: a file is there`);
  rmSync(path, { force: true });
}

/** A socket that is half-closed, or is not being read, gives no event when its client goes. */
function watchForHangUp(socket: Socket<State>): void {
  if (socket.data.poller) return;
  const check = (): void => {
    if (socket.data.connection.hasHungUp?.()) socket.terminate();
  };
  socket.data.poller = setInterval(check, HANG_UP_POLL_MILLISECONDS);
  check();
}

function listenForLines(agent: Agent, unix: string): void {
  Bun.listen<State>({
    unix,
    allowHalfOpen: true,
    socket: {
      open(socket) {
        socket.data = { connection: new Connection(socket, () => hasHungUp((socket as unknown as { fd: number }).fd)) };
      },
      data(socket, chunk) {
        const state = socket.data;
        state.reader ??= new (READERS[chunk[0] ?? -1] ?? RpcLines)(agent, state.connection);
        state.reader.onData(chunk);
        if (state.reader instanceof RpcLines && state.reader.isPaused) watchForHangUp(socket);
      },
      drain: (socket) => socket.data.connection.onDrain(),
      end(socket) {
        if (!socket.data.reader) return void socket.end();
        watchForHangUp(socket);
        socket.data.reader.onEnd();
      },
      close({ data: state }) {
        clearInterval(state.poller);
        state.connection.onClose();
      },
      error: (socket) => socket.terminate(),
    },
  });
}

function listenForHttp(agent: Agent, unix: string): void {
  let app: Promise<{ fetch(request: Request): Response | Promise<Response> }> | undefined;
  Bun.serve({
    unix,
    maxRequestBodySize: Number.MAX_SAFE_INTEGER,
    async fetch(request, server) {
      // A call may wait for as long as its peers take.
      server.timeout(request, 0);
      app ??= import("./rpc-http.ts").then(({ httpApp }) => httpApp(agent));
      return (await app).fetch(request);
    },
  });
}

function makeSockets(agent: Agent): void {
  const path = agent.socketPath;
  const mask = process.umask(0o177);
  try {
    removeSocket(`${path}.http`);
    removeSocket(path);
    listenForHttp(agent, `${path}.http`);
    listenForLines(agent, path);
  } catch (cause) {
    removeQuietly(`${path}.lock`);
    throw cause instanceof MusterError ? cause : systemError(`cannot listen on ${path}`, cause);
  } finally {
    process.umask(mask);
  }
}

/** Returns the function that takes the sockets' names away again. */
export function listen(agent: Agent): () => void {
  const path = agent.socketPath;
  let isListed = true;
  makeSockets(agent);
  answerRecalls(path, () => {
    if (!isListed || existsSync(path)) return;
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    // The lock may be this agent's own still, or gone with the rest.
    removeQuietly(`${path}.lock`);
    if (claimPath(path)) makeSockets(agent);
  });
  return () => {
    if (isListed) for (const suffix of ["", ".http", ".lock"]) removeQuietly(path + suffix);
    isListed = false;
  };
}
