/** Which accelerators a node has, and which of them a job uses. */
import { readdirSync } from "node:fs";
import { parseList } from "../identity/values.ts";
import { badValue, quote } from "../util/errors.ts";
import type { Environment, Setting } from "../util/parse.ts";

export interface Devices {
  /** `gpu`, `xpu` or a custom backend's name. */
  kind: string;
  custom: boolean;
  /** As a process that sees the visible list numbers them. */
  ids: string[];
  /** The same devices as the visible list names them. */
  names: string[];
}

/** What a process that sees only one of the devices has. */
export function firstOf(devices: Devices): Devices {
  return { ...devices, ids: devices.ids.slice(0, 1), names: devices.names.slice(0, 1) };
}

/** The number of devices of a kind that the node's drivers offer. */
export type DeviceCounter = (kind: string) => number;

export const countHardware: DeviceCounter = (kind) => {
  const prefix = kind === "gpu" ? "nvidia" : kind === "npu" ? "davinci" : kind;
  try {
    return readdirSync("/dev").filter((name) => name.startsWith(prefix) && /^\d+$/.test(name.slice(prefix.length)))
      .length;
  } catch {
    return 0;
  }
};

function positionsIn(visible: Setting, selected: Setting): string[] {
  const names = parseList(visible);
  return parseList(selected).map((item) => {
    if (names.includes(item)) return String(names.indexOf(item));
    throw badValue(selected.name, selected.text, `devices of ${visible.name}, which is ${quote(visible.text)}`);
  });
}

function numbered(count: number): string[] {
  return Array.from({ length: count }, (_, index) => String(index));
}

/** For `muster cluster`, where an empty visible list is no filter. */
export function clusterDevices(selected: Setting | undefined, env: Environment, count: DeviceCounter): string[] {
  const visible = { name: "CUDA_VISIBLE_DEVICES", text: env.CUDA_VISIBLE_DEVICES?.trim() ?? "" };
  const filters = visible.text !== "" && visible.text !== "all";
  if (selected) return filters ? positionsIn(visible, selected) : parseList(selected);
  return numbered(filters ? visibleNames(visible).length : count("gpu"));
}

/** CUDA stops reading the list at the first invalid item, and -1 is the usual way to say "none". */
export function visibleNames(visible: Setting): string[] {
  const names = parseList(visible);
  const end = names.findIndex((name) => /^(-\d+|none|void|NoDevFiles)$/.test(name));
  return end < 0 ? names : names.slice(0, end);
}

/** For `muster run`, where an empty visible list means no devices. */
export function launchDevices(selected: Setting | undefined, env: Environment, count: DeviceCounter): Devices {
  const backend = env.PADDLE_XCCL_BACKEND?.trim();
  const custom = Boolean(backend);
  const lists: [variable: string, kind: string][] = backend
    ? [[`${backend.toUpperCase()}_VISIBLE_DEVICES`, backend]]
    : [
        ["XPULINK_VISIBLE_DEVICES", "xpu"],
        ["XPU_VISIBLE_DEVICES", "xpu"],
        ["CUDA_VISIBLE_DEVICES", "gpu"],
      ];
  const [name = "", kind = backend || (count("xpu") > 0 ? "xpu" : "gpu")] = lists.find(([list]) => list in env) ?? [];
  const visible = { name, text: env[name]?.trim() ?? "all" };
  if (visible.text === "all") {
    const ids = selected ? parseList(selected) : numbered(count(kind));
    return { kind, custom, ids, names: ids };
  }
  const names = selected ? parseList(selected) : visibleNames(visible);
  return { kind, custom, names, ids: selected ? positionsIn(visible, selected) : numbered(names.length) };
}
