/* The extension's entry, and its attachments to worlds. */
#include "client/python.h"

#include <stdlib.h>

static const char ATTACHMENT[] = "muster.attachment";

attachment *attachment_of(PyObject *capsule) {
  return PyCapsule_GetPointer(capsule, ATTACHMENT);
}

bool is_open(const attachment *attachment) {
  const comm *comm = attachment->client->comm;
  return comm && !atomic_load(&comm->page->closed);
}

PyObject *new_reference(PyObject *object) {
  Py_IncRef(object);
  return object;
}

bool append_new(PyObject *list, PyObject *item) {
  bool is_appended = item && PyList_Append(list, item) == 0;
  Py_DecRef(item);
  return is_appended;
}

static PyObject *call_fail(PyObject *fail, int32_t status, const char *message, const int32_t *ranks, uint32_t count) {
  PyObject *list = PyList_New(0);
  bool is_whole = list;
  for (uint32_t index = 0; is_whole && index < count; index++) {
    is_whole = append_new(list, PyLong_FromLongLong(ranks[index]));
  }
  if (is_whole) {
    PyObject *text = PyUnicode_DecodeUTF8(message, (ssize_t)strlen(message), "replace");
    Py_DecRef(PyObject_CallFunction(fail, "iNO", status, text, list));
  }
  Py_DecRef(list);
  return NULL;
}

PyObject *raise_error(const attachment *attachment, int32_t status, const char *message) {
  return call_fail(attachment->fail, status, message, NULL, 0);
}

PyObject *raise_answer(const attachment *attachment, const answer *answer) {
  return call_fail(attachment->fail, answer->status, answer->text, answer->ranks, answer->rank_count);
}

PyObject *raise_misuse(void) {
  if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "muster's library cannot use these arguments");
  return NULL;
}

/* Each request holds a reference, and so does each thread in a call. */
static void detach(PyObject *capsule) {
  attachment *attachment = attachment_of(capsule);
  if (attachment->client) client_close(attachment->client);
  Py_DecRef(attachment->fail);
  Py_DecRef(attachment->note);
  Py_DecRef(attachment->unread);
  free(attachment);
}

static PyObject *python_is_open(PyObject *self, PyObject *const *given, ssize_t count) {
  (void)given;
  return count == 0 ? PyBool_FromLong(is_open(attachment_of(self))) : raise_misuse();
}

static PyObject *bind_functions(PyObject *capsule) {
  static PyMethodDef functions[] = {{"is_open", python_is_open, METH_FASTCALL, NULL},
                                    {"call", python_call_in_place, METH_FASTCALL, NULL},
                                    {"reduce_numbers", python_reduce_numbers, METH_FASTCALL, NULL},
                                    {"prepare", python_prepare, METH_FASTCALL, NULL}};
  PyObject *bound[4];
  for (int index = 0; index < 4; index++) bound[index] = PyCFunction_NewEx(&functions[index], capsule, NULL);
  return Py_BuildValue("NNNN", bound[0], bound[1], bound[2], bound[3]);
}

static PyObject *python_attach(PyObject *self, PyObject *const *given, ssize_t count) {
  (void)self;
  const char *path = count == 5 ? PyBytes_AsString(given[0]) : NULL;
  const char *world = path ? PyBytes_AsString(given[1]) : NULL;
  if (!world || PyList_Size(given[4]) < 0) return raise_misuse();
  attachment *attached = calloc(1, sizeof *attached);
  answer *refusal = malloc(sizeof *refusal);
  PyObject *capsule = attached && refusal ? PyCapsule_New(attached, ATTACHMENT, detach) : NULL;
  if (!capsule) {
    free(attached);
    free(refusal);
    return PyErr_NoMemory();
  }
  *attached = (attachment){NULL, new_reference(given[2]), new_reference(given[3]), new_reference(given[4])};
  PyThreadState *thread = PyEval_SaveThread();
  attached->client = client_connect(path, world, -1, refusal);
  PyEval_RestoreThread(thread);
  /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the capsule has it. */
  PyObject *functions = attached->client ? bind_functions(capsule) : raise_answer(attached, refusal);
  free(refusal);
  Py_DecRef(capsule);
  return functions;
}

/* Returns 1, or 0 if it has no such version or the process lacks some of Python's symbols. The caller has the GIL. */
MUSTER_API int muster_python(int version, PyObject *list) {
  static PyMethodDef functions[] = {
      {"attach", python_attach, METH_FASTCALL, NULL},   {"start", python_start, METH_FASTCALL, NULL},
      {"wait", python_wait, METH_FASTCALL, NULL},       {"outcome", python_outcome, METH_FASTCALL, NULL},
      {"consume", python_consume, METH_FASTCALL, NULL}, {"stop", python_stop, METH_FASTCALL, NULL}};
#define AND_IS_PRESENT(type, name, parameters) &&(&(name) != NULL)
  bool is_usable = version == 1 PYTHON_SYMBOLS(AND_IS_PRESENT);
  for (size_t index = 0; is_usable && index < sizeof functions / sizeof *functions; index++) {
    is_usable = append_new(list, PyCFunction_NewEx(&functions[index], NULL, NULL));
  }
  return is_usable;
}
