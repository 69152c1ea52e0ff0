/* SPDX-License-Identifier: BSD-2-Clause */
/* The application's part of an endpoint, in all its roles, and the files that serve its calls. */
#ifndef WEFT_UTIL_PORTAL_H
#define WEFT_UTIL_PORTAL_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include "util/ep/ep.h"
#include "util/queue/progress_set.h"

#define WEFT_TX_DEFAULTS (FI_COMPLETION | FI_INJECT | WEFT_COMPLETION_LEVELS)
/* As defaults, these hold for every form of call: also for injects, and for calls with flags. */
#define WEFT_TX_STICKY (FI_TRIGGER | FI_FENCE)
#define WEFT_RX_DEFAULTS (FI_COMPLETION | FI_MULTI_RECV)

#define WEFT_OP_WORK (UINT64_C(1) << 61) /* Deferred work, whose context is the util layer's. */

#define WEFT_KINDS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define WEFT_OUTBOUND (FI_SEND | FI_WRITE | FI_READ)
#define WEFT_INBOUND (FI_RECV | FI_REMOTE_WRITE | FI_REMOTE_READ)
#define WEFT_DIRECTIONS (WEFT_OUTBOUND | WEFT_INBOUND)
/* The flags of an operation that its completion shows. */
#define WEFT_SHOWN_FLAGS (WEFT_KINDS | WEFT_DIRECTIONS | FI_REMOTE_CQ_DATA | FI_MULTI_RECV)

#define WEFT_PORTAL_COUNTERS 6

enum weft_role {
	WEFT_ROLE_ENDPOINT,
	WEFT_ROLE_CONNECTED,
	WEFT_ROLE_PASSIVE,
	WEFT_ROLE_SCALABLE,
	WEFT_ROLE_TX_CONTEXT,
	WEFT_ROLE_RX_CONTEXT,
	WEFT_ROLE_SHARED_RX,
};

enum weft_connection_state {
	WEFT_IDLE,
	WEFT_REQUESTED, /* Opened from a connection request, and not accepted yet. */
	WEFT_CONNECTING,
	WEFT_ESTABLISHED,
	WEFT_ENDED,
};

/* What a fid_ep points to: a portal's own, or an alias. */
struct weft_handle {
	struct fid_ep fid;
	struct weft_portal *portal;
	uint64_t tx_flags, rx_flags; /* The defaults. */
};

/* The sending or the receiving half of a portal. */
struct weft_side {
	struct weft_cq *cq;
	/* A post reads these two before it takes the lock, and a late binding changes them. */
	_Atomic uint64_t implied; /* What the bindings add to each operation's flags. */
	_Atomic uint64_t caps;	  /* The kinds and directions that may be posted now. */
	bool selective;
	bool present; /* The portal's role has this half. */
};

struct weft_short_access;

struct weft_portal {
	struct weft_handle handle;
	void *impl;  /* The endpoint's, once enabled. */
	void *state; /* The provider's, for this portal. */
	struct weft_side tx, rx;
	struct weft_cq *fast_rx_cq; /* rx.cq if a receive ends in just an entry; else weft_no_cq. */
	struct weft_ep *ep;
	bool muted; /* The portal is closing, or is a context that is not open. */
	bool enabled;
	bool has_thread;    /* It has added its endpoint to the progress thread. */
	uint8_t fast_calls; /* The provider's: which of those that it answers are fast now. */
	struct weft_cntr *counters[WEFT_PORTAL_COUNTERS]; /* Indexed by the bit of the direction. */

	/* Room for a provider that answers some calls on the portal's own handle itself. */
	struct fi_ops_msg msg_ops;
	struct fi_ops_tagged tagged_ops;
	/* Optional: under the lock, start an access of up to short_max bytes, or change nothing. */
	bool (*try_short)(void *impl, const struct weft_short_access *access);
	size_t short_max;

	enum weft_role role;
	struct weft_object object;
	struct fi_info *info; /* Set on a hub; else NULL, and the endpoint's info holds. */
	struct weft_eq *eq;
	struct weft_portal *shared_rx;
	size_t min_multi_recv;
	union {
		struct {
			struct weft_portal *tx, *rx;
			size_t tx_count, rx_count;
			struct fi_info *wish; /* For opening shards, until that is settled. */
		} contexts;
		struct {
			enum weft_connection_state state;
			union weft_addr name, peer;
			struct eq_event *start, *end; /* Reserved for its two events. */
		} connection;
		struct {
			struct fi_info *answer;	  /* What each request's fi_info starts from. */
			struct weft_list waiting; /* The requests. */
			size_t requests, backlog;
		} passive;
	};
};

static inline struct weft_handle *weft_handle_of(struct fid_ep *fid)
{
	return weft_container_of(fid, struct weft_handle, fid);
}

static inline const struct fi_info *weft_portal_info(const struct weft_portal *portal)
{
	return portal->info ? portal->info : portal->ep->info;
}

/* The counter for the one direction in @flags, or NULL. */
static inline struct weft_cntr *weft_portal_counter(const struct weft_portal *portal,
						    uint64_t flags)
{
	return flags & WEFT_DIRECTIONS ?
		       portal->counters[__builtin_ctzll((flags & WEFT_DIRECTIONS) / FI_READ)] :
		       NULL;
}

