/** What each launcher brings to the meeting. From all the offers, every launcher derives the same job. */
import type { RoleName } from "../identity/types.ts";
import { randomLetters } from "../util/random.ts";
import type { Request } from "./request.ts";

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

export function makeOffer({ shape }: Request, node: number, address: string, freePort: () => number): Offer {
  const places = shape.slots.flatMap(({ node: owner, host, port, ...rest }, index) => {
    if (owner !== undefined && owner !== node) return [];
    return {
      ...rest,
      listed: owner === undefined ? undefined : index,
      host: host ?? address,
      port: port ?? freePort(),
    };
  });
  return { address, places, torchPort: freePort(), paddlePort: shape.glooPort ?? freePort(), nonce: randomLetters(12) };
}

export function havePortClash(offers: readonly Offer[]): boolean {
  const taken = offers.flatMap(({ address, places, torchPort, paddlePort }) =>
    [...places.map(({ port }) => port), torchPort, paddlePort].map((port) => `${address} ${port}`),
  );
  return new Set(taken).size < taken.length;
}
