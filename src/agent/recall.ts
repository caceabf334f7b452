/**
 * A cleaner may empty the runtime directory in the middle of a job. A second agent would then start, and wait for a world
 * that has long since formed. So each agent also listens at an abstract name, which has no file to lose, and whoever
 * connects there has it make its sockets again. Any user can, which does no harm; nothing that is said there is trusted.
 */
import { within } from "../util/pacing.ts";

const ANSWER_MILLISECONDS = 2000;

function addressOf(path: string): string {
  return `\0muster-agent-${process.geteuid?.()}-${Bun.hash(path).toString(36)}`;
}

export function answerRecalls(path: string, restore: () => void): void {
  const open = (socket: Bun.Socket): void => {
    try {
      restore();
    } catch {
      // The command that asked finds no socket, and meets the same obstacle.
    }
    socket.end();
  };
  try {
    Bun.listen({ unix: addressOf(path), socket: { open, data() {} } });
  } catch {
    // The last agent at this path has not quite ended, or a sandbox forbids it. Only this safeguard is lost.
  }
}

/** Returns once an agent that should be at this path, if there is one, has had its chance to be there again. */
export async function recall(path: string): Promise<void> {
  const { promise, resolve } = Promise.withResolvers<void>();
  const handlers = { data() {}, close: () => resolve() };
  const socket = await Bun.connect({ unix: addressOf(path), socket: handlers }).catch(() => undefined);
  if (!socket) return;
  await within(ANSWER_MILLISECONDS, promise);
  socket.terminate();
}
