/* SPDX-License-Identifier: BSD-2-Clause */
/* The tables of fi_open_ops(): <weft/verbs.h> and <weft/stats.h>. */
#include <weft/stats.h>

#include "prov/verbs/msg.h"

#define WINDOW_FLAGS (FI_COMPLETION | FI_FENCE | FI_MORE)

/* Take the lock of a connected endpoint of ours, or return NULL, logged. */
static struct verbs_conn *enter(struct fid_ep *ep)
{
	void *impl;
	struct weft_portal *portal = weft_portal_enter(ep, VERBS_NAME, &impl);

	if (portal && ep->fid.fclass == FI_CLASS_EP &&
	    weft_portal_attributes(portal)->ep_attr->type == FI_EP_MSG)
		return verbs_conn_of(portal);
	if (portal)
		weft_portal_leave(portal);
	weft_log_warn(&verbs_log, "that call needs a connected endpoint of " VERBS_NAME);
	return NULL;
}

static int leave(struct verbs_conn *conn, int ret)
{
	weft_portal_leave(conn->portal);
	return ret;
}

static int refuse_null(const char *what)
{
	return weft_refuse(&verbs_log, FI_EINVAL, "%s is NULL", what);
}

static int query(struct fid_ep *ep, struct weft_verbs_limits *limits)
{
	struct verbs_conn *conn = enter(ep);
	const struct verbs_device *device;

	if (!conn)
		return -FI_EINVAL;
	if (!limits || limits->size < sizeof(*limits))
		return leave(conn,
			     weft_refuse(&verbs_log, FI_EINVAL, "the limits lack their size"));
	device = conn->hub->device;
	*limits = (struct weft_verbs_limits){ sizeof(*limits),	   device->inline_size,
					      conn->inbound_reads, conn->outbound_reads,
					      device->has_windows, !device->is_siw };
	return leave(conn, 0);
}

static int set_read_limits(struct fid_ep *ep, size_t inbound, size_t outbound)
{
	struct verbs_conn *conn = enter(ep);

	if (!conn)
		return -FI_EINVAL;
	if (conn->state > VERBS_REQUESTED)
		return leave(conn, weft_refuse(&verbs_log, FI_EOPBADSTATE,
					       "read limits are set before connecting"));
	conn->inbound_reads = (uint8_t)weft_min(inbound, conn->hub->device->inbound_reads);
	conn->outbound_reads = (uint8_t)weft_min(outbound, conn->hub->device->outbound_reads);
	return leave(conn, 0);
}

static int wake_only_if_solicited(struct fid_ep *ep)
{
	struct verbs_conn *conn = enter(ep);

	if (!conn)
		return -FI_EINVAL;
	if (conn->hub->device->is_siw)
		return leave(conn, weft_refuse(&verbs_log, FI_EOPNOTSUPP,
					       "siw does not wake for solicited messages"));
	if (conn->qp || conn->state > VERBS_REQUESTED)
		return leave(conn,
			     weft_refuse(&verbs_log, FI_EOPBADSTATE,
					 "how an endpoint wakes is set before it is enabled"));
	conn->solicited_only = true;
	return leave(conn, 0);
}

static int set_batching(struct fid_ep *ep, bool batching)
{
	struct verbs_conn *conn = enter(ep);

	if (!conn)
		return -FI_EINVAL;
	conn->batching = batching;
	if (!batching)
		verbs_submit(conn->hub);
	return leave(conn, 0);
}

static int start_batch(struct fid_ep *ep)
{
	return set_batching(ep, true);
}

static int submit_batch(struct fid_ep *ep)
{
	return set_batching(ep, false);
}

/* Unlike fi_shutdown(), this also takes back the receives of an endpoint yet to connect. */
static int flush(struct fid_ep *ep)
{
	struct verbs_conn *conn = enter(ep);

	if (!conn)
		return -FI_EINVAL;
	if (!conn->qp && conn->state != VERBS_ENDED)
		return leave(conn, weft_refuse(&verbs_log, FI_EOPBADSTATE,
					       "the endpoint is not enabled"));
	verbs_fail(conn, FI_ECANCELED, "the endpoint was flushed");
	verbs_end(conn);
	return leave(conn, 0);
}

static int open_window(struct fid_ep *ep, struct weft_verbs_window **window, void *context)
{
	struct verbs_conn *conn = enter(ep);

	if (!conn)
		return -FI_EINVAL;
	return leave(conn, window ? verbs_window_open(conn->hub, window, context) :
				    refuse_null("the window's place"));
}

