/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's names, and the life of a connection. */
#include "util/ep/portal.h"
#include "util/queue/eq.h"

static int give_name(struct weft_ep *ep, const union weft_addr *name, void *buf, size_t *len)
{
	size_t room = len ? *len : 0;

	if (!len || (room && !buf))
		return weft_refuse_null(&ep->log, "getting a name", "addr or addrlen");
	*len = weft_notation_write(ep->notation, name, buf, room);
	return room < *len ? -FI_ETOOSMALL : 0;
}

static union weft_addr name_of(struct weft_portal *portal)
{
	struct weft_ep *ep = weft_ep_first(portal->ep);
	union weft_addr name = { 0 };

	weft_ep_lock(ep);
	if (portal->role == WEFT_ROLE_CONNECTED) {
		ep->ops.cm->getname(ep->impl, portal, &portal->connection.name);
		name = portal->connection.name;
	} else {
		ep->ops.getname(ep->impl, &name);
	}
	weft_worker_unlock(&ep->worker);
	return name;
}

static int cm_getname(fid_t fid, void *buf, size_t *len)
{
	struct weft_portal *portal = weft_portal_from(fid);
	union weft_addr name;

	if (portal->role == WEFT_ROLE_SHARED_RX)
		return weft_refuse(&portal->ep->log, FI_EINVAL, "a shared context has no address");
	name = name_of(portal);
	return give_name(portal->ep, &name, buf, len);
}

static int cm_setname(fid_t fid, void *bytes, size_t len)
{
	struct weft_portal *portal = weft_portal_from(fid);
	bool connected = portal->role == WEFT_ROLE_CONNECTED;
	struct weft_ep *ep = weft_ep_first(portal->ep);
	union weft_addr name;
	int ret = weft_ep_read_name(ep, "fi_setname", bytes, len, &name);

	if (ret)
		return ret;
	if (connected ? portal->connection.state != WEFT_IDLE :
			ep->worker.enabled || portal->enabled) {
		union weft_addr current = name_of(portal);

		if (!memcmp(name.bytes, current.bytes, sizeof(name.bytes)))
			return 0;
		return weft_refuse(&ep->log, FI_EOPBADSTATE,
				   "fi_setname: the endpoint is in use under another address");
	}
	/* Peers may be able, or allowed, to reach no other address. */
	if (portal->role == WEFT_ROLE_SCALABLE)
		weft_shards_forgo(portal);
	else if (weft_portal_is_context(portal))
		weft_shards_forgo(
			weft_container_of(portal->object.parent, struct weft_portal, object));
	if (!connected)
		return weft_ep_rename(ep, &name);
	portal->connection.name = name;
	return 0;
}

/* Return the portal if it is a connected endpoint, or NULL, logged. */
static struct weft_portal *connected_of(struct fid_ep *fid, const char *call)
{
	struct weft_portal *portal = weft_handle_of(fid)->portal;

	if (portal->role == WEFT_ROLE_CONNECTED)
		return portal;
	weft_log_warn(&portal->object.log, "%s needs an endpoint of FI_EP_MSG", call);
	return NULL;
}

static int cm_getpeer(struct fid_ep *fid, void *buf, size_t *len)
{
	struct weft_portal *portal = connected_of(fid, "fi_getpeer");
	bool known;

	if (!portal)
		return -FI_ENOSYS;
	weft_ep_lock(portal->ep);
	known = portal->connection.state != WEFT_IDLE;
	weft_worker_unlock(&portal->ep->worker);
	if (!known)
		return weft_refuse(&portal->object.log, FI_ENOTCONN,
				   "fi_getpeer: it has no peer yet");
	return give_name(portal->ep, &portal->connection.peer, buf, len);
}

