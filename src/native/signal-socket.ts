import type { Socket } from "bun";

/** Puts a socket from C on the event loop, which then owns it. `onSignal` runs when it has data, and at its end. */
export function listenForSignals(descriptor: number, onSignal: () => void): Promise<Socket> {
  const options = { fd: descriptor, socket: { data: onSignal, close: onSignal } };
  // Bun's types do not list `fd`, though its own node:net connects that way.
  return Bun.connect(options as unknown as Bun.UnixSocketOptions);
}
