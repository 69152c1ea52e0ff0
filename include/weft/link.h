/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Links, and the engine that runs on them.
 *
 * A link makes channels: reliable, ordered, two-way streams of bytes. It knows nothing of tags,
 * completions or who is at the other end. The engine does the handshake, settles crossing
 * connects, frames, queues, matches and reports.
 *
 * Everything here runs under the endpoint's lock. A link calls up (weft_channel_*) only from its
 * poll operation or from a callback of the loop, and the engine never calls a link from within
 * such a call, so nothing re-enters. Errors are negative FI_E* codes.
 *
 * Context: as above for the weft_channel_ calls, of which only those that say so can fail. An
 * offer operation describes, and an endpoint operation opens.
 */
#ifndef WEFT_LINK_H
#define WEFT_LINK_H

#include <weft/ep.h>
#include <weft/list.h>
#include <weft/provider.h>
#include <weft/stats.h>

/* The layouts below belong to this number. The engine refuses a link built with another. */
#define WEFT_LINK_ABI 7

#define WEFT_WRITE_IOV_MAX 128 /* Entries in one write. */
#define WEFT_WINDOW_MAX 144    /* Bytes that describe exposed memory. */
#define WEFT_ROUTES_MAX 3      /* Links under one endpoint. */
#define WEFT_SEND_MIN 1280     /* The least that send_max may be. */

/* The start of a link's state. The engine allocates all link_size bytes, zeroed, and fills this. */
struct weft_link {
	const struct weft_link_ops *ops;	/* Open may put a changed copy in its place. */
	const char *lower;			/* The provider under a layer's link, or NULL. */
	const struct weft_carrier_ops *carrier; /* NULL if it is the engine that has opened it. */
	void *carrier_state;
	bool is_alone;	 /* The endpoint has no other link to its peers. */
	bool is_private; /* Its address is a secret: other users must not be able to list it. */
	struct weft_ep *ep;
	struct weft_loop *loop;
	struct weft_log log;
	uint64_t timeout; /* Nanoseconds after which a host that does not answer is gone. */

	/* The link sets these two whenever it likes. */
	bool polled; /* Call poll on every progress call. */
	/*
	 * While polled: how many progress calls may pass between runs of the loop, whose system
	 * call would delay the poll. 0 says that the link has no such need.
	 */
	uint32_t patience;
};

/* Part of a link's state for one connection. The link allocates it, zeroed, and sets link. */
struct weft_channel {
	struct weft_link *link;
	void *owner; /* The engine's. */

	/* What the engine says of a write, for the call. */
	size_t subject_len; /* Of the longest message or access in it, or 0. */
	bool awaited;	    /* A completion will wait until it is settled. */

	/* What the engine says of the connection. */
	uint64_t peer_timeout; /* The timeout of the link at the other end, or 0 if not known. */
	size_t expendable;     /* So many of the last bytes written were promised to nobody. */
	bool closing; /* Only the last few frames follow: room kept for them may be used. */

	/*
	 * For a link that takes bytes which may still need this process, as a resend does. It
	 * counts what it takes, in any unit, and in order what is out of its hands, and then calls
	 * weft_channel_ready(). A send is not complete before that.
	 */
	uint64_t taken, settled;
	const char *why; /* Optional: static text that weft_channel_down() gives as the cause. */
	/* Optional, likewise: the call was reset before the peer's host had taken a byte of it. */
	bool never_taken;
};

/* Memory for the peer to copy from, or to. */
struct weft_exposure {
	const struct iovec *iov; /* Borrowed for the call. */
	size_t iov_count;
	bool writable; /* Only if the link copies both ways. */
	/* It may be concealed before the peer copies, and the channel must outlive that copy. */
	bool revocable;
	void *window; /* Room for its description. Unaligned. */
	size_t window_max;
	void *handle; /* If the link sets this, conceal gets it later. */
};

/* A request to read or write exposed memory of the peer. It is borrowed until the copy ends. */
struct weft_copy {
	const struct iovec *iov; /* Where the data goes, or comes from. */
	size_t iov_count;
	bool outward;	    /* To the peer, and it ends only once the data is there. */
	bool more;	    /* Another may follow, so this one may wait for the next poll. */
	bool at_once;	    /* An inject: if it cannot start now, return -FI_EAGAIN. */
	size_t offset;	    /* Into the peer's memory. 0, but from a carrier or on lent memory. */
	size_t len;	    /* Never 0. */
	const void *window; /* As the peer sent it: unaligned, and not to be trusted. */
	size_t window_len;
	uint64_t id;	       /* What the peer's weft_channel_exposed() knows the window by. */
	struct weft_list node; /* The link's to use. */
	const char *why;       /* Optional: the cause of an error, good until it is reported. */
};

/* An atomic operation on one aligned element of 4 or 8 bytes. Each number starts with its bytes. */
struct weft_word {
	enum fi_datatype datatype;
	enum fi_op op;
	uint64_t operand, comparand;
	uint64_t result; /* What the element held before. */
};

