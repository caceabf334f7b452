/** The host's own libmunge, which is loaded only when it is needed. Each call waits for the daemon's answer. */
import { CString, type Pointer } from "bun:ffi";
import { bindSystemLibrary, cString } from "./load.ts";

const OPTION = { cipher: 0, socket: 8, uidRestriction: 9 };
/** Named outright, since a daemon's default may be no cipher at all. */
const CIPHER_AES128 = 4;
export const MUNGE_STATUS = { socket: 6, expired: 15, rewound: 16, replayed: 17, unauthorized: 18 };

// Linux passes a variadic integer or pointer as it does a fixed one, on both architectures.
const FUNCTIONS = {
  munge_ctx_create: { args: [], returns: "ptr" },
  munge_ctx_destroy: { args: ["ptr"], returns: "void" },
  munge_ctx_get: { args: ["ptr", "i32", "ptr"], returns: "i32" },
  munge_ctx_set: { args: ["ptr", "i32", "ptr"], returns: "i32" },
  munge_encode: { args: ["ptr", "ptr", "ptr", "i32"], returns: "i32" },
  munge_decode: { args: ["ptr", "ptr", "ptr", "ptr", "ptr", "ptr"], returns: "i32" },
  munge_strerror: { args: ["i32"], returns: "cstring" },
  free: { args: ["ptr"], returns: "void" },
} as const;

type Library = NonNullable<ReturnType<typeof bindSystemLibrary<typeof FUNCTIONS>>>;

export class MungeError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

function textAt([address]: BigUint64Array): string {
  return address ? `${new CString(Number(address) as Pointer)}` : "";
}

/** One daemon, by its socket. Its methods throw MungeError. */
export class MungeDaemon {
  readonly socket: string;
  readonly #library: Library;

  /** Undefined on a host without the library. The default socket is the one that the library was built with. */
  static at(socket: string | undefined): MungeDaemon | undefined {
    const library = bindSystemLibrary("libmunge.so.2", FUNCTIONS);
    return library && new MungeDaemon(library, socket);
  }

  private constructor(library: Library, socket: string | undefined) {
    this.#library = library;
    this.socket = socket ?? this.#defaultSocket();
  }

  /** With `uid`, only that user can decode the credential. */
  encode(payload: string, uid?: number): string {
    const { munge_ctx_set, munge_encode } = this.#library;
    const bytes = cString(payload);
    return this.#call((context, credential) => {
      this.#check(munge_ctx_set(context, OPTION.cipher, CIPHER_AES128 as Pointer));
      if (uid !== undefined) this.#check(munge_ctx_set(context, OPTION.uidRestriction, uid as Pointer));
      return munge_encode(credential, context, bytes, bytes.length - 1);
    });
  }

  /** `uid` is the user who made the credential. MUNGE gives both also for one that is merely not fresh. */
  decode(credential: string, tolerated: number[] = []): { payload: string; uid: number } {
    const [length, uid] = [new Int32Array(1), new Uint32Array(1)];
    const payload = this.#call((context, result) => {
      const status = this.#library.munge_decode(cString(credential), context, result, length, uid, null);
      return tolerated.includes(status) ? 0 : status;
    });
    return { payload, uid: uid[0] as number };
  }

  #defaultSocket(): string {
    return this.#withContext((context) => {
      const path = new BigUint64Array(1);
      this.#check(this.#library.munge_ctx_get(context, OPTION.socket, path));
      return textAt(path);
    });
  }

  /** The library allocates the result, after some failures too. */
  #call(request: (context: Pointer, result: BigUint64Array) => number): string {
    const result = new BigUint64Array(1);
    return this.#withContext((context) => {
      try {
        this.#check(this.#library.munge_ctx_set(context, OPTION.socket, cString(this.socket)));
        this.#check(request(context, result));
        return textAt(result);
      } finally {
        this.#library.free(Number(result[0]) as Pointer);
      }
    });
  }

  #withContext(use: (context: Pointer) => string): string {
    const context = this.#library.munge_ctx_create() as Pointer | null;
    if (!context) throw new Error("out of memory");
    try {
      return use(context);
    } finally {
      this.#library.munge_ctx_destroy(context);
    }
  }

  #check(status: number): void {
    if (status !== 0) throw new MungeError(status, `${this.#library.munge_strerror(status)}`);
  }
}
