/* From Python's objects and the interface's names to the library's numbers. */
#include "client/python.h"

#define COUNT_OF(array) ((int32_t)(sizeof(array) / sizeof *(array)))

static const char *const OPERATIONS[] = {[MUSTER_OP_BARRIER] = "barrier",
                                         [MUSTER_OP_ALLREDUCE] = "allreduce",
                                         [MUSTER_OP_REDUCE] = "reduce",
                                         [MUSTER_OP_REDUCE_SCATTER] = "reduce_scatter",
                                         [MUSTER_OP_BROADCAST] = "broadcast",
                                         [MUSTER_OP_ALLGATHER] = "allgather",
                                         [MUSTER_OP_GATHER] = "gather",
                                         [MUSTER_OP_SCATTER] = "scatter",
                                         [MUSTER_OP_ALLTOALL] = "alltoall",
                                         [MUSTER_OP_SEND] = "send",
                                         [MUSTER_OP_RECV] = "recv"};
/* These two are in the order of the public header. */
static const char *const OPERATORS[] = {"sum", "min", "max", "product", "all", "any", "mean", "band", "bor", "bxor"};
static const char *const DTYPES[] = {"int8",   "uint8",   "int32",    "uint32",    "int64",
                                     "uint64", "float16", "bfloat16", "float32",   "float64",
                                     "bool",   "int16",   "uint16",   "complex64", "complex128"};
static const char FORMS[] = {[MUSTER_FORM_TEXT] = 't',
                             [MUSTER_FORM_RAW] = 'r',
                             [MUSTER_FORM_JSON] = 'j',
                             [MUSTER_FORM_BINARY] = 'b',
                             [MUSTER_FORM_PICKLE] = 'p'};

/* The object keeps its type alive. */
PyObject *type_of(PyObject *object) {
  PyObject *type = PyObject_Type(object);
  Py_DecRef(type);
  return type;
}

/* None is the empty text. */
static const char *read_text(PyObject *object, ssize_t *bytes) {
  *bytes = 0;
  const char *text = object == Py_None ? "" : PyUnicode_AsUTF8AndSize(object, bytes);
  if (!text) PyErr_Clear();
  return text;
}

static int32_t read_name(PyObject *object, const char *const *names, int32_t count) {
  ssize_t bytes = 0;
  const char *text = read_text(object, &bytes);
  for (int32_t index = 0; text && index < count; index++) {
    const char *name = names[index];
    if (name && name[0] == text[0] && strcmp(name, text) == 0 && strlen(name) == (size_t)bytes) return index;
  }
  return NOBODY;
}

int32_t read_operation(PyObject *name) {
  return read_name(name, OPERATIONS, COUNT_OF(OPERATIONS));
}

int32_t read_operator(PyObject *name) {
  return read_name(name, OPERATORS, COUNT_OF(OPERATORS));
}

int32_t read_dtype(PyObject *name) {
  return name == Py_None ? MUSTER_UNTYPED : read_name(name, DTYPES, COUNT_OF(DTYPES));
}

const char *dtype_name(uint32_t dtype) {
  return dtype < COUNT_OF(DTYPES) ? DTYPES[dtype] : dtype == MUSTER_FOREIGN ? "foreign" : NULL;
}

int32_t read_form(char letter) {
  const char *found = memchr(FORMS, letter, sizeof FORMS);
  return found ? (int32_t)(found - FORMS) : NOBODY;
}

char form_letter(uint32_t form) {
  return FORMS[form < sizeof FORMS ? form : MUSTER_FORM_BINARY];
}

