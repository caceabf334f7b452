#include "os/sockets.h"

#include <errno.h>
#include <string.h>

typedef union {
  struct cmsghdr header;
  char room[CMSG_SPACE(MAX_PASSED_FILES * sizeof(int))];
} passed_files;

socklen_t abstract_name(struct sockaddr_un *name, const char *prefix, const uint8_t *instance) {
  static const char digits[] = "0123456789abcdef";
  *name = (struct sockaddr_un){.sun_family = AF_UNIX};
  char *end = stpcpy(name->sun_path + 1, prefix);
  for (int index = 0; index < MUSTER_INSTANCE_BYTES; index++) {
    *end++ = digits[instance[index] / 16];
    *end++ = digits[instance[index] % 16];
  }
  return (socklen_t)(end - (char *)name);
}

ssize_t send_with_files(int socket, const void *data, size_t bytes, const int *files, int count) {
  passed_files control = {0};
  size_t file_bytes = (size_t)count * sizeof(int);
  struct msghdr message = {.msg_iov = &(struct iovec){(void *)data, bytes}, .msg_iovlen = 1};
  if (count > 0) {
    message.msg_control = &control;
    message.msg_controllen = CMSG_SPACE(file_bytes);
    control.header.cmsg_len = CMSG_LEN(file_bytes);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(control.room + CMSG_LEN(0), files, file_bytes);
  }
  return sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

ssize_t receive_with_files(int socket, void *data, size_t bytes, int *files, int count, int flags) {
  passed_files control = {0};
  struct msghdr message = {.msg_iov = &(struct iovec){data, bytes}, .msg_iovlen = 1};
  if (count > 0) {
    message.msg_control = &control;
    message.msg_controllen = CMSG_LEN((size_t)count * sizeof(int));
  }
  for (int index = 0; index < count; index++) files[index] = -1;
  ssize_t received = recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);
  if (received > 0 && message.msg_controllen > CMSG_LEN(0) && control.header.cmsg_type == SCM_RIGHTS) {
    memcpy(files, control.room + CMSG_LEN(0), control.header.cmsg_len - CMSG_LEN(0));
  }
  return received;
}

int32_t muster_send_with_files(int32_t socket, const void *data, uint32_t bytes, const int32_t *files, int32_t count) {
  return count <= MAX_PASSED_FILES && send_with_files(socket, data, bytes, files, count) == bytes ? 0 : -errno;
}
