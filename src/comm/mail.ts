/** Passes what another rank's agent has sent about a world to the part that it is for. */
import { regroupingOf } from "./regroup.ts";
import { sharedStateOf } from "./shared-state.ts";
import type { World } from "./world.ts";

export function deliverMail(world: World, from: number, text: string): void {
  const { regroup, log, output } = JSON.parse(text);
  if (regroup) regroupingOf(world).receive(from, regroup);
  if (log) sharedStateOf(world).receive(from, log);
  if (output) for (const listener of world.outputListeners) listener(from, output);
}
