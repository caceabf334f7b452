/** Makes ffi/prelude.c the first code that an executable runs: bun scripts/add-prelude.ts EXECUTABLE PRELUDE.so */
import { readFileSync, writeFileSync } from "node:fs";

const [PT_NULL, PT_LOAD, PT_DYNAMIC, PT_NOTE] = [0, 1, 2, 4];
const [PF_X, PF_W, PF_R] = [1, 2, 4];
const DT = { PLTRELSZ: 2, STRTAB: 5, SYMTAB: 6, RELA: 7, RELASZ: 8, JMPREL: 23, INIT_ARRAY: 25 };
const ET_EXEC = 2;
const [SEGMENT_BYTES, DYNAMIC_BYTES, SYMBOL_BYTES, RELOCATION_BYTES] = [56, 16, 24, 24];
/** The largest page of any arm64 kernel. */
const PAGE_BYTES = 2 ** 16;

interface Segment {
  type: number;
  flags: number;
  offset: number;
  address: number;
  fileBytes: number;
  memoryBytes: number;
  header: Buffer;
}

function required<Value>(value: Value | undefined, what: string): Value {
  if (value === undefined) throw new Error(`cannot add the prelude: there is no ${what}`);
  return value;
}

/** A little-endian ELF64 file. */
class Elf {
  readonly segments: Segment[];

  constructor(readonly bytes: Buffer) {
    this.segments = Array.from({ length: bytes.readUInt16LE(56) }, (_, index) => {
      const at = this.word(32) + index * SEGMENT_BYTES;
      return {
        type: bytes.readUInt32LE(at),
        flags: bytes.readUInt32LE(at + 4),
        offset: this.word(at + 8),
        address: this.word(at + 16),
        fileBytes: this.word(at + 32),
        memoryBytes: this.word(at + 40),
        header: Buffer.from(bytes.subarray(at, at + SEGMENT_BYTES)),
      };
    });
  }

  get loads(): Segment[] {
    return this.segments.filter(({ type }) => type === PT_LOAD);
  }

  word(offset: number): number {
    return Number(this.bytes.readBigUInt64LE(offset));
  }

  offsetOf(address: number): number {
    const holder = this.loads.find((each) => address >= each.address && address < each.address + each.fileBytes);
    const { offset, address: start } = required(holder, `segment with the address ${address}`);
    return offset + address - start;
  }

  dynamic(tag: number): number {
    const table = this.segments.find(({ type }) => type === PT_DYNAMIC);
    for (let at = required(table, "dynamic section").offset; this.word(at) !== 0; at += DYNAMIC_BYTES) {
      if (this.word(at) === tag) return this.word(at + 8);
    }
    return 0;
  }

  /** The address that the dynamic linker fills in for a symbol, by one of the two tables of relocations. */
  slotOf(name: string, tableTag: number, sizeTag: number): number | undefined {
    const [table, symbols, names] = [tableTag, DT.SYMTAB, DT.STRTAB].map((tag) => this.offsetOf(this.dynamic(tag))) as [
      number,
      number,
      number,
    ];
    for (let at = table; at < table + this.dynamic(sizeTag); at += RELOCATION_BYTES) {
      const start = names + this.bytes.readUInt32LE(symbols + this.bytes.readUInt32LE(at + 12) * SYMBOL_BYTES);
      if (this.bytes.toString("latin1", start, this.bytes.indexOf(0, start)) === name) return this.word(at);
    }
    return undefined;
  }
}

function words(...values: number[]): Buffer {
  return Buffer.from(BigUint64Array.from(values, BigInt).buffer);
}

function pageAfter(address: number): number {
  return Math.ceil(address / PAGE_BYTES) * PAGE_BYTES;
}

/** The code and constants, as they would lie in memory. */
function imageOf(prelude: Elf): Buffer {
  if (prelude.dynamic(DT.RELASZ) + prelude.dynamic(DT.PLTRELSZ) > 0) throw new Error("the prelude needs relocations");
  const parts = prelude.loads.filter(({ flags }) => !(flags & PF_W));
  const image = Buffer.alloc(Math.max(...parts.map(({ address, memoryBytes }) => address + memoryBytes)));
  for (const { address, offset, fileBytes } of parts) prelude.bytes.copy(image, address, offset, offset + fileBytes);
  return image;
}

/** The table cannot grow, so an unused entry makes way, or else a note. Loaded segments must stay in order. */
function addSegment(executable: Elf, header: Buffer): void {
  const { segments } = executable;
  const spare = segments.find(({ type }) => type === PT_NULL) ?? segments.find(({ type }) => type === PT_NOTE);
  const last = executable.loads.at(-1);
  required(spare, "spare program header");
  const table = segments.flatMap((each) =>
    each === spare ? [] : each === last ? [each.header, header] : [each.header],
  );
  Buffer.concat(table).copy(executable.bytes, executable.word(32));
}

const [path = "", preludePath = ""] = process.argv.slice(2);
const [executable, prelude] = [new Elf(readFileSync(path)), new Elf(readFileSync(preludePath))];
if (executable.bytes.readUInt16LE(16) !== ET_EXEC) throw new Error("the executable's addresses are not fixed");

const image = imageOf(prelude);
const initializer = executable.offsetOf(executable.dynamic(DT.INIT_ARRAY));
const slots = ["dlsym", "pthread_create", "pthread_getattr_np", "getrlimit", "getcwd"].map((name) =>
  required(executable.slotOf(name, DT.JMPREL, DT.PLTRELSZ), `call of ${name}`),
);
const pointer = required(executable.slotOf("getcwd", DT.RELA, DT.RELASZ), "pointer to getcwd");
// In the order of runtime_addresses.
words(executable.word(initializer), ...slots, pointer).copy(image);

const offset = pageAfter(executable.bytes.length);
const address = pageAfter(Math.max(...executable.loads.map((each) => each.address + each.memoryBytes)));
const kind = Buffer.from(Uint32Array.of(PT_LOAD, PF_R | PF_X).buffer);
addSegment(executable, Buffer.concat([kind, words(offset, address, address, image.length, image.length, PAGE_BYTES)]));
words(address + prelude.word(24)).copy(executable.bytes, initializer);
writeFileSync(path, Buffer.concat([executable.bytes, Buffer.alloc(offset - executable.bytes.length), image]));
