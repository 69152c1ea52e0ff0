/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Links, and the engine that runs on them.
 *
 * A link makes channels: reliable, ordered, two-way streams of bytes. It knows nothing of tags,
 * completions or who is at the other end. The engine does the handshake, settles crossing
 * connects, frames, queues, matches and reports.
 *
 * A link's table has five required operations, and points to a table for each further ability. Such
 * a table is whole or absent, which weft_link_open() checks.
 *
 * Context: everything runs under the endpoint's lock. A link calls up (weft_channel_*) only from
 * its poll operation or from a callback of the loop. From within such a call, the engine calls only
 * expose, expose_region, conceal, names, addresses, avoids and check_user, and send on the channel
 * whose input it is being given, so nothing else re-enters. Errors are negative FI_E* codes, and a
 * call upwards can fail only if its comment says so.
 */
#ifndef WEFT_LINK_H
#define WEFT_LINK_H

#include <weft/ep.h>
#include <weft/list.h>
#include <weft/provider.h>
#include <weft/stats.h>

/* The layouts below belong to this number. The engine refuses a link built with another. */
#define WEFT_LINK_ABI 11

#define WEFT_WRITE_IOV_MAX 128 /* Entries in one write. */
#define WEFT_RKEY_MAX 144      /* Bytes of a remote key, by which a peer reaches exposed memory. */
#define WEFT_ROUTES_MAX 3      /* Links under one endpoint. */
#define WEFT_ADDRESSES_MAX 8   /* Addresses of one link that its peers are told of. */
#define WEFT_ADDRESS_SIZE 32   /* So many of the first bytes of each. The rest must be zeros. */
#define WEFT_SEND_MIN 1280     /* The least that a link's send_max may be. */
#define WEFT_PADDING_SIZE 64
#define WEFT_REFUSAL_SIZE 20
#define WEFT_NOTICE_SIZE 20
#define WEFT_TICKETS 1024 /* Messages on a connection, each way, that may wait to be copied. */
#define WEFT_SHARED_TICKETS 8192 /* The same from one endpoint, on links that have tickets. */

/* The end of a text which says that two endpoints do not have the same job key. */
#define WEFT_SAME_KEY \
	": give both one FI_WEFT_AUTH_KEY or auth_key, or weft-run and one ~/.config/weft/key"

/* What an endpoint shares with its links, and with the links of any provider under those. */
struct weft_encryption {
	enum weft_encrypt setting;
	struct iovec job_key; /* The whole key, or empty. */
	/* A link that can encrypt counts its channels, once it knows which kind each is. */
	uint64_t encrypted, unencrypted;
	const char *failure; /* Static text: why the last negotiation failed. Or NULL. */
};

/* The start of a link's state. Its opener allocates all link_size bytes, zeroed, and fills this. */
struct weft_link {
	const struct weft_link_ops *ops;    /* Open may put a changed copy in its place. */
	const struct weft_upper_ops *upper; /* Gets the link's calls upwards. */
	struct weft_link *parent; /* The link that opened it, or NULL if the engine did. */
	const char *lower;	  /* The provider under a layer's link, or NULL. */
	bool is_alone;		  /* The endpoint has no other link to its peers. */
	bool is_last;	    /* The engine tries no other link if a connect on this one fails. */
	bool is_private;    /* Its address is a secret: other users must not be able to list it. */
	bool is_everywhere; /* Its wish is only the likeliest address: it listens on all. */
	bool is_resumed;    /* A channel that breaks is replaced, by this engine or one above it. */
	/*
	 * Open may set this: a second link with the same wish would open too, and peers could reach
	 * it as well as this one. Only then can a scalable endpoint have a link for each context.
	 */
	bool is_repeatable;
	bool may_start_thread; /* FI_WEFT_PROGRESS_THREAD has not asked for a process without any.
				*/
	struct weft_ep *ep;
	struct weft_loop *loop;
	struct weft_log log;
	struct weft_encryption *encryption;
	uint64_t job_key[2]; /* A digest, or zeros: for what a link gives away before the handshake.
			      */
	/*
	 * Or NULL. Call it if a peer waits and there is no descriptor to accept it with. It returns
	 * WEFT_REFUSAL_SIZE bytes to refuse the peer with, or NULL if a channel is about to be
	 * closed.
	 */
	const void *(*at_limit)(struct weft_link *link);
	uint64_t timeout; /* Nanoseconds after which a host that does not answer is gone. */

