/* SPDX-License-Identifier: BSD-2-Clause */
/* The shm link's private state. */
#ifndef WEFT_SHM_SHM_H
#define WEFT_SHM_SHM_H

#include <weft/chooser.h>
#include <weft/ids.h>
#include <weft/iov.h>

#include "prov/shm/layout.h"

#define SHM_HOT_MAX 16
#define SHM_SEND_MAX 32768
#define SHM_BRIEF 256		 /* A payload up to this takes as long as one cache line's wait. */
#define SHM_NON_TEMPORAL_MIN 768 /* A shorter payload always goes through the cache. */

#define shm_load(place) atomic_load_explicit(place, memory_order_acquire)
#define shm_store(place, value) atomic_store_explicit(place, value, memory_order_release)

/* The receiver's private half of a job. */
struct shm_task {
	struct weft_copy *copy; /* NULL if the job is free. */
	struct iovec source[WEFT_IOV_MAX];
	size_t chunk_size;
	uint32_t chunks, claimed; /* How many chunks there are, and how many are ours. */
	uint16_t generation;
	bool exhausted; /* No chunk is left to claim. */
	bool failed;
	bool two_copy;
	uint32_t chunks_in;	      /* Those that the sender has put through the bulk area. */
	struct weft_chooser *chooser; /* The chooser that times this task, if any. */
};

struct shm_conn {
	struct weft_channel channel;

	struct shm_ring *tx;
	struct shm_slot *tx_slot;
	uint32_t tx_position, tx_limit; /* Positions before the limit are free. */
	bool in_burst;			/* We have sent since the peer last did. */
	struct shm_ring *rx;
	struct shm_slot *rx_slot; /* The slot at rx_position. */
	uint32_t rx_position, rx_published;

	/* Our use of tx->bulk. It is a circle of bulk_span bytes, which grows with the traffic. */
	uint32_t bulk_head, bulk_tail, bulk_span, bulk_laps;
	bool bulk_was_tight, was_widened;
	struct weft_chooser for_stores; /* Its second method is non-temporal stores. */
	struct weft_list blocked;

	bool hot, cooling;
	uint32_t position_at_tick;
	uint64_t id;

	struct shm_doorbell *peer_doorbell; /* NULL until the peer's greeting. */
	struct shm_greeting peer;
	uint32_t woken_from; /* The peer's sleep that we last ended. */
	struct weft_watch watch;
	struct shm_region *region;

	pid_t peer_pid;		  /* 0 if it is outside our PID namespace. */
	bool can_read, can_write; /* Whether we can reach the peer's memory, so far. */
	bool is_verified;	  /* The peer's token has been read through peer_pid. */
	struct weft_list copying;
	struct weft_list copies; /* Copies that wait for a job. */
	struct shm_task tasks[SHM_JOBS];
	uint32_t first_task, task_count;
	struct weft_chooser for_lone, for_bursts;
	uint64_t first_since; /* When the first task became the first. */
	uint64_t chunk_due;   /* Until then, two-copy chunks are left to the sender. 0: unset. */
	uint64_t full_since;
	uint32_t next_help;
	uint32_t help_wanted; /* A bit for each of the peer's jobs. */
	uint16_t help_generations[SHM_JOBS];
};

struct shm {
	struct weft_link link;
	struct shm_doorbell *doorbell;
	size_t hot_count;
	bool was_busy;
	bool has_deferred; /* polls_left is not 0, or blocked or copying is not empty. */
	struct shm_conn *hot[SHM_HOT_MAX];
	struct weft_list blocked, copying;

	struct weft_ids conns; /* An id's index is the connection's byte in the doorbell. */
	size_t conn_count;
	struct weft_timer tick;
	struct weft_timer first_nap;
	uint32_t sleeps, widened;
	uint32_t polls_left; /* Until peers are told that we no longer sleep; 0 if they were. */
	bool copy_disabled, accepts_no_more;
	struct shm_token *token;
	bool token_is_apart;
	int doorbell_fd;
	struct weft_listener listener;
};

