/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * From socket addresses to queue pairs. The first send to a peer asks it through the RDMA CM, and
 * sends wait, copied, for the answer. Nothing tells of a queue pair that has gone, so a peer that
 * is sent to and not heard from is asked again, while the old answer still serves.
 */
#include <stdlib.h>

#include "prov/verbs/datagram.h"

#define WAITING_MAX 64 /* Sends, for one peer. */
#define FRESH_FOR (500 * WEFT_MSEC)
#define RESOLVE_MS 5000
#define BACKLOG 1024
#define NOBODY_LISTENS 1 /* A status of InfiniBand's service resolution. */

struct waiting {
	struct weft_list node;
	struct datagram_send send;
	size_t len;
	char bytes[];
};

struct datagram_peer {
	union weft_sockaddr name;
	struct datagram_path *path; /* NULL until the peer has answered. */
	uint64_t fresh_until;
	struct rdma_cm_id *lookup; /* While the peer is being asked for its path. */
	struct weft_list waiting, ready;
	size_t waiting_count;
};

static struct waiting *first_waiting(struct datagram_peer *peer)
{
	return weft_container_of(peer->waiting.next, struct waiting, node);
}

static void free_first_waiting(struct datagram_peer *peer)
{
	free(weft_container_of(weft_list_pop(&peer->waiting), struct waiting, node));
	peer->waiting_count--;
}

static void stop_lookup(struct datagram_peer *peer)
{
	if (peer->lookup)
		rdma_destroy_id(peer->lookup);
	peer->lookup = NULL;
}

/* The sends that wait are lost, as if on the way. */
static void lose_path(struct datagram_peer *peer)
{
	while (peer->waiting_count) {
		datagram_complete(&first_waiting(peer)->send, 0, NULL);
		free_first_waiting(peer);
	}
	weft_list_remove(&peer->ready);
	datagram_path_put(peer->path);
	peer->path = NULL;
}

static int find_peer(struct datagram *datagram, fi_addr_t index, struct datagram_peer **found)
{
	struct datagram_peer *peer;
	union weft_sockaddr name;
	int ret = weft_ep_peer(datagram->ep, index, &name.addr);

	if (ret)
		return ret;
	if (index >= datagram->peer_room) {
		size_t room = 2 * index + 1, size = sizeof(struct datagram_peer *);
		struct datagram_peer **peers = reallocarray(datagram->peers, room, size);

		if (!peers)
			return -FI_ENOMEM;
		memset(peers + datagram->peer_room, 0, (room - datagram->peer_room) * size);
		datagram->peers = peers;
		datagram->peer_room = room;
	}
	peer = datagram->peers[index];
	if (!peer) {
		peer = datagram->peers[index] = calloc(1, sizeof(*peer));
		if (!peer)
			return -FI_ENOMEM;
		weft_list_init(&peer->waiting);
		weft_list_init(&peer->ready);
	}
	if (memcmp(peer->name.addr.bytes, name.addr.bytes, weft_sockaddr_len(&name)) != 0) {
		stop_lookup(peer); /* The index is new, or means another peer now. */
		lose_path(peer);
		peer->name = name;
	}
	*found = peer;
	return 0;
}

static int refuse_address(struct datagram *datagram, const char *what,
			  const union weft_sockaddr *sa, int err)
{
	char text[WEFT_ADDR_TEXT_MAX];

	weft_sockaddr_format_of(sa)->print(&sa->addr, text);
	weft_log_warn(weft_ep_log(datagram->ep), "cannot %s %s: %s", what, text,
		      weft_strerror(err));
	return weft_log_negative(-err);
}

static int look_up(struct datagram *datagram, struct datagram_peer *peer)
{
	union weft_sockaddr from = datagram->name, to = peer->name;
	int ret;

	weft_sockaddr_set_port(&from, 0);
	if (to.any.sa_family == AF_INET6) /* An address has no scope. */
		to.in6.sin6_scope_id = from.in6.sin6_scope_id;
	if (!rdma_create_id(datagram->events, &peer->lookup, peer, RDMA_PS_UDP) &&
	    !rdma_resolve_addr(peer->lookup, &from.any, &to.any, RESOLVE_MS))
		return 0;
	ret = refuse_address(datagram, "look for", &to, errno);
	stop_lookup(peer);
	return ret;
}

