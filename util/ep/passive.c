/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Passive endpoints, and the connection requests that wait at them. An fi_info's handle may be
 * either, and may be stale, so it is looked up among the fabric's handles before it is followed.
 */
#include <stdlib.h>

#include "util/ep/portal.h"
#include "util/info/auth.h"
#include "util/info/info.h"
#include "util/queue/eq.h"

#define BACKLOG 65536

struct call {
	struct fid fid;
	struct weft_portal *passive;
	void *token; /* The provider's. */
	union weft_addr own, caller;
};

static const struct fi_ops call_ops;

static struct weft_portal *passive_of(struct fid_pep *fid)
{
	return weft_portal_of(&fid->fid);
}

static bool is_live(struct weft_fabric *fabric, fid_t handle)
{
	bool live;

	weft_lock(&fabric->handles.lock);
	live = weft_roster_has(&fabric->handles, handle);
	weft_unlock(&fabric->handles.lock);
	return live;
}

/* Under the passive endpoint's lock. */
static void call_free(struct call *call)
{
	call->passive->passive.calls--;
	weft_roster_remove(&call->passive->ep->fabric->handles, &call->fid);
	free(call);
}

static struct fi_info *describe_call(struct call *call)
{
	struct fi_info *info = weft_core_info_copy(call->passive->passive.answer, WEFT_ABI_NEWEST);

	if (!info ||
	    weft_notation_locate(call->passive->ep->notation, info, &call->own, &call->caller)) {
		weft_info_free(info);
		return NULL;
	}
	info->handle = &call->fid;
	return info;
}

int weft_ep_announce_call(struct weft_ep *ep, void *token, const union weft_addr *own,
			  const union weft_addr *caller, const void *data, size_t len)
{
	struct weft_portal *passive = ep->receivers;
	struct eq_event *room = NULL;
	struct fi_info *info = NULL;
	struct call *call;

	if (passive->muted || passive->passive.calls >= passive->passive.backlog)
		return weft_refuse(&ep->log, FI_ECONNREFUSED,
				   "a connection request is refused: %zu are waiting (FI_BACKLOG)",
				   passive->passive.calls);
	call = malloc(sizeof(*call));
	if (call) {
		*call = (struct call){ { FI_CLASS_CONNREQ, NULL, (struct fi_ops *)&call_ops },
				       passive,
				       token,
				       *own,
				       *caller };
		info = describe_call(call);
	}
	if (!info || !(room = weft_eq_room()) ||
	    weft_roster_add(&ep->fabric->handles, &call->fid)) {
		weft_info_free(info);
		free(room);
		free(call);
		return weft_refuse(&ep->log, FI_ENOMEM, "no memory for a connection request");
	}
	passive->passive.calls++;
	weft_eq_push_cm(passive->eq, room, FI_CONNREQ, &passive->handle.fid.fid, info, data, len);
	return 0;
}

static void reject(struct call *call, const void *data, size_t len)
{
	struct weft_ep *ep = call->passive->ep;

	weft_lock(ep->lock);
	ep->ops.cm->reject(ep->impl, call->token, data, weft_min(len, weft_ep_cm_data_size(ep)));
	call_free(call);
	weft_ep_unlock(ep);
}

static int call_close(struct fid *fid)
{
	reject(weft_container_of(fid, struct call, fid), NULL, 0);
	return 0;
}

static const struct fi_ops call_ops = { WEFT_FID_OPS(call_close), WEFT_NO_BIND, WEFT_NO_CONTROL };

static int refuse_handle(const struct weft_log *log)
{
	return weft_refuse(log, FI_EINVAL,
			   "that handle is not a connection request that still waits");
}

int weft_passive_reject(struct fid_pep *fid, fid_t handle, const void *data, size_t len)
{
	struct weft_ep *ep = passive_of(fid)->ep;

	if (len && !data)
		return weft_refuse_null(&ep->log, "fi_reject", "param");
	if (!is_live(ep->fabric, handle) || handle->ops != &call_ops)
		return refuse_handle(&ep->log);
	reject(weft_container_of(handle, struct call, fid), data, len);
	return 0;
}

