/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The gni link, on Cray's uGNI. Datagrams make a connection, a pair of SMSG mailboxes carries its
 * bytes, and the NIC reads and writes the peer's memory. Each endpoint has a communication domain
 * of its own, so the endpoint's lock serialises all calls on its NIC handle.
 *
 * Events only change state here, and the next poll reports it. So a disconnect can wait for them.
 */
#ifndef WEFT_GNI_GNI_H
#define WEFT_GNI_GNI_H

#include <stdlib.h>

#include <gni_pub.h>

#include <weft/cache.h>
#include <weft/conn.h>
#include <weft/link.h>

#define GNI_DEVICE 0
#define GNI_ADDR_MARK 0x67
#define GNI_PROTOCOL 1	    /* Of addresses, greetings, messages and remote keys. */
#define GNI_ID_MAX 0xffffff /* An event carries 24 bits. */

#define GNI_CREDITS 32
#define GNI_PAYLOAD_MAX 8184
#define GNI_WILDCARDS 4
#define GNI_SLOT_SIZE 64
#define GNI_PIECES_MAX WEFT_IOV_MAX
#define GNI_CHAIN_MAX 32 /* With its head. The hardware's limit is not known. */
#define GNI_NAP_MIN (50 * WEFT_USEC)
#define GNI_NAP_MAX (20 * WEFT_MSEC)
#define GNI_SPANS_MAX (WEFT_RKEY_MAX / sizeof(struct gni_span))

struct gni_addr {
	uint16_t mark, version;
	uint32_t nic, id;
};

/* Registered memory, as a peer is told of it. A remote key is a list of these. */
struct gni_span {
	gni_mem_handle_t handle;
	uint64_t addr, len;
};

enum gni_greeting_kind { GNI_SILENCE, GNI_REQUEST, GNI_REPLY };

struct gni_greeting {
	uint16_t mark, version, kind, unused;
	uint64_t id;	 /* The initiator's, for the connection. */
	uint32_t index;	 /* The sender's, for arrival events. */
	uint32_t offset; /* Of the sender's mailbox in the chunk. */
	struct gni_span chunk;
};

/* One datagram at a time: a connection's, or a wildcard. */
struct gni_datagram {
	gni_ep_handle_t ep;
	struct gni_conn *conn;
	bool posted;
	struct gni_greeting out, in;
};

/* An SMSG send. The NIC may send it again, so it is kept until its event. */
struct gni_message {
	struct weft_list node;
	struct gni_conn *conn; /* NULL while it is spare. */
	uint64_t id;	       /* Events carry its index. */
	bool done;
	uint64_t len; /* It is sent too, since uGNI tells the receiver no length. */
	uint8_t payload[GNI_PAYLOAD_MAX];
};

/* Mailboxes, registered as one. */
struct gni_chunk {
	struct gni_span span;
	size_t count, given, users;
};

/* A range that is contiguous at both ends. */
struct gni_piece {
	struct gni_span remote;
	uint8_t *local;
	size_t entry;  /* Of the copy's list. */
	uint8_t *slot; /* A bounce buffer, held while the NIC has the piece. */
};

enum gni_job_kind { GNI_JOB_GET, GNI_JOB_PUT, GNI_JOB_ATOMIC, GNI_JOB_PROBE };

/* A request for the NIC. It goes in rounds: one piece for the BTE, or several for one FMA chain. */
struct gni_job {
	struct weft_list node;
	struct gni_conn *conn;
	enum gni_job_kind kind;
	struct weft_copy *copy; /* NULL for a probe. */
	struct weft_word *word;
	struct gni_span spans[GNI_SPANS_MAX];
	const struct weft_registration *pins[WEFT_IOV_MAX];

	size_t done; /* Bytes, in earlier rounds. */
	size_t piece_count;
	struct gni_piece pieces[GNI_PIECES_MAX];
	struct gni_job *batched; /* The next job that shares its chain. */
	bool is_in_batch, goes_alone;

	unsigned int events, failures;
	enum { GNI_FINE, GNI_RECOVERABLE, GNI_FATAL } outcome; /* The worst of this attempt. */
	char cause[96];
};

/* A descriptor, with room for its chain. */
struct gni_post {
	gni_post_descriptor_t head;
	struct weft_list node;
	struct gni_job *job;
	size_t count;
	union {
		gni_ct_get_post_descriptor_t get;
		gni_ct_put_post_descriptor_t put;
	} chain[GNI_CHAIN_MAX - 1];
};