	/* A link that has a polling table sets these two whenever it likes. */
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
	void *owner; /* Belongs to whoever opened the link. */

	/* What the engine says of a write, for the length of the call. */
	size_t message_len;   /* Of the longest message or RMA operation with bytes in it, or 0. */
	bool awaited;	      /* A completion will wait until the write is settled. */
	bool has_long_inject; /* Of more than 1 KiB. The application may make no further call. */
	bool may_queue;	      /* It is only a receipt, which may wait in the link for any time. */
	bool may_pad; /* The write starts between two frames of an established connection. */

	/* What the engine says of the connection. */
	uint64_t peer_timeout; /* The timeout of the link at the other end, or 0 if not known. */
	size_t expendable;     /* So many of the last bytes written were promised to nobody. */
	bool has_challenge; /* Once accepted, it is established only after a reply to our bytes. */
	bool closing;	    /* Only the last few frames follow: room kept for them may be used. */
	/* If not empty, the job key in place of the link's. It is set before the first write. */
	struct iovec auth_key;

	/*
	 * For a link that takes bytes which may still need this process, as a resend does. The link
	 * counts what it has taken, in any unit. It counts the same bytes as settled, in order,
	 * once they are out of its hands, and then calls weft_channel_ready(). A send completes no
	 * sooner.
	 */
	uint64_t taken, settled;
	const char *why; /* Optional: static text that weft_channel_down() gives as the cause. */
	/* Optional, likewise: the connect was reset before the peer's host had taken a byte. */
	bool never_taken;
	bool is_encrypted; /* The link sets it before it feeds a byte. */
	/*
	 * Optional, for a link that resumes: since when the peer's host has not answered, or 0. A
	 * link that sets this on a channel which it keeps calls weft_channel_ready(), and the
	 * engine looks for another path until it is 0 again. With weft_channel_down(), it says how
	 * much of the timeout has passed.
	 */
	uint64_t silent_since;
};

/* Memory for the peer to copy from, or to. */
struct weft_exposure {
	const struct iovec *iov; /* Borrowed for the call. */
	size_t iov_count;
	bool writable; /* Only if the link can_write. */
	bool lasting;  /* It serves the whole connection, so it is worth exposing however short. */
	bool has_ticket; /* On a fragile link, the peer starts no copy once it is concealed. */
	void *rkey;	 /* Room for the remote key. Unaligned. */
	size_t rkey_max;
	void *handle; /* If the link sets this, conceal gets it later. */
};

