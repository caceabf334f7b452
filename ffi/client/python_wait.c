/* Waiting as Python expects: without the GIL, and never for long without a look at its signals. */
#include "client/python.h"

#include <stdlib.h>

#define BRIEF_BYTES (16 * KIB)
/* A signal that another thread took does not end this thread's sleep. */
#define SLICE_NS (100 * MILLISECOND)
#define FIRST_NOTE_NS (10 * SECOND)

bool is_brief(const request *request, uint64_t bytes) {
  const lane *lane =
      &request->comm->lanes[is_message(request->arguments.call.operation) ? MUSTER_MESSAGES : MUSTER_COLLECTIVES];
  /* A wait works on all of its lane's requests. */
  return bytes <= BRIEF_BYTES && !atomic_load_explicit(&lane->detached, memory_order_relaxed);
}

static bool note_wait(python_call *call, int64_t waited) {
  answer *answer = malloc(sizeof *answer);
  PyThreadState *thread = PyEval_SaveThread();
  bool has_words = answer && client_describe_wait(call->attachment->client, &call->request, waited, answer);
  PyEval_RestoreThread(thread);
  bool goes_on = true;
  if (has_words && is_pending(request_status(&call->request))) {
    PyObject *text = PyUnicode_DecodeUTF8(answer->text, (ssize_t)strlen(answer->text), "replace");
    PyObject *result = PyObject_CallFunction(call->attachment->note, "N", text);
    goes_on = result;
    Py_DecRef(result);
  }
  free(answer);
  return goes_on;
}

bool call_wait(python_call *call) {
  wait_clock clock = {0};
  int64_t began = 0;
  int64_t next_note = FIRST_NOTE_NS;
  for (bool goes_on = true; goes_on;) {
    if (!call->attachment->client->comm) {
      raise_error(call->attachment, STATUS_USAGE, "this request was started before a fork, and is the parent's");
      return false;
    }
    if (!is_pending(request_status(&call->request))) return true;
    PyThreadState *thread = PyEval_SaveThread();
    uint32_t status = request_wait(&call->request, SLICE_NS, &clock);
    PyEval_RestoreThread(thread);
    if (!is_pending(status)) return true;
    int64_t now = now_ns();
    if (!began) began = now - SLICE_NS;
    if (now - began >= next_note) {
      /* Asking takes time, which must not make a timeout late. */
      int64_t timeout = call->request.arguments.timeout;
      if (timeout < 0 || timeout - next_note >= SECOND) goes_on = note_wait(call, next_note);
      next_note *= 3;
    }
    goes_on = goes_on && PyErr_CheckSignals() == 0;
  }
  call_stop(call);
  return false;
}

static void explain(python_call *call) {
  answer *answer = call->explanation ? NULL : malloc(sizeof *answer);
  if (!answer) return;
  const muster_fault *fault = &call->request.arguments.fault;
  PyThreadState *thread = PyEval_SaveThread();
  client_explain(call->attachment->client, &call->request, answer);
  PyEval_RestoreThread(thread);
  /* To a C program too little room is a usage error, but Python's clients have always raised this. */
  if (fault->kind == MUSTER_FAULT_ROOM && answer->status == STATUS_USAGE) answer->status = STATUS_MISMATCH;
  /* Another thread may have waited for the same request. */
  if (call->explanation) {
    free(answer);
  } else {
    call->explanation = answer;
  }
}

static bool has_ended(uint32_t status) {
  return status == MUSTER_DONE || status == MUSTER_FAULTED;
}

void call_stop(python_call *call) {
  request *request = &call->request;
  if (!call->attachment->client->comm) return;
  if (!has_ended(request_status(request))) {
    PyThreadState *thread = PyEval_SaveThread();
    /* Another thread's look may pause it just as it is cancelled. */
    do request_cancel(request);
    while (!has_ended(request_wait(request, -1, &(wait_clock){0})));
    PyEval_RestoreThread(thread);
  }
  if (request_status(request) == MUSTER_FAULTED && request->arguments.call.operation != MUSTER_OP_RECV) explain(call);
}

bool call_consume(python_call *call) {
  request *request = &call->request;
  if (!call->attachment->client->comm || request_status(request) != MUSTER_RECEIVED) return true;
  request_resume(request);
  if (is_brief(request, 0) && !is_pending(request_wait(request, 0, &(wait_clock){0}))) return true;
  return call_wait(call);
}

PyObject *raise_fault(python_call *call) {
  explain(call);
  return call->explanation ? raise_answer(call->attachment, call->explanation) : PyErr_NoMemory();
}
