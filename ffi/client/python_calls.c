/* The calls that are made from start to end without a return to Python, whose own steps would take most of their time.
 */
#include "client/python.h"

#include <stdio.h>
#include <stdlib.h>

/* From here on a recv pauses before it consumes its message. Looks read the flags under the lane's lock. */
static void hold_message(request *request) {
  pthread_mutex_t *lock = &request->comm->lanes[MUSTER_MESSAGES].lock;
  pthread_mutex_lock(lock);
  request->arguments.flags |= MUSTER_FLAG_HOLDS;
  pthread_mutex_unlock(lock);
}

/* Returns false with an exception set, and then a recv may yet be done. */
static bool run(python_call *call, uint64_t bytes) {
  request *request = &call->request;
  bool is_recv = request->arguments.call.operation == MUSTER_OP_RECV;
  request_start(request);
  if (is_brief(request, bytes) && request_wait(request, 0, &(wait_clock){0}) == MUSTER_DONE) return true;
  if (is_recv) hold_message(request);
  if (!call_wait(call)) return false;
  if (is_recv && PyErr_CheckSignals() < 0) {
    call_stop(call);
    return false;
  }
  if (!call_consume(call)) return false;
  return request_status(request) == MUSTER_DONE || raise_fault(call);
}

static void free_call(python_call *call) {
  if (call->explanation) free(call->explanation);
  free(call);
}

static bool keep_unread(const python_call *call) {
  const muster_arguments *arguments = &call->request.arguments;
  PyObject *data = PyBytes_FromStringAndSize(arguments->output, (ssize_t)arguments->output_bytes);
  PyObject *message = Py_BuildValue("iKzCN", arguments->source, (unsigned long long)arguments->call.count,
                                    dtype_name(arguments->dtype), form_letter(arguments->form), data);
  bool is_kept = message && PyList_Insert(call->attachment->unread, 0, message) == 0;
  Py_DecRef(message);
  return is_kept;
}

static PyObject *receive(python_call *call, const Py_buffer *array) {
  const muster_arguments *arguments = &call->request.arguments;
  if (run(call, arguments->capacity) && PyErr_CheckSignals() == 0) {
    if (arguments->output_bytes == arguments->capacity) return new_reference(Py_True);
    if (arguments->output_bytes % (uint64_t)array->itemsize == 0) {
      return PyLong_FromLongLong((long long)arguments->output_bytes);
    }
    /* Python finds it there, and says what is wrong with it. */
    return keep_unread(call) ? new_reference(Py_None) : NULL;
  }
  if (request_status(&call->request) == MUSTER_DONE) {
    PyObject *raised[3];
    PyErr_Fetch(&raised[0], &raised[1], &raised[2]);
    if (keep_unread(call)) PyErr_Restore(raised[0], raised[1], raised[2]);
  }
  return NULL;
}

static bool describe_array(request *request, const Py_buffer *array) {
  muster_arguments *arguments = &request->arguments;
  muster_call *call = &arguments->call;
  int32_t dtype = dtype_of_buffer(array);
  bool is_root = call->root == request->comm->rank;
  bool is_written = true;
  if (dtype == NOBODY) return false;
  call->dtype = (uint8_t)dtype;
  switch (call->operation) {
  case MUSTER_OP_ALLREDUCE:
  case MUSTER_OP_REDUCE_SCATTER:
  case MUSTER_OP_RECV: break;
  case MUSTER_OP_REDUCE: is_written = is_root; break;
  case MUSTER_OP_SEND: is_written = false; break;
  case MUSTER_OP_BROADCAST:
    is_written = !is_root;
    call->traits |= MUSTER_TRAIT_SIZED;
    call->count = (uint64_t)array->len;
    break;
  default: return false;
  }
  if (!is_written || is_reduction(call->operation)) {
    arguments->input = array->buf;
    arguments->input_bytes = (uint64_t)array->len;
  }
  if (is_written) {
    arguments->output = array->buf;
    arguments->capacity = (uint64_t)array->len;
  }
  if (is_written && array->readonly) return false;
  return !is_reduction(call->operation) || describe_reduction(request, dtype, (uint64_t)array->len);
}

static PyObject *scatter_reduction(python_call *call, const Py_buffer *array) {
  muster_arguments *arguments = &call->request.arguments;
  uint64_t size = (uint64_t)call->request.comm->size;
  uint64_t rank = (uint64_t)call->request.comm->rank;
  uint64_t count = arguments->call.count;
  uint64_t first = rank * (count / size) + least(rank, count % size);
  uint64_t kept = count / size + (rank < count % size);
  arguments->output = (char *)array->buf + first * (uint64_t)array->itemsize;
  arguments->capacity = kept * (uint64_t)array->itemsize;
  if (!run(call, (uint64_t)array->len)) return NULL;
  return kept == count ? new_reference(Py_True) : Py_BuildValue("KK", first, first + kept);
}

