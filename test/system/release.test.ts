/** The archives of scripts/release: what they hold, what they need, and that they run on other machines. */
import { beforeAll, expect, test } from "bun:test";
import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { dependencies, version } from "../../package.json";
import { compile, output } from "../native/programs.ts";
import { connect } from "../support/job.ts";
import { cleanEnv, ROOT, scratch, start } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";
import { jobFile } from "./support/job.ts";
import { installed } from "./support/programs.ts";
import { NO_GLOO, NOTICE } from "./support/torch.ts";

const ARM64 = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"];
const directory = scratch();
const unpacked = (machine, file = "muster") => join(directory, `muster-${version}-linux-${machine}`, file);

beforeAll(async () => {
  const { status, stderr } = await start([join(ROOT, "scripts/release"), directory], { env: process.env }).done;
  expect(status, stderr).toBe(0);
  for (const machine of ["x64", "arm64"])
    await output(["tar", "-C", directory, "-xf", `${unpacked(machine, "")}.tar.gz`]);
}, 600_000);

test("both archives have a checksum, and the notices of what they embed", async () => {
  const checked = await output(["sha256sum", "--check", "SHA256SUMS"], { cwd: directory });
  for (const machine of ["x64", "arm64"]) {
    expect(checked).toContain(`muster-${version}-linux-${machine}.tar.gz: OK`);
    const notices = readFileSync(unpacked(machine, "NOTICES"), "utf8");
    for (const name of ["Bun", "Zig", ...Object.keys(dependencies)]) expect(notices).toContain(`==== ${name}`);
    expect(notices).toContain("JavaScriptCore");
  }
});

const wheel = (machine) =>
  join(directory, `muster-${version}-py3-none-manylinux_2_17_${machine}.manylinux2014_${machine}.whl`);

test("a wheel is the whole set-up for a job that torchrun restarts", async () => {
  const cwd = scratch();
  const python = join(cwd, "venv/bin/python");
  await output([installed("torch", "bin/python3"), "-m", "venv", "--system-site-packages", "--without-pip", "venv"], {
    cwd,
  });
  await output([python, "-m", "pip", "install", "--no-index", wheel("x86_64")], { cwd });
  cpSync(jobFile("torch/restarted.py"), join(cwd, "job.py"));

  await using network = await createNetwork(["alpha"]);
  const torchrun = [python, "-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1", "job.py"];
  const argv = ["env", "PATH=/usr/bin:/bin", "MUSTER_TORCH=1", ...torchrun];
  const { status, stdout, stderr } = await network.hosts[0].start(argv, { cwd, env: NO_GLOO }).done;
  expect([status, stdout], stderr).toEqual([0, "muster 3 42\n".repeat(2)]);
  expect(stderr.split(NOTICE)).toHaveLength(3);

  writeFileSync(join(cwd, "typed.py"), "import muster, muster_torch\nname: str = muster.connect().rank\n");
  const mypy = await start(
    [
      installed("python", "bin/mypy"),
      "--python-executable",
      python,
      "--follow-imports=silent",
      "--config-file",
      writeMypySettings(cwd),
      "typed.py",
    ],
    { cwd },
  ).done;
  expect(mypy.stdout).toMatch(/^typed.py:2: error: .*"int".*\nFound 1 error/);
});

test("a wheel's backend finds its own executable, wherever pip put it and whatever is on the PATH", async () => {
  const [target, other] = [scratch(), scratch()];
  await output([installed("python", "bin/pip"), "install", "--no-index", "--target", target, wheel("x86_64")]);
  writeFileSync(join(other, "muster"), "#!/bin/sh\nexit 1\n", { mode: 0o755 });
  const program = `import torch.distributed as dist
dist.init_process_group("muster", store=dist.HashStore(), rank=0, world_size=1)
print(dist.group.WORLD.name())`;
  await using network = await createNetwork(["alpha"]);
  const argv = ["env", `PATH=${other}`, `PYTHONPATH=${target}`, installed("torch", "bin/python3"), "-c", program];
  const { stdout, stderr } = await network.hosts[0].start(argv).done;
  expect(stdout, stderr).toBe("muster\n");
});

/** Reading torch's own types would take a minute. */
function writeMypySettings(cwd) {
  const path = join(cwd, "mypy.ini");
  writeFileSync(path, "[mypy]\n[mypy-torch.*,numpy.*]\nfollow_imports = skip\nfollow_imports_for_stubs = True\n");
  return path;
}

test("pip takes the arm64 wheel for that machine, and it holds that executable", async () => {
  const target = scratch();
  const flags = ["--no-index", "--platform=manylinux2014_aarch64", "--only-binary=:all:", "--target", target];
  await output([installed("python", "bin/pip"), "install", ...flags, wheel("aarch64")]);
  expect(readFileSync(join(target, "bin/muster")).equals(readFileSync(unpacked("arm64")))).toBe(true);
  const sums = readFileSync(join(directory, "SHA256SUMS"), "utf8");
  for (const machine of ["x86_64", "aarch64"]) expect(sums).toContain(`_${machine}.whl`);
});

/** The library is the part of the binary that starts as an ELF file and names the library's functions. */
function extractLibrary(machine) {
  const binary = readFileSync(unpacked(machine));
  const path = join(scratch(), "libmuster.so");
  const elf = Buffer.from("\x7fELF\x02\x01\x01");
  for (let at = binary.indexOf(elf, 1); at > 0; at = binary.indexOf(elf, at + 1)) {
    if (!binary.subarray(at, at + 16384).includes("muster_comm_create\0")) continue;
    writeFileSync(path, binary.subarray(at));
    return path;
  }
  throw new Error(`the ${machine} binary holds no library`);
}

