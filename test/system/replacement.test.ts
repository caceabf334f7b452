/** `--on-failure replace`: a replacement and the survivors must find each other, whoever dies and when. */
import { describe, expect, test } from "bun:test";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { clientDirectory } from "../clients/support.ts";
import { track } from "../failures/processes.ts";
import { MUSTER, scratch, start, until } from "../support/muster.ts";
import { outputs } from "./faults/support.ts";
import { createNetwork } from "./support/hosts.ts";
import { installed } from "./support/programs.ts";

async function killAtRandom(launch, size, kills) {
  const cwd = await clientDirectory();
  const program = [installed("python", "bin/python3"), join(import.meta.dir, "jobs/random_kills.py")];
  const flags = ["run", "--on-failure", "replace", "--max-restarts", `${kills}`];
  const launchers = launch(flags, program, { cwd, env: { PYTHONPATH: cwd } });
  const files = Array.from({ length: size }, (_, rank) => join(cwd, `pid.${rank}`));
  let hasEnded = false;
  for (const { done } of launchers) done.then(() => (hasEnded = true));
  const living = () => files.filter((file) => existsSync(file));
  const untilLiving = (count) => until(() => hasEnded || living().length >= count);
  await untilLiving(size);
  for (let kill = 0; kill < kills && !hasEnded; kill++) {
    // Often the next dies while the others regroup, or wait for the last one's replacement.
    await untilLiving(2);
    await Bun.sleep(Math.random() < 0.5 ? 30 * Math.random() : 600 * Math.random());
    const file = living()[Math.floor(Math.random() * living().length)];
    const victim = track(readFileSync(file, "utf8"));
    rmSync(file);
    victim.signal();
  }
  await untilLiving(size);
  writeFileSync(join(cwd, "stop"), "");
  const printed = outputs(await Promise.all(launchers.map(({ done }) => done)));
  const all = [...files.keys()];
  expect(printed.join("").split("\n").slice(0, -1).sort()).toEqual(all.map((rank) => `${rank} ${all.join(" ")}`));
}

test("ranks that are killed at random all get their places back", async () => {
  await killAtRandom((flags, program, options) => [start([MUSTER, ...flags, "-n", "4", ...program], options)], 4, 20);
});

test("the same on two hosts", async () => {
  await using network = await createNetwork(["alpha", "beta"]);
  const layout = ["-n", "2", "--nnodes", "2", "--master", "alpha:29500"];
  const launch = (flags, program, options) =>
    network.hosts.map((host, node) =>
      host.start([MUSTER, ...flags, ...layout, "--node-rank", `${node}`, ...program], options),
    );
  await killAtRandom(launch, 4, 12);
});

test("a shell's replacement has the new world as its own, and its place in that", async () => {
  const script = `set -eu
    if [ -z "\${MUSTER_REPLACEMENT-}" ]; then
      muster barrier
      case $RANK in 0) exit 0 ;; 2) exit 3 ;; esac
      muster barrier 2>&- || MUSTER_WORLD=$(muster regroup); export MUSTER_WORLD
    fi
    all=$(muster allgather $RANK)
    echo $RANK: $all: $(muster role rank) $(muster shard a b c)`;
  const flags = ["run", "-n", "4", "--on-failure", "replace", "--max-restarts", "1"];
  const [printed] = outputs([await start([MUSTER, ...flags, "bash", "-c", script]).done]);
  expect(printed.split("\n").sort()).toEqual(["", "1: 1 2 3: 0 a", "2: 1 2 3: 1 b", "3: 1 2 3: 2 c"]);
});

/** `$ME` is a rank and the number of its start. A call that would hang fails instead. */
const PRELUDE = `ME=$RANK.\${MUSTER_START:-0}; export MUSTER_TIMEOUT=60
  await() { until [ -e "$1" ]; do sleep 0.05; done; }
  await_end() { until grep -q "rank.:$1," $MUSTER_ENDS; do sleep 0.05; done; }
  agent() { ss -Hlxp src $MUSTER_SOCKET | grep -oP 'pid=\\K\\d+'; }
  regroup() { MUSTER_WORLD=$(muster regroup) || exit; export MUSTER_WORLD; }
  show() { all=$(muster allgather "'$ME'") || exit; echo $all | tr -d "'"; }`;

/** Runs a job of three ranks, and gives each launcher's result. */
async function runThree(layout, script, ...flags) {
  const options = { cwd: scratch() };
  const command = [MUSTER, "run", "--on-failure=replace", ...flags];
  const program = ["bash", "-c", `${PRELUDE}\n${script}`];
  if (layout === "one host") return [await start([...command, "-n3", ...program], options).done];
  await using network = await createNetwork(["alpha", "beta", "gamma"]);
  const launchers = network.hosts.map((host, node) =>
    host.start([...command, "--nnodes=3", "--master=alpha:29500", `--node-rank=${node}`, ...program], options),
  );
  return await Promise.all(launchers.map(({ done }) => done));
}

function linesOf(results) {
  return outputs(results).join("").split("\n").slice(0, -1);
}

/** The others go on without rank 1, so it never hears of rank 2's replacement, which is the only member to survive. */
function outliveKnownMembers(endOfRankZero) {
  return `case $ME in
    0.0) muster barrier; regroup; muster barrier; touch without; ${endOfRankZero} ;;
    1.0) muster barrier; muster leave; await failed; exit 1 ;;
    2.0) muster barrier; exit 1 ;;
    2.1) muster barrier; await without; muster barrier 2>&-; touch failed; await_end 1; await asks; regroup; show ;;
    1.1) touch asks; show ;;
    *) show ;;
  esac`;
}