static bool borrow(PyObject *object, Py_buffer *array) {
  if (PyObject_GetBuffer(object, array, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) == 0) return true;
  PyErr_Clear();
  return false;
}

static PyObject *call_with_array(python_call *call, PyObject *object) {
  Py_buffer array;
  PyObject *result = NULL;
  bool is_recv = call->request.arguments.call.operation == MUSTER_OP_RECV;
  if (is_recv && (call->request.arguments.call.root < 0 || PyList_Size(call->attachment->unread) > 0)) {
    return new_reference(Py_None);
  }
  if (!borrow(object, &array)) return new_reference(Py_None);
  if (!describe_array(&call->request, &array)) {
    result = new_reference(Py_None);
  } else if (is_recv) {
    result = receive(call, &array);
  } else if (call->request.arguments.call.operation == MUSTER_OP_REDUCE_SCATTER) {
    result = array.len ? scatter_reduction(call, &array) : new_reference(Py_None);
  } else if (run(call, (uint64_t)array.len)) {
    result = new_reference(Py_True);
  }
  PyBuffer_Release(&array);
  return result;
}

/* The shape of one row, as call.h has it. Returns false if that does not fit. */
static bool describe_row(request *request, const Py_buffer *array, PyObject *name) {
  char row[MUSTER_CALL_TEXT_BYTES] = "[";
  size_t used = 1;
  bool is_flat = request->arguments.call.operation == MUSTER_OP_ALLTOALL && array->shape[0] % request->comm->size != 0;
  for (int axis = 1; !is_flat && axis < array->ndim; axis++) {
    used += (size_t)snprintf(row + used, sizeof row - used, axis == 1 ? "%zd" : ",%zd", array->shape[axis]);
    if (used >= sizeof row) return false;
  }
  row[used++] = ']';
  return set_text(request, name, row, used);
}

static PyObject *move_array(python_call *call, const Py_buffer *array, const Py_buffer *out, PyObject *name) {
  request *request = &call->request;
  muster_arguments *arguments = &request->arguments;
  int32_t dtype = dtype_of_buffer(array);
  if (dtype == NOBODY || dtype != dtype_of_buffer(out) || out->readonly || array->ndim == 0) {
    return new_reference(Py_None);
  }
  bool is_dealt = arguments->call.operation == MUSTER_OP_ALLTOALL;
  if ((is_dealt && array->len % (array->itemsize * request->comm->size) != 0) || !describe_row(request, array, name)) {
    return new_reference(Py_None);
  }
  arguments->call.dtype = (uint8_t)dtype;
  arguments->input = array->buf;
  arguments->input_bytes = (uint64_t)array->len;
  arguments->output = out->buf;
  arguments->capacity = (uint64_t)out->len;
  if (!run(call, most(arguments->input_bytes, arguments->capacity))) return NULL;
  if (arguments->output_bytes == arguments->capacity) return new_reference(Py_True);
  return PyLong_FromLongLong((long long)arguments->output_bytes);
}

static PyObject *call_with_out(python_call *call, PyObject *object, PyObject *into, PyObject *name) {
  Py_buffer array;
  Py_buffer out;
  if (!borrow(object, &array)) return new_reference(Py_None);
  bool has_out = borrow(into, &out);
  PyObject *result = has_out ? move_array(call, &array, &out, name) : new_reference(Py_None);
  if (has_out) PyBuffer_Release(&out);
  PyBuffer_Release(&array);
  return result;
}

PyObject *python_call_in_place(PyObject *self, PyObject *const *given, ssize_t count) {
  attachment *attachment = attachment_of(self);
  if (count != 6) return raise_misuse();
  if (!is_open(attachment)) return new_reference(Py_None);
  python_call *call = malloc(sizeof *call);
  if (!call) return PyErr_NoMemory();
  PyObject *result = NULL;
  int32_t operation = read_operation(given[0]);
  if (!read_call(call, attachment, operation, given + 2, Py_None)) {
    result = new_reference(Py_None);
  } else if (operation == MUSTER_OP_ALLGATHER || operation == MUSTER_OP_ALLTOALL) {
    result = call_with_out(call, given[1], given[2], given[4]);
  } else if (operation != MUSTER_OP_BARRIER) {
    result = call_with_array(call, given[1]);
  } else if (run(call, 0)) {
    result = new_reference(Py_True);
  }
  free_call(call);
  return result;
}

