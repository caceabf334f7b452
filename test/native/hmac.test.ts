import { expect, test } from "bun:test";
import { compile, output } from "./programs.ts";

/** HMAC pads a short key with zeros itself, so doing it here changes nothing. */
async function digests(key, message) {
  const stdin = Buffer.concat([Buffer.concat([key], 32), message]);
  return (await output([await compile("hmac")], { stdin })).trim().split("\n");
}

test.each([
  [Buffer.alloc(20, 0x0b), "Hi There", "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7"],
  ["Jefe", "what do ya want for nothing?", "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"],
])("HMAC gives vector %# of RFC 4231", async (key, message, digest) => {
  expect((await digests(Buffer.from(key), Buffer.from(message))).at(-1)).toBe(digest);
});

test("HMAC agrees with Bun's at every length over several blocks", async () => {
  const key = Buffer.from(Array.from({ length: 32 }, (_, index) => 255 - 7 * index));
  const message = Buffer.from(Array.from({ length: 300 }, (_, index) => index * 131));
  const expected = Array.from({ length: message.length + 1 }, (_, length) =>
    new Bun.CryptoHasher("sha256", key).update(message.subarray(0, length)).digest("hex"),
  );
  expect(await digests(key, message)).toEqual(expected);
});
