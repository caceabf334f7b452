/** Written by scripts/bindings from the C library's headers, which say what each of these means. */

export const FUNCTIONS = {
  muster_error_text: { args: ["i32"], returns: "cstring" },
  muster_device_addresses: { args: ["i32", "ptr", "ptr", "i32"], returns: "i32" },
  muster_control_open: { args: ["i32", "ptr", "i32", "u64", "ptr"], returns: "ptr" },
  muster_control_listen: { args: ["ptr", "ptr", "i32", "i32"], returns: "i32" },
  muster_control_listen_locally: { args: ["ptr"], returns: "i32" },
  muster_control_reached_at: { args: ["ptr", "ptr", "i32"], returns: "i32" },
  muster_control_set_key: { args: ["ptr", "ptr"], returns: "void" },
  muster_control_start: { args: ["ptr", "i32", "ptr", "ptr", "i32", "i32"], returns: "i32" },
  muster_control_close: { args: ["ptr"], returns: "void" },
  muster_control_event_socket: { args: ["ptr"], returns: "i32" },
  muster_control_next_event: { args: ["ptr", "ptr"], returns: "ptr" },
  muster_control_ask: { args: ["ptr", "ptr", "ptr", "ptr", "u32", "i32"], returns: "i32" },
  muster_control_answer: { args: ["ptr", "i32", "ptr", "u32"], returns: "void" },
  muster_control_withdraw: { args: ["ptr", "i32"], returns: "void" },
  muster_control_mail: { args: ["ptr", "i32", "u64", "ptr", "u32"], returns: "void" },
  muster_control_watch: { args: ["ptr", "i32"], returns: "void" },
  muster_control_exclude: { args: ["ptr", "i32"], returns: "void" },
  muster_control_note_end: { args: ["ptr", "i32"], returns: "void" },
  muster_control_fail: { args: ["ptr", "u64", "i32", "ptr", "u32"], returns: "void" },
  muster_segment_bytes: { args: ["i32"], returns: "u64" },
  muster_comm_create: { args: ["ptr", "ptr", "ptr"], returns: "ptr" },
  muster_comm_leave: { args: ["ptr"], returns: "void" },
  muster_comm_free: { args: ["ptr"], returns: "void" },
  muster_comm_calls: { args: ["ptr"], returns: "u64" },
  muster_comm_fault: { args: ["ptr"], returns: "ptr" },
  muster_comm_meet_failure: { args: ["ptr"], returns: "void" },
  muster_comm_activity: { args: ["ptr", "ptr", "ptr"], returns: "void" },
  muster_comm_take_ticket: { args: ["ptr"], returns: "u32" },
  muster_call_set_text: { args: ["ptr", "ptr", "u64", "ptr", "u64"], returns: "void" },
  muster_request_new: { args: [], returns: "ptr" },
  muster_request_free: { args: ["ptr"], returns: "void" },
  muster_request_start: { args: ["ptr", "ptr", "i32"], returns: "u32" },
  muster_request_resume: { args: ["ptr"], returns: "u32" },
  muster_request_cancel: { args: ["ptr"], returns: "u32" },
  muster_request_interrupt: { args: ["ptr"], returns: "void" },
  muster_request_time: { args: ["ptr", "ptr", "i32", "u32"], returns: "u32" },
  muster_comm_add_client: { args: ["ptr", "ptr"], returns: "i32" },
  muster_control_answer_client: { args: ["ptr", "i32", "i32", "i32", "ptr", "u32", "ptr", "u32"], returns: "void" },
  muster_send_with_files: { args: ["i32", "ptr", "u32", "ptr", "i32"], returns: "i32" },
  muster_memory_file: { args: [], returns: "i32" },
  muster_map: { args: ["i32", "u64", "i32", "ptr"], returns: "ptr" },
  muster_unmap: { args: ["ptr", "u64"], returns: "void" },
  muster_lock_range: { args: ["i32", "u64", "u64", "i32"], returns: "i32" },
  muster_reserve: { args: ["i32", "u64"], returns: "i32" },
  muster_resize: { args: ["ptr", "u64"], returns: "ptr" },
  muster_copy: { args: ["ptr", "ptr", "u64"], returns: "i32" },
  muster_stat_paths: { args: ["ptr", "u32", "ptr"], returns: "void" },
  muster_set_modified: { args: ["ptr", "i64", "i32"], returns: "i32" },
  muster_next_data: { args: ["i32", "i64", "ptr"], returns: "i32" },
  muster_await_exit: { args: ["i32"], returns: "i32" },
  muster_silence: { args: ["i32"], returns: "i32" },
  muster_is_locked: { args: ["ptr"], returns: "i32" },
  muster_hung_up: { args: ["i32"], returns: "i32" },
  muster_adopt_orphans: { args: [], returns: "i32" },
  muster_spawn: { args: ["ptr", "ptr", "i32", "i32", "ptr", "i32", "i32"], returns: "i32" },
  muster_ended_child: { args: [], returns: "i32" },
  muster_reap: { args: ["i32"], returns: "i32" },
  muster_shares_group: { args: ["i32"], returns: "i32" },
  muster_pipe: { args: ["ptr"], returns: "i32" },
  muster_try_port: { args: ["i32"], returns: "i32" },
  muster_console_create: { args: ["i32"], returns: "ptr" },
  muster_console_set_draining: { args: ["ptr", "i32"], returns: "void" },
  muster_console_end_error_line: { args: ["ptr"], returns: "void" },
  muster_relay_start: { args: ["ptr", "ptr", "i32", "i32", "ptr"], returns: "ptr" },
  muster_relay_open_line: { args: ["ptr", "i32"], returns: "i32" },
  muster_relay_join: { args: ["ptr", "i32"], returns: "i32" },
  muster_relay_destroy: { args: ["ptr", "ptr", "i32", "ptr"], returns: "void" },
  muster_task_slot: { args: [], returns: "i32" },
  muster_port_widen_queue: { args: ["i32"], returns: "void" },
  muster_port_reset_on_close: { args: ["i32"], returns: "void" },
} as const;

