/* Reducing straight across the files that a host's ranks have mapped. */
#include "comm/engine.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* Mapping costs a fault for every few pages, so a training loop's buffers are kept from one step to the next. */
enum { KEPT_FILES = 32 };

/* A mapping pins its inode, so the two numbers cannot come to mean another file. */
typedef struct {
  uint64_t device;
  uint64_t inode;
  char *address;
  uint64_t bytes;
} mapping;

struct peer_files {
  int next_to_go;
  mapping kept[KEPT_FILES];
};

static void forget(mapping *mapping) {
  if (mapping->address) munmap(mapping->address, mapping->bytes);
  mapping->address = NULL;
}

static bool is_offered(const struct stat *found, const file_offer *offer) {
  return S_ISREG(found->st_mode) && found->st_dev == offer->device && found->st_ino == offer->inode;
}

/* In another pid namespace the path names some other process's file, which must not even be opened. */
static void map_offer(mapping *mapping, const file_offer *offer, uint64_t end) {
  char path[64];
  struct stat found;
  (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", offer->pid, offer->descriptor);
  if (stat(path, &found) < 0 || !is_offered(&found, offer)) return;
  int file = open(path, O_RDWR | O_CLOEXEC);
  if (file >= 0 && fstat(file, &found) == 0 && is_offered(&found, offer) && (uint64_t)found.st_size >= end) {
    int32_t error = 0;
    mapping->device = offer->device;
    mapping->inode = offer->inode;
    mapping->bytes = (uint64_t)found.st_size;
    mapping->address = muster_map(file, mapping->bytes, true, &error);
  }
  close_quietly(file);
}

/* The mapping of this file, or an emptied one for it. */
static mapping *find_mapping(peer_files *files, const file_offer *offer) {
  for (int index = 0; index < KEPT_FILES; index++) {
    mapping *kept = &files->kept[index];
    if (kept->address && kept->device == offer->device && kept->inode == offer->inode) return kept;
  }
  mapping *oldest = &files->kept[files->next_to_go];
  files->next_to_go = (files->next_to_go + 1) % KEPT_FILES;
  forget(oldest);
  return oldest;
}

static char *find_operand(peer_files *files, const file_offer *offer, uint64_t bytes) {
  mapping *mapping = find_mapping(files, offer);
  if (mapping->bytes < offer->offset + bytes) forget(mapping);
  if (!mapping->address) map_offer(mapping, offer, offer->offset + bytes);
  return mapping->address ? mapping->address + offer->offset : NULL;
}

bool files_attach(engine *engine) {
  const team *host = &engine->layout.host;
  if (!engine->files) engine->files = calloc((size_t)host->size, sizeof(peer_files));
  if (!engine->files) return false;
  for (int32_t member = 0; member < host->size; member++) {
    peer_files *files = &engine->files[member];
    const file_offer *offer = &engine->board->desks[member].offer;
    engine->operands[member] =
        member == host->index ? engine->output : find_operand(files, offer, engine->request.bytes);
    if (!engine->operands[member]) return false;
  }
  return true;
}

int32_t files_owner(const engine *engine, const void *address) {
  for (int32_t member = 0; engine->files && member < engine->layout.host.size; member++) {
    for (int index = 0; index < KEPT_FILES; index++) {
      const mapping *mapping = &engine->files[member].kept[index];
      if (mapping->address && (uintptr_t)address - (uintptr_t)mapping->address < mapping->bytes) {
        return engine->layout.host.ranks[member];
      }
    }
  }
  return engine->layout.world.index;
}

void files_release(engine *engine) {
  for (int32_t member = 0; engine->files && member < engine->layout.host.size; member++) {
    for (int index = 0; index < KEPT_FILES; index++) forget(&engine->files[member].kept[index]);
  }
  free(engine->files);
  engine->files = NULL;
}
