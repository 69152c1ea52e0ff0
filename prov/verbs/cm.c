/* SPDX-License-Identifier: BSD-2-Clause */
/* The operations of connection management, and the passive endpoint, where requests wait. */
#include <stdlib.h>

#include "prov/verbs/msg.h"

#define BACKLOG 1024 /* Events that the kernel keeps. It may allow fewer. */

struct passive {
	struct weft_ep *ep;
	struct rdma_event_channel *events;
	struct weft_watch watch;
	struct rdma_cm_id *id;
	union weft_sockaddr name;
	bool listens;
};

void verbs_import(const struct sockaddr *sa, union weft_addr *name)
{
	const struct weft_addr_format *format = weft_sockaddr_format_of((const void *)sa);

	weft_addr_import(format, name, sa, format->len);
}

static void reject_id(struct rdma_cm_id *id, const void *data, size_t len)
{
	rdma_reject(id, len ? data : NULL, (uint8_t)len);
	rdma_destroy_id(id);
}

static void reject_request(void *impl, void *request, const void *data, size_t len)
{
	reject_id(((struct verbs_request *)request)->id, data, len);
	free(request);
}

static void *release_request(void *impl, void *handle)
{
	struct verbs_request *request = handle;

	request->id->context = NULL;
	if (!request->gone)
		return request;
	reject_request(impl, request, NULL, 0);
	return NULL;
}

static void on_request(struct passive *passive, const struct rdma_cm_event *event)
{
	const struct rdma_conn_param *param = &event->param.conn;
	struct verbs_request *request = malloc(sizeof(*request));
	union weft_addr own, initiator;

	if (!request) {
		reject_id(event->id, NULL, 0);
		return;
	}
	*request = (struct verbs_request){ event->id, param->responder_resources,
					   param->initiator_depth, false };
	request->id->context = request;
	verbs_import(rdma_get_local_addr(request->id), &own);
	verbs_import(rdma_get_peer_addr(request->id), &initiator);
	if (weft_ep_announce_call(passive->ep, request, &own, &initiator, param->private_data,
				  param->private_data_len))
		reject_request(passive, request, NULL, 0);
}

static void events_ready(struct weft_watch *watch, uint32_t events)
{
	struct passive *passive = weft_container_of(watch, struct passive, watch);
	struct verbs_event event;

	while (verbs_next_event(passive->events, &event)) {
		if (event.cm.event == RDMA_CM_EVENT_CONNECT_REQUEST)
			on_request(passive, &event.cm);
		else if (event.cm.id == passive->id)
			weft_log_warn(&verbs_log, "a listener got %s",
				      rdma_event_str(event.cm.event));
		else if (event.cm.id->context)
			((struct verbs_request *)event.cm.id->context)->gone = true;
	}
}

static int start_listening(void *impl)
{
	struct passive *passive = impl;

	if (!passive->listens && rdma_listen(passive->id, BACKLOG))
		return weft_log_errno(&verbs_log, "rdma_listen");
	passive->listens = true;
	return weft_loop_watch(weft_ep_loop(passive->ep), &passive->watch, EPOLLIN);
}

static void getname(void *impl, union weft_addr *name)
{
	verbs_import(&((struct passive *)impl)->name.any, name);
}

static void progress(void *impl)
{
	weft_ep_run_loop(((struct passive *)impl)->ep);
}

static void close_passive(void *impl)
{
	struct passive *passive = impl;

	weft_loop_watch(weft_ep_loop(passive->ep), &passive->watch, 0);
	if (passive->id)
		rdma_destroy_id(passive->id);
	if (passive->events)
		verbs_events_close(passive->events);
	free(passive);
}

static void connect_to(void *impl, struct weft_portal *portal, const union weft_addr *from,
		       const union weft_addr *to, const void *data, size_t len)
{
	verbs_connect(verbs_conn_of(portal), from, to, data, len);
	if (verbs_conn_of(portal)->state == VERBS_FAILED)
		verbs_end(verbs_conn_of(portal));
}

static void accept_request(void *impl, struct weft_portal *portal, const void *data, size_t len)
{
	verbs_accept(verbs_conn_of(portal), data, len);
	if (verbs_conn_of(portal)->state == VERBS_FAILED)
		verbs_end(verbs_conn_of(portal));
}

static void shut_down(void *impl, struct weft_portal *portal)
{
	verbs_fail(verbs_conn_of(portal), FI_ECANCELED, "the endpoint was shut down");
	verbs_end(verbs_conn_of(portal));
}

static void getname_of_portal(void *impl, struct weft_portal *portal, union weft_addr *name)
{
	struct rdma_cm_id *id = verbs_conn_of(portal)->id;

	if (id && rdma_get_src_port(id))
		verbs_import(rdma_get_local_addr(id), name);
}

const struct weft_cm_ops verbs_cm_ops = {
	.size = sizeof(verbs_cm_ops),
	.listen = start_listening,
	.reject = reject_request,
	.release = release_request,
	.adopt = verbs_adopt,
	.connect = connect_to,
	.accept = accept_request,
	.shutdown = shut_down,
	.getname = getname_of_portal,
	.data_size = VERBS_CM_DATA,
};

static const struct weft_ep_ops ops = {
	.size = sizeof(ops),
	.getname = getname,
	.progress = progress,
	.close = close_passive,
	.cm = &verbs_cm_ops,
};

/* An endpoint that listens on every address is named by its device's address. */
static int bind_address(struct passive *passive)
{
	const struct verbs_device *device;
	union weft_sockaddr wish, *bound;
	char text[WEFT_ADDR_TEXT_MAX];
	int ret, only = 1;

	weft_ep_wish(passive->ep, &wish.addr);
	passive->name = wish;
	ret = verbs_device_find(weft_ep_info(passive->ep)->domain_attr->name, &passive->name,
				&device);
	weft_sockaddr_set_port(&passive->name, weft_sockaddr_port(&wish));
	bound = weft_sockaddr_is_wildcard(&wish) ? &wish : &passive->name;
	if (!ret && (rdma_set_option(passive->id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &only,
				     sizeof(only)) ||
		     rdma_bind_addr(passive->id, &bound->any)))
		ret = weft_log_negative(-errno);
	weft_sockaddr_set_port(&passive->name, ntohs(rdma_get_src_port(passive->id)));
	if (!ret)
		return 0;
	weft_sockaddr_format_of(&wish)->print(&wish.addr, text);
	return weft_refuse(&verbs_log, -ret, "cannot bind to %s: %s", text, weft_strerror(ret));
}

static int set_up(struct passive *passive)
{
	int ret;

	passive->events = verbs_events_open();
	if (!passive->events)
		return weft_log_errno(&verbs_log, "rdma_create_event_channel");
	passive->watch = (struct weft_watch){ .fd = passive->events->fd, .ready = events_ready };
	if (rdma_create_id(passive->events, &passive->id, NULL, RDMA_PS_TCP))
		return weft_log_errno(&verbs_log, "rdma_create_id");
	ret = verbs_unblock(passive->events->fd);
	return ret ? ret : bind_address(passive);
}

int verbs_passive_open(struct weft_ep *ep)
{
	struct passive *passive = calloc(1, sizeof(*passive));
	int ret;

	if (!passive)
		return -FI_ENOMEM;
	passive->ep = ep;
	ret = set_up(passive);
	if (ret)
		close_passive(passive);
	else
		weft_ep_attach(ep, &ops, passive);
	return ret;
}
