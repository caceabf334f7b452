/** The file in which a rank notes the root worlds that it has been in, for its replacement to find their members. */
import { appendFileSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import type { PeerInfo } from "../membership/protocol.ts";
import type { Supervision } from "./lineage.ts";
import type { Plane } from "./world.ts";

export interface KnownWorld {
  generation: number;
  peers: PeerInfo[];
}

export interface KnownLineage {
  /** The first world's. Each later one's follows from the last, so that none crosses the wire. */
  secret: string;
  /** The latest first. */
  worlds: KnownWorld[];
}

/** A world from the rendezvous starts the file, in one step, since the rest is of no use without its secret. */
export function noteWorld({ lineage: { supervision }, generation, table: { peers }, endpoint }: Plane): void {
  if (!supervision || generation === undefined) return;
  const { worldsPath } = supervision;
  if (generation > 0) {
    appendFileSync(worldsPath, `\n${JSON.stringify({ generation, peers })}`);
  } else {
    writeFileSync(`${worldsPath}.new`, JSON.stringify({ generation, peers, secret: endpoint.secret }), { mode: 0o600 });
    renameSync(`${worldsPath}.new`, worldsPath);
  }
  supervision.onJoined();
}

/** For a rank that goes to the rendezvous: its earlier worlds lead to no member of the one that forms there. */
export function forgetWorlds(supervision: Supervision | undefined): void {
  if (supervision) rmSync(supervision.worldsPath, { force: true });
}

export function readLineage(path: string): KnownLineage | undefined {
  const lines = Bun.file(path).size > 0 ? readFileSync(path, "utf8").split("\n") : [];
  const worlds = lines.flatMap((line): (KnownWorld & { secret?: string })[] => {
    try {
      return [JSON.parse(line)];
    } catch {
      // Its writer was killed.
      return [];
    }
  });
  const secret = worlds[0]?.secret;
  return secret === undefined ? undefined : { secret, worlds: worlds.reverse() };
}
