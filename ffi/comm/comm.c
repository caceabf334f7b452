/* A communicator's memory: how its file is laid out, and one driver's mappings of it. */
#include "comm/comm.h"

#include "comm/mailbox.h"
#include "os/memory.h"
#include "os/sockets.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>

/*
 * The file holds the page, a segment for a rank that shares memory with no other, the mailbox's pool, and a ring for
 * each rank on another host. Parts that are never touched cost nothing, and are not even mapped.
 */
typedef enum { PAGE_PART, SEGMENT_PART, POOL_PART, RINGS_PART, PARTS } part;

uint64_t muster_segment_bytes(int32_t members) {
  return segment_ring_offset(members, 0, members);
}

static uint64_t part_bytes(const comm_page *page, part part) {
  uint64_t size = (uint64_t)page->size;
  switch (part) {
  case PAGE_PART: return whole_pages(sizeof *page + size * (sizeof(page_peer) + PAGE_ARRAYS * sizeof(uint32_t)));
  case SEGMENT_PART: return page->host_size == 1 ? muster_segment_bytes(1) : 0;
  case POOL_PART: return whole_pages(pool_bytes(page));
  default: return page->host_size < page->size ? size * whole_pages(sizeof(ring)) : 0;
  }
}

static uint64_t part_offset(const comm_page *page, part wanted) {
  uint64_t offset = 0;
  for (part earlier = PAGE_PART; earlier < wanted; earlier++) offset += part_bytes(page, earlier);
  return offset;
}

int page_create(const muster_comm_plan *plan, uint64_t mailbox_bytes, comm_page **mapped) {
  comm_page *page = aligned_alloc(_Alignof(comm_page), sizeof *page);
  *mapped = NULL;
  if (!page) return -1;
  page->size = plan->size;
  page->host_size = 0;
  page->mailbox_bytes = mailbox_bytes;
  for (int32_t rank = 0; rank < plan->size; rank++) page->host_size += plan->hosts[rank] == plan->hosts[plan->rank];

  int file = sealed_memory_file();
  if (file < 0) file = -1;
  if (file >= 0 && grow_file(file, part_offset(page, PARTS)) != 0) {
    close_quietly(file);
    file = -1;
  }
  *mapped = map_shared(file, 0, part_bytes(page, PAGE_PART));
  int32_t host_size = page->host_size;
  free(page);
  if (!*mapped) {
    close_quietly(file);
    return -1;
  }
  page = *mapped;
  page->id = plan->id;
  page->rank = plan->rank;
  page->size = plan->size;
  page->host_size = host_size;
  page->crowded = plan->crowded;
  page->mailbox_bytes = mailbox_bytes;
  page->segment_offset = host_size > 1 ? plan->segment_offset : part_offset(page, SEGMENT_PART);
  page->tuning = plan->tuning;
  page->failed_from = page->doomed_from = UINT64_MAX;
  page->first_lost = NOBODY;
  page->mailbox.room = (int64_t)mailbox_bytes;
  page->drivers[AGENT_DRIVER].generation = 1;
  memcpy(page_array(page, HOSTS), plan->hosts, (size_t)plan->size * sizeof(int32_t));
  return file;
}

static comm_page *map_page(int file) {
  comm_page *head = map_shared(file, 0, sizeof *head);
  if (!head) return NULL;
  uint64_t bytes = part_bytes(head, PAGE_PART);
  munmap(head, sizeof *head);
  return map_shared(file, 0, bytes);
}

static int segment_file(const comm *comm) {
  return comm->page->host_size > 1 ? comm->files.segment : comm->files.page;
}

static void unmap(void *address, uint64_t bytes) {
  if (address) munmap(address, bytes);
}

void comm_close_links(comm *comm) {
  for (int32_t rank = 0; comm->peers && rank < comm->size; rank++) {
    for (int kind = 0; kind < LINK_KINDS; kind++) close_quietly(comm->peers[rank].links[kind]);
  }
}

static void release(comm *comm) {
  int error = errno;
  comm_close_links(comm);
  for (int32_t rank = 0; comm->peers && rank < comm->size; rank++) {
    comm_peer *peer = &comm->peers[rank];
    if (peer->outbound != peer->inbound) unmap(peer->outbound, sizeof(ring));
    unmap(peer->inbound, sizeof(ring));
  }
  unmap(comm->pool, pool_bytes(comm->page));
  unmap(comm->engine.segment, segment_head_bytes(comm->page->host_size));
  unmap(comm->page, part_bytes(comm->page, PAGE_PART));
  engine_destroy(&comm->engine);
  free(comm->peers);
  free(comm->offsets);
  free(comm->buffer);
  free(comm);
  errno = error;
}