struct gni_conn {
	struct weft_conn base;
	struct gni_addr peer;

	struct gni_datagram datagram; /* Its uGNI endpoint is the connection's. */
	uint64_t greet_at;	      /* When to send its greeting, or 0. */
	unsigned int timeouts;

	struct gni_chunk *chunk;
	uint64_t *
		liveness; /* Before the mailbox: it holds the greeting's id until the disconnect. */
	struct gni_span peer_liveness;
	struct weft_word probed;
	bool has_mailbox, has_sent, is_probing, is_draining, owes_ready;
	unsigned int polls_left;  /* How many more times the mailbox must be found empty, */
	uint64_t hot_until;	  /* and for how long. */
	struct gni_message *held; /* What was written before the connection was open. */
	struct weft_list sending;

	struct weft_list queued, ended; /* Jobs before and after an attempt. */
	size_t in_flight,
		copies_in_flight; /* Events to come: all, and those of the engine's jobs. */
	uint64_t cq_failed_at; /* If not 0: since then, the events of its transfers may be lost. */
};

struct gni_settings {
	uint64_t bte_threshold, max_attempts, descriptors, slots, tx_cq_size, rx_cq_size;
	int64_t inject_count;
};

struct gni {
	struct weft_link link;
	struct gni_settings settings;
	gni_cdm_handle_t cdm;
	gni_nic_handle_t nic;
	gni_cq_handle_t tx_cq, rx_cq;
	struct gni_datagram wildcards[GNI_WILDCARDS];

	struct weft_conns conns;
	struct weft_list closed; /* Disconnected ones that still have events to come. */
	size_t datagrams_posted; /* Connections' datagrams that are posted. */
	bool overrun;		 /* The CQ of arrivals has overrun. */

	size_t mailbox_size;	 /* With its liveness word. */
	struct gni_chunk *chunk; /* The chunk that has mailboxes to give. */
	struct weft_ids messages;
	uint32_t message_count;
	struct weft_list spare_messages;

	struct weft_cache *cache;
	struct gni_span slots;
	void *spare_slot;
	struct weft_list spare_posts;
	size_t slots_used, posts_used;

	uint64_t now, worked_at, datagrams_due, probes_due, idle_probes_due;
	struct weft_timer nap;
	uint64_t sent, stalls, overruns, fma_posts, bte_posts, atomic_posts, retries, waits;
};

static inline struct gni *gni_of(struct weft_link *link)
{
	return weft_container_of(link, struct gni, link);
}

static inline struct gni_conn *gni_conn_of(struct weft_channel *channel)
{
	return weft_container_of(channel, struct gni_conn, base.channel);
}

static inline struct gni *gni_of_conn(const struct gni_conn *conn)
{
	return gni_of(conn->base.channel.link);
}

static inline struct gni_conn *gni_conn_at(struct weft_list *node)
{
	return weft_container_of(node, struct gni_conn, base.node);
}

/* uGNI has no descriptor to wait on, so a waiter naps: for an eighth of its wait so far. */
static inline uint64_t gni_nap_len(uint64_t since)
{
	return weft_min((weft_now() - since) / 8, GNI_NAP_MAX);
}

static inline void *gni_pointer(uint64_t addr)
{
	return (void *)(uintptr_t)addr; /* NOLINT(performance-no-int-to-ptr) */
}

/* A refusal that says only that the NIC has too much to do. */
static inline bool gni_is_busy(gni_return_t rc)
{
	return rc == GNI_RC_NOT_DONE || rc == GNI_RC_ERROR_RESOURCE || rc == GNI_RC_ERROR_NOMEM;
}

/* link.c */
extern const struct weft_link_ops gni_link;

/* device.c. Errors are negative FI_E* codes. */
int gni_errno(gni_return_t rc);
/* The same, and log it. */
int gni_check(struct gni *gni, const char *call, gni_return_t rc);
/* Sleep between two looks for an event, unless the wait has only just begun. */
void gni_nap(uint64_t since);
/* Return why the device cannot be used, or NULL. */
const char *gni_device_fault(void);
/* Attach as @name, whose zero id asks for any. Either way gni_detach() releases what was made. */
int gni_attach(struct gni *gni, struct gni_addr *name);
void gni_detach(struct gni *gni);

/* settings.c */
extern const struct weft_setting *const gni_setting_list[];
int gni_read_settings(struct gni_settings *settings);

