#include "muster.h"

#include <string.h>

const char *muster_error_text(int32_t error) {
  return strerror(error);
}
