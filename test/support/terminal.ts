import { cleanEnv, MUSTER } from "./muster.ts";

/** Runs muster on a pseudo-terminal. `screen()` is all that it has written so far. */
export function onTerminal(args, env, { cols = 100, rows = 30 } = {}) {
  const chunks = [];
  const closed = Promise.withResolvers();
  const child = Bun.spawn([MUSTER, ...args], {
    env: cleanEnv({ TERM: "xterm", ...env }),
    terminal: { cols, rows, data: (_, chunk) => chunks.push(Buffer.from(chunk)), exit: closed.resolve },
  });
  const screen = () => Buffer.concat(chunks).toString();
  const done = Promise.all([child.exited, closed.promise]).then(([status]) => {
    child.terminal.close();
    return { status, screen: screen() };
  });
  return { child, screen, done };
}
