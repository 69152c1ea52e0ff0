/* SPDX-License-Identifier: BSD-2-Clause */
/* The shm link's private state. Its files are listed from the lowest up. */
#ifndef WEFT_SHM_SHM_H
#define WEFT_SHM_SHM_H

#include <weft/chooser.h>
#include <weft/ids.h>
#include <weft/iov.h>
#include <weft/mailbox.h>

#include "prov/shm/layout.h"

#define SHM_RINGS 32   /* That a segment can lend. */
#define SHM_HOT_MAX 32 /* Rings that are polled directly. */
#define SHM_SEND_MAX 32768
#define SHM_BRIEF 256		 /* A payload up to this takes as long as one cache line's wait. */
#define SHM_NON_TEMPORAL_MIN 768 /* A shorter payload always goes through the cache. */
#define SHM_FIRST_BULK_SPAN 32768
#define SHM_BYTES_PER_POLL ((size_t)4 << 20) /* Of one connection's cross-process copies. */
#define SHM_PAGE 4096U			     /* The least that a page is. */
#define SHM_TICK (10 * WEFT_MSEC)
#define SHM_CHECK_MAX (250 * WEFT_MSEC) /* Between two looks for a silent peer. */
/* Any of the user's processes can write the mailboxes, so the kernel is asked this often too. */
#define SHM_MAILBOX_TRUST (8 * WEFT_SEC)
#define SHM_NO_ROOM UINT32_MAX
#define SHM_ASKS 2 /* Descriptors that may be in flight to an endpoint. */
#define SHM_LENGTH_CLASSES ((size_t)15)
#define SHM_INCOMING 16 /* Accepted sockets that may wait for their greeting. */

#define shm_load(place) atomic_load_explicit(place, memory_order_acquire)
#define shm_store(place, value) atomic_store_explicit(place, value, memory_order_release)

/* What two processors have in common. */
enum shm_distance { SHM_SAME_CORE, SHM_SAME_CACHE, SHM_SAME_NODE, SHM_OTHER_NODE, SHM_DISTANCES };

/* What else is under way beside a cross-process copy: nothing, more, or copies by the peer. */
enum shm_traffic { SHM_LONE, SHM_BURST, SHM_EXCHANGE, SHM_TRAFFICS };

/* What timing has shown of the peers at one distance, for each shm_length_class(). */
struct shm_choosers {
	struct weft_chooser for_stores[SHM_LENGTH_CLASSES]; /* True is non-temporal stores. */
	struct weft_chooser for_copies[SHM_TRAFFICS][SHM_LENGTH_CLASSES]; /* True is two copies. */
};

/* The parts of a peer's segment that are mapped here. */
struct shm_view {
	struct shm_head *head; /* It moves when more is mapped. NULL if nothing is. */
	uint8_t *start;	       /* From the end of the head to the end of the second extent. */
	uint8_t **further;     /* By extent: its mapping or NULL. */
	uint32_t further_count, extents;
};

struct shm_pool_extent {
	struct weft_list node;
	uint32_t index, numa_node, free_units;
	uint64_t used[SHM_EXTENT_UNITS / 64];
};

/* One of a segment's rings. */
struct shm_loan {
	struct shm_conn *conn; /* NULL if it is free. */
	uint32_t extent;       /* 0 until its first use. */
	uint32_t numa_node;
	bool is_bound; /* Its pages have a NUMA policy. */
	uint32_t position_seen;
	uint64_t seen_at; /* When the ring was first seen at that position. */
};

/* An endpoint's own segment. */
struct shm_segment {
	struct shm_head *head;		  /* NULL until the segment is made. */
	uint8_t *mapped[SHM_EXTENTS_MAX]; /* Each extent's address, once it is in use. */
	uint32_t extents, next_extent;
	int handle; /* A descriptor, or a System V id. */
	uint64_t inode;
	bool is_system_v;

	struct weft_list pool;	  /* Its extents. */
	struct weft_list holders; /* Connections that have records in the pool. */
	uint32_t held;		  /* The units that those take. */
	uint32_t held_fresh;	  /* The same, less those of peers that have stopped reading. */
	bool was_swept;		  /* All holders have been looked at since the last poll. */

