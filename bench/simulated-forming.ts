/**
 * Forms a world of many ranks in one process, through the real formation code and a real `muster store`. The links
 * between ranks are simulated, with no handshake: a question is handed over in memory, and counted at its size as JSON.
 */
import { connect, createServer } from "node:net";
import { Leader } from "../src/membership/leader.ts";
import { Member } from "../src/membership/member.ts";
import type { Formation, PeerInfo, PeerRpc, Question, Table } from "../src/membership/protocol.ts";
import { openStore } from "../src/store/open-store.ts";
import { randomHex } from "../src/util/random.ts";
import { MUSTER } from "../test/support/muster.ts";

const RANKS_PER_HOST = 8;

interface Load {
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

export async function formSimulated(size: number, port: number): Promise<{ table: Table | undefined; busiest: Load }> {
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
    const load = { questions: 0, bytes: 0 };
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
    const store = await openStore({ ...location, ports: [port] }, { token: undefined, host: "no" });
    const plan = { world: "worker", rank, size, terms: { algorithm: "auto", liveness: 30 }, rpc, store };
    const formation = rank === 0 ? new Leader(plan) : new Member(plan);
    ranks.set(peer.instance, { load, formation });
    const outcome = await formation.outcome;
    if (outcome.rank !== rank || outcome.table.peers[rank] !== peer) throw new Error(`rank ${rank} got a wrong table`);
    return outcome.table;
  });
  const [table] = await Promise.all(outcomes);
  const most = (key: keyof Load): number => [...ranks.values()].reduce((max, { load }) => Math.max(max, load[key]), 0);
  return { table, busiest: { questions: most("questions"), bytes: most("bytes") } };
}

interface Traffic {
  requests: number;
  bytes: number;
}

/** Runs a store behind a relay, which counts all that reaches or leaves it. */
export async function atStore<Result>(work: (port: number) => Promise<Result>): Promise<Result & { store: Traffic }> {
  const server = Bun.spawn([MUSTER, "store", "127.0.0.1:0"], { env: {}, stderr: "inherit" });
  const store = { requests: 0, bytes: 0 };
  const { value } = await server.stdout.getReader().read();
  const port = Number(new URL(new TextDecoder().decode(value).trim()).port);
  const relay = createServer((client) => {
    const upstream = connect(port, "127.0.0.1");
    client.on("data", (bytes) => {
      store.requests += bytes.toString("latin1").split(" HTTP/1.1\r\n").length - 1;
    });
    for (const [from, to] of [
      [client, upstream],
      [upstream, client],
    ] as const) {
      from.on("data", (bytes) => {
        store.bytes += bytes.length;
      });
      from.on("error", () => to.destroy()).pipe(to);
    }
  });
  try {
    await new Promise<void>((listening) => relay.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }, listening));
    return { ...(await work((relay.address() as { port: number }).port)), store };
  } finally {
    relay.close();
    server.kill();
  }
}