/* ---- Numbers of no given type, as src/values/encodings.ts writes and reads them. ---- */

static bool is_bitwise(int32_t op) {
  return op == MUSTER_BAND || op == MUSTER_BOR || op == MUSTER_BXOR;
}

static bool write_number(muster_number *number, PyObject *object, int32_t op) {
  PyObject *type = type_of(object);
  int64_t integer = object == Py_True;
  if (type == &PyFloat_Type && !is_bitwise(op)) {
    *number = (muster_number){0, PyFloat_AsDouble(object), MUSTER_NUMBER_FRACTIONAL | MUSTER_NUMBER_NOT_BOOLEAN};
  } else if (type == &PyBool_Type || read_integer(object, INT64_MIN, INT64_MAX, &integer)) {
    *number = (muster_number){integer, (double)integer, type == &PyBool_Type ? 0 : MUSTER_NUMBER_NOT_BOOLEAN};
  } else {
    return false;
  }
  if (op == MUSTER_ALL || op == MUSTER_ANY) {
    number->exact = number->approximate != 0;
    number->flags &= MUSTER_NUMBER_NOT_BOOLEAN;
  }
  return true;
}

static PyObject *read_number(const python_call *call, const muster_number *number, int32_t op) {
  uint64_t flags = number->flags;
  double value =
      flags & (MUSTER_NUMBER_FRACTIONAL | MUSTER_NUMBER_OVERFLOWED) ? number->approximate : (double)number->exact;
  double scale = flags & MUSTER_NUMBER_SCALED ? 0x1p64 : 1;
  if (op == MUSTER_MEAN) return PyFloat_FromDouble(value / call->request.comm->size * scale);
  if (flags & MUSTER_NUMBER_FRACTIONAL) return PyFloat_FromDouble(value * scale);
  if (flags & MUSTER_NUMBER_OVERFLOWED || number->exact != (int64_t)number->exact) {
    char message[128];
    (void)snprintf(message, sizeof message,
                   "the %s overflows a 64-bit integer; write a number as a float, or use the dtype float64 or uint64",
                   operator_name(op));
    return raise_error(call->attachment, STATUS_USAGE, message);
  }
  bool is_boolean = !(flags & MUSTER_NUMBER_NOT_BOOLEAN) && op != MUSTER_SUM && op != MUSTER_PRODUCT;
  return is_boolean ? PyBool_FromLong(number->exact != 0) : PyLong_FromLongLong((int64_t)number->exact);
}

static PyObject *reduce_list(python_call *call, PyObject *list, muster_number *numbers, ssize_t count) {
  muster_arguments *arguments = &call->request.arguments;
  int32_t op = arguments->call.op;
  for (ssize_t index = 0; index < count; index++) {
    if (!write_number(&numbers[index], PyList_GetItem(list, index), op)) return new_reference(Py_None);
  }
  arguments->input = arguments->output = numbers;
  arguments->capacity = (uint64_t)count * sizeof *numbers;
  arguments->call.traits = MUSTER_TRAIT_INLINE;
  if (arguments->call.operation != MUSTER_OP_ALLREDUCE) arguments->call.traits |= MUSTER_TRAIT_KEEPS_ALL;
  arguments->call.dtype = MUSTER_NUMBER;
  arguments->call.count = (uint64_t)count;
  PyObject *results = run(call, arguments->capacity) ? PyList_New(0) : NULL;
  for (ssize_t index = 0; results && index < count; index++) {
    if (append_new(results, read_number(call, &numbers[index], op))) continue;
    Py_DecRef(results);
    return NULL;
  }
  return results;
}

PyObject *python_reduce_numbers(PyObject *self, PyObject *const *given, ssize_t count) {
  attachment *attachment = attachment_of(self);
  ssize_t length = count == 6 ? PyList_Size(given[1]) : -1;
  int32_t operation = length < 0 ? NOBODY : read_operation(given[0]);
  if (!is_reduction(operation)) return raise_misuse();
  if (!is_open(attachment)) return new_reference(Py_None);
  python_call *call = malloc(sizeof *call);
  muster_number *numbers = call ? malloc(((size_t)length + 1) * sizeof *numbers) : NULL;
  if (!numbers) {
    free(call);
    return PyErr_NoMemory();
  }
  bool is_plain = read_call(call, attachment, operation, given + 2, Py_None);
  PyObject *results = is_plain ? reduce_list(call, given[1], numbers, length) : new_reference(Py_None);
  free(numbers);
  free_call(call);
  return results;
}