export const INT8 = 0;
export const UINT8 = 1;
export const INT32 = 2;
export const UINT32 = 3;
export const INT64 = 4;
export const UINT64 = 5;
export const FLOAT16 = 6;
export const BFLOAT16 = 7;
export const FLOAT32 = 8;
export const FLOAT64 = 9;
export const BOOL = 10;
export const INT16 = 11;
export const UINT16 = 12;
export const COMPLEX64 = 13;
export const COMPLEX128 = 14;
export const SUM = 0;
export const MIN = 1;
export const MAX = 2;
export const PRODUCT = 3;
export const ALL = 4;
export const ANY = 5;
export const MEAN = 6;
export const BAND = 7;
export const BOR = 8;
export const BXOR = 9;
export const ANY_RANK = -1;
export const OK = 0;
export const SYSTEM = 1;
export const USAGE = 2;
export const TIMEOUT = 3;
export const PEER_LOST = 4;
export const MISMATCH = 5;
export const TASK_FAILED = 6;
export const OP_BARRIER = 0;
export const OP_ALLREDUCE = 1;
export const OP_REDUCE = 2;
export const OP_REDUCE_SCATTER = 3;
export const OP_BROADCAST = 4;
export const OP_ALLGATHER = 5;
export const OP_GATHER = 6;
export const OP_SCATTER = 7;
export const OP_ALLTOALL = 8;
export const NUMBER = 15;
export const TYPES = 16;
export const OPERATORS = 10;
export const NUMBER_FRACTIONAL = 1;
export const NUMBER_OVERFLOWED = 2;
export const NUMBER_NOT_BOOLEAN = 4;
export const NUMBER_SCALED = 8;
export const AUTO = 0;
export const DOUBLING = 1;
export const HALVING = 2;
export const RING = 3;
export const HOST = 4;
export const OP_SEND = 16;
export const OP_RECV = 17;
export const OP_TURN = 18;
export const COLLECTIVES = 0;
export const MESSAGES = 1;
export const LANES = 2;
export const FOREIGN = 254;
export const UNTYPED = 255;
export const CALL_TEXT_BYTES = 216;
export const TRAIT_TITLED = 1;
export const TRAIT_SIZED = 2;
export const TRAIT_NEEDS_ROWS = 4;
export const TRAIT_KEEPS_ALL = 8;
export const TRAIT_INLINE = 16;
export const TRAIT_FILE = 32;
export const TRAIT_UNCOUNTED = 64;
export const FORM_TEXT = 0;
export const FORM_RAW = 1;
export const FORM_JSON = 2;
export const FORM_BINARY = 3;
export const FORM_PICKLE = 4;
export const FAULT_NONE = 0;
export const FAULT_FAILED = 1;
export const FAULT_PEER_LOST = 2;
export const FAULT_LINK = 3;
export const FAULT_MISMATCH = 4;
export const FAULT_SIZE = 5;
export const FAULT_ROOM = 6;
export const FAULT_TYPE = 7;
export const FAULT_BAD_PAGE = 8;
export const FAULT_SYSTEM = 9;
export const FAULT_TIMEOUT = 10;
export const FAULT_WAITING = 11;
export const FAULT_CANCELLED = 12;
export const FAULT_CLOSED = 13;
export const DONE = 0;
export const FAULTED = 1;
export const NEEDS_ROOM = 2;
export const RECEIVED = 3;
export const PENDING = 4;
export const DETACHED = 5;
export const FLAG_EXACT = 1;
export const FLAG_ALLOCATES = 2;
export const FLAG_ASKS_ROOM = 4;
export const FLAG_HOLDS = 8;
export const FLAG_HAS_TICKET = 16;
export const FLAG_KEEPS_TICKET = 32;
export const FLAG_ALL_FILES = 64;
export const DEVICE_DEFAULT = 0;
export const DEVICE_INTERFACE = 1;
export const DEVICE_HOSTNAME = 2;
export const INSTANCE_BYTES = 16;
export const KEY_BYTES = 32;
export const EVENT_NONE = 0;
export const EVENT_READY = 1;
export const EVENT_SETTLED = 2;
export const EVENT_QUESTION = 3;
export const EVENT_ANSWER = 4;
export const EVENT_LOSS = 5;
export const EVENT_MAIL = 6;
export const EVENT_FAILURE = 7;
export const EVENT_CLIENT_QUESTION = 8;
export const EVENT_CLIENT_GONE = 9;
export const EVENT_OVERFLOW = 10;
export const LOSS_NONE = 0;
export const LOSS_CLOSED = 1;
export const LOSS_REFUSED = 2;
export const LOSS_FREED = 3;
export const LOSS_SILENT = 4;
export const LOSS_UNREACHABLE = 5;
export const LOSS_INTERRUPTED = 6;
export const FAILS_COLLECTIVES = 0;
export const FAILS_MEMBER = 1;
export const FAILS_ALL = 2;
export const DOOMS = 3;
export const ROOT_COMM = 0;
export const COMM_SERIAL_BITS = 24;
export const ASK_WORDS = 0;
export const ASK_SPLIT = 1;
export const ASK_FREE = 2;
export const ASK_ABORT = 3;
export const ASK_REGROUP = 4;
export const ASK_LOST = 5;
export const UNLOCK = 0;
export const LOCK_EXCLUSIVE = 1;
export const LOCK_SHARED = 2;
export const LOCK_TEST = 3;
export const STAT_ERROR = 0;
export const STAT_MODE = 1;
export const STAT_OWNER = 2;
export const STAT_LINKS = 3;
export const STAT_SIZE = 4;
export const STAT_BLOCKS = 5;
export const STAT_SECONDS = 6;
export const STAT_NANOSECONDS = 7;
export const STAT_CHANGE_NANOSECONDS = 8;
export const STAT_DEVICE = 9;
export const STAT_INODE = 10;
export const STAT_FIELDS = 11;
export const TASK_OUTPUT = 0;
export const TASK_ERRORS = 1;
export const TASK_END = 2;
export const TASK_OVERDUE = 1;
export const TASK_INTERRUPTED = 2;
export const TASK_LEFT_PROCESSES = 4;

