/* Calls of any kind as Python objects, which keep their buffers alive for as long as the engine may use them. */
#include "client/python.h"

#include <stdlib.h>

static const char REQUEST[] = "muster.request";

typedef struct {
  python_call call;
  PyObject *owner; /* the attachment's capsule */
  bool is_started;
  int32_t size;
  Py_buffer input;
  Py_buffer output;
  /* For each rank: the sizes given and received, and then the forms given and received. */
  uint64_t parts[];
} python_request;

static void release_buffers(python_request *self) {
  PyBuffer_Release(&self->input);
  PyBuffer_Release(&self->output);
}

static void drop(PyObject *capsule) {
  python_request *self = PyCapsule_GetPointer(capsule, REQUEST);
  const muster_arguments *arguments = &self->call.request.arguments;
  if (self->is_started) call_stop(&self->call);
  /* In a forked child, the worker may have been between freeing this and replacing it. */
  bool is_settled = !self->is_started || !is_pending(arguments->status);
  if (arguments->flags & MUSTER_FLAG_ALLOCATES && is_settled) free(arguments->output);
  release_buffers(self);
  free(self->call.explanation);
  Py_DecRef(self->owner);
  free(self);
}

static bool has_part_for_each(int32_t operation) {
  return operation == MUSTER_OP_ALLGATHER || operation == MUSTER_OP_GATHER || operation == MUSTER_OP_ALLTOALL;
}

/* `sizes` is None unless the input has a part for each rank. */
static bool read_parts(python_request *self, PyObject *sizes, PyObject *forms) {
  muster_arguments *arguments = &self->call.request.arguments;
  uint8_t *given_forms = (uint8_t *)(self->parts + 2 * (size_t)self->size);
  ssize_t count = 0;
  const char *letters = PyUnicode_AsUTF8AndSize(forms, &count);
  if (!letters || count != (sizes == Py_None ? 1 : self->size)) return false;
  if (sizes != Py_None && PyList_Size(sizes) != count) return false;
  uint64_t total = 0;
  for (ssize_t rank = 0; rank < count; rank++) {
    int64_t bytes = self->input.len;
    int32_t form = read_form(letters[rank]);
    if (form == NOBODY) return false;
    if (sizes != Py_None && !read_integer(PyList_GetItem(sizes, rank), 0, self->input.len, &bytes)) return false;
    given_forms[rank] = (uint8_t)form;
    total += self->parts[rank] = (uint64_t)bytes;
  }
  arguments->form = given_forms[0];
  if (sizes != Py_None) {
    arguments->input_sizes = self->parts;
    arguments->input_forms = given_forms;
  }
  arguments->output_sizes = self->parts + self->size;
  arguments->output_forms = given_forms + self->size;
  return total == arguments->input_bytes;
}

static bool describe_buffers(python_request *self, int32_t dtype, PyObject *row, PyObject *input, PyObject *output) {
  request *request = &self->call.request;
  muster_arguments *arguments = &request->arguments;
  muster_call *call = &arguments->call;
  bool is_root = call->root == request->comm->rank;
  if (dtype == NOBODY || (input != Py_None && PyObject_GetBuffer(input, &self->input, PyBUF_SIMPLE) < 0)) return false;
  if (output != Py_None && PyObject_GetBuffer(output, &self->output, PyBUF_WRITABLE) < 0) return false;
  arguments->input = self->input.buf;
  arguments->input_bytes = (uint64_t)self->input.len;
  arguments->output = self->output.buf;
  arguments->capacity = (uint64_t)self->output.len;
  call->dtype = (uint8_t)dtype;
  if (is_reduction(call->operation)) return describe_reduction(request, dtype, arguments->input_bytes);
  if (call->operation == MUSTER_OP_BROADCAST && (is_root ? dtype != MUSTER_UNTYPED : output != Py_None)) {
    call->traits |= MUSTER_TRAIT_SIZED;
    call->count = is_root ? arguments->input_bytes : arguments->capacity;
  }
  if (output == Py_None) arguments->flags |= MUSTER_FLAG_ALLOCATES;
  if (row == Py_None) return true;
  /* Only its rows tell a foreign type from another. */
  bool is_foreign = dtype == MUSTER_UNTYPED;
  bool shapes_result = output == Py_None && (is_root || call->operation != MUSTER_OP_GATHER);
  if (call->operation == MUSTER_OP_SEND) {
    if (is_foreign) call->dtype = MUSTER_FOREIGN;
  } else if (is_foreign || shapes_result) {
    call->traits |= MUSTER_TRAIT_NEEDS_ROWS;
  }
  return true;
}

PyObject *python_prepare(PyObject *owner, PyObject *const *given, ssize_t count) {
  attachment *attachment = attachment_of(owner);
  if (count != 11 || !attachment->client->comm) return raise_misuse();
  size_t size = (size_t)attachment->client->comm->size;
  python_request *self = calloc(1, sizeof *self + 2 * size * (sizeof(uint64_t) + sizeof(uint8_t)));
  PyObject *capsule = self ? PyCapsule_New(self, REQUEST, drop) : NULL;
  if (!capsule) {
    free(self);
    return PyErr_NoMemory();
  }
  self->owner = new_reference(owner);
  self->size = (int32_t)size;
  if (read_call(&self->call, attachment, read_operation(given[0]), given + 2, given[6]) &&
      describe_buffers(self, read_dtype(given[1]), given[6], given[7], given[10]) &&
      read_parts(self, given[8], given[9])) {
    return capsule;
  }
  Py_DecRef(capsule);
  return raise_misuse();
}

