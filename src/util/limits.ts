/** What muster refuses, each well above real use. docs/security.md lists these for users. */
const MIB = 2 ** 20;

export const LIMITS = {
  ranks: 65_536,
  hostListNames: 65_536,
  rpcLineBytes: 64 * MIB,
  jsonResultBytes: 256 * MIB,
  jsonDepth: 128,
  inlineValues: 2 * MIB,
  /** Numbers and lists from standard input, which are parsed as one string. */
  textInputBytes: 256 * MIB,
  /** `shard` holds a pipe's items, since it must count them first. */
  shardPipeBytes: 1024 * MIB,
  /** Of one item of a queue, as JSON. */
  itemBytes: 256 * 1024,
  /** Of a queue's items in all, which every rank holds. */
  itemListBytes: 1024 * MIB,
  rpcCallsInFlight: 4096,
  storeValueBytes: 16 * MIB,
  storeTotalBytes: 256 * MIB,
  sharedKeyBytes: 4096,
  sharedValueBytes: MIB,
  sharedBytes: 16 * MIB,
  mailboxBytes: 64 * MIB,
  /** It stops a path such as /dev/urandom from being read for ever. */
  tokenFileBytes: 65_536,
} as const;