export const muster_number = { sizeof: 32, exact: 0, approximate: 16, flags: 24 } as const;
export const muster_tuning = { sizeof: 80, algorithm: 0, host_whole: 8, host_chunk: 16, doubling_pair: 24, doubling: 32, ring_share: 40, segment: 48, merge: 56, broadcast_tree: 64, direct_ranks: 72 } as const;
export const muster_call = { sizeof: 256, operation: 0, dtype: 1, op: 2, traits: 3, root: 4, count: 8, name_digest: 16, detail_digest: 24, text_bytes: 32, unused: 36, text: 40 } as const;
export const muster_fault = { sizeof: 552, kind: 0, rank: 4, other: 8, error: 12, given: 16, wanted: 24, number: 32, call: 40, other_call: 296 } as const;
export const muster_arguments = { sizeof: 928, status: 0, flags: 4, ticket: 8, form: 12, timeout: 16, input: 24, input_bytes: 32, output: 40, capacity: 48, input_sizes: 56, input_forms: 64, expected_sizes: 72, output_sizes: 80, output_forms: 88, output_bytes: 96, number: 104, source: 112, dtype: 116, call: 120, fault: 376 } as const;
export const muster_activity = { sizeof: 272, began: 0, ended: 8, call: 16 } as const;
export const muster_loss = { sizeof: 32, comm: 0, member: 8, kind: 12, witness: 16, error: 20, is_end: 24, unused: 28 } as const;
export const muster_notice = { sizeof: 24, comm: 0, from: 8, scope: 16, member: 20 } as const;
export const muster_comm_plan = { sizeof: 128, id: 0, rank: 8, size: 12, members: 16, hosts: 24, segment_offset: 32, crowded: 40, tuning: 48 } as const;
export const muster_question = { sizeof: 568, topic: 0, key: 4, timeout: 8, fault: 16 } as const;
