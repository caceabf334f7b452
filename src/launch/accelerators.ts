/** How many accelerators PyTorch would find, for `--nproc-per-node gpu`, `xpu` and `auto`. */
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Environment } from "../util/parse.ts";
import { countHardware, type Devices, visibleNames } from "./devices.ts";

const AMD_TOPOLOGY = "/sys/class/kfd/kfd/topology/nodes";

/** The topology lists CPUs too, and a container sees GPUs there that it was not given. */
function countAmdHardware(): number {
  const isUsableGpu = (node: string): boolean => {
    try {
      const properties = readFileSync(join(AMD_TOPOLOGY, node, "properties"), "latin1");
      const minor = /^drm_render_minor (\d+)/m.exec(properties)?.[1];
      return /^simd_count [1-9]/m.test(properties) && existsSync(`/dev/dri/renderD${minor}`);
    } catch {
      return false;
    }
  };
  return existsSync(AMD_TOPOLOGY) ? readdirSync(AMD_TOPOLOGY).filter(isUsableGpu).length : 0;
}

function countListed(env: Environment, name: string): number | undefined {
  const text = env[name]?.trim();
  return text === undefined || text === "all" ? undefined : visibleNames({ name, text }).length;
}

function countGpus(env: Environment, nvidia: number): number {
  if (countHardware("gpu") > 0) return nvidia;
  // ROCm's list is applied first, and HIP's, which is also spelled as CUDA's, picks from what is left.
  const hip = countListed(env, "HIP_VISIBLE_DEVICES") ?? countListed(env, "CUDA_VISIBLE_DEVICES");
  const counts = [countListed(env, "ROCR_VISIBLE_DEVICES"), hip].filter((count) => count !== undefined);
  return counts.length > 0 ? Math.min(...counts) : countAmdHardware();
}

/** `devices` are those that Paddle would find. Where the user has `selected` them, nothing else counts. */
export function countAccelerators(
  word: "gpu" | "xpu" | "auto",
  devices: Devices,
  selected: boolean,
  env: Environment,
): number {
  const found = word === "auto" || word === devices.kind ? devices.ids.length : 0;
  if (selected || (found > 0 && devices.kind !== "gpu")) return found;
  const gpus = word === "xpu" ? 0 : countGpus(env, found);
  return gpus > 0 || word === "gpu" ? gpus : (countListed(env, "ZE_AFFINITY_MASK") ?? 0);
}
