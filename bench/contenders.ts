/** The programs that are timed side by side, each with its best ordinary settings. */
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { MUSTER, ROOT } from "../test/support/muster.ts";
import { installed } from "../test/system/support/programs.ts";

export interface Work {
  ranks: number;
  /** Whether each rank is bound to a core of its own. */
  pinned: boolean;
  collective: "allreduce" | "reduce_scatter" | "broadcast" | "allgather" | "alltoall" | "pingpong";
  sizes: number[];
}

export interface Contender {
  name: string;
  command(work: Work): string[];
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
  writeFileSync(join(BUILT, "muster.h"), execute([MUSTER, "client", "c"]));
  execute(["cc", "-O3", `-I${BUILT}`, join(PEERS, "header.c"), "-o", join(BUILT, "header"), "-ldl", "-lpthread"]);
  writeFileSync(join(BUILT, "muster.py"), execute([MUSTER, "client", "python"]));
}

export function launch(ranks: number, variables: string[], ...argv: string[]): string[] {
  return ["env", ...variables, MUSTER, "run", "-n", `${ranks}`, ...argv];
}

export function launchPython(ranks: number, ...argv: string[]): string[] {
  const variables = [`PYTHONPATH=${BUILT}`, "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1"];
  return launch(ranks, variables, ...argv);
}

/** What stands before a rank's command under `muster run`, which binds nothing itself. */
function binding({ pinned }: Work): string[] {
  return pinned ? ["sh", "-c", 'exec taskset -c "$MUSTER_RANK" "$@"', "sh"] : [];
}

export function mpirun(ranks: number, ...flags: string[]): string[] {
  const isCrowded = ranks > navigator.hardwareConcurrency;
  const placement = isCrowded ? ["--map-by", ":oversubscribe", "--mca", "mpi_yield_when_idle", "1"] : [];
  const unbound = flags.includes("--bind-to") ? [] : ["--bind-to", "none"];
  const program = [installed("openmpi", "bin/mpirun"), "--allow-run-as-root", "--mca", "pml", "ob1"];
  return [...program, "-n", `${ranks}`, ...placement, ...unbound, ...flags];
}

function openMpi(work: Work, flags = SHARED_MEMORY): string[] {
  return mpirun(work.ranks, ...(work.pinned ? ["--bind-to", "core"] : []), ...flags);
}

function mpich({ ranks, pinned }: Work): string[] {
  return [installed("mpich", "bin/mpiexec"), "-n", `${ranks}`, "-bind-to", pinned ? "core" : "none"];
}

function fromC(program: string, { collective, sizes }: Work): string[] {
  return [join(BUILT, program), collective, ...sizes.map(String)];
}

/** muster and mpi4py run under the same Python. */
function fromPython(library: string, { collective, sizes }: Work): string[] {
  const interpreter = installed(library === "torch" ? "torch" : "mpi4py", "bin/python");
  return [interpreter, join(PEERS, "from_python.py"), library, collective, ...sizes.map(String)];
}

function header(name: string, ...variables: string[]): Contender {
  return { name, command: (work) => launch(work.ranks, variables, ...binding(work), ...fromC("header", work)) };
}

function python(name: string, library: string, ...flags: string[]): Contender {
  return {
    name,
    command: (work) => launchPython(work.ranks, ...flags, ...binding(work), ...fromPython(library, work)),
  };
}

function mpi4py(name: string, mpi: string, library: string, launcher: (work: Work) => string[]): Contender {
  const variables = (): string[] => [`MPI4PY_LIBMPI=${installed(mpi, `lib/${library}`)}`, "OMP_NUM_THREADS=1"];
  return { name, command: (work) => ["env", ...variables(), ...launcher(work), ...fromPython("mpi4py", work)] };
}

const TCP = ["--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"];

export const CONTENDERS = {
  header: header("muster from C"),
  openMpi: { name: "Open MPI", command: (work) => [...openMpi(work), ...fromC("openmpi", work)] },
  mpich: { name: "MPICH", command: (work) => [...mpich(work), ...fromC("mpich", work)] },
  headerTcp: header("muster from C, TCP", "MUSTER_TRANSPORT=tcp"),
  openMpiTcp: { name: "Open MPI, TCP", command: (work) => [...openMpi(work, TCP), ...fromC("openmpi", work)] },
  python: python("muster from Python", "muster"),
  mpi4pyOpenMpi: mpi4py("mpi4py on Open MPI", "openmpi", "libmpi.so.40", openMpi),
  mpi4pyMpich: mpi4py("mpi4py on MPICH", "mpich", "libmpi.so.12", mpich),
  torchOnMuster: python("torch on muster", "torch", "--torch"),
  torch: python("torch on Gloo", "torch"),
} satisfies Record<string, Contender>;

export type ContenderName = keyof typeof CONTENDERS;
