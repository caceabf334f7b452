/* The table through which include/muster.h calls the engine, and each thread's last error. */
#include "client/api.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char last_error[MUSTER_ERROR_BYTES_];

void api_set_error(const char *format, ...) {
  va_list values;
  va_start(values, format);
  (void)vsnprintf(last_error, sizeof last_error, format, values);
  va_end(values);
}

static const char *api_error(void) {
  return last_error;
}

static const muster_engine_ TABLE = {
    .bytes = sizeof TABLE,
    .error = api_error,
    .connect = api_connect,
    .split = api_split,
    .close = api_close,
    .abort = api_abort,
    .describe = api_describe,
    .set_timeout = api_set_timeout,
    .set_collective_name = api_set_collective_name,
    .barrier = api_barrier,
    .allreduce = api_allreduce,
    .reduce = api_reduce,
    .reduce_scatter = api_reduce_scatter,
    .broadcast = api_broadcast,
    .allgather = api_allgather,
    .gather = api_gather,
    .scatter = api_scatter,
    .alltoall = api_alltoall,
    .reduce_scatterv = api_reduce_scatterv,
    .allgatherv = api_allgatherv,
    .gatherv = api_gatherv,
    .scatterv = api_scatterv,
    .alltoallv = api_alltoallv,
    .send = api_send,
    .recv = api_recv,
    .wait = api_wait,
    .test = api_test,
    .cancel = api_cancel,
    .regroup = api_regroup,
    .lost = api_lost,
    .is_replacement = api_is_replacement,
};

const muster_engine_ *muster_engine_table(void) {
  return &TABLE;
}