extern const struct weft_link_ops weft_shm_link;
extern const struct weft_setting weft_shm_disable_cma;
extern const struct weft_chooser_policy shm_two_copy_policy;

static inline struct shm *shm_of(struct weft_link *link)
{
	return weft_container_of(link, struct shm, link);
}

static inline struct shm_conn *shm_conn_of(struct weft_channel *channel)
{
	return weft_container_of(channel, struct shm_conn, channel);
}

static inline bool shm_peer_may_sleep(const struct shm_conn *conn)
{
	return conn->peer_doorbell && shm_load(&conn->peer_doorbell->may_sleep);
}

static WEFT_INLINE void shm_prefetch_to_write(const void *line)
{
#ifdef __x86_64__ /* The compiler has this only for certain processors, though all take it. */
	__asm__("prefetchw %0" : : "m"(*(const char *)line));
#else
	__builtin_prefetch(line, 1);
#endif
}

/* memory.c: sealed anonymous files. Errors are logged. */
int shm_memory_create(const struct weft_log *log, size_t size, void **memory);
int shm_memory_map(const struct weft_log *log, int fd, size_t size, void **memory);

/* token.c. Errors are logged. */
int shm_token_open(struct shm *shm);
void shm_token_close(struct shm *shm);

/* connect.c: the sockets, over which memory is passed and a peer's end is noticed. */
int shm_listen(struct shm *shm, struct shm_addr *addr);
void shm_stop_accepting(struct weft_link *link);
int shm_connect(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel);
void shm_disconnect(struct weft_channel *channel);

/* bulk.c. @to is in the bulk area. */
void shm_copy_in(struct weft_chooser *chooser, void *to, const struct iovec *iov, size_t count,
		 size_t offset, size_t len);

/* tx.c */
bool shm_send(struct weft_channel *channel, uint32_t control, uint64_t word0, uint64_t word1,
	      const void *payload, size_t len);
size_t shm_write(struct weft_channel *channel, const struct iovec *iov, size_t count);
void shm_ask_for_help(struct shm_conn *conn, uint32_t job, uint16_t generation);
/* shm_send_chunk() may be called only straight after this has found room. */
bool shm_can_send_chunk(struct shm_conn *conn, size_t len);
void shm_send_chunk(struct shm_conn *conn, uint32_t job, const struct iovec *iov, size_t count,
		    size_t offset, size_t len);
/* Tell whether a blocked sender has more room than when it last looked. */
bool shm_room_has_grown(const struct shm_conn *conn);
/* Make the peer look at our ring. */
void shm_notify(struct shm_conn *conn);
/* End the peer's sleep, after storing what it is to find. */
void shm_wake(struct shm_conn *conn);

/* rx.c */
bool shm_poll(struct weft_link *link);
int shm_arm(struct weft_link *link);
void shm_tick(struct weft_timer *timer);
/* Hand up everything that is in the ring. */
void shm_drain(struct shm_conn *conn);
void shm_start_polling(struct shm_conn *conn);
void shm_stop_polling(struct shm_conn *conn);

/* copy.c: transfers straight from one process's memory to the other's. */
int shm_expose(struct weft_channel *channel, struct weft_exposure *exposure);
void shm_conceal(struct weft_link *link, void *handle);
uint64_t *shm_tickets(struct weft_channel *channel, bool ours);
int shm_copy(struct weft_channel *channel, struct weft_copy *copy);
void shm_offer_help(struct shm_conn *conn, uint32_t job, uint16_t generation);
/* Return false if no such chunk is due. */
bool shm_take_chunk(struct shm_conn *conn, uint32_t job, const void *bytes, size_t len);
void shm_copy_some(struct shm_conn *conn);
bool shm_copy_has_work(const struct shm_conn *conn);
/* Make sure that neither side touches the other's memory from now on. */
void shm_copy_revoke(struct shm_conn *conn);

#endif
