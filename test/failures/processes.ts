/** Looking at, and signalling, the processes that a test has caused to start. */
import { readdirSync, readFileSync } from "node:fs";
import { isRunning, nameProcess } from "../../src/util/processes.ts";
import { MUSTER, until } from "../support/muster.ts";

function read(pid, file) {
  try {
    return readFileSync(`/proc/${pid}/${file}`, "latin1");
  } catch {
    return "";
  }
}

/** A handle that stays safe to use after the process has ended and its pid has passed to another. */
export function track(pid) {
  const name = nameProcess(Number(pid));
  const isAlive = () => isRunning(name);
  const states = () => readdirSync(`/proc/${pid}/task`).map((task) => /State:\s+(\w)/.exec(read(task, "status"))?.[1]);
  const signal = (which = "SIGKILL") => {
    try {
      if (isAlive()) process.kill(name.pid, which);
    } catch (cause) {
      if (cause.code !== "ESRCH") throw cause;
    }
  };
  return {
    pid: name.pid,
    isAlive,
    signal,
    ended: () => until(() => !isAlive()),
    async freeze() {
      signal("SIGSTOP");
      await until(() => states().every((state) => state === "T" || state === undefined));
    },
    descriptors: () => readdirSync(`/proc/${pid}/fd`).length,
    mebibytes: () => Number(/RssAnon:\s+(\d+)/.exec(read(pid, "status"))?.[1]) / 1024,
    cpuSeconds() {
      const [user, system] = read(pid, "stat").split(") ")[1].split(" ").slice(11, 13);
      return (Number(user) + Number(system)) / 100;
    },
  };
}

/** The running copies of the binary under test whose command line starts with `command` and whose variables hold `text`. */
export function musterProcesses(text, command = "") {
  return readdirSync("/proc")
    .filter((pid) => /^\d+$/.test(pid) && read(pid, "cmdline").startsWith(`${MUSTER}\0${command}`))
    .filter((pid) => read(pid, "environ").includes(text))
    .map(track);
}

export function agentAt(socket) {
  return musterProcesses(`MUSTER_SOCKET=${socket}\0`, "agent")[0];
}
