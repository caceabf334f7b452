/* With -Ddlsym=linked_dlsym, the checks use an engine that is linked into them, which a sanitizer can then watch. */
#include "client/api.h"

void *linked_dlsym(void *library, const char *name) {
  (void)library;
  return strcmp(name, "muster_engine_table") == 0 ? (void *)muster_engine_table : NULL;
}