static int hold(struct datagram_peer *peer, const struct datagram_send *send,
		const struct weft_op *op)
{
	struct waiting *waiting;

	if (peer->waiting_count == WAITING_MAX)
		return -FI_EAGAIN;
	waiting = malloc(sizeof(*waiting) + op->len);
	if (!waiting)
		return -FI_ENOMEM;
	*waiting = (struct waiting){ .send = *send, .len = op->len };
	weft_iov_gather(waiting->bytes, op->iov, op->iov_count, 0, op->len);
	weft_list_append(&peer->waiting, &waiting->node);
	peer->waiting_count++;
	return 0;
}

int datagram_send(void *impl, const struct weft_op *op)
{
	struct datagram_send send = { op->portal, op->context, op->flags };
	struct datagram *datagram = impl;
	struct datagram_peer *peer;
	int ret = find_peer(datagram, op->addr, &peer);

	if (ret)
		return ret;
	if (!peer->lookup && (!peer->path || weft_now() > peer->fresh_until))
		ret = look_up(datagram, peer);
	if (!peer->path)
		return ret ? ret : hold(peer, &send, op);
	if (peer->waiting_count)
		return -FI_EAGAIN;
	return datagram_post(datagram, &send, peer->path, &peer->name, op->iov, op->iov_count);
}

void datagram_flush(struct datagram *datagram)
{
	while (!weft_list_empty(&datagram->ready)) {
		struct datagram_peer *peer =
			weft_container_of(datagram->ready.next, struct datagram_peer, ready);
		struct waiting *waiting = first_waiting(peer);
		int ret = datagram_post(datagram, &waiting->send, peer->path, &peer->name,
					&(struct iovec){ waiting->bytes, waiting->len }, 1);

		if (ret == -FI_EAGAIN)
			return;
		if (ret)
			datagram_complete(&waiting->send, -ret, NULL);
		free_first_waiting(peer);
		if (!peer->waiting_count)
			weft_list_remove(&peer->ready);
	}
}

void datagram_heard(struct datagram *datagram, const union weft_sockaddr *from, uint32_t qp_num)
{
	fi_addr_t index = weft_av_find(weft_ep_av(datagram->ep), &from->addr);
	struct datagram_peer *peer = index < datagram->peer_room ? datagram->peers[index] : NULL;

	if (!peer || !peer->path)
		return;
	if (peer->path->qp_num == qp_num)
		peer->fresh_until = weft_now() + FRESH_FOR;
	else /* Another endpoint has the address now. */
		lose_path(peer);
}

/* Return 0 or errno. */
static int take_path(struct datagram *datagram, struct datagram_peer *peer,
		     struct rdma_ud_param *answer)
{
	struct datagram_path *path = malloc(sizeof(*path));
	struct ibv_ah *handle = path ? ibv_create_ah(datagram->domain->pd, &answer->ah_attr) : NULL;

	if (!handle) {
		int err = errno;

		free(path);
		return err;
	}
	*path = (struct datagram_path){ handle, answer->qp_num, answer->qkey, 1 };
	datagram_path_put(peer->path);
	peer->path = path;
	peer->fresh_until = weft_now() + FRESH_FOR;
	if (peer->waiting_count)
		weft_list_add_once(&datagram->ready, &peer->ready);
	return 0;
}

/* Take the next step of a lookup. Return 0 if it is answered, EINPROGRESS, or why it failed. */
static int advance(struct datagram *datagram, struct rdma_cm_event *event)
{
	struct rdma_conn_param self = { .qp_num = datagram->qp->qp_num };

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return rdma_resolve_route(event->id, RESOLVE_MS) ? errno : EINPROGRESS;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return rdma_connect(event->id, &self) ? errno : EINPROGRESS;
	case RDMA_CM_EVENT_ESTABLISHED:
		return take_path(datagram, event->id->context, &event->param.ud);
	case RDMA_CM_EVENT_UNREACHABLE:
		return event->status == NOBODY_LISTENS ? ECONNREFUSED : ETIMEDOUT;
	default:
		return EHOSTUNREACH;
	}
}

