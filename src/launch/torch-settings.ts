/** What torchrun's flags ask of the children's environment. */
import { availableParallelism } from "node:os";
import { parseList } from "../identity/values.ts";
import { badValue, usageError } from "../util/errors.ts";
import type { Variables } from "./child.ts";
import type { Options } from "./options.ts";
import type { Shape } from "./shape.ts";

export interface TorchSettings {
  role: string;
  replacesGloo: boolean;
  /** What torchrun sets unless the user has. */
  defaults: Variables;
  /** The one GPU that each local rank is to see. */
  virtualGpus?: string[];
}

function readVirtualGpus(options: Options, ranks: number): string[] | undefined {
  if (!options.isOn("virtual-local-rank")) return undefined;
  if (options.get("devices")) throw usageError("--virtual-local-rank and --devices both choose GPUs; give one");
  const text = options.env.CUDA_VISIBLE_DEVICES;
  if (text === undefined) return Array.from({ length: ranks }, (_, index) => `${index}`);
  const visible = parseList({ name: "CUDA_VISIBLE_DEVICES", text });
  if (visible.length >= ranks) return visible;
  throw badValue("CUDA_VISIBLE_DEVICES", text, `a GPU for each of the ${ranks} ranks, with --virtual-local-rank`);
}

function defaultsFor({ env }: Options, ranks: number): Variables {
  const threads = Math.max(1, Math.floor(availableParallelism() / ranks));
  return {
    ...(ranks > 1 && env.OMP_NUM_THREADS === undefined && { OMP_NUM_THREADS: `${threads}` }),
    ...(env.TORCH_NCCL_ASYNC_ERROR_HANDLING === undefined && { TORCH_NCCL_ASYNC_ERROR_HANDLING: "1" }),
  };
}

export function readTorchSettings(options: Options, { kind, slots, nodes }: Shape): TorchSettings {
  const role = options.get("role")?.text ?? "default";
  const { replacesGloo } = options;
  if (kind !== "collective") return { role, replacesGloo, defaults: {} };
  const ranks = slots.filter(({ node }) => node === undefined || node === nodes?.own).length;
  return {
    role,
    replacesGloo,
    defaults: options.likeTorchrun ? defaultsFor(options, ranks) : {},
    virtualGpus: readVirtualGpus(options, ranks),
  };
}
