export const ALGORITHMS = ["auto", "doubling", "halving", "ring", "host"] as const;
export type Algorithm = (typeof ALGORITHMS)[number];

const KIB = 1024;

/** Where the algorithms change over, in the order of `muster_tuning` in ffi/collectives/types.h, which explains them. */
export const THRESHOLDS = {
  hostWhole: 8 * KIB,
  hostChunk: 128 * KIB,
  doublingPair: 128 * KIB,
  doubling: 16 * KIB,
  ringShare: 128 * KIB,
  segment: 512 * KIB,
  merge: 32 * KIB,
  broadcastTree: 1024 * KIB,
  directRanks: 16,
} as const;

export function tuningFor(algorithm: string): number[] {
  return [ALGORITHMS.indexOf(algorithm as Algorithm), ...Object.values(THRESHOLDS)];
}
