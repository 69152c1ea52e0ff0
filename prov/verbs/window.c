/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory windows, of type 2: bound and invalidated through a send queue. */
#include <stdlib.h>

#include "prov/verbs/msg.h"

#define RXE_WITH_INV 0x4 /* rxe passes on the kernel's flag, where IBV_WC_WITH_INV is meant. */

static struct weft_verbs_window *bound_window(struct weft_list *node)
{
	return weft_container_of(node, struct weft_verbs_window, bound);
}

static int allocate(struct weft_verbs_window *window)
{
	if (window->mw)
		return 0;
	window->mw = ibv_alloc_mw(window->hub->domain->pd, IBV_MW_TYPE_2);
	if (!window->mw)
		return weft_log_errno(&verbs_log, "ibv_alloc_mw");
	window->key = window->mw->rkey;
	return 0;
}

int verbs_window_open(struct verbs_hub *hub, struct weft_verbs_window **out, void *context)
{
	struct weft_verbs_window *window;
	int ret;

	if (!hub->device->has_windows)
		return weft_refuse(&verbs_log, FI_EOPNOTSUPP, "%s has no memory windows",
				   hub->device->name);
	window = calloc(1, sizeof(*window));
	if (!window)
		return -FI_ENOMEM;
	window->hub = hub;
	window->context = context;
	ret = allocate(window);
	if (ret) {
		free(window);
		return ret;
	}
	weft_list_init(&window->bound);
	weft_list_append(&hub->windows, &window->node);
	*out = window;
	return 0;
}

static void unbind(struct weft_verbs_window *window)
{
	if (window->region)
		window->region->windows--;
	window->region = NULL;
	window->conn = NULL;
	window->open = false;
	weft_list_remove(&window->bound);
}

static void kill_key(struct weft_verbs_window *window)
{
	if (window->mw && (errno = ibv_dealloc_mw(window->mw)))
		weft_log_errno(&verbs_log, "ibv_dealloc_mw");
	window->mw = NULL;
	unbind(window);
}

static void free_if_unused(struct weft_verbs_window *window)
{
	if (!window->closed || window->requests)
		return;
	weft_list_unlink(&window->node);
	free(window);
}

void verbs_window_close(struct weft_verbs_window *window)
{
	verbs_submit(window->hub); /* A request that is held may point to the device's window. */
	kill_key(window);
	window->closed = true;
	free_if_unused(window);
}

/* A queue pair cannot be destroyed while a window is bound through it. */
void verbs_windows_revoke(struct verbs_conn *conn)
{
	weft_list_for_each(node, &conn->windows)
		kill_key(bound_window(node));
}

static const char *bind_fault(const struct verbs_conn *conn, const struct verbs_extra *extra)
{
	const struct verbs_region *region = extra->region;

	if (extra->window->open)
		return "the window is bound already";
	if (!extra->access || extra->access & ~(FI_REMOTE_READ | FI_REMOTE_WRITE))
		return "its rights must be FI_REMOTE_READ, FI_REMOTE_WRITE or both";
	if (region->domain != conn->hub->domain)
		return "the region belongs to another domain";
	if (!extra->range.iov_len ||
	    !verbs_region_has(region, extra->range.iov_base, extra->range.iov_len))
		return "its range is empty, or not within the region";
	if (!region->bindable)
		return "the region's pages are read-only";
	if (extra->access & FI_REMOTE_WRITE && !region->writable)
		return "the region is not writable";
	return NULL;
}

static int prepare_bind(struct verbs_conn *conn, const struct verbs_extra *extra,
			struct ibv_send_wr *wr)
{
	struct weft_verbs_window *window = extra->window;
	const char *fault = bind_fault(conn, extra);
	int ret;

	if (fault)
		return weft_refuse(&verbs_log, FI_EINVAL, "a bind is refused: %s", fault);
	/* A window keeps its last region until its requests end, and has room for only one. */
	if (window->conn && (window->conn != conn || window->region != extra->region))
		return -FI_EAGAIN;
	ret = allocate(window);
	if (ret)
		return ret;
	window->mw->rkey = window->key; /* For type 2, keeping this up to date is left to us. */
	wr->bind_mw.mw = window->mw;
	wr->bind_mw.rkey = ibv_inc_rkey(window->key);
	wr->bind_mw.bind_info = (struct ibv_mw_bind_info){
		verbs_region_mr(extra->region), (uintptr_t)extra->range.iov_base,
		extra->range.iov_len,
		(extra->access & FI_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
			(extra->access & FI_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0)
	};
	return 0;
}

int verbs_window_prepare(struct verbs_conn *conn, const struct verbs_extra *extra,
			 struct ibv_send_wr *wr)
{
	struct weft_verbs_window *window = extra->window;

	if (window->hub != conn->hub)
		return weft_refuse(&verbs_log, FI_EDOMAIN, "the window belongs to another domain");
	wr->opcode = extra->opcode;
	if (extra->opcode == IBV_WR_BIND_MW)
		return prepare_bind(conn, extra, wr);
	if (!window->open || window->conn != conn)
		return weft_refuse(&verbs_log, FI_EINVAL,
				   "the window is not bound to this endpoint");
	wr->invalidate_rkey = window->key;
	return 0;
}

static void write_number(uint8_t *bytes, size_t len, uint64_t number)
{
	for (; len--; number >>= 8)
		bytes[len] = (uint8_t)number;
}

void verbs_window_queued(struct verbs_conn *conn, const struct verbs_extra *extra)
{
	struct weft_verbs_descriptor *descriptor = extra->descriptor;
	struct weft_verbs_window *window = extra->window;

	window->requests++;
	window->open = extra->opcode == IBV_WR_BIND_MW;
	if (!window->open)
		return;
	window->key = ibv_inc_rkey(window->key);
	if (!window->conn) {
		window->conn = conn;
		window->region = extra->region;
		window->region->windows++;
		weft_list_append(&conn->windows, &window->bound);
	}
	write_number(descriptor->base, sizeof(descriptor->base), (uintptr_t)extra->range.iov_base);
	write_number(descriptor->length, sizeof(descriptor->length), extra->range.iov_len);
	write_number(descriptor->token, sizeof(descriptor->token), window->key);
}

/*
 * On a connection that is ending, an invalidation may have failed: it is revoked with the rest.
 * rxe crashes the kernel if a peer invalidates a free window, so none is left there with a known
 * key.
 */
static void settle(struct weft_verbs_window *window)
{
	if (window->requests || window->open || !window->conn || window->conn->state != VERBS_OPEN)
		return;
	if (window->hub->device->is_rxe)
		kill_key(window);
	else
		unbind(window);
}

void verbs_window_done(struct weft_verbs_window *window)
{
	window->requests--;
	settle(window);
	free_if_unused(window);
}

void verbs_window_check(struct verbs_conn *conn, const struct ibv_wc *wc)
{
	if (!(wc->wc_flags & (IBV_WC_WITH_INV | RXE_WITH_INV)) || wc->wc_flags & IBV_WC_WITH_IMM)
		return;
	weft_list_for_each(node, &conn->windows) {
		struct weft_verbs_window *window = bound_window(node);
		struct weft_completion done = { { .op_context = window->context,
						  .flags = WEFT_VERBS_INVALIDATED | FI_COMPLETION,
						  .data = window->key },
						FI_ADDR_NOTAVAIL };

		if (window->key != wc->invalidated_rkey)
			continue;
		window->open = false;
		settle(window);
		weft_portal_complete(conn->portal, &done, NULL);
	}
}