describe.concurrent.each(["one host", "three hosts"])("on %s", (layout) => {
  test("a replacement finds the world though every member that its rank knew has died", async () => {
    expect(linesOf(await runThree(layout, outliveKnownMembers("exit 1")))).toEqual(Array(3).fill("0.1 1.1 2.1"));
  });

  test("replacements form a world of their own if no member is left, and are replaced in that", async () => {
    const script = `case $ME in
      *.0) muster barrier; exit 1 ;;
      0.1) muster barrier; exit 1 ;;
      0.2) show ;;
      *) muster barrier; regroup; show ;;
    esac`;
    expect(linesOf(await runThree(layout, script, "--max-restarts=4"))).toEqual(Array(3).fill("0.2 1.1 2.1"));
  });

  test("a replacement that has had its place leaves and joins again like any rank", async () => {
    // The others have not left yet, so one that searched for members would wait at them.
    const script = `[ $ME = 1.1 ] || { muster barrier; [ $ME = 1.0 ] && exit 1; regroup; }
      muster barrier; unset MUSTER_WORLD
      [ $ME = 1.1 ] || { await meets; muster leave; show; exit; }
      muster leave; show &
      until muster status | grep -q 'not joined through'; do kill -0 $! || exit; sleep 0.05; done; touch meets; wait $!`;
    expect(linesOf(await runThree(layout, script))).toEqual(Array(3).fill("0.0 1.1 2.0"));
  });

  test("a replacement joins ranks that leave and join again", async () => {
    const script = `[ $ME = 1.1 ] || { muster barrier; [ $ME = 1.0 ] && exit 1; muster barrier 2>&-; muster leave; }; show`;
    expect(linesOf(await runThree(layout, script))).toEqual(Array(3).fill("0.0 1.1 2.0"));
  });

  // Alone, since the rank must have failed within 5 s of freeing it.
  test.serial("regroup waits for the replacement of a rank that frees its world as it fails", async () => {
    // The split keeps rank 1's links open, as they are for a moment in every agent that is closing.
    const script = `[ $ME = 1.1 ] && { show; exit; }
      muster barrier; regroup; muster split all >/dev/null
      [ $ME = 1.0 ] && { muster leave --world $MUSTER_WORLD; touch freed; await calls.0; await calls.2; sleep 0.5; exit 1; }
      await freed; touch calls.$RANK; regroup; show`;
    expect(linesOf(await runThree(layout, script))).toEqual(Array(3).fill("0.0 1.1 2.0"));
  });

  test("regroup waits for the replacement of a rank whose processes take all of --grace to end", async () => {
    const script = `[ $ME = 1.1 ] && { show; exit; }
      muster barrier
      [ $ME = 1.0 ] && { trap '' TERM; sleep 600 & exit 1; }
      regroup; show`;
    expect(linesOf(await runThree(layout, script, "--grace=8"))).toEqual(Array(3).fill("0.0 1.1 2.0"));
  });

  test("regroup does not wait for a replacement that has been a member, and has left", async () => {
    const script = `case $ME in
      1.0) muster barrier; exit 1 ;;
      1.1) muster barrier; muster leave; await done ;;
      *) muster barrier; regroup; muster barrier; regroup; regroup; show; touch done ;;
    esac`;
    expect(linesOf(await runThree(layout, script))).toEqual(Array(2).fill("0.0 2.0"));
  });

  test.each([
    ["any world", ""],
    [
      "this world",
      '[ -n "$MUSTER_START" ] || { muster barrier; muster leave; touch left.$RANK; await left.0; await left.1; }',
    ],
  ])("regroup does not wait for the replacement of a rank that was never in %s", async (_, before) => {
    // Rank 1 dies after its report, so rank 2 gets a table of a world that cannot form.
    const script = `${before}
    case $ME in
      0.0) muster join 2>&- & until muster status | grep -q 'waiting for rank 2 '; do sleep 0.05; done
        touch reported; wait; exit 1 ;;
      1.0) muster join & await reported; kill -9 $(agent) $$ ;;
      2.0) await replaced; muster join 2>&-; regroup; show ;;
      *) touch replaced; sleep 600 ;;
    esac`;
    expect(linesOf(await runThree(layout, script))).toEqual(["2.0"]);
  });
});

test.concurrent("a replacement finds the world though the last member that its rank knew was lost with its node", async () => {
  const [, ...others] = await runThree("three hosts", outliveKnownMembers("kill -9 $PPID $$"));
  expect(linesOf(others)).toEqual(Array(2).fill("1.1 2.1"));
});

test.concurrent("a replacement finds the world past a rank that was frozen, and does not know that it is left out", async () => {
  const script = `case $ME in
    0.0) muster barrier; await frozen; regroup; muster barrier; exit 1 ;;
    1.0) muster barrier; muster leave; touch left; await woken; exit 1 ;;
    2.0) muster barrier; await left; pid=$(agent); kill -STOP $pid; touch frozen; await without; kill -CONT $pid; touch woken; await done ;;
    3.0) muster barrier; await frozen; exit 1 ;;
    3.1) muster barrier; muster barrier 2>&-; touch without; await_end 1; await asks; regroup; show; touch done ;;
    1.1) touch asks; show ;;
    *) show ;;
  esac`;
  const command = [MUSTER, "run", "--on-failure=replace", "-n4", "bash", "-c", `${PRELUDE}\n${script}`];
  const result = await start(command, { cwd: scratch(), env: { MUSTER_LIVENESS: "6" } }).done;
  expect(linesOf([result])).toEqual(Array(3).fill("0.1 1.1 3.1"));
});