/* A peer answers only as it makes progress, so its silence proves nothing. */
static void end_lookup(struct datagram *datagram, struct datagram_peer *peer, int err)
{
	bool is_gone = err == ECONNREFUSED || err == EHOSTUNREACH;

	stop_lookup(peer);
	if (!err)
		return;
	refuse_address(datagram, "reach", &peer->name, err);
	if (is_gone || !peer->path)
		lose_path(peer);
	if (is_gone && datagram->reports)
		weft_ep_unreachable(datagram->ep, &peer->name.addr, err);
}

/* An id can be destroyed only once its event has been acknowledged. */
static void take_events(struct weft_watch *watch, uint32_t events)
{
	struct datagram *datagram = weft_container_of(watch, struct datagram, events_watch);
	struct rdma_cm_event *event;

	for (int i = 0; i < BACKLOG && !rdma_get_cm_event(datagram->events, &event); i++) {
		struct rdma_cm_id *id = event->id;
		struct datagram_peer *peer = id->context;
		bool is_asked = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
		int err = peer ? advance(datagram, event) : 0;

		if (is_asked &&
		    rdma_accept(id, &(struct rdma_conn_param){ .qp_num = datagram->qp->qp_num }))
			weft_log_errno(weft_ep_log(datagram->ep), "rdma_accept");
		rdma_ack_cm_event(event);
		if (is_asked)
			rdma_destroy_id(id);
		else if (peer && err != EINPROGRESS)
			end_lookup(datagram, peer, err);
	}
}

static void choose_name(struct datagram *datagram)
{
	const union weft_sockaddr *own = &datagram->domain->address;
	union weft_sockaddr wish;

	weft_ep_wish(datagram->ep, &wish.addr);
	datagram->name = !wish.any.sa_family || weft_sockaddr_is_wildcard(&wish) ? *own : wish;
	weft_sockaddr_set_port(&datagram->name, weft_sockaddr_port(&wish));
	if (own->any.sa_family == AF_INET6)
		datagram->name.in6.sin6_scope_id = own->in6.sin6_scope_id;
}

int datagram_bind(struct datagram *datagram)
{
	const struct weft_log *log = weft_ep_log(datagram->ep);

	choose_name(datagram);
	datagram->events = verbs_events_open();
	if (!datagram->events || verbs_unblock(datagram->events->fd))
		return weft_log_errno(log, "rdma_create_event_channel");
	if (rdma_create_id(datagram->events, &datagram->listener, NULL, RDMA_PS_UDP))
		return weft_log_errno(log, "rdma_create_id");
	if (rdma_bind_addr(datagram->listener, &datagram->name.any))
		return refuse_address(datagram, "bind to", &datagram->name, errno);
	if (!verbs_device_has(datagram->domain->device, datagram->listener))
		return refuse_address(datagram, "use this domain's device for", &datagram->name,
				      EADDRNOTAVAIL);
	weft_sockaddr_set_port(&datagram->name, ntohs(rdma_get_src_port(datagram->listener)));
	return 0;
}

int datagram_listen(struct datagram *datagram)
{
	if (rdma_listen(datagram->listener, BACKLOG))
		return refuse_address(datagram, "listen on", &datagram->name, errno);
	datagram->events_watch =
		(struct weft_watch){ .fd = datagram->events->fd, .ready = take_events };
	return weft_loop_watch(weft_ep_loop(datagram->ep), &datagram->events_watch, EPOLLIN);
}

void datagram_peers_close(struct datagram *datagram)
{
	for (size_t i = 0; i < datagram->peer_room; i++) {
		struct datagram_peer *peer = datagram->peers[i];

		if (!peer)
			continue;
		stop_lookup(peer);
		while (peer->waiting_count)
			free_first_waiting(peer);
		datagram_path_put(peer->path);
		free(peer);
	}
	free(datagram->peers);
	if (datagram->listener)
		rdma_destroy_id(datagram->listener);
	weft_loop_watch(weft_ep_loop(datagram->ep), &datagram->events_watch, 0);
	if (datagram->events)
		verbs_events_close(datagram->events);
}
