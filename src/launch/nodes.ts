import type { World } from "../comm/world.ts";

export interface Assembly {
  world: World;
  /** The most that any of its launchers has used. */
  restarts: number;
}

/** Which launchers make up the job, from one generation to the next. */
export interface Nodes {
  /** The launchers' world, as far as there is one. */
  readonly world: World | undefined;
  /** Resolves to a status instead if the job has ended without needing this launcher. */
  assemble(restarts: number): Promise<Assembly | { status: number }>;
  /** On the first launcher, resolves to the hosts of nodes that the job has room for. */
  awaitArrivals(signal: AbortSignal): Promise<string[]>;
  /** The launchers that wait for a place, as far as this one knows. */
  readonly spares: string[];
  /** `ending` tells spares that the job is over. */
  close(ending?: { status: number; ids: string[] }): Promise<void>;
}

/** A job whose launchers stay the same. */
export function fixedNodes(world: World): Nodes {
  return {
    world,
    assemble: async (restarts) => ({ world, restarts }),
    awaitArrivals: () => new Promise(() => {}),
    spares: [],
    close: () => world.plane.close(),
  };
}
