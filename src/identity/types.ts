export const WORLD_NAMES = ["worker", "server", "all", "node", "leaders"] as const;
export type WorldName = (typeof WORLD_NAMES)[number];

/** The worlds whose members follow from the environment alone; `node` and `leaders` need the ranks' hosts. */
export type RoleWorld = Exclude<WorldName, "node" | "leaders">;

export type RoleName = "worker" | "server" | "heter_worker" | "coordinator";

/** A process's place in a world. */
export interface Seat {
  rank: number;
  size: number;
}
