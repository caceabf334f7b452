/** The settings of a rank's links, from flags and variables. */

import { type AuthSettings, readAuthSettings } from "../auth/user-check.ts";
import { type DeviceChoice, deviceAddresses } from "../native/device.ts";
import { type PortRange, readPortRange } from "../store/ports.ts";
import { readToken } from "../store/token.ts";
import { badValue } from "../util/errors.ts";
import { readLiveness } from "../util/liveness.ts";
import { type Environment, type Flags, parseChoice, readSetting, readVariable } from "../util/parse.ts";
import { ALGORITHMS, type Algorithm } from "./tuning.ts";

export interface Settings {
  token: string | undefined;
  auth: AuthSettings;
  /** The only addresses to use, if the user restricted them. */
  addresses: string[] | undefined;
  ports: PortRange | undefined;
  sharesMemory: boolean;
  algorithm: Algorithm;
  liveness: number;
}

export function readDevice(env: Environment, flags: Flags): DeviceChoice | undefined {
  const hostname = readSetting(flags, "hostname", env);
  if (hostname && flags.interface === undefined) return { ...hostname, kind: "hostname" };
  if (hostname) throw badValue(hostname.name, hostname.text, "either it or --interface, not both");
  const named = readSetting(flags, "interface", env, "MUSTER_INTERFACE", "GLOO_SOCKET_IFNAME");
  return named && { ...named, kind: "interface" };
}

export function readSettings(env: Environment, flags: Flags): Settings {
  const device = readDevice(env, flags);
  const transport = readVariable(env, "MUSTER_TRANSPORT");
  const algorithm = readVariable(env, "MUSTER_ALGORITHM");
  return {
    token: readToken(env),
    auth: readAuthSettings(env, flags),
    addresses: device && deviceAddresses(device),
    ports: readPortRange(env),
    sharesMemory: !transport || parseChoice(transport, ["auto", "shm", "tcp"]) !== "tcp",
    algorithm: algorithm ? parseChoice(algorithm, ALGORITHMS) : "auto",
    liveness: readLiveness(env),
  };
}
