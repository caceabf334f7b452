/** Under a key that came through MUNGE, bodies cross the wire in AES-GCM, because an entry holds the job's secret. */

const IV_BYTES = 12;

function cipherKey(key: string): Promise<CryptoKey> {
  const bytes = new Bun.CryptoHasher("sha256", key).update("muster store body").digest();
  return crypto.subtle.importKey("raw", new Uint8Array(bytes), "AES-GCM", false, ["encrypt", "decrypt"]);
}

export async function seal(key: string, body: Uint8Array): Promise<string> {
  const iv = crypto.getRandomValues(new Uint8Array(IV_BYTES));
  const sealed = await crypto.subtle.encrypt({ name: "AES-GCM", iv }, await cipherKey(key), new Uint8Array(body));
  return Buffer.concat([iv, new Uint8Array(sealed)]).toString("base64");
}

export async function unseal(key: string, text: string): Promise<Buffer> {
  const bytes = Buffer.from(text, "base64");
  const algorithm = { name: "AES-GCM", iv: bytes.subarray(0, IV_BYTES) };
  return Buffer.from(await crypto.subtle.decrypt(algorithm, await cipherKey(key), bytes.subarray(IV_BYTES)));
}
