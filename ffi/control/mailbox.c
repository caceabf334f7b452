/*
 * Tagged messages, on the control links. The sender offers a letter; the receiver grants it room if its mailbox has
 * any, or once a recv asks for that very letter; the sender streams it in chunks, between which news can pass; and the
 * receiver confirms that it holds it all. Only then is it sent, so it outlives its sender.
 */
#include "control/world.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef enum { WRITTEN, OFFERED, GRANTED, COMPLETE } letter_state;

struct letter {
  TAILQ_ENTRY(letter) chain; /* in the inbox or the outbox */
  TAILQ_ENTRY(letter) pending_chain;
  letter_state state;
  int32_t id;
  uint32_t tag;
  uint32_t form;
  uint64_t bytes;
  uint64_t moved;
  char *data;
};

static int64_t room_for(const letter *letter) {
  return (int64_t)(letter->bytes + sizeof *letter);
}

static void finish_sending(muster_world *world, peer *peer, letter *letter, int error) {
  post_event(world, MUSTER_EVENT_SENT, letter->id, error, NULL, 0);
  TAILQ_REMOVE(&peer->outbox, letter, chain);
  free(letter);
}

static letter *find_outgoing(const peer *peer, uint64_t id) {
  letter *letter = TAILQ_FIRST(&peer->outbox);
  while (letter && (uint64_t)letter->id != id) letter = TAILQ_NEXT(letter, chain);
  return letter;
}

static void queue_chunk(muster_world *world, peer *peer, letter *letter) {
  link_t *link = peer->control;
  size_t queued = link->out.end - link->out.start;
  uint64_t bytes = least(letter->bytes - letter->moved, LETTER_CHUNK_BYTES);
  char *room = link_draft(link, FRAME_CHUNK, (uint64_t)letter->id, bytes);
  if (room && muster_copy(room, letter->data + letter->moved, bytes) < 0) {
    link->out.end = link->out.start + queued;
    finish_sending(world, peer, letter, EFAULT);
    return;
  }
  letter->moved += bytes;
  if (letter->moved == letter->bytes) letter->state = COMPLETE;
}

void mail_pump(muster_world *world, int32_t rank) {
  peer *peer = &world->peers[rank];
  link_t *link = peer->control;
  if (!link) return;
  link->has_more = false;
  for (letter *letter = TAILQ_FIRST(&peer->outbox), *next; letter; letter = next) {
    next = TAILQ_NEXT(letter, chain);
    if (letter->state == WRITTEN) {
      letter->state = OFFERED;
      link_send(world, link, FRAME_OFFER, (uint64_t)letter->id,
                &(letter_offer){letter->bytes, letter->tag, letter->form}, sizeof(letter_offer));
    } else if (letter->state == GRANTED) {
      link->has_more = true;
      if (link->out.end - link->out.start < LETTER_CHUNK_BYTES) queue_chunk(world, peer, letter);
    }
  }
  link_flush(world, link);
}

static bool take_offer(muster_world *world, int32_t rank, uint64_t id, const char *payload);

int32_t muster_send(muster_world *world, int32_t rank, uint32_t tag, uint32_t form, const void *data, uint64_t bytes) {
  letter *letter = malloc(sizeof *letter);
  if (!letter) return -ENOMEM;
  pthread_mutex_lock(&world->lock);
  int32_t id = fresh_id(world);
  *letter = (struct letter){.state = WRITTEN, .id = id, .tag = tag, .form = form, .bytes = bytes, .data = (char *)data};
  TAILQ_INSERT_TAIL(&world->peers[rank].outbox, letter, chain);
  watch_rank(world, rank);
  mail_pump(world, rank);
  if (rank == world->rank && !take_offer(world, rank, (uint64_t)id, (char *)&(letter_offer){bytes, tag, form})) {
    finish_sending(world, &world->peers[rank], letter, ENOMEM);
    id = -ENOMEM;
  }
  pthread_mutex_unlock(&world->lock);
  return id;
}

void muster_cancel_send(muster_world *world, int32_t rank, int32_t id) {
  pthread_mutex_lock(&world->lock);
  letter *letter = find_outgoing(&world->peers[rank], (uint64_t)id);
  if (letter) finish_sending(world, &world->peers[rank], letter, ECANCELED);
  pthread_mutex_unlock(&world->lock);
}

/* A rank has no link to itself, so what it sends itself is copied as soon as there is room. */
static void take_own(muster_world *world, peer *self, letter *incoming) {
  letter *outgoing = find_outgoing(self, (uint64_t)incoming->id);
  if (!outgoing) return;
  bool copied = muster_copy(incoming->data, outgoing->data, incoming->bytes) == 0;
  finish_sending(world, self, outgoing, copied ? 0 : EFAULT);
  if (!copied) return;
  incoming->state = COMPLETE;
  TAILQ_REMOVE(&self->pending, incoming, pending_chain);
  post_event(world, MUSTER_EVENT_MAIL, world->rank, 0, NULL, 0);
}

static bool grant(muster_world *world, peer *peer, letter *letter) {
  letter->data = malloc(letter->bytes + 1);
  if (!letter->data) return false;
  letter->state = GRANTED;
  world->mailbox_room -= room_for(letter);
  if (peer->control) link_send(world, peer->control, FRAME_GRANT, (uint64_t)letter->id, NULL, 0);
  if (peer == &world->peers[world->rank]) take_own(world, peer, letter);
  return true;
}