/* Connect to @peer, or with NULL accept. */
static int begin(struct weft_portal *portal, const union weft_addr *peer, const void *data,
		 size_t len)
{
	struct weft_ep *ep = portal->ep;
	int ret = len && !data ? weft_refuse_null(&ep->log, "connecting", "param") :
				 weft_portal_enable(portal);

	if (ret)
		return ret;
	len = weft_min(len, weft_ep_cm_data_size(ep));
	weft_ep_lock(ep);
	if (portal->connection.state != (peer ? WEFT_IDLE : WEFT_REQUESTED)) {
		ret = weft_refuse(&ep->log, FI_EOPBADSTATE, "%s",
				  peer ? "fi_connect: an endpoint has one connection in its life" :
					 "fi_accept: the endpoint has no connection request");
	} else if (peer) {
		portal->connection.state = WEFT_CONNECTING;
		portal->connection.peer = *peer;
		ep->ops.cm->connect(ep->impl, portal, &portal->connection.name, peer, data, len);
	} else {
		portal->connection.state = WEFT_CONNECTING;
		ep->ops.cm->accept(ep->impl, portal, data, len);
	}
	weft_portal_leave(portal);
	return ret;
}

/* With no address, the fi_info's dest_addr is the peer. */
static int cm_connect(struct fid_ep *fid, const void *bytes, const void *data, size_t len)
{
	struct weft_portal *portal = connected_of(fid, "fi_connect");
	union weft_addr peer;

	if (!portal)
		return -FI_ENOSYS;
	peer = portal->connection.peer;
	if ((bytes || !portal->info->dest_addr) &&
	    weft_ep_read_name(portal->ep, "fi_connect", bytes, WEFT_NAME_MAX, &peer))
		return -FI_EINVAL;
	return begin(portal, &peer, data, len);
}

static int cm_accept(struct fid_ep *fid, const void *data, size_t len)
{
	struct weft_portal *portal = connected_of(fid, "fi_accept");

	return portal ? begin(portal, NULL, data, len) : -FI_ENOSYS;
}

static int cm_shutdown(struct fid_ep *fid, uint64_t flags)
{
	struct weft_portal *portal = connected_of(fid, "fi_shutdown");
	struct weft_ep *ep;
	int ret = 0;

	if (!portal)
		return -FI_ENOSYS;
	ep = portal->ep;
	if (weft_check_flags(&ep->log, "fi_shutdown", flags, 0))
		return -FI_EBADFLAGS;
	weft_ep_lock(ep);
	if (portal->connection.state == WEFT_IDLE) {
		ret = weft_refuse(&ep->log, FI_ENOTCONN, "fi_shutdown: it has no connection");
	} else if (portal->connection.state == WEFT_ESTABLISHED) {
		/* The peer's end follows from this one, so a stuck peer need not delay the event.
		 */
		ep->ops.cm->shutdown(ep->impl, portal);
		weft_portal_ended(portal, NULL);
	} else if (portal->connection.state != WEFT_ENDED) {
		portal->connection.state = WEFT_ENDED;
		ep->ops.cm->shutdown(ep->impl, portal);
	}
	weft_portal_leave(portal);
	return ret;
}

void weft_portal_connected(struct weft_portal *portal, const void *data, size_t len)
{
	if (portal->connection.state != WEFT_CONNECTING)
		return;
	portal->connection.state = WEFT_ESTABLISHED;
	weft_eq_push_cm(portal->eq, portal->connection.start, FI_CONNECTED, &portal->handle.fid.fid,
			NULL, data, len);
	portal->connection.start = NULL;
}

void weft_portal_ended(struct weft_portal *portal, const struct weft_error *error)
{
	struct fid *fid = &portal->handle.fid.fid;

	if (portal->muted || portal->connection.state == WEFT_ENDED)
		return;
	portal->connection.state = WEFT_ENDED;
	if (error)
		weft_eq_push_error(portal->eq, portal->connection.end,
				   &(struct fi_eq_entry){ fid, fid->context, 0 }, error);
	else
		weft_eq_push_cm(portal->eq, portal->connection.end, FI_SHUTDOWN, fid, NULL, NULL,
				0);
	portal->connection.end = NULL;
}

const struct fi_ops_cm weft_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = cm_setname,
	.getname = cm_getname,
	.getpeer = cm_getpeer,
	.connect = cm_connect,
	.listen = weft_passive_listen,
	.accept = cm_accept,
	.reject = weft_passive_reject,
	.shutdown = cm_shutdown,
	.join = weft_group_join,
};
