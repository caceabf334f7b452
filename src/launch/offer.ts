/** What each launcher brings to the meeting. From all the offers, every launcher derives the same job. */
import type { RoleName } from "../identity/types.ts";
import { digest } from "../identity/values.ts";
import { hostName } from "../util/machine.ts";
import { randomLetters } from "../util/random.ts";
import { asShellWord } from "./child.ts";
import type { Request } from "./request.ts";

/** Every launcher receives every offer. */
const COMMAND_LENGTH = 500;

export interface Place {
  role: RoleName;
  stage?: number;
  /** Its position in the job's lists of endpoints, where lists were given. */
  listed?: number;
  host: string;
  port: number;
}

export interface Offer {
  address: string;
  hostName: string;
  preferredRank?: number;
  /** The children's, as a message may show it, and a digest of the whole. */
  command: { text: string; digest: string };
  places: Place[];
  /** Free ports for the frameworks' own stores. */
  torchPort: number;
  paddlePort: number;
  /** Fresh for each generation; the first launcher's names the job. */
  nonce: string;
}

export function fixedPorts({ shape, placement }: Request): number[] {
  return [...shape.slots.map(({ port }) => port), shape.glooPort, placement?.master?.port].flatMap(
    (port) => port ?? [],
  );
}

export function summariseCommand(argv: readonly string[]): Offer["command"] {
  const text = argv
    .map(asShellWord)
    .join(" ")
    .replace(/\p{Cc}/gu, "?");
  return { text: text.length > COMMAND_LENGTH ? `${text.slice(0, COMMAND_LENGTH)}…` : text, digest: digest(...argv) };
}

/** Launchers with no job name join whoever is at their port, and only their commands hint at a mix-up. */
export function describeOtherCommand(offers: readonly Offer[], launcher: number): string | undefined {
  const own = offers[launcher] as Offer;
  const other = offers.find(({ command }) => command.digest !== own.command.digest);
  if (!other) return undefined;
  return [
    "the launchers that met run different commands; give each job its own port or --job, or one --job if this is meant",
    `  here, on ${own.hostName}: ${own.command.text}`,
    `  another, on ${other.hostName}: ${other.command.text}`,
  ].join("\n");
}

export function makeOffer(
  { shape, placement, argv }: Request,
  node: number,
  address: string,
  freePort: () => number,
): Offer {
  const places = shape.slots.flatMap(({ node: owner, host, port, ...rest }, index) => {
    if (owner !== undefined && owner !== node) return [];
    return {
      ...rest,
      listed: owner === undefined ? undefined : index,
      host: host ?? address,
      port: port ?? freePort(),
    };
  });
  return {
    address,
    hostName: hostName(),
    preferredRank: placement?.preferredRank,
    command: summariseCommand(argv),
    places,
    torchPort: freePort(),
    paddlePort: shape.glooPort ?? freePort(),
    nonce: randomLetters(12),
  };
}

export function havePortClash(offers: readonly Offer[]): boolean {
  const taken = offers.flatMap(({ address, places, torchPort, paddlePort }) =>
    [...places.map(({ port }) => port), torchPort, paddlePort].map((port) => `${address} ${port}`),
  );
  return new Set(taken).size < taken.length;
}