	struct shm_loan loans[SHM_RINGS];
	size_t bulk_growth; /* Bytes by which the rings' bulk areas have grown. */
};

/* The receiver's private half of a job. */
struct shm_task {
	struct weft_copy *copy;
	size_t chunk_size;
	uint32_t ours_from; /* We have claimed the chunks from this one on. */
	uint32_t chunks_in; /* Those that the sender has put through the bulk area. */
	uint16_t generation;
	bool failed;
};

/* Jobs that take turns, in the order of their numbers: see job.h. */
struct shm_round_robin {
	uint32_t jobs; /* A bit for each. */
	uint32_t current;
	size_t spent; /* Bytes, in the current job's turn. */
};

/* Jobs that overlap: see batch.c. */
struct shm_batch {
	struct weft_chooser *chooser;
	enum shm_traffic traffic;
	bool two_copy;
	bool is_untimed; /* Its time says nothing of its method. */
	bool may_go_on;	 /* Its jobs have ended, but it has not been learned from. */
	uint32_t jobs;
	size_t len, len_written; /* Of all its copies, and what the sender wrote across of that. */
	uint64_t since, until;
};

/* The tasks for the jobs of one ring. */
struct shm_tasks {
	uint32_t live;			  /* A bit for each job that is in use. */
	uint32_t next;			  /* Where to look for a free one. */
	struct shm_round_robin unclaimed; /* The live jobs that may have chunks to claim. */
	struct shm_batch batch;		  /* The live jobs' batch, or else the last. */
	uint64_t chunk_due; /* Until then, two-copy chunks are left to the sender. 0: unset. */
	struct shm_task at[SHM_JOBS];
};

/* A connection's use of the two pair blocks' queues. */
struct shm_queue {
	uint32_t written, freed; /* Our records: so many were queued, and so many are freed. */
	uint32_t taken;		 /* The peer's records that we have read. */
	uint32_t held;		 /* Units of the pool. */
	uint64_t unread_since;	 /* Since then the peer is known to have read nothing, or 0. */
	uint64_t stalled_since;	 /* Since then we could not map what the next record needs, or 0. */
	struct weft_list holding;
	uint32_t records[SHM_QUEUE]; /* The place and length of each of ours. */
};

/* How far a connection has been set up. */
struct shm_setup {
	struct shm_greeting greeting; /* The peer's. Before it comes, only the name is set. */
	uint64_t since;		      /* When the initiator first said hello. */
	uint64_t secret;	      /* That of the acceptor. */
	bool is_initiator;
	bool is_confirmed; /* Each end has mapped the other's segment. */
	bool owes_answer;
	uint32_t asks;		 /* How often we have asked for the peer's segment. */
	struct weft_list asking; /* It waits for its turn to ask. */
};

/* What is known of the peer's life. */
struct shm_liveness {
	uint32_t heard, sent;	/* Sums of positions, at the last check. */
	uint32_t checks;	/* The peer's, at the last look. */
	uint64_t sent_at;	/* When a check last found that we had sent. */
	uint64_t due, wait;	/* When to look next, and the pause before that. */
	uint64_t trusted_until; /* Until then, an open mailbox proves that the peer lives. */
	bool is_unchecked;	/* The checks have rested, so the next send must look. */
	bool is_gone;
	int failure; /* The next check ends the connection with this error, if not 0. */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): what a message needs comes first. */
struct shm_conn {
	struct weft_channel channel;

	struct shm_ring *tx; /* NULL while we use the queue. Position and limit are equal then. */
	struct shm_slot *tx_slot;
	uint32_t tx_position, tx_limit; /* Positions before the limit are free. */
	bool in_burst;			/* We have sent since the peer last did. */
	bool answers_at_once;	  /* The peer's last slots were answered as they were handed up. */
	struct shm_ring *rx;	  /* NULL while the peer uses its queue. */
	struct shm_slot *rx_slot; /* The slot at rx_position. */
	uint32_t rx_position, rx_published;

