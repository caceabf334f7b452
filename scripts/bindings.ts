/** Prints src/native/bindings.ts: the functions, constants and struct layouts of the C library's headers. */
import { readFileSync } from "node:fs";

const HEADERS = ["include/muster.h", "collectives/types.h", "comm/call.h", "bindings.h"];
const SCALARS: Record<string, [ffi: string, bytes: number]> = {
  char: ["i8", 1],
  uint8_t: ["u8", 1],
  int32_t: ["i32", 4],
  uint32_t: ["u32", 4],
  int64_t: ["i64", 8],
  uint64_t: ["u64", 8],
  double: ["f64", 8],
  __int128: ["", 16],
};

interface Layout {
  bytes: number;
  alignment: number;
  offsets: Record<string, number>;
}

function readHeader(path: string): string {
  const text = readFileSync(`${import.meta.dir}/../ffi/${path}`, "utf8").replace(/\/\*[\s\S]*?\*\//g, "");
  // Of the public header the library uses only the constants.
  return path.startsWith("include/") ? (text.match(/enum\s*\{[^}]*\bMUSTER_[^}]*\}/g) ?? []).join("\n") : text;
}

function readConstants(source: string): Map<string, number> {
  const constants = new Map<string, number>();
  for (const [, body = ""] of source.matchAll(/enum\s*\w*\s*\{([^}]*)\}/g)) {
    let next = 0;
    for (const item of body.split(",").filter((each) => each.trim())) {
      const [name = "", sum] = item.split("=").map((side) => side.trim());
      const terms = sum?.split("+").map((term) => constants.get(term.trim()) ?? Number(term));
      const value = terms?.reduce((total, term) => total + term) ?? next;
      if (!Number.isInteger(value)) throw new Error(`cannot work out ${item.trim()}`);
      constants.set(name, value);
      next = value + 1;
    }
  }
  return constants;
}

function readLayouts(source: string, constants: Map<string, number>): Map<string, Layout> {
  const layouts = new Map<string, Layout>();
  for (const [, body = "", name = ""] of source.matchAll(/typedef struct \{([^}]*)\} (\w+);/g)) {
    const layout: Layout = { bytes: 0, alignment: 1, offsets: {} };
    for (const field of body.split(";").filter((each) => each.trim())) {
      const [, type = "", star, member = "", length] = /(\w+) (\*?)(\w+)(?:\[(\w+)\])?$/.exec(field) ?? [];
      const scalar = star ? 8 : SCALARS[type]?.[1];
      const { bytes, alignment } = scalar ? { bytes: scalar, alignment: scalar } : (layouts.get(type) as Layout);
      layout.offsets[member] = Math.ceil(layout.bytes / alignment) * alignment;
      layout.bytes = layout.offsets[member] + bytes * (length ? (constants.get(length) ?? Number(length)) : 1);
      layout.alignment = Math.max(layout.alignment, alignment);
    }
    layout.bytes = Math.ceil(layout.bytes / layout.alignment) * layout.alignment;
    layouts.set(name, layout);
  }
  return layouts;
}

function ffiType(declaration: string): string {
  if (/[*[]/.test(declaration)) return "ptr";
  const type = /\w+/.exec(declaration)?.[0] ?? "";
  if (type !== "void" && !SCALARS[type]) throw new Error(`no FFI type for ${declaration}`);
  return SCALARS[type]?.[0] ?? "void";
}

function functionLines(source: string): string[] {
  return [...source.matchAll(/^MUSTER_API ([^(]*?)(\w+)\(([^)]*)\);/gm)].map(([, result = "", name, list = ""]) => {
    const args = list === "void" ? [] : list.split(",").map(ffiType);
    const returns = result.trim() === "const char *" ? "cstring" : ffiType(result);
    return `  ${name}: { args: ${JSON.stringify(args).replaceAll(",", ", ")}, returns: "${returns}" },`;
  });
}

const source = HEADERS.map(readHeader).join("\n");
const constants = readConstants(source);
const lines = [
  "/** Written by scripts/bindings from the C library's headers, which say what each of these means. */",
  "",
  "export const FUNCTIONS = {",
  ...functionLines(source),
  "} as const;",
  "",
  ...[...constants].map(([name, value]) => `export const ${name.replace(/^MUSTER_/, "")} = ${value};`),
  "",
  ...[...readLayouts(source, constants)].map(([name, { bytes, offsets }]) => {
    const fields = Object.entries({ sizeof: bytes, ...offsets }).map(([member, offset]) => `${member}: ${offset}`);
    return `export const ${name} = { ${fields.join(", ")} } as const;`;
  }),
];
console.log(lines.join("\n"));