static int close_window(struct fid_ep *ep, struct weft_verbs_window *window)
{
	struct verbs_conn *conn = enter(ep);

	if (!conn)
		return -FI_EINVAL;
	if (!window || window->hub != conn->hub)
		return leave(conn, weft_refuse(&verbs_log, FI_EINVAL,
					       "that is no window of the endpoint's domain"));
	verbs_window_close(window);
	return leave(conn, 0);
}

static ssize_t post(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags,
		    const struct verbs_extra *extra)
{
	struct verbs_conn *conn = enter(ep);

	if (!conn)
		return -FI_EINVAL;
	leave(conn, 0);
	return weft_portal_send(ep, msg, flags, extra);
}

static ssize_t send_with(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags,
			 unsigned int extras, uint64_t key)
{
	struct verbs_extra extra = {
		.opcode = extras & WEFT_VERBS_INVALIDATE ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND,
		.solicit = extras & WEFT_VERBS_SOLICIT,
		.key = key,
	};

	if (extras & ~(WEFT_VERBS_SOLICIT | WEFT_VERBS_INVALIDATE))
		return weft_refuse(&verbs_log, FI_EBADFLAGS, "a send has no extra 0x%x", extras);
	return post(ep, msg, flags, &extra);
}

static ssize_t post_on_window(struct fid_ep *ep, const struct verbs_extra *extra, uint64_t flags,
			      void *context)
{
	if (!extra->window)
		return refuse_null("the window");
	if (flags & ~WINDOW_FLAGS)
		return weft_refuse(
			&verbs_log, FI_EBADFLAGS,
			"a request on a window takes FI_COMPLETION, FI_FENCE and FI_MORE");
	return post(ep, &(struct fi_msg){ .context = context }, flags, extra);
}

static ssize_t bind_window(struct fid_ep *ep, struct weft_verbs_window *window, struct fid_mr *mr,
			   const void *buf, size_t len, uint64_t access, uint64_t flags,
			   void *context, struct weft_verbs_descriptor *descriptor)
{
	struct verbs_extra extra = { .opcode = IBV_WR_BIND_MW,
				     .window = window,
				     .region = mr ? fi_mr_desc(mr) : NULL,
				     .range = { (void *)buf, len },
				     .access = access,
				     .descriptor = descriptor };

	if (!extra.region || !descriptor)
		return refuse_null("the region or the descriptor");
	return post_on_window(ep, &extra, flags, context);
}

static ssize_t invalidate(struct fid_ep *ep, struct weft_verbs_window *window, uint64_t flags,
			  void *context)
{
	return post_on_window(ep, &(struct verbs_extra){ IBV_WR_LOCAL_INV, .window = window },
			      flags, context);
}

static void read_stats(struct fid_ep *ep, weft_stats_visit *visit, void *arg)
{
	void *impl = NULL;
	struct weft_portal *portal = weft_portal_enter(ep, VERBS_NAME, &impl);
	const struct verbs_hub *hub = impl;

	if (!portal)
		return;
	visit("verbs.posts", hub->stats.posts, arg);
	visit("verbs.requests", hub->stats.requests, arg);
	visit("verbs.signalled", hub->stats.signalled, arg);
	visit("verbs.inlined", hub->stats.inlined, arg);
	visit("verbs.registrations", hub->domain->registrations, arg);
	visit("verbs.received.messages", hub->stats.received, arg);
	visit("verbs.received.shared", hub->stats.shared, arg);
	weft_portal_leave(portal);
}

const void *verbs_extension(void *impl, const char *name)
{
	static const struct weft_stats_ops stats = { sizeof(stats), read_stats };
	static const struct weft_verbs_ops verbs = {
		.size = sizeof(verbs),
		.query = query,
		.set_read_limits = set_read_limits,
		.wake_only_if_solicited = wake_only_if_solicited,
		.sendmsg = send_with,
		.start_batch = start_batch,
		.submit_batch = submit_batch,
		.flush = flush,
		.open_window = open_window,
		.close_window = close_window,
		.bind = bind_window,
		.invalidate = invalidate,
	};

	if (!strcmp(name, WEFT_STATS_OPS))
		return &stats;
	return strcmp(name, WEFT_VERBS_OPS) ? NULL : &verbs;
}
