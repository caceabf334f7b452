/** Whole jobs, as users start them. */
import { describe, expect, test } from "bun:test";
import { copyFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { shellJob, startAgent, startAgents } from "../support/job.ts";
import { MUSTER, muster, scratch, start, until } from "../support/muster.ts";
import { command, expectRefusal, failure, printed } from "./support.ts";

const RING = `
  set -eu
  rank=$(muster role rank) size=$(muster role size)
  muster barrier start
  seed=$(muster broadcast "seed-$rank")
  total=$(muster allreduce $((rank + 1)))
  all=$(muster allgather "r$rank" | tr '\\n' ,)
  muster send $(((rank + 1) % size)) "from-$rank"
  echo "$rank $seed $total $all $(muster recv $(((rank + size - 1) % size)))"`;
const RING_OF_THREE = [0, 1, 2].map((rank) => `${rank} seed-0 6 r0,r1,r2, from-${(rank + 2) % 3}\n`);

describe("the binary, copied alone to another directory", () => {
  const cwd = scratch();
  copyFileSync(MUSTER, join(cwd, "muster"));
  const PATH = `${cwd}:/usr/bin:/bin`;
  const script = (env) => start(["bash", "-c", RING], { cwd, env: { PATH, ...env } });

  test("runs a job under muster run", async () => {
    const { stdout, status } = await start(["./muster", "run", "-n", "3", "bash", "-c", RING], {
      cwd,
      env: { PATH: "/usr/bin:/bin" },
    }).done;
    expect([status, ...stdout.split(/^/m).sort()]).toEqual([0, ...RING_OF_THREE]);
  });

  test("runs the same job alone", async () => {
    expect(await script({}).done).toMatchObject({ stdout: "0 seed-0 1 r0, from-0\n", stderr: "", status: 0 });
  });

  const stores = { "a directory": scratch, HTTP: async () => `127.0.0.1:${(await muster(["port"])).stdout.trim()}` };
  const orders = [
    [0, 1, 2],
    [2, 1, 0],
    [1, 0, 2],
  ];
  test.each(Object.keys(stores).flatMap((store) => orders.map((order) => [store, order])))(
    "runs it by hand through %s, started in the order %j",
    async (store, order) => {
      const env = { MUSTER_SIZE: "3", MUSTER_RENDEZVOUS: await stores[store]() };
      const results = [];
      for (const rank of order) {
        const runtime = scratch();
        results[rank] = script({ ...env, MUSTER_RANK: `${rank}`, MUSTER_RUNTIME_DIR: runtime }).done;
        const hasAgent = () => readdirSync(runtime, { recursive: true }).some((name) => name.endsWith(".http"));
        if (rank !== order.at(-1)) await until(hasAgent);
      }
      const expected = RING_OF_THREE.map((stdout) => ({ stdout, stderr: "", status: 0 }));
      expect(await Promise.all(results)).toMatchObject(expected);
    },
  );
});

test("the worlds worker, server and all each have their own ranks", async () => {
  const rendezvous = scratch();
  const paddle = (TRAINING_ROLE, index) => ({
    TRAINING_ROLE,
    MUSTER_RANK: "",
    MUSTER_SIZE: "",
    PADDLE_TRAINER_ID: `${index}`,
    PADDLE_TRAINERS_NUM: "3",
    PADDLE_TRAINER_ENDPOINTS: "127.0.0.1:7001,127.0.0.1:7002,127.0.0.1:7003",
    PADDLE_PSERVERS_IP_PORT_LIST: "127.0.0.1:6000,127.0.0.1:6001",
    POD_IP: "127.0.0.1",
    PADDLE_PORT: `${6000 + index}`,
  });
  const names = ["TRAINER 0", "TRAINER 1", "TRAINER 2", "PSERVER 0", "PSERVER 1"];
  const envs = names.map((name) => paddle(name.split(" ")[0], Number(name.at(-1))));
  const agents = await Promise.all(envs.map((env, rank) => startAgent(rank, 5, rendezvous, env)));
  const gathered = (members, world) =>
    Promise.all(members.map((agent) => agent.call("allgather", { value: names[agent.rank], world })));
  try {
    expect(await gathered(agents.slice(3))).toEqual(Array(2).fill(names.slice(3)));
    expect(await gathered(agents.slice(0, 3), "worker")).toEqual(Array(3).fill(names.slice(0, 3)));
    expect(await gathered(agents, "all")).toEqual(Array(5).fill(names));
    expect(await gathered(agents.slice(3), "node")).toEqual(Array(2).fill(names.slice(3)));
    await agents[4].call("send", { world: "all", to: 0, value: "across" });
    expect(await agents[0].call("recv", { world: "all", from: 4 })).toBe("across");
    expect((await failure(agents[0].call("barrier", { world: "server" }))).code).toBe(-32602);
  } finally {
    await Promise.all(agents.map((agent) => agent.stop()));
  }
});

test("on one host, node is every rank and leaders the first", async () => {
  await using agents = await startAgents(3);
  expect(await agents.all("allgather", (rank) => ({ world: "node", value: rank }))).toEqual(
    agents.map(() => [0, 1, 2]),
  );
  expect(await agents[0].call("allreduce", { world: "leaders", value: 5 })).toBe(5);
  expectRefusal(await command(agents[2], ["barrier", "--world", "leaders"]), "leaders");
  expect(await printed(agents, ["address"])).toEqual(agents.map(() => "127.0.0.1\n"));
});

test("once runs on the root only, while all wait, and all exit with its status", async () => {
  const { outputs, status } = await shellJob(
    2,
    `muster once --root 1 -- sh -c 'echo "ran on $MUSTER_RANK"; echo made >"$DIR/file"'
     cat "$DIR/file"
     echo input | muster once cat
     muster once sh -c 'exit 7' || echo $?
     muster once -- sh -c 'kill -TERM $$' || echo $?
     muster once -- ./no-such-program || echo $?
     muster once -- "$DIR/file" || echo $?
     muster allreduce 1`,
  );
  const rest = "7\n143\n127\n126\n2\n";
  expect([status, ...outputs]).toEqual([0, `made\ninput\n${rest}`, `ran on 1\nmade\n${rest}`]);
});

test("once gives its command the bytes and descriptors that the shell would, and runs a script without #!", async () => {
  const { outputs, stderr } = await shellJob(
    1,
    String.raw`words=($'\xff7' $'\xfe7' "" $'it\'s \\c $HOME *\n' é)
     cmp <(muster once -- printf '[%s]' "${"$"}{words[@]}") <(printf '[%s]' "${"$"}{words[@]}")
     muster once -- cat <(echo substituted)
     muster once -- sh -c 'echo third >&3; echo seventh >&7' 3>&1 7>&1
     echo 'echo "script $1"; exit 9' >"$DIR/script"; chmod +x "$DIR/script"
     muster once -- "$DIR/script" "a b" || echo $?
     muster once -- $'./missing\xff' 2>/dev/null || echo $?`,
  );
  expect([stderr, ...outputs]).toEqual(["", "substituted\nthird\nseventh\nscript a b\n9\n127\n"]);
});

test("abort fails waiting and later calls on every rank, until the ranks leave and join again", async () => {
  const { outputs, status } = await shellJob(
    3,
    `try() { muster "$@" 2>&1 || echo "status $?"; }
     muster barrier
     case $MUSTER_RANK in
       0) try barrier ;;
       1) try recv 2 ;;
       2) muster abort disk "is full"; try allreduce 1 ;;
     esac
     try allgather x
     muster leave
     muster allreduce 1`,
  );
  expect(status).toBe(0);
  for (const output of outputs)
    expect(output).toMatch(
      /^(muster: rank 2 .*aborted.*: disk is full( \(an earlier failure .*\))?\nstatus 4\n){2}3\n$/,
    );
});

test("port gives one that can be listened on, within MUSTER_PORTS", async () => {
  const { stdout } = await muster(["port"], { env: { MUSTER_PORTS: "29100-29199" } });
  expect(stdout).toMatch(/^291\d\d\n$/);
  await using server = Bun.serve({ hostname: "127.0.0.1", port: Number(stdout), fetch: () => new Response() });
  const taken = await muster(["port"], { env: { MUSTER_PORTS: `${server.port}-${server.port}` } });
  expectRefusal(taken, `${server.port}`, 1);
});