/* connect.c: a connection's life. */
int gni_connect(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel);
void gni_disconnect(struct weft_channel *channel);
/* Free the disconnected connections that have no more events to come. */
void gni_free_closed(struct gni *gni);
bool gni_read_datagrams(struct gni *gni);

/* datagram.c */
int gni_listen(struct gni *gni);
void gni_stop_listening(struct gni *gni);
void gni_post_wildcards(struct gni *gni);
/* Take a datagram that uGNI has announced. Return whether it has brought a greeting. */
bool gni_end_datagram(struct gni *gni, struct gni_datagram *datagram, struct gni_addr *from);
/* Send the connection's greeting, if it is time. */
void gni_greet(struct gni_conn *conn);
void gni_cancel_datagram(struct gni *gni, struct gni_datagram *datagram);

/* mailbox.c */
int gni_mailboxes_open(struct gni *gni);
void gni_mailboxes_close(struct gni *gni);
/* Give a connection its mailbox, and describe that in its greeting. */
int gni_mailbox_take(struct gni_conn *conn);
int gni_mailbox_pair(struct gni_conn *conn, const struct gni_greeting *theirs);
void gni_mailbox_retire(struct gni_conn *conn);

/* stream.c: messages. */
size_t gni_write(struct weft_channel *channel, const struct iovec *iov, size_t count);
bool gni_flushed(struct weft_channel *channel);
void gni_on_sent(struct gni *gni, uint32_t id, bool failed);
/* Have a connection's mailbox polled for a while. */
void gni_poll_mailbox(struct gni_conn *conn);
bool gni_read_arrivals(struct gni *gni);
void gni_serve_stream(struct gni_conn *conn);
void gni_say_goodbye(struct gni_conn *conn);
void gni_free_messages(struct gni_conn *conn);

/* memory.c */
/* Map and register zeroed memory of the span's length. */
int gni_map(struct gni *gni, struct gni_span *span, gni_cq_handle_t arrivals);
void gni_unmap(struct gni *gni, struct gni_span *span);
int gni_memory_open(struct gni *gni);
void gni_memory_close(struct gni *gni);
int gni_expose_region(struct weft_link *link, struct weft_exposure *exposure);
int gni_expose(struct weft_channel *channel, struct weft_exposure *exposure);
void gni_conceal(struct weft_link *link, void *handle);
uint8_t *gni_slot_take(struct gni *gni);
void gni_slot_give(struct gni *gni, uint8_t *slot);

/* round.c: what a job's bytes become. */
/* Register the local memory that needs it. Either way gni_unpin() releases it. */
int gni_pin(struct gni_job *job);
void gni_unpin(struct gni_job *job);
void gni_plan_round(struct gni_job *job);
bool gni_round_uses_bte(const struct gni_job *job);
/* Return how many ranges of a round go by FMA. */
size_t gni_round_links(const struct gni_job *job);
/* Take the slots of a round: all, or none. */
bool gni_round_take_slots(struct gni_job *job);
void gni_round_give_slots(struct gni_job *job);
/* Add a round to its descriptors. A descriptor that it does not use may be NULL. */
void gni_round_describe(const struct gni_job *job, struct gni_post *bte, struct gni_post *fma);
/* After a success, copy what came into slots, and count the round as done. */
void gni_round_finish(struct gni_job *job);

/* atomic.c. Return whether the NIC has that operation exactly. @head may be NULL. */
bool gni_describe_atomic(const struct weft_word *word, size_t size, gni_post_descriptor_t *head);

/* post.c */
/* Give queued jobs to the NIC, in order, as far as it has room. */
void gni_post_queued(struct gni_conn *conn);
/* Take the events of what was posted and sent. Return how many, or -1 if the CQ has failed. */
int gni_collect(struct gni *gni);
void gni_free_posts(struct gni *gni);

/* job.c */
int gni_copy(struct weft_channel *channel, struct weft_copy *copy);
int gni_atomic(struct weft_channel *channel, struct weft_copy *copy, struct weft_word *word);
/* Read the peer's liveness word, and fail the connection unless that holds the id. */
void gni_probe(struct gni_conn *conn);
void gni_serve_jobs(struct gni_conn *conn);
void gni_free_jobs(struct gni_conn *conn);

static inline struct gni_job *gni_job_of(struct weft_list *node)
{
	return weft_container_of(node, struct gni_job, node);
}

#endif
