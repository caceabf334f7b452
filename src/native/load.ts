/** The only module that calls dlopen. */
import { dlopen, type FFIFunction, type Library } from "bun:ffi";
import { closeSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import embeddedLibrary from "../../build/libmuster.so" with { type: "file" };
import { errorCode, systemError } from "../util/errors.ts";
import { FUNCTIONS } from "./bindings.ts";

const SYS_MEMFD_CREATE = process.arch === "arm64" ? 279 : 319;
const MFD_CLOEXEC = 1;

let libraryPath: string | undefined;
let libraryDescriptor: number | undefined;
let build: string | undefined;

/**
 * Left to itself, Bun unpacks an embedded library into the temporary directory, which may be full or `noexec`.
 * The descriptor stays open because each later `bind` opens the library by this path again.
 */
function copyToMemory(): string {
  const libc = dlopen("libc.so.6", { syscall: { args: ["i64", "ptr", "i64"], returns: "i32" } });
  const descriptor = libc.symbols.syscall(SYS_MEMFD_CREATE, Buffer.from("libmuster\0"), MFD_CLOEXEC);
  if (descriptor < 0) return embeddedLibrary;
  const path = `/proc/self/fd/${descriptor}`;
  try {
    writeFileSync(descriptor, readFileSync(embeddedLibrary));
    if (existsSync(path)) libraryDescriptor = descriptor;
    if (libraryDescriptor !== undefined) return path;
  } catch (cause) {
    // As without /proc, Bun's own way may still work, but that writes a file too.
    if (errorCode(cause) === "EFBIG") throw cause;
  }
  closeSync(descriptor);
  return embeddedLibrary;
}

/** Binds some of the C library's functions. Each binding costs start-up time, so a module asks only for its own. */
export function bind<Name extends keyof typeof FUNCTIONS>(
  ...names: Name[]
): Library<Pick<typeof FUNCTIONS, Name>>["symbols"] {
  const functions = Object.fromEntries(names.map((name) => [name, FUNCTIONS[name]])) as Pick<typeof FUNCTIONS, Name>;
  try {
    libraryPath ??= copyToMemory();
    return dlopen(libraryPath, functions).symbols;
  } catch (cause) {
    throw systemError("cannot load muster's C library", cause);
  }
}

/** Binds a library that the host may not have. */
export function bindSystemLibrary<Functions extends Record<string, FFIFunction>>(
  name: string,
  functions: Functions,
): Library<Functions>["symbols"] | undefined {
  try {
    return dlopen(name, functions).symbols;
  } catch {
    return undefined;
  }
}

/** The library for a client to load, and a name that no other build has. Undefined where there is no memfd. */
export function libraryFile(): { descriptor: number; build: string } | undefined {
  if (libraryDescriptor === undefined) return undefined;
  build ??= Bun.hash(readFileSync(embeddedLibrary)).toString(16);
  return { descriptor: libraryDescriptor, build };
}

export function cString(text: string): Buffer {
  return Buffer.from(`${text}\0`);
}
