import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { DETECTION_ORDER } from "../../src/identity/detect.ts";
import { resolveRole } from "../../src/identity/role.ts";
import { shardOf } from "../../src/identity/shard.ts";
import { expandHostList, expandTaskCounts } from "../../src/identity/slurm-lists.ts";
import { parseList } from "../../src/identity/values.ts";
import { LIMITS } from "../../src/util/limits.ts";
import { start } from "../support/muster.ts";
import { BATCH, HYDRA, OPEN_MPI, PS_HETER, PS_SERVER, PS_WORKER, refusal, STEP, TORCHRUN } from "./support.ts";

const check = (property, numRuns = 500) => fc.assert(property, { seed: 20_260_101, numRuns });
const setting = (text) => ({ name: "LIST", text });
const textOf = (units) => fc.string({ unit: fc.constantFrom(...units), maxLength: 14 });

/** The result, or undefined after a usage error. Any other error fails the test. */
function attempt(action) {
  try {
    return action();
  } catch (error) {
    if (error.kind !== "usage") throw error;
    return undefined;
  }
}

test.each([
  ["a,gpu-[08-10,15]", "a gpu-08 gpu-09 gpu-10 gpu-15"],
  ["r[0-1]b[1-2]", "r0b1 r0b2 r1b1 r1b2"],
  ["z,n[9-10]-ib,a-1,z", "z n9-ib n10-ib a-1 z"],
])("host list %s", (text, hosts) => {
  expect(expandHostList(setting(text)).join(" ")).toBe(hosts);
});

test.each(["n[", "n]", "n[]", "n[2-1]", "n[a]", "n[[1]]", "n[1,]", ","])("host list %s is malformed", (text) => {
  expect(refusal(() => expandHostList(setting(text)))).toContain("LIST");
});

test("expansions reach their limit and are refused past it", () => {
  const most = LIMITS.hostListNames;
  expect(expandHostList(setting(`n[1-${most}]`))).toHaveLength(most);
  expect(expandTaskCounts(setting(`1(x${most})`))).toHaveLength(most);
  for (const text of [`n[1-${most}],m`, "n[0-999999999999]", "[0-9]".repeat(200), `${"n".repeat(99_999)}[1-${most}]`]) {
    expect(refusal(() => expandHostList(setting(text)))).toContain("at most");
  }
  expect(refusal(() => expandTaskCounts(setting("1(x999999999999)")))).toContain("at most");
  expect(refusal(() => parseList(setting("a,".repeat(LIMITS.ranks + 1))))).toContain("at most");
});

test("a compressed host list expands to the names that it was made from", () => {
  const numbers = fc.uniqueArray(fc.nat(120), { minLength: 1, maxLength: 30 });
  const family = fc.tuple(fc.stringMatching(/^[a-z][a-z0-9.-]{0,6}$/), numbers, fc.nat(4), fc.constantFrom("", "-ib"));
  check(
    fc.property(fc.array(family, { minLength: 1 }), (families) => {
      const names = [];
      const patterns = families.map(([prefix, unsorted, width, suffix]) => {
        const runs = [];
        for (const number of unsorted.toSorted((a, b) => a - b)) {
          const digits = String(number).padStart(width, "0");
          names.push(prefix + digits + suffix);
          if (Number(runs.at(-1)?.at(-1)) === number - 1) runs.at(-1)[1] = digits;
          else runs.push([digits]);
        }
        return `${prefix}[${runs.map((run) => run.join("-"))}]${suffix}`;
      });
      expect(expandHostList(setting(patterns.join()))).toEqual(names);
    }),
  );
});

test("run-length coded task counts expand to the counts that they were made from", () => {
  check(
    fc.property(fc.array(fc.integer({ min: 1, max: 3 }), { minLength: 1, maxLength: 40 }), (counts) => {
      const runs = counts.join("").match(/(\d)\1*/g);
      const text = runs.map((run) => (run.length > 1 ? `${run[0]}(x${run.length})` : run)).join();
      expect(expandTaskCounts(setting(text))).toEqual(counts);
    }),
  );
});

test("any text is a well-formed list or a usage error", () => {
  check(
    fc.property(textOf([..."a019[]-, (x)", "[1-3]", "(x2)"]), (text) => {
      for (const host of attempt(() => expandHostList(setting(text))) ?? []) expect(host).toMatch(/^[^[\], ]+$/);
      for (const count of attempt(() => expandTaskCounts(setting(text))) ?? []) expect(count).toBeInteger();
      for (const item of attempt(() => parseList(setting(text))) ?? []) expect(item).toMatch(/^[^, ]([^,]*[^, ])?$/);
    }),
    2000,
  );
});

test("any environment gives a rank inside its size, or a usage error", () => {
  const bases = [{}, BATCH, STEP, TORCHRUN, OPEN_MPI, HYDRA, PS_WORKER, PS_SERVER, PS_HETER];
  const names = [
    ...["MUSTER_RANK", "MUSTER_SIZE", "MUSTER_LAUNCH", "SM_CURRENT_HOST", "LSB_MCPU_HOSTS", "HOSTNAME"],
    ...bases.flatMap(Object.keys),
    ...DETECTION_ORDER.flatMap(({ when, counts = {}, launch = [] }) => [when, Object.values(counts), launch].flat(2)),
  ];
  const words = [
    "",
    " ",
    "0",
    "1",
    "2",
    " 03 ",
    "-1",
    "1e3",
    "99999999999",
    "server",
    "null",
    "[]",
    '["0"]',
    "a:1,b:2",
  ];
  const value = fc.oneof({ weight: 5, arbitrary: fc.constantFrom(...words) }, fc.string(), fc.json());
  const changes = fc.dictionary(fc.constantFrom(...names), value, { maxKeys: 5 });
  let resolved = 0;
  check(
    fc.property(fc.constantFrom(...bases), changes, (base, changed) => {
      const role = attempt(() => resolveRole({ ...base, ...changed }, {}));
      if (!role) return;
      resolved++;
      expect(role.rank).toBeInteger();
      expect(role.rank).toBeWithin(0, role.size);
      expect(role.size).toBeWithin(1, LIMITS.ranks + 1);
    }),
    3000,
  );
  expect(resolved).toBeGreaterThan(1000);
});

test("the shards are the items, in order, in lengths that differ by one at most", () => {
  check(
    fc.property(fc.array(fc.nat(), { maxLength: 40 }), fc.integer({ min: 1, max: 9 }), (items, size) => {
      const shards = Array.from({ length: size }, (_, rank) =>
        shardOf(items, resolveRole({}, { rank: `${rank}`, size: `${size}` })),
      );
      expect(shards.flat()).toEqual(items);
      for (const shard of shards) expect(shards[0].length - shard.length).toBeWithin(0, 2);
    }),
  );
});

test("a shell reads back from --env exactly the text that went in", async () => {
  const script = 'eval "$(muster role --env)"; printf %s "$MUSTER_ROLE_JOB"';
  await check(
    fc.asyncProperty(textOf([..."'\"\\$` \n\t;#*!é{}", "$(echo x)", "$HOME", "'\\''"]), async (text) => {
      const run = await start(["sh", "-c", script], { env: { MUSTER_JOB: `<${text}>` } }).done;
      expect(run).toMatchObject({ stdout: `<${text}>`, stderr: "" });
    }),
    60,
  );
});
