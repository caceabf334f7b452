/** The data of every array and message is a slice of one pool, which the callers' processes map as a file. */
const REGION_BYTES = 8 * 2 ** 20;
export const LARGEST_BYTES = 6 * 2 ** 20;

export const ARRAYS = {
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  float32: Float32Array,
  float64: Float64Array,
};

/** Integers have any bits. Floats are small enough for every sum and product of eight to be exact. */
const REGIONS = ["uint32", "float32", "float64"];
export const pool = Buffer.alloc(REGIONS.length * REGION_BYTES);

export function elementsAt(dtype, offset, bytes) {
  return new ARRAYS[dtype](pool.buffer, offset, bytes / ARRAYS[dtype].BYTES_PER_ELEMENT);
}

let state = 1;
for (const [region, dtype] of REGIONS.entries()) {
  const elements = elementsAt(dtype, region * REGION_BYTES, REGION_BYTES);
  for (let index = 0; index < elements.length; index++) {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    elements[index] = region === 0 ? state : (state >> 28) * 1 || 8;
  }
}

export function randomOffset(random, dtype, bytes) {
  return Math.max(REGIONS.indexOf(dtype), 0) * REGION_BYTES + 8 * random.below((REGION_BYTES - bytes) / 8);
}

/** Results are compared by their length and their CRC-32, which any wrong bit changes. */
export function digest(data) {
  return `${data.byteLength} bytes with the CRC ${Bun.hash.crc32(data)}`;
}