comm *comm_open(comm_files files, comm_page *mapped, int32_t driver, const driver_kind *kind, void *owner) {
  comm_page *page = mapped ? mapped : map_page(files.page);
  comm *comm = page ? calloc(1, sizeof *comm) : NULL;
  if (!comm) {
    if (page) unmap(page, part_bytes(page, PAGE_PART));
    return NULL;
  }
  comm->page = page;
  comm->rank = page->rank;
  comm->size = page->size;
  comm->driver = driver;
  comm->name = atomic_load(&page->drivers[driver].generation) * MAX_DRIVERS + (uint32_t)driver;
  comm->kind = kind;
  comm->owner = owner;
  comm->files = files;
  comm->peers = calloc((size_t)comm->size, sizeof(comm_peer));
  for (int32_t rank = 0; comm->peers && rank < comm->size; rank++) {
    for (int link = 0; link < LINK_KINDS; link++) comm->peers[rank].links[link] = -1;
  }
  comm->offsets = malloc((2 * (size_t)comm->size + 2) * sizeof(uint64_t));
  comm->engine.segment = map_shared(segment_file(comm), page->segment_offset, segment_head_bytes(page->host_size));
  if (!comm->peers || !comm->offsets || !comm->engine.segment || !engine_init(&comm->engine, comm)) {
    release(comm);
    return NULL;
  }
  lanes_init(comm);
  return comm;
}

void comm_close(comm *comm) {
  lanes_destroy(comm);
  release(comm);
}

void comm_wake(comm *comm) {
  for (int32_t lane = 0; lane < MUSTER_LANES; lane++) bell_ring(comm->lanes[lane].bell);
}

static ring *map_local_ring(const comm *comm, int32_t source, int32_t target) {
  const comm_page *page = comm->page;
  const int32_t *member_of = comm->engine.member_of;
  uint64_t offset = segment_ring_offset(page->host_size, member_of[source], member_of[target]);
  return map_shared(segment_file(comm), page->segment_offset + offset, sizeof(ring));
}

/* In the agent two threads may come first at once. The loser's mapping goes, since without a file it is other memory.
 */
static void *keep_first(void *place, void *mapping, uint64_t bytes) {
  void *first = NULL;
  if (!mapping || atomic_compare_exchange_strong((_Atomic(void *) *)place, &first, mapping)) return mapping;
  munmap(mapping, bytes);
  return first;
}

ring *comm_inbound(comm *comm, int32_t source) {
  ring *mapped = atomic_load(&comm->peers[source].inbound);
  if (mapped) return mapped;
  uint64_t offset = part_offset(comm->page, RINGS_PART) + (uint64_t)source * whole_pages(sizeof(ring));
  mapped = is_local(comm, source) ? map_local_ring(comm, source, comm->rank)
                                  : map_shared(comm->files.page, offset, sizeof(ring));
  return keep_first(&comm->peers[source].inbound, mapped, sizeof(ring));
}

ring *comm_outbound(comm *comm, int32_t target) {
  comm_peer *peer = &comm->peers[target];
  if (peer->outbound) return peer->outbound;
  peer->outbound = target == comm->rank ? comm_inbound(comm, target) : map_local_ring(comm, comm->rank, target);
  return peer->outbound;
}

mailbox_pool *comm_pool(comm *comm) {
  mailbox_pool *pool = atomic_load(&comm->pool);
  if (pool) return pool;
  uint64_t bytes = pool_bytes(comm->page);
  return keep_first(&comm->pool, map_shared(comm->files.page, part_offset(comm->page, POOL_PART), bytes), bytes);
}

static bool ring_doorbell(const comm *comm, int32_t rank) {
  struct sockaddr_un name;
  socklen_t length = abstract_name(&name, DOORBELL_PREFIX, comm->page->peers[rank].instance);
  return sendto(comm->files.doorbell, &comm->page->id, sizeof comm->page->id, MSG_DONTWAIT | MSG_NOSIGNAL,
                (const struct sockaddr *)&name, length) >= 0;
}

/*
 * A doorbell's queue is short, and serves all of its agent's worlds. A sender on this host rings again while it waits,
 * but one on another cannot, so this rank's own wish stays in the page. If the second ring finds the queue full too,
 * the agent has yet to empty that, and looks at the page afterwards.
 */
void comm_ring_agent(comm *comm, int32_t rank) {
  if (ring_doorbell(comm, rank) || rank != comm->rank) return;
  atomic_store(&comm->page->mailbox.wants_agent, 1);
  ring_doorbell(comm, rank);
}

void comm_fail_here(comm *comm, const muster_fault *fault) {
  comm_page *page = comm->page;
  uint32_t unwritten = 0;
  if (comm->size == 1) {
    /* Only a send leaves anything behind there: its offer. */
    if (fault->call.operation == MUSTER_OP_SEND) atomic_fetch_add(&page->epoch, 1);
  } else {
    if (atomic_compare_exchange_strong(&page->fault_state, &unwritten, 1)) {
      page->fault = *fault;
      atomic_store(&page->fault_state, 2);
    }
    lower_to(&page->failed_from, atomic_load(&page->completed) + 1);
    /* A send that ended halfway may have left part of a record on its link. */
    if (fault->call.operation == MUSTER_OP_SEND) atomic_store(&page->messages_failed, 1);
  }
  comm_wake(comm);
}
