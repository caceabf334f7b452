import { withoutBrackets } from "../util/addresses.ts";
import { badValue } from "../util/errors.ts";
import type { Setting } from "../util/parse.ts";
import { DEVICE_DEFAULT, DEVICE_HOSTNAME, DEVICE_INTERFACE } from "./bindings.ts";
import { checked, ERRNO } from "./errno.ts";
import { bind, cString } from "./load.ts";

const DEVICE_KINDS = { default: DEVICE_DEFAULT, interface: DEVICE_INTERFACE, hostname: DEVICE_HOSTNAME } as const;

/** As in ffi/control/control.h. */
const MAX_ADDRESSES = 32;

const EXPECTED = {
  interface: ["the name of a network interface of this host", "an interface that has an address"],
  hostname: ["a name that resolves", "a name or address of this host"],
} as const;

export interface DeviceChoice extends Setting {
  kind: "interface" | "hostname";
}

function addressesOf(choice?: DeviceChoice, name = ""): string[] {
  const native = bind("muster_device_addresses");
  const text = Buffer.alloc(2048);
  const length = native.muster_device_addresses(
    DEVICE_KINDS[choice?.kind ?? "default"],
    cString(name),
    text,
    text.length,
  );
  if (choice && (length === -ERRNO.ENODEV || length === -ERRNO.EADDRNOTAVAIL)) {
    throw badValue(choice.name, choice.text, EXPECTED[choice.kind][length === -ERRNO.ENODEV ? 0 : 1]);
  }
  checked(`cannot find the addresses of ${choice?.text ?? "this host"}`, length);
  return text.toString("latin1", 0, length).split(" ").filter(Boolean);
}

/** The addresses to offer, the best first. By default: all that lead off this host, which may be none. */
export function deviceAddresses(choice?: DeviceChoice): string[] {
  if (!choice) return addressesOf();
  const text = choice.text.trim();
  // PyTorch's GLOO_SOCKET_IFNAME is a list.
  const names = choice.kind === "interface" ? text.split(/\s*,\s*/) : [withoutBrackets(text)];
  const addresses = [...new Set(names.flatMap((name) => addressesOf(choice, name)))];
  if (addresses.some((address) => address === "0.0.0.0" || address === "::")) {
    throw badValue(choice.name, choice.text, "an address that other hosts can dial");
  }
  return addresses.slice(0, MAX_ADDRESSES);
}
