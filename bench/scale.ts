/**
 * Forms a world of many ranks in one process, through the real formation code and a real `muster store`. Only the links
 * between ranks are simulated: a question is handed over in memory, and counted at the size that it has as JSON.
 */

import { Leader } from "../src/membership/leader.ts";
import { Member } from "../src/membership/member.ts";
import type { Formation, PeerInfo, PeerRpc, Question } from "../src/membership/protocol.ts";
import { openStore } from "../src/store/open-store.ts";
import type { Store } from "../src/store/store.ts";
import { randomHex } from "../src/util/random.ts";
import { MUSTER } from "../test/support/muster.ts";
import { figure, table } from "./report.ts";

const RANKS_PER_HOST = 8;

interface Load {
  storeRequests: number;
  questions: number;
  bytes: number;
}

/** The table is one object for all ranks here, so it is measured once. */
const tableBytes = new WeakMap<object, number>();

function wireBytes(message: object): number {
  if (!("table" in message)) return JSON.stringify(message).length;
  const { table, ...rest } = message as { table: object };
  if (!tableBytes.has(table)) tableBytes.set(table, JSON.stringify(table).length);
  return (tableBytes.get(table) ?? 0) + JSON.stringify(rest).length;
}

function counting(store: Store, load: Load): Store {
  return new Proxy(store, {
    get(target, name: keyof Store) {
      const member = target[name];
      if (typeof member !== "function") return member;
      if (name !== "describe" && name !== "close") load.storeRequests++;
      return member.bind(target);
    },
  });
}

export async function formSimulated(size: number, port: number): Promise<{ seconds: number; busiest: Load }> {
  const ranks = new Map<string, { load: Load; formation: Formation }>();
  const location = {
    kind: "http",
    host: "127.0.0.1",
    ports: [port],
    configured: true,
    paddle: false,
    job: `scale-${size}`,
    origin: "",
  } as const;
  const began = performance.now();
  const outcomes = Array.from({ length: size }, async (_, rank) => {
    const host = `node-${Math.floor(rank / RANKS_PER_HOST)}`;
    const peer: PeerInfo = {
      instance: randomHex(16),
      host,
      hostId: host,
      stackId: host,
      sharesMemory: true,
      port: 40_000,
      addresses: ["127.0.0.1"],
    };
    const load = { storeRequests: 0, questions: 0, bytes: 0 };
    const rpc: PeerRpc = {
      peer,
      useSecret() {},
      async ask<Answer>(to: PeerInfo, question: object): Promise<Answer> {
        const peer = ranks.get(to.instance) as { load: Load; formation: Formation };
        const reply = await peer.formation.answer(question as Question);
        for (const side of [load, peer.load]) {
          side.questions++;
          side.bytes += wireBytes(question) + wireBytes(reply);
        }
        return reply as Answer;
      },
    };
    const store = counting(await openStore({ ...location, ports: [port] }, { token: undefined, host: "no" }), load);
    const plan = { world: "worker", rank, size, terms: { algorithm: "auto", liveness: 30 }, rpc, store };
    const formation = rank === 0 ? new Leader(plan) : new Member(plan);
    ranks.set(peer.instance, { load, formation });
    const outcome = await formation.outcome;
    if (outcome.rank !== rank || outcome.table.peers[rank] !== peer) throw new Error(`rank ${rank} got a wrong table`);
  });
  await Promise.all(outcomes);
  const most = (key: keyof Load): number => [...ranks.values()].reduce((max, { load }) => Math.max(max, load[key]), 0);
  return {
    seconds: (performance.now() - began) / 1000,
    busiest: { storeRequests: most("storeRequests"), questions: most("questions"), bytes: most("bytes") },
  };
}

export async function withStore<Result>(work: (port: number) => Promise<Result>): Promise<Result> {
  const server = Bun.spawn([MUSTER, "store", "127.0.0.1:0"], { env: {}, stderr: "inherit" });
  try {
    const { value } = await server.stdout.getReader().read();
    return await work(Number(new URL(new TextDecoder().decode(value).trim()).port));
  } finally {
    server.kill();
  }
}

export function scale(): Promise<string> {
  return withStore(async (port) => {
    const rows: string[][] = [];
    for (const size of [1000, 10_000]) {
      const { seconds, busiest } = await formSimulated(size, port);
      rows.push([size, seconds, busiest.storeRequests, busiest.questions, busiest.bytes / 1e6].map(figure));
    }
    const head = ["ranks", "seconds", "most store requests of a rank", "most questions at a rank", "most MB at a rank"];
    return table("Forming simulated ranks (goal: 10,000 in under 10 s)", head, rows);
  });
}