static int take_call(struct weft_portal *portal, struct call *call)
{
	struct weft_ep *passive = call->passive->ep, *hub = portal->ep;
	void *connection;

	if (!weft_auth_same(weft_auth_key(passive->info, NULL),
			    weft_auth_key(portal->info, hub->domain)))
		return weft_refuse(
			&portal->object.log, FI_EKEYREJECTED,
			"an endpoint must have the auth_key of the passive one that was called");
	portal->connection.state = WEFT_CALLED;
	portal->connection.name = call->own;
	portal->connection.peer = call->caller;
	weft_lock(passive->lock);
	connection = passive->ops.cm->release(passive->impl, call->token);
	call_free(call);
	weft_ep_unlock(passive);
	weft_lock(hub->lock);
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
	passive = weft_portal_of(handle);
	if (!passive)
		return take_call(portal, weft_container_of(handle, struct call, fid));
	passive->ep->ops.getname(passive->ep->impl, &portal->connection.name);
	return 0;
}

int weft_passive_listen(struct fid_pep *fid)
{
	struct weft_portal *portal = passive_of(fid);
	struct weft_ep *ep = portal->ep;
	int ret;

	if (portal->role != WEFT_ROLE_PASSIVE)
		return weft_refuse(&ep->log, FI_EINVAL, "fi_listen needs a passive endpoint");
	ret = weft_portal_enable(portal);
	if (ret)
		return ret;
	weft_lock(ep->lock);
	ret = ep->ops.cm->listen(ep->impl);
	weft_ep_unlock(ep);
	return ret;
}

static struct call *any_call_at(struct weft_portal *portal)
{
	struct weft_roster *handles = &portal->ep->fabric->handles;
	struct call *found = NULL;

	weft_lock(&handles->lock);
	for (size_t i = 0; i < handles->count && !found; i++) {
		struct fid *handle = handles->members[i];

		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed call has left the roster. */
		if (handle->ops == &call_ops &&
		    weft_container_of(handle, struct call, fid)->passive == portal)
			found = weft_container_of(handle, struct call, fid);
	}
	weft_unlock(&handles->lock);
	return found;
}

void weft_passive_fini(struct weft_portal *portal)
{
	for (struct call *call; (call = any_call_at(portal));)
		reject(call, NULL, 0);
	weft_roster_remove(&portal->ep->fabric->handles, &portal->handle.fid.fid);
	weft_info_free(portal->passive.answer);
}

/* A request's fi_info must open a domain and an endpoint, just as the passive endpoint's would. */
static struct fi_info *make_answer(const struct weft_ep *ep, const struct fi_info *wish)
{
	struct fi_info *answer = weft_core_info_copy(ep->info, WEFT_ABI_NEWEST);

	if (!answer)
		return NULL;
	if (wish->domain_attr)
		answer->domain_attr->mr_mode = wish->domain_attr->mr_mode;
	answer->fabric_attr->prov_name = strdup(ep->fabric->provider->name);
	if (answer->fabric_attr->prov_name)
		return answer;
	weft_info_free(answer);
	return NULL;
}

static int open_ep(struct weft_portal *portal, struct weft_fabric *fabric,
		   const struct fi_info *wish)
{
	struct weft_ep shape = { .kind = WEFT_EP_PASSIVE, .fabric = fabric, .receivers = portal };
	int ret = weft_fabric_confirm(fabric, NULL, wish, &shape.info, &shape.offered);

	if (ret)
		return ret;
	if (shape.info->ep_attr->type != FI_EP_MSG) {
		weft_info_free(shape.info);
		return weft_refuse(&fabric->object.log, FI_EINVAL,
				   "a passive endpoint needs an fi_info of FI_EP_MSG");
	}
	shape.notation = (struct weft_notation){ fabric->provider->addr_format(shape.info),
						 wish->addr_format == FI_ADDR_STR };
	return weft_ep_open(&shape, &portal->ep);
}

int weft_passive_open(struct fid_fabric *fabric_fid, struct fi_info *info, struct fid_pep **fid,
		      void *context)
{
	struct weft_fabric *fabric = weft_fabric_of(fabric_fid);
	struct weft_portal *portal;
	int ret;

	if (!info || !fid)
		return weft_refuse_null(&fabric->object.log, "fi_passive_ep", "info or pep");
	portal = calloc(1, sizeof(*portal));
	ret = portal ? open_ep(portal, fabric, info) : -FI_ENOMEM;
	if (ret) {
		free(portal);
		return ret;
	}
	weft_portal_init(portal, WEFT_ROLE_PASSIVE, portal->ep, &fabric->object);
	weft_portal_publish(portal, context);
	portal->passive.backlog = BACKLOG;
	portal->passive.answer = make_answer(portal->ep, info);
	if (!portal->passive.answer || weft_roster_add(&fabric->handles, &portal->handle.fid.fid)) {
		fi_close(&portal->handle.fid.fid);
		return -FI_ENOMEM;
	}
	*fid = (struct fid_pep *)&portal->handle.fid; /* A fid_pep is the start of a fid_ep. */
	return 0;
}