/* A request to read or write exposed memory of the peer. It is borrowed until the copy ends. */
struct weft_copy {
	const struct iovec *iov; /* Where the data goes, or comes from. */
	size_t iov_count;
	bool outward;	  /* To the peer. Such a copy ends only once the data is there. */
	bool more;	  /* Another may follow, so this one may wait for the next poll. */
	bool at_once;	  /* An inject: if it cannot start now, return -FI_EAGAIN. */
	size_t offset;	  /* Into the peer's memory. Only a link that can_write gets any but 0. */
	size_t len;	  /* Never 0. */
	const void *rkey; /* As the peer sent it: unaligned, and not to be trusted. */
	size_t rkey_len;
	uint64_t id;	       /* What the peer's weft_channel_exposed() knows the memory by. */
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

/* For a link that finds work without the loop. */
struct weft_link_poll_ops {
	/* Look for work. Return whether there was any. */
	bool (*poll)(struct weft_link *link);
	/*
	 * Return 0 if the loop will notice any new work until the next poll, or -FI_EAGAIN. It is
	 * never called on an endpoint that nobody sleeps on.
	 */
	int (*arm)(struct weft_link *link);
};

/* For a link that carries a whole frame more cheaply than the same bytes of a stream. */
struct weft_link_frame_ops {
	size_t send_max; /* The longest payload. */
	/*
	 * Take a whole frame, in order with write, for weft_channel_deliver() at the other end.
	 * Return false if it cannot go at once; weft_channel_ready() is then owed.
	 * The engine may call it from within weft_channel_deliver() or weft_channel_feed() of the
	 * same channel, to answer a frame. It must leave the bytes of that call as they are.
	 */
	bool (*send)(struct weft_channel *channel, uint32_t control, uint64_t word0, uint64_t word1,
		     const void *payload, size_t len);
};

/*
 * For a device that reaches a peer's registered regions with no call there. Its link can_write, is
 * its endpoint's only one, and also carries what the endpoint sends to itself. Its offer has no
 * order but FI_ORDER_SAS, and 1 as rma_iov_limit and mr_iov_limit. Regions are exposed only under
 * FI_MR_PROV_KEY. The error that ends a copy on a region is the error of its operation.
 */
struct weft_link_region_ops {
	/* As expose, but for a whole region and any peer, until the region closes. */
	int (*expose_region)(struct weft_link *link, struct weft_exposure *exposure);
	/*
	 * As copy, whose list it ignores. It must never be carried out twice. -FI_EOPNOTSUPP says
	 * that the device lacks just that operation, which is not allowed of FI_CSWAP on integers.
	 */
	int (*atomic)(struct weft_channel *channel, struct weft_copy *copy, struct weft_word *word);
};

/* For a link that copies straight from the peer's memory, which spares long data a copy. */
struct weft_link_memory_ops {
	bool can_write;	  /* It copies to the peer too, so long RMA operations can be zero-copy. */
	bool is_fragile;  /* A copy whose memory has been concealed may end the channel. */
	bool keeps_order; /* A read of 8 bytes is carried out after an earlier such write. */
	/*
	 * Write a remote key for the memory into the exposure. Return the key's length, or an error
	 * to have the data written to the channel.
	 */
	int (*expose)(struct weft_channel *channel, struct weft_exposure *exposure);
	/* End the peer's access at once. The peer may be copying, and the channel may be gone. */
	void (*conceal)(struct weft_link *link, void *handle);
	/*
	 * Start a copy, which weft_channel_copied() or a disconnect ends. After an error, now or
	 * then, the engine asks for the data through the channel.
	 */
	int (*copy)(struct weft_channel *channel, struct weft_copy *copy);
	/*
	 * Optional: return WEFT_SHARED_TICKETS words that both ends map, for @ours or the peer's
	 * messages. All channels may have the same words for ours. The pointer is good until the
	 * link's next call. With those, or with can_write, the engine can tell that a cancelled
	 * message will never be received.
	 */
	uint64_t *(*tickets)(struct weft_channel *channel, bool ours);
	/*
	 * Optional: tell whether a message that could be eager, and that comes straight after
	 * another, is better left for the peer to copy.
	 */
	bool (*prefers_copy)(struct weft_channel *channel, size_t len);
	const struct weft_link_region_ops *regions; /* Or NULL. */
};

/*
 * For a link that carries FI_EP_MSG, which needs names too. It is then opened for passive endpoints
 * and hubs as well.
 */
struct weft_link_cm_ops {
	/* Start to accept at the address that open has only reserved for a passive endpoint. */
	int (*listen)(struct weft_link *link);
	/* As connect, but from a given address, whose zero parts are the link's to choose. */
	int (*connect_from)(struct weft_link *link, const union weft_addr *from,
			    const union weft_addr *to, struct weft_channel **channel);
	/* Take an idle channel out of its link. */
	void (*release)(struct weft_channel *channel);
	/* Put a released channel into @link, which owns the channel even after an error. */
	int (*adopt)(struct weft_link *link, struct weft_channel *channel);
	/* Write no more, and have the peer see the end after what was written. */
	void (*shutdown)(struct weft_channel *channel);
};

struct weft_link_ops {
	unsigned int abi; /* WEFT_LINK_ABI */
	const char *name;
	size_t link_size;
	size_t eager_max; /* The longest message that goes before its receive is known. */
	size_t piece_max; /* The most bulk data to put between two other frames. */
	bool gather;	  /* A write costs so much that sends in a burst should share one. */
	bool arrives;	  /* What is written is with the peer, even if this process dies. */
	bool host_acks;	  /* The peer's host acknowledges bytes even while the peer is busy. */
	/*
	 * A channel may break while the peer lives. An FI_EP_RDM connection then goes on over a new
	 * one, of this link or another that resumes. Such a link has no frames, tickets or regions.
	 * Its connect fails with -FI_ECONNREFUSED if the host answers and nobody listens.
	 */
	bool resumes;
	bool shares_memory; /* FI_OPT_SHARED_MEMORY_PERMITTED can forbid it. */

