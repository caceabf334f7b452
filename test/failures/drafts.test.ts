import { describe, expect, test } from "bun:test";
import { readdirSync, utimesSync, writeFileSync } from "node:fs";
import { startAgents } from "../support/job.ts";
import { scratch, until } from "../support/muster.ts";
import { attempt } from "./support.ts";

/** Rank 1 waits for a broadcast, with its draft open. */
async function waiting(directory) {
  const agents = await startAgents(2);
  const outcome = attempt(agents[1], "broadcast", { out: `${directory}/out` });
  await until(() => readdirSync(directory).length > 0);
  return Object.assign(agents, { outcome });
}

const WRITERS = {
  async "--out"(directory) {
    await using agents = await startAgents(1);
    await agents.all("broadcast", { value: "text", out: `${directory}/out` });
  },
  async staging(directory) {
    await using agents = await startAgents(2);
    const source = `${scratch()}/source`;
    writeFileSync(source, "text");
    await agents.all("broadcast", (rank) => ({ file: rank === 0 ? source : `${directory}/out` }));
  },
};

describe.concurrent("a draft", () => {
  test("goes with an agent that is told to end", async () => {
    const directory = scratch();
    await using agents = await waiting(directory);
    await agents[1].stop("SIGTERM");
    expect(readdirSync(directory)).toEqual([]);
  });

  test.each(Object.keys(WRITERS))("of a killed agent is removed by %s, and a living one's is not", async (name) => {
    const directory = scratch();
    await using agents = await waiting(directory);
    const [draft] = readdirSync(directory);
    await WRITERS[name](directory);
    expect(readdirSync(directory).sort()).toEqual([draft, "out"]);
    await agents[1].stop("SIGKILL");
    await Bun.file(`${directory}/out`).delete();
    await WRITERS[name](directory);
    expect(readdirSync(directory)).toEqual(["out"]);
  });

  test("from another host is removed once it is no longer renewed, and a user's file never", async () => {
    const directory = scratch();
    const [fresh, ...old] = [".muster-0123456789abcdef-far-1", ".muster-0123456789abcdef-far-2", ".muster-token"];
    for (const name of [fresh, ...old]) writeFileSync(`${directory}/${name}`, "");
    for (const name of old) utimesSync(`${directory}/${name}`, 1, 1);
    await WRITERS["--out"](directory);
    expect(readdirSync(directory).sort()).toEqual([fresh, ".muster-token", "out"]);
  });
});