/* What a link adds to carry FI_EP_MSG. */
struct weft_link_cm_ops {
	/* Start to accept at the address that open has only reserved for a passive endpoint. */
	int (*listen)(struct weft_link *link);
	/* As connect, but from a given address, whose zero parts are the link's to choose. */
	int (*call)(struct weft_link *link, const union weft_addr *from, const union weft_addr *to,
		    struct weft_channel **channel);
	/* Take an idle channel out of its link, and put it into another. Even if adopt fails, it
	 * does. */
	void (*release)(struct weft_channel *channel);
	int (*adopt)(struct weft_link *link, struct weft_channel *channel);
	/* Write no more, and have the peer see the end after what was written. */
	void (*hang_up)(struct weft_channel *channel);
	/* Overwrite the two ends' addresses, as far as they are known. */
	void (*names)(struct weft_channel *channel, union weft_addr *own, union weft_addr *peer);
};

/* A link may open others, in the engine's place. It then gets the calls that they make upwards. */
struct weft_carrier_ops {
	int (*accept)(struct weft_channel *channel);
	void (*feed)(struct weft_channel *channel, const void *bytes, size_t len);
	void (*ready)(struct weft_channel *channel);
	void (*down)(struct weft_channel *channel, int err);
	void (*copied)(struct weft_channel *channel, struct weft_copy *copy, int err);
	bool (*is_needed)(struct weft_channel *channel);
};

struct weft_link_ops {
	unsigned int abi; /* WEFT_LINK_ABI */
	const char *name;
	size_t link_size;
	size_t eager_max; /* The longest message that goes before its receive is known. */
	size_t burst_max; /* If not 0: the same, but straight after another send. */
	size_t piece_max; /* The most bulk data to put between two other frames. */
	size_t send_max;  /* The longest payload for send. */
	bool gather;	  /* A write costs so much that sends in a burst should share one. */
	bool arrives;	  /* What is written is with the peer, even if this process dies. */
	bool both_ways;	  /* It copies outward too, and conceals, so long RMA can go by copy. */
	bool is_socket;	  /* The kernel copies each write into pages of its own. */

	/*
	 * Start to listen. @name holds the wish (zeros: any), and gets the real address. Log.
	 * A link with cm is also opened for a passive endpoint, and for a hub, which has no
	 * address.
	 */
	int (*open)(struct weft_link *link, union weft_addr *name);
	/* Release what open took. Every channel is already disconnected. */
	void (*close)(struct weft_link *link);
	/*
	 * Start a connection, without blocking. -FI_EAGAIN asks to be called again shortly. On
	 * another error the engine tries the next link, and reports the last failure.
	 */
	int (*connect)(struct weft_link *link, const union weft_addr *addr,
		       struct weft_channel **channel);
	/* End a channel and free it. Nothing may touch borrowed memory afterwards. */
	void (*disconnect)(struct weft_channel *channel);
	/*
	 * Take as many bytes as can go at once, and return how many. After taking less than all,
	 * call weft_channel_ready() when it is worth trying again. A channel that is broken or
	 * not yet connected takes nothing.
	 */
	size_t (*write)(struct weft_channel *channel, const struct iovec *iov, size_t count);

	/* The rest are optional. */

	/*
	 * Take a whole frame, in order with write, for weft_channel_deliver() at the other end.
	 * Return false if it cannot go at once; weft_channel_ready() is then owed.
	 */
	bool (*send)(struct weft_channel *channel, uint32_t control, uint64_t word0, uint64_t word1,
		     const void *payload, size_t len);
	/* Look for work without the loop. Return whether there was any. */
	bool (*poll)(struct weft_link *link);
	/*
	 * Return 0 if the loop will notice any new work until the next poll, or -FI_EAGAIN. It is
	 * never called on an endpoint that nobody sleeps on.
	 */
	int (*arm)(struct weft_link *link);
	/*
	 * Tell whether all that was written would survive a disconnect, and the end of this
	 * process. It may leave out the expendable bytes. By default all would. A close waits for
	 * this.
	 */
	bool (*flushed)(struct weft_channel *channel);
	/*
	 * Describe memory in the exposure's window. Return that length, or an error to have the
	 * data written to the channel. This and conceal may be called from within a call upwards.
	 */
	int (*expose)(struct weft_channel *channel, struct weft_exposure *exposure);
	/* End the peer's access at once. The channel may be gone. */
	void (*conceal)(struct weft_link *link, void *handle);
	/* For a link that gives no handles: have every copy from what it has exposed fail. */
	void (*recall)(struct weft_channel *channel);
	/*
	 * Start a copy, which weft_channel_copied() or a disconnect ends. After an error, now or
	 * then, the engine asks for the data through the channel.
	 */
	int (*copy)(struct weft_channel *channel, struct weft_copy *copy);
	const struct weft_link_cm_ops *cm;
	/* Visit the link's own statistics, whose names get the link's before them. */
	void (*figures)(struct weft_link *link, weft_stats_visit *visit, void *arg);