/* The portal of a fid that is known to be an endpoint's. */
static inline struct weft_portal *weft_portal_from(struct fid *fid)
{
	return weft_container_of(fid, struct weft_handle, fid.fid)->portal;
}

/* How far apart the receivers of @ep lie. */
static inline size_t weft_ep_stride(const struct weft_ep *ep)
{
	return ep->shards ? ep->shards->count : 1;
}

static inline struct weft_portal *weft_ep_receiver(const struct weft_ep *ep, size_t index)
{
	return &ep->receivers[index * weft_ep_stride(ep)];
}

static inline bool weft_portal_is_context(const struct weft_portal *portal)
{
	return portal->role == WEFT_ROLE_TX_CONTEXT || portal->role == WEFT_ROLE_RX_CONTEXT;
}

/* portal.c: set up a portal on @ep, with no bindings. Its fid is valid once it is published. */
void weft_portal_init(struct weft_portal *portal, enum weft_role role, struct weft_ep *ep,
		      struct weft_object *parent);
void weft_portal_publish(struct weft_portal *portal, void *context);
void weft_side_bind(struct weft_side *side, struct weft_cq *cq, bool selective);

/* Enabling has the portal's queues and counters drive its endpoint, and detaching ends that. */
int weft_portal_enable(struct weft_portal *portal);
void weft_portal_detach(struct weft_portal *portal);

/* Tell whether @set is one of those that drive the endpoint once the portal is enabled. */
bool weft_portal_is_driven_by(const struct weft_portal *portal,
			      const struct weft_progress_set *set);

/* Have an enabled portal's calls follow its bindings and default flags, under the endpoint's lock.
 */
void weft_portal_configure(struct weft_portal *portal);

/* handle.c: add the tables of an endpoint's control calls to those of its transfers. */
struct fid_ep weft_handle_ops(const struct fid_ep *transfer_ops);

/* The portal behind @fid, or NULL if @fid is NULL or another kind of object. */
struct weft_portal *weft_portal_of(struct fid *fid);

/*
 * complete.c: weft_portal_complete() for a success. With FI_SOURCE_ERR, an entry with no source
 * becomes FI_EADDRNOTAVAIL with @sender as its data.
 */
void weft_portal_complete_from(struct weft_portal *portal, const struct weft_completion *completion,
			       const union weft_addr *sender);

/* bind.c */
int weft_portal_bind(struct fid *fid, struct fid *bound, uint64_t flags);
void weft_portal_unbind(struct weft_portal *portal);

/* endpoint.c: opening each kind. */
int weft_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		       void *context);
int weft_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		       void *context);
int weft_passive_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **fid,
		      void *context);

/* Open an unpublished portal on the domain's hub. This owns @info, even if it fails. */
int weft_hub_portal_open(struct weft_domain *domain, enum weft_role role, struct fi_info *info,
			 struct weft_offered offered, struct weft_portal **portal);

/* context.c: the contexts of scalable endpoints, and shared ones. */
int weft_tx_context_open(struct fid_ep *scalable, int index, struct fi_tx_attr *attr,
			 struct fid_ep **fid, void *context);
int weft_rx_context_open(struct fid_ep *scalable, int index, struct fi_rx_attr *attr,
			 struct fid_ep **fid, void *context);
int weft_shared_tx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **fid,
			void *context);
int weft_shared_rx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **fid,
			void *context);
/* The shared transmit context in @fid, or NULL if @fid is NULL or another kind of object. */
struct weft_object *weft_shared_tx_of(struct fid *fid);

/* shard.c. A direction whose context is shared has a count of 0, and then there is one shard. */
static inline size_t weft_shards_wanted(size_t tx_count, size_t rx_count)
{
	return tx_count && rx_count ? weft_min(weft_max(tx_count, rx_count), WEFT_SHARDS_MAX) : 1;
}

/* Split a scalable endpoint if it can be, unless that is settled. */
void weft_shards_settle(struct weft_portal *scalable);
/* Make one that is not enabled whole, for good. */
void weft_shards_forgo(struct weft_portal *scalable);
/* Enable any other shards. Return 0 or an error. */
int weft_shards_enable(struct weft_ep *first);
/* Close all the shards, @first too. */
void weft_shards_close(struct weft_ep *first);

/* passive.c: passive endpoints, and their connection requests. */
int weft_passive_listen(struct fid_pep *fid);
int weft_passive_reject(struct fid_pep *fid, fid_t handle, const void *data, size_t len);
/* Forget a passive endpoint that is closing, and its requests. */
void weft_passive_fini(struct weft_portal *portal);
/* Give a new connected endpoint the request, or the address, that @handle stands for. */
int weft_passive_hand_over(struct weft_portal *portal, fid_t handle);

/* multicast.c */
int weft_group_join(struct fid_ep *fid, const void *bytes, uint64_t flags, struct fid_mc **out,
		    void *context);

/* cm.c and options.c */
extern const struct fi_ops_cm weft_cm_ops;
int weft_getopt(fid_t fid, int level, int name, void *value, size_t *len);
int weft_setopt(fid_t fid, int level, int name, const void *value, size_t len);

#endif
