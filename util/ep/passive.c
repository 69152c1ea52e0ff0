/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Passive endpoints and their connection requests. An fi_info's handle may be either object, and
 * may be stale, so the handle is looked up among the fabric's before it is followed.
 */
#include <stdlib.h>

#include "util/ep/portal.h"
#include "util/queue/eq.h"

struct connreq {
	struct fid fid;
	struct weft_portal *passive;
	void *token; /* The provider's. */
	union weft_addr own, initiator;
	struct weft_list node;
};

static const struct fi_ops request_ops;

static bool is_live(struct weft_fabric *fabric, fid_t handle)
{
	bool live;

	weft_lock(&fabric->handles.lock);
	live = weft_member_list_has(&fabric->handles, handle);
	weft_unlock(&fabric->handles.lock);
	return live;
}

/* Under the passive endpoint's lock. */
static void request_free(struct connreq *request)
{
	weft_list_unlink(&request->node);
	request->passive->passive.requests--;
	weft_member_list_remove(&request->passive->ep->fabric->handles, &request->fid);
	free(request);
}

static struct fi_info *describe_request(struct connreq *request)
{
	struct fi_info *info =
		weft_core_info_copy(request->passive->passive.answer, WEFT_ABI_NEWEST);

	if (!info || weft_notation_locate(request->passive->ep->notation, info, &request->own,
					  &request->initiator)) {
		weft_info_free(info);
		return NULL;
	}
	info->handle = &request->fid;
	return info;
}

int weft_ep_announce_call(struct weft_ep *ep, void *token, const union weft_addr *own,
			  const union weft_addr *initiator, const void *data, size_t len)
{
	struct weft_portal *passive = ep->receivers;
	struct eq_event *room = NULL;
	struct fi_info *info = NULL;
	struct connreq *request;

	if (passive->muted || passive->passive.requests >= passive->passive.backlog)
		return weft_refuse(&ep->log, FI_ECONNREFUSED,
				   "a connection request is refused: %zu are waiting (FI_BACKLOG)",
				   passive->passive.requests);
	request = malloc(sizeof(*request));
	if (request) {
		*request = (struct connreq){
			.fid = { FI_CLASS_CONNREQ, NULL, (struct fi_ops *)&request_ops },
			.passive = passive,
			.token = token,
			.own = *own,
			.initiator = *initiator,
		};
		info = describe_request(request);
	}
	if (!info || !(room = weft_eq_reserve()) ||
	    weft_member_list_add(&ep->fabric->handles, &request->fid)) {
		weft_info_free(info);
		free(room);
		free(request);
		return weft_refuse(&ep->log, FI_ENOMEM, "no memory for a connection request");
	}
	weft_list_append(&passive->passive.waiting, &request->node);
	passive->passive.requests++;
	weft_eq_push_cm(passive->eq, room, FI_CONNREQ, &passive->handle.fid.fid, info, data, len);
	return 0;
}

static void reject(struct connreq *request, const void *data, size_t len)
{
	struct weft_ep *ep = request->passive->ep;

	weft_ep_lock(ep);
	ep->ops.cm->reject(ep->impl, request->token, data, weft_min(len, weft_ep_cm_data_size(ep)));
	request_free(request);
	weft_ep_unlock(ep);
}

static int request_close(struct fid *fid)
{
	reject(weft_container_of(fid, struct connreq, fid), NULL, 0);
	return 0;
}

static const struct fi_ops request_ops = { WEFT_FID_OPS(request_close), WEFT_NO_BIND,
					   WEFT_NO_CONTROL };

static int refuse_handle(const struct weft_log *log)
{
	return weft_refuse(log, FI_EINVAL,
			   "that handle is not a connection request that still waits");
}

int weft_passive_reject(struct fid_pep *fid, fid_t handle, const void *data, size_t len)
{
	struct weft_ep *ep = weft_portal_from(&fid->fid)->ep;

	if (len && !data)
		return weft_refuse_null(&ep->log, "fi_reject", "param");
	if (!is_live(ep->fabric, handle) || handle->ops != &request_ops)
		return refuse_handle(&ep->log);
	reject(weft_container_of(handle, struct connreq, fid), data, len);
	return 0;
}

static int take_request(struct weft_portal *portal, struct connreq *request)
{
	struct weft_ep *passive = request->passive->ep, *hub = portal->ep;
	void *connection;

	if (!weft_auth_same(weft_ep_auth_key(passive->info, NULL),
			    weft_ep_auth_key(portal->info, hub->domain)))
		return weft_refuse(
			&portal->object.log, FI_EKEYREJECTED,
			"an endpoint must have the auth_key of the passive one that got the request");
	portal->connection.state = WEFT_REQUESTED;
	portal->connection.name = request->own;
	portal->connection.peer = request->initiator;
	weft_ep_lock(passive);
	connection = passive->ops.cm->release(passive->impl, request->token);
	request_free(request);
	weft_ep_unlock(passive);
	weft_ep_lock(hub);
	if (connection)
		hub->ops.cm->adopt(hub->impl, portal, connection);
	weft_ep_unlock(hub);
	return 0;
}

int weft_passive_hand_over(struct weft_portal *portal, fid_t handle)
{
	struct weft_portal *passive;

	if (!is_live(portal->ep->fabric, handle))
		return refuse_handle(&portal->object.log);
	if (handle->ops == &request_ops)
		return take_request(portal, weft_container_of(handle, struct connreq, fid));
	passive = weft_portal_from(handle);
	passive->ep->ops.getname(passive->ep->impl, &portal->connection.name);
	return 0;
}

int weft_passive_listen(struct fid_pep *fid)
{
	struct weft_portal *portal = weft_portal_from(&fid->fid);
	struct weft_ep *ep = portal->ep;
	int ret;

	if (portal->role != WEFT_ROLE_PASSIVE)
		return weft_refuse(&ep->log, FI_EINVAL, "fi_listen needs a passive endpoint");
	ret = weft_portal_enable(portal);
	if (ret)
		return ret;
	weft_ep_lock(ep);
	ret = ep->ops.cm->listen(ep->impl);
	weft_ep_unlock(ep);
	return ret;
}

/* The portal is muted, so no request joins the list. */
void weft_passive_fini(struct weft_portal *portal)
{
	weft_list_for_each(node, &portal->passive.waiting)
		reject(weft_container_of(node, struct connreq, node), NULL, 0);
	weft_member_list_remove(&portal->ep->fabric->handles, &portal->handle.fid.fid);
	weft_info_free(portal->passive.answer);
}
