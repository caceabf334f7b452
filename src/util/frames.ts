/** Messages in a stream of bytes: each is a type, a length and that many bytes. */

const HEAD_BYTES = 5;

export function frame(type: number, payload: Uint8Array | string = ""): Buffer {
  const bytes = typeof payload === "string" ? Buffer.from(payload) : payload;
  const whole = Buffer.allocUnsafe(HEAD_BYTES + bytes.length);
  whole[0] = type;
  whole.writeUInt32LE(bytes.length, 1);
  whole.set(bytes, HEAD_BYTES);
  return whole;
}

const LONGEST_FRAME_BYTES = 2 ** 26;

/** Returns a function that takes the stream's chunks, and false if they are no frames. A payload lasts for its call. */
export function frameReader(onFrame: (type: number, payload: Buffer) => void): (chunk: Buffer) => boolean {
  let held: Buffer[] = [];
  let heldBytes = 0;
  let neededBytes = HEAD_BYTES;
  return (chunk) => {
    heldBytes += chunk.length;
    if (heldBytes < neededBytes) return held.push(Buffer.from(chunk)) > 0;
    let rest = held.length > 0 ? Buffer.concat([...held, chunk]) : chunk;
    for (;;) {
      neededBytes = HEAD_BYTES + (rest.length < HEAD_BYTES ? 0 : rest.readUInt32LE(1));
      if (rest.length < neededBytes) break;
      onFrame(rest[0] ?? 0, rest.subarray(HEAD_BYTES, neededBytes));
      rest = rest.subarray(neededBytes);
    }
    held = rest.length > 0 ? [Buffer.from(rest)] : [];
    heldBytes = rest.length;
    return neededBytes <= LONGEST_FRAME_BYTES;
  };
}