/* The letters are those of Python's struct module, on a 64-bit machine. */
static int32_t read_format(const char *format) {
  if (strcmp(format, "Zf") == 0) return MUSTER_COMPLEX64;
  if (strcmp(format, "Zd") == 0) return MUSTER_COMPLEX128;
  switch (format[0] && !format[1] ? format[0] : 0) {
  case 'b': return MUSTER_INT8;
  case 'B': return MUSTER_UINT8;
  case 'h': return MUSTER_INT16;
  case 'H': return MUSTER_UINT16;
  case 'i': return MUSTER_INT32;
  case 'I': return MUSTER_UINT32;
  case 'l':
  case 'q': return MUSTER_INT64;
  case 'L':
  case 'Q': return MUSTER_UINT64;
  case 'e': return MUSTER_FLOAT16;
  case 'f': return MUSTER_FLOAT32;
  case 'd': return MUSTER_FLOAT64;
  case '?': return MUSTER_BOOL;
  default: return NOBODY;
  }
}

int32_t dtype_of_buffer(const Py_buffer *buffer) {
  int32_t dtype = read_format(buffer->format ? buffer->format : "B");
  return dtype != NOBODY && type_bytes(dtype) == (size_t)buffer->itemsize ? dtype : NOBODY;
}

bool read_integer(PyObject *object, int64_t lowest, int64_t highest, int64_t *integer) {
  int overflow = 0;
  if (type_of(object) != &PyLong_Type) return false;
  *integer = PyLong_AsLongLongAndOverflow(object, &overflow);
  return !overflow && *integer >= lowest && *integer <= highest;
}

static bool read_timeout(PyObject *object, int64_t *timeout) {
  const double centuries = 4e9;
  int64_t whole = 0;
  if (object == Py_None) return true;
  bool is_whole = read_integer(object, 0, INT64_MAX, &whole);
  if (!is_whole && type_of(object) != &PyFloat_Type) return false;
  double seconds = is_whole ? (double)whole : PyFloat_AsDouble(object);
  *timeout = seconds >= 0 && seconds < centuries ? (int64_t)(seconds * SECOND + 0.5) : -1;
  return seconds >= 0;
}

bool set_text(request *request, PyObject *name, const char *detail, uint64_t detail_bytes) {
  ssize_t bytes = 0;
  const char *text = read_text(name, &bytes);
  if (text) muster_call_set_text(&request->arguments.call, text, (uint64_t)bytes, detail, detail_bytes);
  return text;
}

bool read_call(python_call *call, attachment *attachment, int32_t operation, PyObject *const *given, PyObject *row) {
  comm *comm = attachment->client->comm;
  muster_arguments *arguments = &call->request.arguments;
  call->attachment = attachment;
  call->explanation = NULL;
  request_init(&call->request, comm, (uint8_t)operation);
  arguments->timeout = attachment->client->timeout;
  int64_t number = 0;
  if (is_message(operation)) {
    if (!read_integer(given[0], 0, UINT32_MAX, &number)) return false;
    arguments->call.count = (uint64_t)number;
  } else if (is_reduction(operation)) {
    number = read_operator(given[0]);
    arguments->call.op = (uint8_t)number;
  }
  if (number < 0 || operation == NOBODY) return false;
  if (operation == MUSTER_OP_RECV && given[1] == Py_None) {
    number = MUSTER_ANY_RANK;
  } else if (!read_integer(given[1], 0, comm->size - 1, &number)) {
    return false;
  }
  arguments->call.root = (int32_t)number;
  if (given[2] != Py_None || row != Py_None) {
    ssize_t bytes = 0;
    const char *detail = read_text(row, &bytes);
    if (!detail || !set_text(&call->request, given[2], detail, (uint64_t)bytes)) return false;
  }
  return read_timeout(given[3], &arguments->timeout);
}

bool describe_reduction(request *request, int32_t dtype, uint64_t bytes) {
  muster_call *call = &request->arguments.call;
  if (!find_fold(request->comm->engine.kernels, dtype, call->op)) return false;
  call->dtype = (uint8_t)dtype;
  call->count = bytes / type_bytes(dtype);
  return true;
}

const char *operator_name(int32_t op) {
  return OPERATORS[op];
}
