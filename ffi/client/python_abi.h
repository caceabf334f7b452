/*
 * What the extension uses of CPython's stable ABI. Some of it joined that ABI after 3.8, but has not changed since
 * then. The symbols are weak, so that a program that is no Python can load the library, and no object's fields are
 * read.
 */
#ifndef MUSTER_PYTHON_ABI_H
#define MUSTER_PYTHON_ABI_H

#include <sys/types.h>

typedef struct PyObject PyObject;
typedef struct PyThreadState PyThreadState;

typedef struct {
  void *buf;
  PyObject *obj;
  ssize_t len;
  ssize_t itemsize;
  int readonly;
  int ndim;
  char *format;
  ssize_t *shape;
  ssize_t *strides;
  ssize_t *suboffsets;
  void *internal;
} Py_buffer;

typedef PyObject *python_function(PyObject *self, PyObject *const *given, ssize_t count);

typedef struct {
  const char *name;
  python_function *function;
  int flags;
  const char *doc;
} PyMethodDef;

enum { METH_FASTCALL = 0x80 };
enum { PyBUF_SIMPLE = 0, PyBUF_WRITABLE = 1, PyBUF_FORMAT = 4, PyBUF_C_CONTIGUOUS = 0x38, PyBUF_WRITE = 0x200 };

/* clang-format off */
#define PYTHON_SYMBOLS(X) \
  X(PyObject, _Py_NoneStruct, ) \
  X(PyObject, _Py_TrueStruct, ) \
  X(PyObject, PyBool_Type, ) \
  X(PyObject, PyFloat_Type, ) \
  X(PyObject, PyLong_Type, ) \
  X(PyObject *, PyExc_ValueError, ) \
  X(PyObject *, PyBool_FromLong, (long)) \
  X(void, PyBuffer_Release, (Py_buffer *)) \
  X(char *, PyBytes_AsString, (PyObject *)) \
  X(PyObject *, PyBytes_FromStringAndSize, (const char *, ssize_t)) \
  X(PyObject *, PyCFunction_NewEx, (PyMethodDef *, PyObject *, PyObject *)) \
  X(void *, PyCapsule_GetPointer, (PyObject *, const char *)) \
  X(PyObject *, PyCapsule_New, (void *, const char *, void (*)(PyObject *))) \
  X(int, PyErr_CheckSignals, (void)) \
  X(void, PyErr_Clear, (void)) \
  X(void, PyErr_Fetch, (PyObject **, PyObject **, PyObject **)) \
  X(PyObject *, PyErr_NoMemory, (void)) \
  X(PyObject *, PyErr_Occurred, (void)) \
  X(void, PyErr_Restore, (PyObject *, PyObject *, PyObject *)) \
  X(void, PyErr_SetString, (PyObject *, const char *)) \
  X(void, PyEval_RestoreThread, (PyThreadState *)) \
  X(PyThreadState *, PyEval_SaveThread, (void)) \
  X(double, PyFloat_AsDouble, (PyObject *)) \
  X(PyObject *, PyFloat_FromDouble, (double)) \
  X(int, PyList_Append, (PyObject *, PyObject *)) \
  X(PyObject *, PyList_GetItem, (PyObject *, ssize_t)) \
  X(int, PyList_Insert, (PyObject *, ssize_t, PyObject *)) \
  X(PyObject *, PyList_New, (ssize_t)) \
  X(ssize_t, PyList_Size, (PyObject *)) \
  X(long long, PyLong_AsLongLongAndOverflow, (PyObject *, int *)) \
  X(PyObject *, PyLong_FromLongLong, (long long)) \
  X(PyObject *, PyMemoryView_FromMemory, (char *, ssize_t, int)) \
  X(PyObject *, PyObject_CallFunction, (PyObject *, const char *, ...)) \
  X(int, PyObject_GetBuffer, (PyObject *, Py_buffer *, int)) \
  X(PyObject *, PyObject_Type, (PyObject *)) \
  X(const char *, PyUnicode_AsUTF8AndSize, (PyObject *, ssize_t *)) \
  X(PyObject *, PyUnicode_DecodeUTF8, (const char *, ssize_t, const char *)) \
  X(PyObject *, Py_BuildValue, (const char *, ...)) \
  X(void, Py_DecRef, (PyObject *)) \
  X(void, Py_IncRef, (PyObject *))
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are parts of a declaration. */
#define DECLARE_WEAK(type, name, parameters) extern __attribute__((weak, visibility("default"))) type name parameters;
PYTHON_SYMBOLS(DECLARE_WEAK)

#define Py_None (&_Py_NoneStruct)
#define Py_True (&_Py_TrueStruct)

#endif
