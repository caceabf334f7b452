/* What staging needs of files and the runtime lacks: exact times, holes, and a quick look at many. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/base.h"

static void record(double *fields, const struct stat *found) {
  fields[MUSTER_STAT_MODE] = found->st_mode;
  fields[MUSTER_STAT_OWNER] = found->st_uid;
  fields[MUSTER_STAT_LINKS] = (double)found->st_nlink;
  fields[MUSTER_STAT_SIZE] = (double)found->st_size;
  fields[MUSTER_STAT_BLOCKS] = (double)found->st_blocks;
  fields[MUSTER_STAT_SECONDS] = (double)found->st_mtim.tv_sec;
  fields[MUSTER_STAT_NANOSECONDS] = (double)found->st_mtim.tv_nsec;
  fields[MUSTER_STAT_CHANGE_NANOSECONDS] = (double)found->st_ctim.tv_nsec;
  const uint64_t identity[] = {found->st_dev, found->st_ino};
  memcpy(&fields[MUSTER_STAT_DEVICE], identity, sizeof identity);
}

/* Walking a path costs more than the look at its end, so a run of paths in one directory shares the walk. */
void muster_stat_paths(const char *paths, uint32_t count, double *fields) {
  char parent[PATH_MAX];
  size_t parent_bytes = 0;
  int directory = -1;
  for (uint32_t index = 0; index < count; index++, paths += strlen(paths) + 1, fields += MUSTER_STAT_FIELDS) {
    const char *slash = strrchr(paths, '/');
    size_t bytes = slash ? (size_t)(slash - paths) + 1 : 0;
    if (bytes != parent_bytes || memcmp(paths, parent, bytes) != 0) {
      if (directory >= 0) close(directory);
      parent_bytes = bytes < sizeof parent ? bytes : 0;
      memcpy(parent, paths, parent_bytes);
      parent[parent_bytes] = 0;
      directory = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    }
    struct stat found;
    bool is_relative = directory >= 0 && paths[parent_bytes] != 0;
    int status = is_relative ? fstatat(directory, paths + parent_bytes, &found, AT_SYMLINK_NOFOLLOW)
                             : fstatat(AT_FDCWD, paths, &found, AT_SYMLINK_NOFOLLOW);
    fields[MUSTER_STAT_ERROR] = status == 0 ? 0 : errno;
    if (status == 0) record(fields, &found);
  }
  if (directory >= 0) close(directory);
}

int32_t muster_set_modified(const char *path, int64_t seconds, int32_t nanoseconds) {
  const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = seconds, .tv_nsec = nanoseconds}};
  return utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW) == 0 ? 0 : -errno;
}

int32_t muster_next_data(int32_t file, int64_t offset, double *range) {
  off_t start = lseek(file, offset, SEEK_DATA);
  off_t end = start < 0 ? start : lseek(file, start, SEEK_HOLE);
  if (end < 0) return errno == ENXIO ? 0 : -errno;
  range[0] = (double)start;
  range[1] = (double)end;
  return 1;
}
