/** What a user names is never taken for a command, a pattern, a URL's parts or another path. */
import { expect, test } from "bun:test";
import { mkdirSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { muster, scratch, start } from "../support/muster.ts";

const TEXT = "../up $(touch ran) `touch ran`; 'a' \"b\" *?#%2f&=\\ é\nnext";

test.each(["a directory", "HTTP"])("a job's name, a file's and a value stay text, through %s", async (store) => {
  const root = scratch();
  const cwd = join(root, "work");
  mkdirSync(cwd);
  const name = TEXT.replace("../", "");
  const rendezvous = store === "HTTP" ? `127.0.0.1:${(await muster(["port"])).stdout.trim()}` : join(cwd, name);
  const script = `eval "$(muster role --env)"
    muster barrier -- "$TEXT"; muster broadcast -- "$TEXT"
    printf '\\1' >"$NAME.$MUSTER_RANK"; muster allreduce --dtype uint8 --file "$NAME.$MUSTER_RANK"
    muster role job`;
  const env = { TEXT, NAME: name, MUSTER_JOB: TEXT, MUSTER_SIZE: "2", MUSTER_RENDEZVOUS: rendezvous };
  const ranks = [0, 1].map(
    (rank) => start(["bash", "-ec", script], { cwd, env: { ...env, MUSTER_RANK: `${rank}` } }).done,
  );
  for (const result of await Promise.all(ranks))
    expect(result).toMatchObject({ status: 0, stdout: `${TEXT}\n${TEXT}\n` });
  expect(await Bun.file(join(cwd, `${name}.1`)).text()).toBe("\x02");
  expect(readdirSync(root)).toEqual(["work"]);
  expect(
    readdirSync(cwd)
      .filter((entry) => entry !== name)
      .sort(),
  ).toEqual([`${name}.0`, `${name}.1`]);
});

test("a world past the limit on ranks is refused before anything is made for it", async () => {
  const rendezvous = scratch();
  for (const size of ["65537", "4000000000"]) {
    const { status, stderr } = await muster(["barrier"], {
      env: { MUSTER_RANK: "0", MUSTER_SIZE: size, MUSTER_RENDEZVOUS: rendezvous },
    });
    expect([status, stderr]).toEqual([2, expect.stringMatching(/MUSTER_SIZE.*65,?536/)]);
  }
  expect(readdirSync(rendezvous)).toEqual([]);
});