	/* Our use of tx->bulk. It is a circle of bulk_span bytes, which grows with the traffic. */
	uint32_t bulk_head, bulk_tail, bulk_span, bulk_laps;
	uint32_t bulk_touched; /* So many bytes at the area's end have been used. */
	bool bulk_is_fresh; /* The last piece lies beyond that, so its time is that of page faults.
			     */
	bool bulk_was_tight, bulk_runs_up;
	struct shm_choosers *choosers;
	struct weft_list blocked;
	bool is_waiting;   /* It is blocked, and has not been told of room since. */
	size_t wanted_len; /* Of the payload that found no room. */

	bool hot, cooling;
	uint32_t position_at_tick;

	struct shm_view view;
	struct shm_pair *pair;
	const struct shm_pair *peer_pair; /* NULL until the peer's segment is mapped. */
	struct shm_segment *segment;
	uint64_t id, nonce;
	struct shm_contact peer;
	uint32_t peer_node;
	uint32_t woken_from; /* The peer's sleep that we last ended. */
	bool owes_wake;
	bool is_down;	      /* The engine has been told of its end. */
	bool is_disconnected; /* It stays only until the peer has stopped reading. */

	struct shm_queue queue;
	struct shm_loan *loan; /* It lasts until a recalled ring has been returned. */
	uint32_t heat, rings_lent;

	pid_t peer_pid;		  /* 0 if it is outside our PID namespace. */
	bool can_read, can_write; /* Whether we can reach the peer's memory, so far. */
	bool is_verified;	  /* The peer's token has been read through peer_pid. */
	struct weft_list copying;
	struct weft_list copies;     /* Copies that have no job. */
	size_t copied;		     /* Bytes of the first of those that have been read. */
	struct shm_tasks *tasks;     /* From the first copy while there is rx. */
	uint32_t exposures;	     /* Our messages that the peer has yet to copy. */
	struct shm_round_robin help; /* The peer's jobs that we are invited to. */
	bool help_waits;	     /* The next chunk has found no room. */
	uint16_t help_generations[SHM_JOBS];

	struct shm_setup setup;
	struct shm_liveness liveness;
};

/* A socket that is kept until a greeting comes on it. */
struct shm_call {
	struct weft_watch watch; /* Its descriptor is -1 if the call is free. */
	struct shm *shm;
	uint64_t conn_id; /* If it is for a connection's reply. */
	uint64_t since;
};

/* The second segment is made only for peers in other network namespaces. */
enum { SHM_BY_SOCKET, SHM_BY_MAILBOX, SHM_SEGMENTS };

struct shm {
	struct weft_link link;
	struct shm_doorbell *doorbell; /* Of the first segment. */
	size_t hot_count;
	bool was_busy;
	bool has_deferred; /* A poll has more to do than to read rings and that doorbell. */
	struct shm_conn *hot[SHM_HOT_MAX];
	struct weft_list blocked, copying;

	struct weft_ids conns; /* An id's index is that of the connection's pair block. */
	size_t conn_count;
	uint64_t last_nonce;
	struct weft_timer tick, first_nap, check;
	bool has_failures; /* A connection has a liveness.failure. */
	bool is_quiet;	   /* The last check found no traffic, and nothing waiting for a peer. */
	uint32_t sleeps, checks;
	uint32_t polls_left; /* Until peers are told that we no longer sleep; 0 if they were. */
	bool copy_disabled, accepts_no_more;
	struct shm_token *token;
	struct shm_contact contact;
	uint64_t place;
	struct shm_choosers choosers[SHM_DISTANCES];
	struct shm_segment segments[SHM_SEGMENTS];

	struct shm_name name;
	uint64_t secret;
	struct weft_refusing_listener listener;
	struct weft_watch wake, mail;
	struct weft_mailbox *mailbox; /* Or NULL. */
	struct shm_call incoming[SHM_INCOMING], asks[SHM_ASKS];
	struct shm_call last_hello; /* Only on its socket can another version say what it is. */
	struct weft_list asking;

