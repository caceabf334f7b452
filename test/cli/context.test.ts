/** A command's context holds as it would with no agent and no Bun. */
import { expect, test } from "bun:test";
import { escapeBytes, systemPath } from "../../src/util/path-bytes.ts";
import { shellJob } from "../support/job.ts";
import { scratch, start } from "../support/muster.ts";

function shell(script, env) {
  return start(["bash", "-c", `${script}\nexit`], { cwd: scratch(), env }).done;
}

test("each command's own umask and limit on file size govern its files", async () => {
  const { stdout, stderr } = await shell(`umask 022; muster barrier; head -c 2000 /dev/zero >big; chmod 640 big
    (umask 077; muster broadcast --out secret x; muster broadcast --file big --out made/copy)
    (umask 002; muster broadcast --out shared x)
    stat -c %a secret made made/copy shared
    (ulimit -f 1; muster allgather --file big --out a; echo $?; muster broadcast --file big --out b; echo $?)
    ls -A`);
  expect(stdout.split("\n")).toEqual("600 700 640 664 1 1 big made secret shared ".split(" "));
  expect(stderr.match(/ulimit -f, is 1024/g)).toHaveLength(2);
});

test("a mask that takes the owner's own access governs only the user's files and programs", async () => {
  const { stdout, stderr } = await shell(`export MUSTER_RUNTIME_DIR=$PWD; echo x >given; umask 277
    muster broadcast --out secret x; muster broadcast --file given --out made/copy
    stat -c %a secret made muster-* muster-*/*.lock
    muster once sh -c umask; muster run sh -c 'umask; stat -c %a "\${MUSTER_SOCKET%/*}"'`);
  expect({ stdout, stderr }).toEqual({ stdout: "400\n700\n700\n600\n0277\n0277\n700\n", stderr: "" });
});

test("a file that the kernel makes is never taken for an empty one", async () => {
  const { stdout, stderr } = await shell(`
    for call in gather 'send 0' 'broadcast --out copy'; do muster $call --file /proc/version; echo $?; done; ls`);
  expect(stdout).toBe("2\n2\n2\n");
  expect(stderr.match(/with - <'?\/proc\/version'?$/gm)).toHaveLength(3);
});

test("any bytes survive as a path", () => {
  for (const hex of [
    "ff",
    "c3a9e9",
    "eda080",
    "edb280",
    "c0af",
    "f09f9280ff",
    "f0908280",
    "e282",
    "efbfbd80",
    "f4908080",
  ]) {
    const bytes = Buffer.from(hex, "hex");
    expect(Buffer.from(systemPath(escapeBytes(bytes.toString("latin1"))))).toEqual(bytes);
  }
});

test("files are those named, whatever their bytes", async () => {
  const { outputs, stderr } = await shellJob(
    2,
    `cd "$DIR"; mkdir $'d\\xe9'$MUSTER_RANK; cd $'d\\xe9'$MUSTER_RANK; echo $MUSTER_RANK >$'a\\xff'
    muster allgather --file $'a\\xff' --out=$'a\\xfe'
    ln -s $'a\\xfe' link; muster allgather --file link --out link
    muster broadcast --file $'a\\xfe' --out $'b\\xfd/c\\xfc'
    muster client library $'l\\xfb'; muster client library $'l\\xfb'
    cat $'b\\xfd/c\\xfc' | xargs; LC_ALL=C ls -Ab | xargs -d '\\n'`,
  );
  expect(stderr).toBe("");
  expect(outputs).toEqual(Array(2).fill("0 1 0 1\na\\376 a\\377 b\\375 link l\\373\n"));
});

test("muster's own directories are refused unless they are UTF-8", async () => {
  const { stdout, stderr } = await shell(`muster barrier --rendezvous $'a\\xff'; echo $?
    MUSTER_RENDEZVOUS=$'a\\xff' muster barrier; echo $?
    mkdir $'d\\xff'; cd $'d\\xff'; muster run --log-dir logs true; echo $?; LC_ALL=C ls -Ab . ..`);
  expect(stdout).toBe("2\n2\n2\n.:\n\n..:\nd\\377\n");
  expect(stderr.match(/expected a path that is UTF-8/g)).toHaveLength(3);
});

test("commands work in a deleted directory", async () => {
  const { stdout, stderr } = await shell(`mkdir gone; cd gone; rmdir ../gone
    muster allreduce 1; muster broadcast --out ../kept x; muster once cat ../kept; muster run cat ../kept
    muster broadcast --out lost x; echo $?`);
  expect(stdout).toMatch(/^1\nxx\n?2\n$/);
  expect(stderr).toMatch(/^muster: --out is .*lost.*no such file or directory\n$/);
});

test("commands work in a directory whose path is too long for the system", async () => {
  const { stdout, stderr } = await shell(`name=$(printf %0250d 0); for _ in {1..20}; do mkdir $name; cd $name; done
    muster broadcast --out kept x; cat kept; cd "\${PWD%%/$name*}"; rm -r $name`);
  expect({ stdout, stderr }).toEqual({ stdout: "x", stderr: "" });
});

test("Bun's variables do nothing, and reach the user's programs as they were", async () => {
  const env = { BUN_OPTIONS: "--version", BUN_BE_BUN: "1", BUN_JSC_unknown: "1", MIMALLOC_VERBOSE: "1" };
  const show = "sh -c 'env | grep -E \"^(BUN_|MIMALLOC_|UV_|MUSTER_INTERNAL)\" | sort'";
  const { stdout, stderr } = await shell(`ulimit -v 2000000; muster once ${show}; muster run ${show}`, env);
  const given = Object.entries(env).map(([name, value]) => `${name}=${value}\n`);
  expect({ stdout, stderr }).toEqual({ stdout: given.sort().join("").repeat(2), stderr: "" });
});

test("once learns its program's status though SIGCHLD is ignored", async () => {
  const ignoring = "env --ignore-signal=CHLD";
  const { stdout, stderr } = await shell(`${ignoring} muster once sh -c 'exit 7'; echo $?
    diff <(${ignoring} grep SigIgn /proc/self/status) <(${ignoring} muster once grep SigIgn /proc/self/status)`);
  expect({ stdout, stderr }).toEqual({ stdout: "7\n", stderr: "" });
});

test("programs inherit the limits, and that of once the ignored signals", async () => {
  const { stdout, stderr } = await shell(`ulimit -Sn 200; trap '' HUP PIPE USR1
    same() { diff <("$@") <(muster $how "$@") && echo same; }
    how=once; same grep SigIgn /proc/self/status; same cat /proc/self/limits
    how=run; same cat /proc/self/limits`);
  expect({ stdout, stderr }).toEqual({ stdout: "same\nsame\nsame\n", stderr: "" });
});
