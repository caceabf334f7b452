/** The programs that are timed side by side, each with its best ordinary settings. */
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { MUSTER, ROOT } from "../test/support/muster.ts";
import { installed } from "../test/system/support/programs.ts";

export interface Work {
  ranks: number;
  collective: "allreduce" | "broadcast" | "allgather" | "pingpong";
  sizes: number[];
}

export interface Contender {
  name: string;
  lacksBarrier?: boolean;
  /** The quickest of these command lines counts, size by size. */
  commands(work: Work): string[][];
}

export const BUILT = join(ROOT, "build/bench");
export const SHARED_MEMORY = ["--mca", "btl", "self,sm"];
export const PEERS = join(import.meta.dir, "peers");

export function execute(argv: string[], env: Record<string, string> = {}): string {
  const { exitCode, stdout } = Bun.spawnSync(argv, { env: { ...process.env, ...env }, stderr: "inherit" });
  if (exitCode !== 0) throw new Error(`failed: ${argv.join(" ")}`);
  return stdout.toString();
}

export function buildPeers(): void {
  mkdirSync(BUILT, { recursive: true });
  for (const name of ["openmpi", "mpich"]) {
    const flags = ["-O3", `-Wl,-rpath,${installed(name, "lib")}`, "-o", join(BUILT, name)];
    execute([installed(name, "bin/mpicc"), join(PEERS, "mpi.c"), ...flags], { OMPI_CC: "cc", MPICH_CC: "cc" });
  }
  execute(["c++", "-O3", "-march=native", join(PEERS, "gloo.cc"), "-o", join(BUILT, "gloo"), "-lgloo", "-pthread"]);
  writeFileSync(join(BUILT, "muster.py"), execute([MUSTER, "client", "python"]));
}

function launch(ranks: number, variables: string[], ...argv: string[]): string[] {
  return ["env", ...variables, MUSTER, "run", "-n", `${ranks}`, ...argv];
}

function engine(name: string, buffers: string, ...variables: string[]): Contender {
  const bench = ({ collective, sizes }: Work): string[] => [
    "bench",
    "--json",
    `--buffers=${buffers}`,
    `--collective=${collective}`,
    `--sizes=${sizes}`,
  ];
  return { name, commands: (work) => [launch(work.ranks, variables, MUSTER, ...bench(work))] };
}

export function mpirun(ranks: number, ...flags: string[]): string[] {
  const crowded = ["--map-by", ":oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"];
  const placement = ranks > navigator.hardwareConcurrency ? crowded : ["--bind-to", "core"];
  return [
    installed("openmpi", "bin/mpirun"),
    "--allow-run-as-root",
    "-n",
    `${ranks}`,
    ...placement,
    "--mca",
    "pml",
    "ob1",
    ...flags,
  ];
}

function mpiexec(ranks: number): string[] {
  return [installed("mpich", "bin/mpiexec"), "-n", `${ranks}`, "-bind-to", "core"];
}

function peerArguments({ collective, sizes }: Work): string[] {
  return [collective, ...sizes.map(String)];
}

function openMpi(name: string, ...flags: string[]): Contender {
  return {
    name,
    commands: (work) => [[...mpirun(work.ranks, ...flags), join(BUILT, "openmpi"), ...peerArguments(work)]],
  };
}

/** muster and mpi4py run under the same Python. */
function fromPython(library: string, work: Work): string[] {
  const interpreter = installed(library === "torch" ? "torch" : "mpi4py", "bin/python");
  return [interpreter, join(PEERS, "from_python.py"), library, ...peerArguments(work)];
}

export function launchPython(ranks: number, ...argv: string[]): string[] {
  const variables = [`PYTHONPATH=${BUILT}`, "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1"];
  return launch(ranks, variables, ...argv);
}

function python(name: string, library: string, ...flags: string[]): Contender {
  return {
    name,
    lacksBarrier: true,
    commands: (work) => [launchPython(work.ranks, ...flags, ...fromPython(library, work))],
  };
}

function mpi4py(name: string, mpi: string, library: string, launcher: (ranks: number) => string[]): Contender {
  const variables = (): string[] => [`MPI4PY_LIBMPI=${installed(mpi, `lib/${library}`)}`, "OMP_NUM_THREADS=1"];
  return {
    name,
    lacksBarrier: true,
    commands: (work) => [["env", ...variables(), ...launcher(work.ranks), ...fromPython("mpi4py", work)]],
  };
}

export const CONTENDERS = {
  private: engine("muster's engine, private buffers", "private"),
  mapped: engine("muster's engine, mapped files", "shared"),
  tcp: engine("muster's engine, TCP", "private", "MUSTER_TRANSPORT=tcp"),
  python: python("muster from Python", "muster"),
  mpi4pyOpenMpi: mpi4py("mpi4py on Open MPI", "openmpi", "libmpi.so.40", (ranks) => mpirun(ranks, ...SHARED_MEMORY)),
  mpi4pyMpich: mpi4py("mpi4py on MPICH", "mpich", "libmpi.so.12", mpiexec),
  openMpi: openMpi("Open MPI, shared memory", ...SHARED_MEMORY),
  openMpiTcp: openMpi("Open MPI, TCP", "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"),
  mpich: {
    name: "MPICH, shared memory",
    commands: (work) => [[...mpiexec(work.ranks), join(BUILT, "mpich"), ...peerArguments(work)]],
  },
  gloo: {
    name: "Gloo library, TCP",
    commands: (work) =>
      ["ring", "bcube"].map((algorithm) => {
        const store = mkdtempSync(join(process.env.TEST_SCRATCH ?? "", "gloo"));
        return launch(work.ranks, [], join(BUILT, "gloo"), store, algorithm, ...peerArguments(work));
      }),
  },
  torch: python("torch.distributed on Gloo", "torch"),
  torchOnMuster: python("torch.distributed on muster", "torch", "--torch"),
} satisfies Record<string, Contender>;

export type ContenderName = keyof typeof CONTENDERS;
