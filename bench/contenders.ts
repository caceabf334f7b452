/** The programs that are timed side by side, each with its best ordinary settings. */
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { MUSTER, ROOT } from "../test/support/muster.ts";
import { installed } from "../test/system/support/programs.ts";

export interface Work {
  ranks: number;
  collective: "allreduce" | "broadcast" | "allgather";
  sizes: number[];
}

export interface Contender {
  name: string;
  /** The quickest of these command lines counts, size by size. */
  commands(work: Work): string[][];
}

export const BUILT = join(ROOT, "build/bench");
const PEERS = join(import.meta.dir, "peers");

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
    ...flags,
    join(BUILT, "openmpi"),
  ];
}

function peerArguments({ collective, sizes }: Work): string[] {
  return [collective, ...sizes.map(String)];
}

function openMpi(name: string, ...flags: string[]): Contender {
  return {
    name,
    commands: (work) => [[...mpirun(work.ranks, "--mca", "pml", "ob1", ...flags), ...peerArguments(work)]],
  };
}

function python(name: string, library: string): Contender {
  const argv = (): string[] => [installed("torch", "bin/python"), join(PEERS, "from_python.py"), library];
  const variables = [`PYTHONPATH=${BUILT}`, "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1"];
  return { name, commands: ({ ranks, sizes }) => [launch(ranks, variables, ...argv(), ...sizes.map(String))] };
}

export const CONTENDERS = {
  private: engine("muster's engine, private buffers", "private"),
  mapped: engine("muster's engine, mapped files", "shared"),
  tcp: engine("muster's engine, TCP", "private", "MUSTER_TRANSPORT=tcp"),
  python: python("muster from Python", "muster"),
  openMpi: openMpi("Open MPI, shared memory", "--mca", "btl", "self,sm"),
  openMpiTcp: openMpi("Open MPI, TCP", "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"),
  mpich: {
    name: "MPICH, shared memory",
    commands: (work) => [
      [
        installed("mpich", "bin/mpiexec"),
        "-n",
        `${work.ranks}`,
        "-bind-to",
        "core",
        join(BUILT, "mpich"),
        ...peerArguments(work),
      ],
    ],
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
} satisfies Record<string, Contender>;

export type ContenderName = keyof typeof CONTENDERS;
