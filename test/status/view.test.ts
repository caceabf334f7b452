import { expect, test } from "bun:test";
import { renderStatus } from "../../src/cli/status-view.ts";
import { lateRanks } from "../../src/status/report.ts";

function table(stateOf) {
  const ranks = Array.from({ length: 1000 }, (_, rank) => ({
    rank,
    host: `n${rank >> 3}`,
    calls: 7,
    ...stateOf(rank),
  }));
  const world = { world: "worker", size: 1000, state: "formed", late: lateRanks(ranks), ranks };
  const status = { job: "j", seenFrom: { role: "worker", rank: 0, host: "n0" }, ...world, otherWorlds: [] };
  return renderStatus(status, (_, text) => text).slice(4);
}

const call = (description, seconds = 5) => ({ world: "worker", description, seconds });

test("the odd ones among 1,000 ranks come first", () => {
  const odd = {
    62: { calls: 6, last: call("barrier", 600) },
    500: { calls: undefined, unreached: "gone" },
    501: { calls: undefined, unreached: "silent" },
  };
  expect(table((rank) => odd[rank] ?? { doing: call("allreduce", 30 + rank / 100) })).toEqual([
    "  gone     500                  n62             died or left",
    "  silent   501                  n62             no answer: stopped, overloaded or cut off",
    "  late     62                   n7       6      last called barrier, 10 min ago",
    "  waiting  0-61,63-499,502-999  n0 +124  7      in allreduce for 30 s to 40 s",
  ]);
});

test("calls that differ only in numbers share a line", () => {
  expect(table((rank) => (rank % 2 ? { doing: call(`recv from rank ${rank - 1}`) } : {}))).toEqual([
    "  waiting  1,3,5,7,9,11,13,… (500)  n0 +124  7      in recv from rank N for 5 s",
    "  working  0,2,4,6,8,10,12,… (500)  n0 +124  7      no call yet",
  ]);
});

test("1,000 ranks that all differ fit a screen", () => {
  const lines = table((rank) => ({ calls: rank, doing: call(`barrier x${rank.toString(36)}`) }));
  expect(lines).toHaveLength(4);
  expect(lines[2]).toMatch(/late +2-998 .* 2-998 +997 different calls/);
});