/* Null, with an exception set, unless the arguments are a request in this state and `wanted` in all. */
static python_request *read_request(PyObject *const *given, ssize_t count, ssize_t wanted, bool is_started) {
  python_request *self = count == wanted ? PyCapsule_GetPointer(given[0], REQUEST) : NULL;
  if (!self || self->is_started != is_started) return (python_request *)raise_misuse();
  if (self->call.attachment->client->comm) return self;
  raise_error(self->call.attachment, STATUS_USAGE, "this request was started before a fork, and is the parent's");
  return NULL;
}

/* The other ranks must hear of a failure though Python is not waiting. */
static void report_failure(comm *comm, uint64_t context) {
  (void)context;
  client_report_failure(comm->owner);
}

PyObject *python_start(PyObject *module, PyObject *const *given, ssize_t count) {
  (void)module;
  python_request *self = read_request(given, count, 2, false);
  if (!self) return NULL;
  request *request = &self->call.request;
  muster_arguments *arguments = &request->arguments;
  int32_t operation = arguments->call.operation;
  bool in_background = given[1] == Py_True;
  /* In the background nothing would end the pause, which holds up the sender. */
  if (operation == MUSTER_OP_RECV && !in_background) arguments->flags |= MUSTER_FLAG_HOLDS;
  bool has_known_size = operation == MUSTER_OP_SEND || !(arguments->flags & MUSTER_FLAG_ALLOCATES);
  bool spins = has_known_size && (operation == MUSTER_OP_SEND || !in_background) &&
               is_brief(request, arguments->input_bytes + arguments->capacity);
  self->is_started = true;
  request->notify = report_failure;
  request_start(request);
  uint32_t status = spins ? request_wait(request, 0, &(wait_clock){0}) : MUSTER_PENDING;
  if (in_background && is_pending(status)) status = request_detach(request);
  if (in_background && status == MUSTER_FAULTED) report_failure(request->comm, 0);
  return new_reference(Py_None);
}

PyObject *python_wait(PyObject *module, PyObject *const *given, ssize_t count) {
  (void)module;
  python_request *self = read_request(given, count, 2, true);
  if (!self || (given[1] == Py_True && !call_wait(&self->call))) return NULL;
  return PyBool_FromLong(!is_pending(request_status(&self->call.request)));
}

static PyObject *text_from(const char *text, size_t bytes) {
  return PyUnicode_DecodeUTF8(text, (ssize_t)bytes, "replace");
}

static PyObject *detail_of(const muster_call *call) {
  size_t bytes = least(call->text_bytes, MUSTER_CALL_TEXT_BYTES);
  size_t start = least(strnlen(call->text, bytes) + 1, bytes);
  return text_from(call->text + start, strnlen(call->text + start, bytes - start));
}

static PyObject *describe_outcome(const python_request *self) {
  const muster_arguments *arguments = &self->call.request.arguments;
  bool is_list = has_part_for_each(arguments->call.operation);
  int32_t count = is_list ? self->size : 1;
  char *letters = malloc((size_t)count);
  if (!letters) return PyErr_NoMemory();
  PyObject *sizes = PyList_New(0);
  bool is_whole = sizes;
  for (int32_t rank = 0; is_whole && rank < count; rank++) {
    letters[rank] = form_letter(is_list ? arguments->output_forms[rank] : arguments->form);
    uint64_t bytes = is_list ? arguments->output_sizes[rank] : arguments->output_bytes;
    is_whole = append_new(sizes, PyLong_FromLongLong((long long)bytes));
  }
  PyObject *outcome = NULL;
  if (is_whole) {
    PyObject *memory = arguments->flags & MUSTER_FLAG_ALLOCATES && arguments->output
                           ? PyMemoryView_FromMemory(arguments->output, (ssize_t)arguments->output_bytes, PyBUF_WRITE)
                           : new_reference(Py_None);
    outcome =
        Py_BuildValue("NONzNi", memory, sizes, text_from(letters, (size_t)count),
                      is_list ? NULL : dtype_name(arguments->dtype), detail_of(&arguments->call), arguments->source);
  }
  free(letters);
  Py_DecRef(sizes);
  return outcome;
}

PyObject *python_outcome(PyObject *module, PyObject *const *given, ssize_t count) {
  (void)module;
  python_request *self = read_request(given, count, 1, true);
  if (!self) return NULL;
  uint32_t status = request_status(&self->call.request);
  if (is_pending(status)) return raise_misuse();
  if (status != MUSTER_RECEIVED) release_buffers(self);
  return status == MUSTER_FAULTED ? raise_fault(&self->call) : describe_outcome(self);
}

PyObject *python_consume(PyObject *module, PyObject *const *given, ssize_t count) {
  (void)module;
  python_request *self = read_request(given, count, 1, true);
  if (!self || !call_consume(&self->call)) return NULL;
  return request_status(&self->call.request) == MUSTER_FAULTED ? raise_fault(&self->call) : new_reference(Py_None);
}

PyObject *python_stop(PyObject *module, PyObject *const *given, ssize_t count) {
  (void)module;
  python_request *self = count == 1 ? PyCapsule_GetPointer(given[0], REQUEST) : NULL;
  if (!self) return raise_misuse();
  bool is_own = self->is_started && self->call.attachment->client->comm;
  if (is_own) call_stop(&self->call);
  release_buffers(self);
  return PyBool_FromLong(is_own && request_status(&self->call.request) == MUSTER_DONE);
}