/** The library for users' programs. */
async function writeLoader(machine) {
  const path = join(scratch(), "libmuster.so");
  await output([...(machine === "arm64" ? ARM64 : []), unpacked(machine), "client", "library", path]);
  return path;
}

test.each(["x64", "arm64"])("the %s binary and its libraries need only glibc 2.17", async (machine) => {
  for (const file of [unpacked(machine), extractLibrary(machine), await writeLoader(machine)]) {
    const needs = await output(["readelf", "--wide", "--dynamic", "--version-info", file]);
    const minors = [...needs.matchAll(/Name: GLIBC_2\.(\d+)/g)].map((match) => Number(match[1]));
    expect(Math.max(...minors)).toBeWithin(2, 18);
    for (const [, name] of needs.matchAll(/\(NEEDED\).*\[(.*)\]/g))
      expect(name).toMatch(/^(ld-linux|lib(c|m|dl|pthread)\.so)/);
  }
});

test("the x64 binary runs a job in a root that holds only glibc, /proc and /dev", async () => {
  const root = scratch();
  const libraries = (await output(["ldd", unpacked("x64")])).match(/\/\S+/g);
  for (const file of libraries) cpSync(file, join(root, file), { dereference: true });
  cpSync(unpacked("x64"), join(root, "muster"));
  for (const name of ["proc", "dev", "tmp"]) mkdirSync(join(root, name));
  const script = `mount -t proc proc proc
    for device in null urandom; do touch dev/$device && mount --bind /dev/$device dev/$device; done
    exec env -i "$(command -v chroot)" . /muster run -n 3 /muster allreduce 14`;
  expect(await output(["unshare", "--mount", "sh", "-ec", script], { cwd: root })).toBe("42\n42\n42\n");
});

/** An emulator does not follow its program's children, so the test starts each agent itself. */
async function startEmulatedAgent(muster, rank, job) {
  const env = { MUSTER_RANK: `${rank}`, MUSTER_SOCKET: join(scratch(), "agent"), ...job };
  const child = Bun.spawn([...muster, "agent", `--owner=${process.pid}`], { env: cleanEnv(env), stderr: "inherit" });
  expect(await child.stdout.text()).toBe(`${env.MUSTER_SOCKET}\n`);
  return { env, child, ...(await connect(env.MUSTER_SOCKET)) };
}

test.each([
  ["arm64", "shm", [...ARM64, unpacked("arm64")]],
  ["arm64", "tcp", [...ARM64, unpacked("arm64")]],
  ["x64 without AVX-512", "shm", ["qemu-x86_64", "-cpu", "max,-avx512f", unpacked("x64")]],
  ["x64 without any AVX", "shm", ["qemu-x86_64", "-cpu", "Nehalem", unpacked("x64")]],
])("three ranks on an emulated %s reduce over %s", async (_, transport, muster) => {
  const job = { MUSTER_SIZE: "3", MUSTER_RENDEZVOUS: scratch(), MUSTER_TRANSPORT: transport };
  const agents = await Promise.all([0, 1, 2].map((rank) => startEmulatedAgent(muster, rank, job)));
  try {
    const values = (scale) => Array.from({ length: 5001 }, (_, index) => (index % 32) * scale);
    for (const dtype of ["float16", "bfloat16", "float32", "int64"]) {
      const sums = agents.map((agent, rank) => agent.call("allreduce", { value: values(rank + 1), dtype }));
      for (const sum of await Promise.all(sums)) expect(sum).toEqual(values(6));
    }
    const commands = agents.map(({ env }, rank) => output([...muster, "allgather", `r${rank}`], { env }));
    for (const printed of await Promise.all(commands)) expect(printed).toBe("r0\nr1\nr2\n");
  } finally {
    for (const { child } of agents) child.kill("SIGKILL");
  }
});

function arm64Compiler() {
  const zig = installed("zig", "lib");
  return [
    join(zig, readdirSync(zig)[0], "site-packages/ziglang/zig"),
    "cc",
    "-O3",
    "-target",
    "aarch64-linux-gnu.2.17",
  ];
}

test("C programs on an emulated arm64 call the engine, through the header and through the library", async () => {
  const library = await writeLoader("arm64");
  const job = { MUSTER_SIZE: "2", MUSTER_RENDEZVOUS: scratch() };
  const source = [join(ROOT, "examples/native/pi.c"), `-I${ROOT}/ffi/include`, "-std=c99"];
  const programs = [join(scratch(), "pi"), join(scratch(), "pi")];
  for (const [index, flags] of [["-ldl"], ["-DMUSTER_DECLARATIONS_ONLY", library]].entries())
    await output([...arm64Compiler(), ...source, ...flags, "-o", programs[index]], { env: process.env });
  const agents = await Promise.all([0, 1].map((rank) => startEmulatedAgent([...ARM64, unpacked("arm64")], rank, job)));
  try {
    // With no muster on the PATH, they use these agents.
    const ranks = agents.map(({ env }, rank) =>
      output([...ARM64, programs[rank]], { env: { ...env, PATH: "/usr/bin" } }),
    );
    expect(await Promise.all(ranks)).toEqual([0, 1].map((rank) => `rank ${rank} of 2: pi is 3.141592654\n`));
  } finally {
    for (const { child } of agents) child.kill("SIGKILL");
  }
});

test("the NEON kernels agree with scalar arithmetic", async () => {
  const program = await compile("kernels", arm64Compiler());
  expect(await output([...ARM64, program])).toBe("1 sets\n");
});