	/*
	 * These two are for a device that reaches a peer's memory with no call there. Its link has
	 * both_ways, is its endpoint's only one, and also carries what the endpoint sends to
	 * itself. Its offer has no order but FI_ORDER_SAS, and 1 as rma_iov_limit and mr_iov_limit.
	 * Regions are lent only under FI_MR_PROV_KEY. The error that ends a copy on one is its
	 * operation's.
	 *
	 * Lend is as expose, but for a whole region and any peer.
	 */
	int (*lend)(struct weft_link *link, struct weft_exposure *exposure);
	/*
	 * As copy, whose list it ignores. It must never be carried out twice. -FI_EOPNOTSUPP says
	 * that the device cannot do just that, which is not allowed of FI_CSWAP on integers.
	 */
	int (*apply)(struct weft_channel *channel, struct weft_copy *copy, struct weft_word *word);

	/* The endpoint closes. Let no more callers in, but still accept those that wait. */
	void (*stop_accepting)(struct weft_link *link);
	/* The peer may now send @len bytes unasked. Make room for them that needs no call here. */
	void (*reserve)(struct weft_channel *channel, size_t len);
	/*
	 * For a private endpoint: refuse a peer on this host that is not known to be this user's,
	 * with -FI_EACCES, logged. The peer has opened @channel, or with NULL listens at @addr.
	 */
	int (*check_user)(struct weft_link *link, struct weft_channel *channel,
			  const union weft_addr *addr);
};

/**
 * weft_channel_accept() - Hand over a channel that a peer opened.
 *
 * Return: 0, or -FI_ENOMEM; the channel is then still the link's to free.
 */
WEFT_API int weft_channel_accept(struct weft_channel *channel);

/** weft_channel_feed() - Hand over the next @len bytes of the stream, borrowed for the call. */
WEFT_API void weft_channel_feed(struct weft_channel *channel, const void *bytes, size_t len);

/** weft_channel_deliver() - Hand over what the peer gave to send, borrowed for the call. */
WEFT_API void weft_channel_deliver(struct weft_channel *channel, uint32_t control, uint64_t word0,
				   uint64_t word1, const void *payload, size_t len);

/**
 * weft_channel_sink() - Ask where the next bytes of the stream belong, to save a copy.
 *
 * @iov has room for WEFT_IOV_MAX entries, and is good until the current callback returns.
 * Return: the number of entries, or 0 if the bytes must be fed.
 */
WEFT_API size_t weft_channel_sink(struct weft_channel *channel, struct iovec *iov);

/** weft_channel_sunk() - Say that @len bytes were put where weft_channel_sink() asked. */
WEFT_API void weft_channel_sunk(struct weft_channel *channel, size_t len);

/** weft_channel_ready() - Say that the channel may take more. */
WEFT_API void weft_channel_ready(struct weft_channel *channel);

/**
 * weft_channel_down() - Report a channel's end, after all its input. A disconnect follows.
 *
 * -FI_EAGAIN says that the peer's host answers but has not taken the connection, which is then
 * made again for as long as that lasts.
 */
WEFT_API void weft_channel_down(struct weft_channel *channel, int err);

/** weft_channel_is_needed() - Tell whether anything waits for the peer. A link may ask at any time.
 */
WEFT_API bool weft_channel_is_needed(struct weft_channel *channel);

/** weft_channel_copied() - End a copy, with 0 or an error. */
WEFT_API void weft_channel_copied(struct weft_channel *channel, struct weft_copy *copy, int err);

/**
 * weft_channel_exposed() - Look up memory that is exposed to this channel's peer right now.
 *
 * Return: its gather list, good until the current callback returns; or NULL if @id is no such.
 */
WEFT_API const struct iovec *weft_channel_exposed(struct weft_channel *channel, uint64_t id,
						  size_t *count);

/* A link, and the part of the endpoint's address that is its own. */
struct weft_route {
	const struct weft_link_ops *link;
	size_t offset, len;
	const char *lower; /* For a layer's link. */
};

/** weft_engine_describe() - Fill an offer with what the engine can do on any link. */
WEFT_API void weft_engine_describe(struct fi_info *info);

/** weft_engine_describe_connected() - The same for FI_EP_MSG, on a link that has cm. */
WEFT_API void weft_engine_describe_connected(struct fi_info *info);

/**
 * weft_engine_open() - Run @ep on the engine, over @routes.
 *
 * Each peer is reached by the first route that connects; one whose part of the peer's address is
 * all zeros is passed over. Messages to the endpoint itself need no route.
 * Return: 0, or a negative error, logged.
 */
WEFT_API int weft_engine_open(struct weft_ep *ep, const struct weft_route *routes, size_t count);

/**
 * weft_engine_open_private() - The same, for addresses that have a random part unless they may be
 * aliases. Without a job key, an endpoint with such an address refuses other users of its host,
 * and peers that do not know all of the address.
 */
WEFT_API int weft_engine_open_private(struct weft_ep *ep, const struct weft_route *routes,
				      size_t count);

/** weft_engine_endpoint() - Run @ep on its provider's one link. Return: as weft_engine_open(). */
WEFT_API int weft_engine_endpoint(struct weft_ep *ep);

#endif