	/*
	 * Start to listen. @name holds the wish (zeros: any), and gets the real address; a hub has
	 * no address. Errors are logged.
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

	/* The abilities. Each is NULL if the link lacks it. */
	const struct weft_link_poll_ops *polling;
	const struct weft_link_frame_ops *frames;
	const struct weft_link_memory_ops *memory;
	const struct weft_link_cm_ops *cm;

	/* Each of the rest is optional, and stands alone. */

	/*
	 * Tell whether all that was written would survive a disconnect, and the end of this
	 * process. It may leave out the expendable bytes. By default all would. A close waits for
	 * this.
	 */
	bool (*flushed)(struct weft_channel *channel);
	/* The endpoint closes. Let no more peers connect, but still accept those that wait. */
	void (*stop_accepting)(struct weft_link *link);
	/* The peer may now send @len bytes unasked. Make room for them that needs no call here. */
	void (*reserve)(struct weft_channel *channel, size_t len);
	/*
	 * For a private endpoint: refuse a peer on this host that is not known to be this user's,
	 * with -FI_EACCES, logged. The peer has opened @channel, or with NULL listens at @addr.
	 */
	int (*check_user)(struct weft_link *link, struct weft_channel *channel,
			  const union weft_addr *addr);
	/* Overwrite the two ends' addresses, as far as they are known. */
	void (*names)(struct weft_channel *channel, union weft_addr *own, union weft_addr *peer);
	/*
	 * For a link that resumes: list where it listens now, best first, and return how many.
	 * @list is zeroed, and has room for WEFT_ADDRESSES_MAX. Each begins as a socket address
	 * does. Each connection asks, so this is cheap.
	 */
	size_t (*addresses)(struct weft_link *link, union weft_addr *list);
	/*
	 * For a link that resumes: tell whether a setting forbids the network that leads to @addr.
	 * It is then dialled only if the peer has no other address.
	 */
	bool (*avoids)(struct weft_link *link, const union weft_addr *addr);
	/* Visit the link's own statistics. The link's name is put before each of their names. */
	void (*statistics)(struct weft_link *link, weft_stats_visit *visit, void *arg);
};

/*
 * Where a link's calls upwards go: to the engine, or to a link that has opened it, as mrail opens
 * its rails. Each is the weft_channel_ call of its name, and all are required.
 */
struct weft_upper_ops {
	int (*accept)(struct weft_channel *channel);
	void (*feed)(struct weft_channel *channel, const void *bytes, size_t len);
	void (*deliver)(struct weft_channel *channel, uint32_t control, uint64_t word0,
			uint64_t word1, const void *payload, size_t len);
	size_t (*sink)(struct weft_channel *channel, struct iovec *iov);
	void (*sunk)(struct weft_channel *channel, size_t len);
	void (*ready)(struct weft_channel *channel);
	void (*down)(struct weft_channel *channel, int err);
	bool (*is_needed)(struct weft_channel *channel);
	void (*copied)(struct weft_channel *channel, struct weft_copy *copy, int err);
	const struct iovec *(*exposed)(struct weft_channel *channel, uint64_t id, size_t *count);
};

/**
 * weft_link_open() - Check a link's tables, allocate its state and open it.
 *
 * @shape is the start of that state; without a log, the link logs under its own name. The tables
 * are checked again after open, which may change them.
 * Return: 0, or an error, logged: -FI_EINVAL with the fault's name for a table that is not whole.
 */
WEFT_API int weft_link_open(const struct weft_link *shape, union weft_addr *name,
			    struct weft_link **opened);

/** weft_link_close() - Close a link whose channels are all disconnected, and free it. */
WEFT_API void weft_link_close(struct weft_link *link);

/**
 * weft_link_padding() - Return a frame of WEFT_PADDING_SIZE bytes that says nothing.
 *
 * A link may put it before a write for which may_pad is set, and then counts it as expendable.
 */
WEFT_API const uint8_t *weft_link_padding(void);

/**
 * weft_link_refusal() - Return WEFT_REFUSAL_SIZE bytes for a peer that there is no descriptor for.
 *
 * As the first bytes of a channel, they fail the peer's attempt with FI_EMFILE.
 */
WEFT_API const uint8_t *weft_link_refusal(void);

/**
 * weft_link_write_notice() - Make a notice: a @word for the link at the other end of a new channel.
 *
 * The engine of any other version of Weft takes it for a greeting, and so reports the mismatch.
 */
WEFT_API void weft_link_write_notice(uint8_t notice[WEFT_NOTICE_SIZE], uint64_t word);

/** weft_link_starts_notice() - Tell a notice from the engine's bytes, by a channel's @first. */
WEFT_API bool weft_link_starts_notice(uint8_t first);

/**
 * weft_link_read_notice() - Read a notice, or what came in its place and is not to be fed.
 *
 * Return: 0 with the @word of a notice; else the error for weft_channel_down(), with any @why. It
 * is -FI_EACCES for the start of the engine's handshake, and -EPROTO for bytes that are not Weft's.
 */
WEFT_API int weft_link_read_notice(const uint8_t notice[WEFT_NOTICE_SIZE], uint64_t *word,
				   const char **why);

/**
 * weft_channel_accept() - Hand over a channel that a peer opened.
 *
 * Until it has been fed, the engine writes nothing to it but a refusal.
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
 * made again for as long as that lasts. -ESHUTDOWN, before the peer has sent a byte, says that it
 * closes in good order.
 */
WEFT_API void weft_channel_down(struct weft_channel *channel, int err);

/** weft_channel_is_needed() - Tell whether anything waits for the peer. Ask at any time. */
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
	const char *lower;  /* For a layer's link. */
	bool is_everywhere; /* As in struct weft_link. */
	/*
	 * Optional, in place of a part that is one address of the link as it stands. The first
	 * lists the link's addresses that are in an endpoint's address, as the link's addresses
	 * does. The second puts in the link's own address, which is first in @list, and any others
	 * that fit.
	 */
	size_t (*unpack)(const union weft_addr *addr, union weft_addr *list);
	void (*pack)(union weft_addr *addr, const union weft_addr *list, size_t count);
};

/** weft_engine_describe() - Fill an offer with what the engine can do on any link. */
WEFT_API void weft_engine_describe(struct fi_info *info);

/** weft_engine_describe_connected() - The same for FI_EP_MSG, on a link that has cm. */
WEFT_API void weft_engine_describe_connected(struct fi_info *info);

/**
 * weft_engine_open() - Run @ep on the engine, over @routes.
 *
 * Each peer is reached by the first route that connects; one whose part of the peer's address is
 * all zeros, or holds no address, is passed over. Messages to the endpoint itself need no route.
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

/**
 * weft_engine_endpoint_upgradable() - The same, but FI_WEFT_UPGRADE may add faster links.
 *
 * They are added only if the provider's addresses are socket addresses.
 */
WEFT_API int weft_engine_endpoint_upgradable(struct weft_ep *ep);

#endif
