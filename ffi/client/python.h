/*
 * The extension that src/clients/muster.py loads. Every copy of that file that was ever printed must go on working, so
 * what `muster_python` hands out for a version never changes. It speaks in names, and in none of the library's numbers.
 *
 * Version 1. `muster_python(1, functions)` appends to that list: attach, start, wait, outcome, consume and stop.
 *
 * attach(path, world, fail, note, unread) -> (is_open, call, reduce_numbers, prepare)
 *     fail(status, message, ranks) raises, and note(text) prints. `unread` is the list of messages that were taken from
 *     the mailbox for a recv that was then interrupted: (source, tag, dtype, form, bytes).
 * is_open()
 *     False once the rank has left the world or its agent has ended, and in a forked child.
 *
 * These two make a whole call, or return None, having done nothing, for arguments that are not of the plainest kind:
 *
 * call(operation, array, op or tag or out, rank, name, timeout) -> True if the result fills its array
 *     A barrier, a reduction, broadcast, send or recv in place, or an allgather or alltoall into `out`. Where the
 *     result is only a part, it returns the bytes filled, or for a reduce_scatter the first element and the end.
 * reduce_numbers(operation, numbers, op, root, name, timeout) -> the whole result, on every rank
 *
 * Any other is a request, which is stopped if it is dropped:
 *
 * prepare(operation, dtype, op or tag, rank, name, timeout, row, input, sizes, forms, output) -> request
 *     Forms are letters, one for each value: text, raw, json, binary or pickle. With no output, memory is allocated.
 *     A row is a descriptor's detail, as call.h has it. With no dtype, a message then arrives with the dtype "foreign".
 * start(request, in_background)
 * wait(request, blocks) -> whether it has an outcome
 * outcome(request) -> (allocated memory or None, sizes, forms, dtype, row, source)
 *     The memory lasts as long as the request. A recv that is not in the background has not consumed its message yet.
 * consume(request)
 * stop(request) -> whether it had succeeded
 *
 * A timeout is in seconds, or None for the agent's. A wait that raises has stopped its request.
 */
#ifndef MUSTER_PYTHON_H
#define MUSTER_PYTHON_H

#include "client/client.h"
#include "client/python_abi.h"

typedef struct {
  client *client;
  PyObject *fail;
  PyObject *note;
  PyObject *unread;
} attachment;

/* Never on a thread's stack, since Python ends a daemon thread in the middle of a wait. */
typedef struct {
  attachment *attachment;
  answer *explanation; /* of its fault, once the agent has been asked */
  request request;
} python_call;

/* ---- python.c ---- */

attachment *attachment_of(PyObject *capsule);
bool is_open(const attachment *attachment);
PyObject *new_reference(PyObject *object);
/* Takes over the reference to `item`, which may be null after an error. */
bool append_new(PyObject *list, PyObject *item);
/* These return null, with an exception set. */
PyObject *raise_error(const attachment *attachment, int32_t status, const char *message);
PyObject *raise_answer(const attachment *attachment, const answer *answer);
PyObject *raise_misuse(void);

/* ---- python_arguments.c. What cannot be read gives NOBODY or false, and no exception. ---- */

PyObject *type_of(PyObject *object);
int32_t read_operation(PyObject *name);
int32_t read_operator(PyObject *name);
int32_t read_dtype(PyObject *name);
int32_t read_form(char letter);
int32_t dtype_of_buffer(const Py_buffer *buffer);
bool read_integer(PyObject *object, int64_t lowest, int64_t highest, int64_t *integer);
bool set_text(request *request, PyObject *name, const char *detail, uint64_t detail_bytes);
/* Starts to describe a call from four arguments: op or tag, rank, name and timeout. `row` may be None. */
bool read_call(python_call *call, attachment *attachment, int32_t operation, PyObject *const *given, PyObject *row);
/* Completes a reduction's descriptor. False if the type has no such operator. */
bool describe_reduction(request *request, int32_t dtype, uint64_t bytes);
/* Null for MUSTER_UNTYPED. */
const char *dtype_name(uint32_t dtype);
char form_letter(uint32_t form);
const char *operator_name(int32_t op);

/* ---- python_wait.c ---- */

/* Whether to spin for it with the GIL, which would cost more to hand over than the call takes. */
bool is_brief(const request *request, uint64_t bytes);
/* Until it ends or pauses. Returns false if a signal's handler has raised, and then it has been stopped. */
bool call_wait(python_call *call);
/* Ends it, so that it leaves its buffers alone, and has the agent tell the other ranks if they must know. */
void call_stop(python_call *call);
/* Ends a recv that has paused with its message, and returns as `call_wait` does. */
bool call_consume(python_call *call);
PyObject *raise_fault(python_call *call);

/* ---- python_calls.c and python_requests.c ---- */

python_function python_call_in_place, python_reduce_numbers;
python_function python_prepare, python_start, python_wait, python_outcome, python_consume, python_stop;

#endif