static bool grant_if_room(muster_world *world, peer *peer, letter *letter) {
  return letter->state == OFFERED && room_for(letter) <= world->mailbox_room && grant(world, peer, letter);
}

static void discard(muster_world *world, peer *peer, letter *letter) {
  if (letter->state != OFFERED) world->mailbox_room += room_for(letter);
  if (letter->state != COMPLETE) TAILQ_REMOVE(&peer->pending, letter, pending_chain);
  TAILQ_REMOVE(&peer->inbox, letter, chain);
  free(letter->data);
  free(letter);
}

static bool take_offer(muster_world *world, int32_t rank, uint64_t id, const char *payload) {
  peer *peer = &world->peers[rank];
  letter_offer offer;
  memcpy(&offer, payload, sizeof offer);
  letter *letter = offer.bytes <= INT64_MAX / 4 ? malloc(sizeof *letter) : NULL;
  if (!letter) return false;
  *letter =
      (struct letter){.state = OFFERED, .id = (int32_t)id, .tag = offer.tag, .form = offer.form, .bytes = offer.bytes};
  TAILQ_INSERT_TAIL(&peer->inbox, letter, chain);
  TAILQ_INSERT_TAIL(&peer->pending, letter, pending_chain);
  if (grant_if_room(world, peer, letter)) return true;
  world->mailbox_overflowed = true;
  post_event(world, MUSTER_EVENT_MAIL, rank, 0, NULL, 0);
  return true;
}

static bool take_chunk(muster_world *world, link_t *link, const frame *frame, const char *payload) {
  peer *peer = &world->peers[link->rank];
  letter *letter = TAILQ_FIRST(&peer->pending);
  while (letter && (uint64_t)letter->id != frame->number) letter = TAILQ_NEXT(letter, pending_chain);
  if (!letter || letter->state != GRANTED || frame->bytes > letter->bytes - letter->moved) return false;
  memcpy(letter->data + letter->moved, payload, frame->bytes);
  letter->moved += frame->bytes;
  if (letter->moved < letter->bytes) return true;
  letter->state = COMPLETE;
  TAILQ_REMOVE(&peer->pending, letter, pending_chain);
  link_send(world, link, FRAME_STORED, frame->number, NULL, 0);
  post_event(world, MUSTER_EVENT_MAIL, link->rank, 0, NULL, 0);
  return true;
}

bool mail_receive(muster_world *world, link_t *link, const frame *frame, const char *payload) {
  if (frame->type == FRAME_OFFER) return take_offer(world, link->rank, frame->number, payload);
  if (frame->type == FRAME_CHUNK) return take_chunk(world, link, frame, payload);
  peer *peer = &world->peers[link->rank];
  letter *letter = find_outgoing(peer, frame->number);
  if (letter && frame->type == FRAME_STORED) {
    finish_sending(world, peer, letter, 0);
  } else if (letter && letter->state == OFFERED) {
    letter->state = GRANTED;
    mail_pump(world, link->rank);
  }
  return true;
}

static letter *first_with_tag(const peer *peer, uint32_t tag) {
  letter *letter = TAILQ_FIRST(&peer->inbox);
  while (letter && letter->tag != tag) letter = TAILQ_NEXT(letter, chain);
  return letter;
}

const void *muster_peek(muster_world *world, int32_t rank, uint32_t tag, uint64_t facts[2], int32_t *error) {
  pthread_mutex_lock(&world->lock);
  peer *peer = &world->peers[rank];
  letter *letter = first_with_tag(peer, tag);
  *error = letter && letter->state == OFFERED && !grant(world, peer, letter) ? ENOMEM : 0;
  const void *data = letter && letter->state == COMPLETE ? letter->data : NULL;
  if (data) {
    facts[0] = letter->bytes;
    facts[1] = letter->form;
  } else {
    watch_rank(world, rank);
  }
  pthread_mutex_unlock(&world->lock);
  return data;
}

static void grant_what_fits(muster_world *world) {
  world->mailbox_overflowed = false;
  for (peer *peer = world->peers; peer < world->peers + world->size; peer++) {
    for (letter *letter = TAILQ_FIRST(&peer->pending), *next; letter; letter = next) {
      next = TAILQ_NEXT(letter, pending_chain);
      if (letter->state != OFFERED || grant_if_room(world, peer, letter)) continue;
      world->mailbox_overflowed = true;
      break;
    }
  }
}

void muster_consume(muster_world *world, int32_t rank, uint32_t tag) {
  pthread_mutex_lock(&world->lock);
  letter *letter = first_with_tag(&world->peers[rank], tag);
  if (letter) discard(world, &world->peers[rank], letter);
  if (world->mailbox_overflowed) grant_what_fits(world);
  pthread_mutex_unlock(&world->lock);
}

void mail_destroy(muster_world *world, peer *peer) {
  for (letter *letter = TAILQ_FIRST(&peer->inbox), *next; letter; letter = next) {
    next = TAILQ_NEXT(letter, chain);
    discard(world, peer, letter);
  }
  for (letter *letter = TAILQ_FIRST(&peer->outbox), *next; letter; letter = next) {
    next = TAILQ_NEXT(letter, chain);
    finish_sending(world, peer, letter, ECANCELED);
  }
}