	uint64_t records_sent, rings_lent, rings_recalled, rings_borrowed, segments_asked;
};

extern const struct weft_link_ops weft_shm_link;
extern const struct weft_setting weft_shm_disable_cma;

static inline struct shm *shm_of(struct weft_link *link)
{
	return weft_container_of(link, struct shm, link);
}

static inline struct shm_conn *shm_conn_of(struct weft_channel *channel)
{
	return weft_container_of(channel, struct shm_conn, channel);
}

static inline void *shm_segment_at(const struct shm_segment *segment, size_t offset)
{
	return segment->mapped[offset / SHM_EXTENT] + offset % SHM_EXTENT;
}

/* Lengths up to 1 KiB are of one class, each doubling makes another, and the last has the rest. */
static inline size_t shm_length_class(size_t len)
{
	return weft_min(63U - (unsigned int)__builtin_clzll((len - 1) >> 9 | 1),
			SHM_LENGTH_CLASSES - 1);
}

static inline uint32_t shm_index_of(const struct shm_conn *conn)
{
	return conn->id & WEFT_ID_INDEX_MASK;
}

/* Walk over a link's connections. The body may free the one that it has. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name to declare. */
#define shm_for_each_conn(conn, shm)                                                      \
	for (size_t conn##_at = 0; conn##_at < (shm)->conns.count; conn##_at++)           \
		for (struct shm_conn *conn = weft_ids_at(&(shm)->conns, conn##_at); conn; \
		     conn = NULL)

#define shm_for_each_segment(segment, shm)                  \
	for (struct shm_segment *segment = (shm)->segments; \
	     segment < (shm)->segments + SHM_SEGMENTS && segment->head; segment++)

/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool shm_peer_may_sleep(const struct shm_conn *conn)
{
	return conn->peer_pair && shm_load(&conn->view.head->doorbell.may_sleep);
}

/* Tell whether the peer's pair block is no longer that of this connection. */
static inline bool shm_peer_has_moved_on(const struct shm_conn *conn)
{
	return shm_load(&conn->peer_pair->nonce) != conn->setup.greeting.nonce;
}

/* Tell whether the peer has disconnected, or is known to have died. */
static inline bool shm_peer_has_left(const struct shm_conn *conn)
{
	return conn->liveness.is_gone || (conn->peer_pair && (shm_load(&conn->peer_pair->closed) ||
							      shm_peer_has_moved_on(conn)));
}

/* Have the connections checked within @delay: see liveness.c. */
static inline void shm_check_within(struct shm *shm, uint64_t delay)
{
	shm->is_quiet = false;
	if (!shm->check.due || shm->check.due > weft_now() + delay)
		weft_timer_start(shm->link.loop, &shm->check, delay);
}

static inline void shm_defer_copying(struct shm_conn *conn)
{
	struct shm *shm = shm_of(conn->channel.link);

	weft_list_add_once(&shm->copying, &conn->copying);
	shm->has_deferred = true;
}

static WEFT_INLINE void shm_prefetch_to_write(const void *line)
{
#ifdef __x86_64__ /* The compiler has this only for certain processors, though all take it. */
	__asm__("prefetchw %0" : : "m"(*(const char *)line));
#else
	__builtin_prefetch(line, 1);
#endif
}

/* placement.c. A place says which core, cache and NUMA node a processor belongs to. */
uint64_t shm_place_read(const char *cpus_folder, unsigned int cpu, unsigned int numa_node);
uint64_t shm_place_now(void);
uint32_t shm_place_node(uint64_t place);
enum shm_distance shm_distance(uint64_t one, uint64_t other);
/* Have the pages that @memory gets from now on lie on a NUMA node, if the kernel will. */
void shm_place_memory(void *memory, size_t len, uint32_t numa_node);
/* Take note of where the peer runs now. */
void shm_locate_peer(struct shm_conn *conn);

/* view.c: mapping a peer's segment. Errors are logged. */
/* Return -FI_ENOENT, not logged, if @inode is not 0 and the file has another. */
int shm_view_open_file(const struct weft_log *log, struct shm_view *view, int fd, uint64_t inode);
/* Return -FI_ENOENT, not logged, if /proc does not give the segment. */
int shm_view_open_proc(const struct weft_log *log, struct shm_view *view, pid_t pid,
		       const struct shm_greeting *greeting);
/* Return -FI_ECONNRESET, not logged, if the segment is gone. */
int shm_view_open_system_v(const struct weft_log *log, struct shm_view *view, int id, pid_t *pid);
/* Find @len bytes, to be read. -EPROTO, not logged, says that the offset makes no sense. */
int shm_view_find(const struct weft_log *log, struct shm_view *view, size_t offset, size_t len,
		  const void **memory);
int shm_view_map_ring(const struct weft_log *log, struct shm_view *view, uint32_t extent,
		      struct shm_ring **ring);
void shm_view_unmap_ring(struct shm_ring *ring);
void shm_view_close(struct shm_view *view);

/* extent.c: mapping our own segment, as far as it is used. Errors are logged. */
int shm_map_extents(const struct weft_log *log, struct shm_segment *segment, uint32_t first,
		    uint32_t count);
/* Map so many unused extents. Return the first, or 0. */
uint32_t shm_take_extents(const struct weft_log *log, struct shm_segment *segment, uint32_t count);

/* pool.c. A place in the pool is the number of a unit, from the segment's start. */
int shm_pool_open(struct shm *shm, struct shm_segment *segment);
void shm_pool_close(struct shm_segment *segment);
/* Return a place for @units that the peer is to read, or SHM_NO_ROOM. */
uint32_t shm_pool_find(struct shm_conn *conn, uint32_t units);
void shm_pool_mark(struct shm_segment *segment, uint32_t place, uint32_t units, bool used);

/* segment.c: an endpoint's own. Errors are logged. */
int shm_segment_open(struct shm *shm, struct shm_segment *segment);
void shm_segment_close(struct shm_segment *segment);

/* token.c. Errors are logged. */
int shm_token_open(struct shm *shm);
void shm_token_close(struct shm *shm);
struct iovec shm_in_peers_token(const struct shm_conn *conn, size_t offset, size_t len);
/* Read the token, and after it a range of @copy: if the token is right, the range was the peer's.
 */
bool shm_read_peer(struct shm_conn *conn, const struct weft_copy *copy, size_t offset, size_t len);

/* socket.c. Errors are logged, but for those that say that a peer is absent or busy. */
struct shm_name shm_name_of(const struct weft_link *link, const struct shm_addr *addr);
/* What only those know who have the whole address of a private endpoint. Otherwise it is 0. */
uint64_t shm_secret_of(const struct weft_link *link, const struct shm_addr *addr);
int shm_socket_listen(struct shm *shm);
/*
 * Return a socket that is connected to a listener. A listener has the user that its process had
 * then, so that is checked only for a hello. Later greetings are tied to that one by their nonces.
 */
int shm_socket_dial(struct shm *shm, const struct shm_name *name, bool checks_user);
/* What shows the @owner of a segment, whose pair block has @nonce, that an asker may have it. */
uint64_t shm_proof(const struct shm_conn *conn, const struct shm_name *owner, uint64_t nonce);
int shm_socket_check_user(struct shm *shm, int fd, pid_t *pid);
/* @file is a descriptor to pass along, or -1. */
int shm_socket_send(struct shm *shm, int fd, const struct shm_greeting *greeting, int file);
/* With @file, also receive a descriptor, or -1. -FI_EAGAIN says that nothing has come yet. */
int shm_socket_receive(struct shm *shm, int fd, struct shm_greeting *greeting, int *file);
/* Close the socket that @call has, if any, and have it watch @fd, if that is not -1. */
int shm_call_set(struct shm_call *call, int fd, uint64_t conn_id);

/* notify.c */
int shm_wake_open(struct shm *shm);
/* Make the peer look at the connection. */
void shm_notify(struct shm_conn *conn);
/* End the peer's sleep, after storing what it is to find. */
void shm_wake(struct shm_conn *conn);
/* Tell whether the peer's mailbox shows, with no system call, that the peer lives. */
bool shm_mailbox_vouches(const struct shm_conn *conn, uint64_t now);
/* Find out whether a peer whose segment is mapped still lives, and remember if it does not. */
bool shm_probe(struct shm_conn *conn);

/* bulk.c. @to is in the bulk area. */
void shm_copy_in(struct shm_conn *conn, void *to, const struct iovec *iov, size_t count,
		 size_t offset, size_t len);
/*
 * Take whole cache lines of the bulk area for @size bytes, which may be a piece of a longer
 * payload. Return their offset, or SHM_NO_ROOM.
 */
uint32_t shm_bulk_take(struct shm_conn *conn, size_t size, bool is_piece);
bool shm_bulk_has_room(struct shm_conn *conn, size_t size);
void shm_bulk_start(struct shm_conn *conn);
/* If the bulk area is empty, give back the memory by which it has grown. */
void shm_bulk_shrink(struct shm_conn *conn);

/* queue.c: sending records. */
bool shm_queue_is_full(const struct shm_conn *conn);
/* Tell whether a payload of @len may be queued now. */
bool shm_queue_has_room(struct shm_conn *conn, size_t len);
/* Return a record to fill, or NULL. It needs no room of the above, if it is the rare exception. */
struct shm_record *shm_queue_start(struct shm_conn *conn, enum shm_kind kind, size_t len);
void shm_queue_publish(struct shm_conn *conn);
void shm_queue_forget(struct shm_conn *conn);

/* lend.c: which peers have a ring. Return whether the connection has just got one. */
bool shm_lend_if_due(struct shm_conn *conn, bool queue_has_room);
void shm_heat_for_long_message(struct shm_conn *conn);
/* Free the connection's ring, if it has one. The peer no longer uses it. */
void shm_end_loan(struct shm_conn *conn);

/* tx.c */
bool shm_send(struct weft_channel *channel, uint32_t control, uint64_t word0, uint64_t word1,
	      const void *payload, size_t len);
size_t shm_write(struct weft_channel *channel, const struct iovec *iov, size_t count);
void shm_ask_for_help(struct shm_conn *conn, uint32_t job, uint16_t generation);
/* shm_send_chunk() may be called only straight after this has found room. */
bool shm_can_send_chunk(struct shm_conn *conn, size_t len);
void shm_send_chunk(struct shm_conn *conn, uint32_t job, const struct iovec *iov, size_t count,
		    size_t offset, size_t len);
/* Tell whether a blocked sender should try again. */
bool shm_room_has_grown(struct shm_conn *conn);

/* batch.c: the receiver's choice between one copy and two. */
void shm_choosers_init(struct shm *shm);
/* No job is live, and the next is for a copy of @len bytes. */
void shm_batch_begin(struct shm_conn *conn, size_t len);
bool shm_batch_is_full(const struct shm_batch *batch);
/* Return the size of the chunks for a copy of @len bytes. */
size_t shm_batch_add(struct shm_batch *batch, size_t len);
/* The last live job has ended. */
void shm_batch_end(struct shm_conn *conn);

/* help.c: the sender's part in a cross-process copy. */
int shm_expose(struct weft_channel *channel, struct weft_exposure *exposure);
void shm_conceal(struct weft_link *link, void *handle);
uint64_t *shm_tickets(struct weft_channel *channel, bool ours);
bool shm_prefers_copy(struct weft_channel *channel, size_t len);
void shm_offer_help(struct shm_conn *conn, uint32_t job, uint16_t generation);
/* Copy about so many bytes at most, and return how many. */
size_t shm_help_some(struct shm_conn *conn, size_t bytes);

/* copy.c: the receiver's part. */
int shm_copy(struct weft_channel *channel, struct weft_copy *copy);
/* Return false if no such chunk is due. */
bool shm_take_chunk(struct shm_conn *conn, const struct shm_slot *slot, const void *bytes,
		    size_t len);
/* Return whether it copied anything. */
bool shm_copy_some(struct shm_conn *conn);
bool shm_copy_has_work(const struct shm_conn *conn);
/* The sender has left the ring, so the copies that have jobs there start again without. */
void shm_copy_without_jobs(struct shm_conn *conn);
/* Make sure that the peer does not write our memory from now on. */
void shm_copy_revoke(struct shm_conn *conn);

/* hot.c: which rings are polled directly. */
void shm_start_polling(struct shm_conn *conn);
void shm_stop_polling(struct shm_conn *conn);
void shm_tick(struct weft_timer *timer);
/* Tell all peers whether we may sleep, which is so while polls_left is not 0. */
void shm_tell_of_sleep(struct shm *shm);

/* conn.c. Errors are logged. */
int shm_conn_open(struct shm *shm, struct shm_segment *segment, struct shm_conn **conn);
void shm_conn_free(struct shm_conn *conn);
/* Tell the engine of the connection's end. One that the engine does not have is freed. */
void shm_conn_end(struct shm_conn *conn, int err);
/* Have a check end an initiator, unless a farewell comes first and gives a better reason. */
void shm_fail_soon(struct shm_conn *conn, int err);
void shm_leave_ring(struct shm_conn *conn);
void shm_disconnect(struct weft_channel *channel);

/* rx.c. Hand up all that the peer has sent, and then its end. Return false if it has ended. */
bool shm_receive(struct shm_conn *conn);
bool shm_poll(struct weft_link *link);

/* greet.c: sending greetings, by socket or by mailbox. */
struct shm_greeting shm_greeting_from(const struct shm *shm, enum shm_greeting_kind kind);
/* Send the connection's greeting on @fd, which this owns, or with -1 in any way. */
int shm_greet(struct shm_conn *conn, enum shm_greeting_kind kind, int fd);
/* Tell the sender of @hello that it gets no connection. @mailbox is its own, or 0 for a socket. */
void shm_bid_farewell(struct shm *shm, const struct shm_greeting *hello, uint64_t mailbox, int err);
/* The same, for the initiator of an accepted connection. */
void shm_farewell_for(const struct shm_conn *conn, int err);
int shm_error_in(struct shm_conn *conn, const struct shm_greeting *farewell);
void shm_mailbox_name(const struct shm_name *name, uint64_t words[2]);
int shm_post(struct shm *shm, uint64_t mailbox, const struct shm_greeting *greeting);
struct shm_greeting shm_greeting_of_mail(uint64_t word);
uint64_t shm_sender_of_mail(const struct shm *shm, uint64_t word);

/* attach.c: mapping the segment that conn->setup.greeting names, and what follows on that. */
void shm_attach(struct shm_conn *conn);
/* The same, for a view that is open. */
void shm_attach_view(struct shm_conn *conn);
int shm_find_pair(const struct weft_log *log, struct shm_view *view, uint32_t index,
		  const struct shm_pair **pair);
void shm_answer(struct shm_conn *conn);
void shm_ask_some(struct shm *shm);
void shm_reply_came(struct weft_watch *watch, uint32_t events);

/* connect.c */
int shm_connect(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel);
/* Return the connection that a greeting begins or answers, or NULL if nothing more is to be done.
 */
struct shm_conn *shm_take_greeting(struct shm *shm, const struct shm_greeting *greeting,
				   uint64_t mailbox, bool by_mailbox);

/* mail.c */
void shm_open_mailbox(struct shm *shm);
void shm_read_mail(struct shm *shm);

/* listen.c */
int shm_listen(struct shm *shm, struct shm_addr *addr);
/* Take all that have come by now, in whatever way. */
void shm_read_greetings(struct shm *shm);
void shm_stop_accepting(struct weft_link *link);
void shm_stop_listening(struct shm *shm);

/* liveness.c */
void shm_check(struct weft_timer *timer);
/* Before a sleep: stop the checks, if nothing depends on them. */
void shm_rest_checks(struct shm *shm);

/* sleep.c */
int shm_arm(struct weft_link *link);

#endif
