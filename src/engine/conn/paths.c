/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The ways to a peer. Its address names the likeliest, and each new channel brings a list of the
 * rest. They are in the order of this endpoint's links, and within a link in the peer's order.
 */
#include "src/engine/conn/resume.h"
#include "util/info/net.h"

#define LISTED_MAX ((size_t)WEFT_ROUTES_MAX * WEFT_ADDRESSES_MAX)
_Static_assert(LISTED_MAX * sizeof(struct listed_path) <= FRAME_WHOLE_MAX, "a list comes whole");

static union weft_sockaddr as_socket(const uint8_t address[WEFT_ADDRESS_SIZE])
{
	union weft_sockaddr sa = { 0 };

	memcpy(&sa, address, WEFT_ADDRESS_SIZE);
	return sa;
}

static bool same_host(const uint8_t *a, const uint8_t *b)
{
	union weft_sockaddr first = as_socket(a), second = as_socket(b);

	return is_socket(&first) && weft_sockaddr_same_host(&first, &second);
}

static struct path *find_or_add(struct resume *resume, struct route *route, const uint8_t *address)
{
	struct weft_list *next = resume->paths.next;
	struct path *path;

	for (; next != &resume->paths && path_of(next)->route <= route; next = next->next)
		if (path_of(next)->route == route &&
		    !memcmp(path_of(next)->address, address, WEFT_ADDRESS_SIZE))
			return path_of(next);
	path = calloc(1, sizeof(*path));
	if (!path)
		return NULL;
	path->route = route;
	memcpy(path->address, address, WEFT_ADDRESS_SIZE);
	weft_list_append(next, &path->node);
	return path;
}

struct path *path_named(struct resume *resume, struct route *route, const union weft_addr *address)
{
	struct path *path = find_or_add(resume, route, address->bytes);

	if (path)
		path->is_named = true;
	return path;
}

static bool is_avoided(const struct route *route, const uint8_t address[WEFT_ADDRESS_SIZE])
{
	union weft_sockaddr sa = as_socket(address);

	return route->link->ops->avoids && route->link->ops->avoids(route->link, &sa.addr);
}

size_t paths_unpack(const struct route *route, const union weft_addr *addr,
		    union weft_addr list[WEFT_ADDRESSES_MAX])
{
	size_t count = route_unpack(&route->place, addr, list), kept = 0;

	for (size_t i = 0; count > 1 && i < count; i++)
		if (!is_avoided(route, list[i].bytes))
			list[kept++] = list[i];
	return kept ? kept : count;
}

static bool add_named(struct resume *resume, struct route *route)
{
	union weft_addr list[WEFT_ADDRESSES_MAX];
	size_t count = paths_unpack(route, &resume->peer->addr, list);

	for (size_t i = 0; i < count; i++)
		if (!path_named(resume, route, &list[i]))
			return false;
	return true;
}

/* An endpoint that has connected to an alias of its own has both ends of one token. */
static uint64_t hash_of(uint64_t token, bool is_initiator)
{
	return weft_hash_word(token + is_initiator);
}

struct resume *resume_new(struct peer *peer, uint64_t token, bool is_initiator)
{
	struct resume *resume = peer->conn.resume = calloc(1, sizeof(*resume));
	struct conn_ep *ep = peer_ep(peer);

	if (!resume)
		return NULL;
	resume->peer = peer;
	resume->token = token;
	resume->serial = ++ep->resume_serial;
	resume->is_initiator = is_initiator;
	weft_list_init(&resume->paths);
	weft_list_init(&resume->candidates);
	weft_hash_insert(&ep->by_token, &resume->by_token, hash_of(token, is_initiator));
	for (size_t i = 0; i < ep->wires.route_count; i++) {
		if (ep->wires.routes[i].link->ops->resumes &&
		    !add_named(resume, &ep->wires.routes[i])) {
			resume_end(peer);
			return NULL;
		}
	}
	return resume;
}

void resume_end(struct peer *peer)
{
	struct resume *resume = peer->conn.resume;

	if (!resume)
		return;
	weft_list_for_each(node, &resume->candidates)
		candidate_drop(candidate_at(node));
	weft_list_for_each(node, &resume->paths)
		free(path_of(node));
	weft_timer_stop(wire_loop(&resume->peer->wire), &resume->search.timer);
	weft_hash_remove(&peer_ep(peer)->by_token, &resume->by_token);
	free(resume);
	peer->conn.resume = NULL;
	peer->wire.has_news = false;
}

struct resume *resume_find(struct conn_ep *ep, uint64_t token, bool is_initiator)
{
	weft_hash_for_each(node, &ep->by_token, hash_of(token, is_initiator)) {
		struct resume *resume = weft_container_of(node, struct resume, by_token);

		if (resume->token == token && resume->is_initiator == is_initiator)
			return resume;
	}
	return NULL;
}

void candidate_add(struct resume *resume, struct peer *candidate, struct path *path)
{
	candidate->addr = resume->peer->addr;
	candidate->conn.candidate =
		(struct candidate){ .of = resume, .path = path, .began = weft_now() };
	weft_list_append(&resume->candidates, &candidate->conn.candidate.node);
}

void candidate_unlist(struct peer *candidate)
{
	if (!candidate->conn.candidate.of)
		return;
	if (candidate_may_cause_switch(candidate))
		resume_doubt_channel(candidate->conn.candidate.of);
	weft_list_unlink(&candidate->conn.candidate.node);
	candidate->conn.candidate.of = NULL;
}

void candidate_drop(struct peer *candidate)
{
	candidate_unlist(candidate);
	conn_retire(candidate);
}

/* A link that cannot tell where a channel came from is taken to have one way to each peer. */
static void find_source(struct resume *resume)
{
	bool is_known = !weft_is_zero(resume->peer_host, sizeof(resume->peer_host));

	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a path is unlinked before it is freed. */
	weft_list_for_each(node, &resume->paths) {
		struct path *path = path_of(node);
		bool is_on_link = path->route == resume->peer->wire.route;

		if (is_known ? !same_host(path->address, resume->peer_host) :
			       !is_on_link || resume->current)
			continue;
		path->is_proved = true;
		if (is_on_link && !resume->current)
			resume->current = path;
	}
}

/* Tell whether the channel ends on this host, at an alias of a peer that has another's name. */
static bool is_tunnel(const struct resume *resume)
{
	const struct peer *peer = resume->peer;
	union weft_sockaddr end = as_socket(resume->peer_host), name;
	union weft_addr list[WEFT_ADDRESSES_MAX];

	if (!peer->alias || !is_socket(&end) ||
	    !route_unpack(&peer->wire.route->place, &peer->alias->name, list))
		return false;
	name = as_socket(list[0].bytes);
	return is_socket(&name) && !weft_sockaddr_is_remote(&end) &&
	       weft_sockaddr_is_remote(&name) > 0;
}

bool paths_note_channel(struct resume *resume, struct path *dialled, const struct route *old_route)
{
	const struct wire *wire = &resume->peer->wire;
	union weft_addr own = { 0 }, other = { 0 };
	bool has_moved;

	if (wire->link->names)
		wire->link->names(wire->channel, &own, &other);
	has_moved = wire->route != old_route ||
		    (is_socket(&(union weft_sockaddr){ .addr = other }) &&
		     !same_host(resume->peer_host, other.bytes));
	memcpy(resume->peer_host, other.bytes, WEFT_ADDRESS_SIZE);
	resume->is_local = same_host(own.bytes, other.bytes);
	if (is_tunnel(resume)) {
		resume->is_local = false;
		resume->is_tunnelled = true;
	}
	resume->current = dialled;
	if (dialled)
		dialled->is_proved = true;
	find_source(resume);
	return has_moved;
}

/* A peer on this host may have come from any of its addresses, such as loopback. */
bool path_is_trusted(const struct resume *resume, const struct path *path)
{
	union weft_sockaddr sa = as_socket(path->address);

	/* Only the tunnel refuses there. */
	if (resume->is_tunnelled && !weft_sockaddr_is_remote(&sa))
		return false;
	return path->is_proved || (resume->is_local && path->is_named && is_socket(&sa) &&
				   !weft_sockaddr_is_remote(&sa));
}

bool paths_can_dial(const struct resume *resume)
{
	if (peer_is_firewalled(resume->peer))
		return false;
	for (struct weft_list *node = resume->paths.next; node != &resume->paths; node = node->next)
		if (path_of(node)->is_proved)
			return true;
	return resume->is_local;
}

void paths_announce(struct resume *resume)
{
	struct listed_path listed[LISTED_MAX] = { 0 };
	struct wire *wire = &resume->peer->wire;
	size_t count = 0;

	for (size_t i = 0; i < wire->ep->route_count; i++) {
		struct weft_link *link = wire->ep->routes[i].link;
		union weft_addr list[WEFT_ADDRESSES_MAX] = { 0 };
		size_t len = link->ops->resumes && link->ops->addresses ?
				     link->ops->addresses(link, list) :
				     0;

		for (size_t k = 0; k < len && count < LISTED_MAX; k++, count++) {
			memcpy(listed[count].link, link->ops->name,
			       strnlen(link->ops->name, sizeof(listed->link)));
			memcpy(listed[count].address, &list[k], WEFT_ADDRESS_SIZE);
		}
	}

	/* Without memory, the peer has only the paths that it knew. */
	output_control(wire,
		       (struct frame){ frame_control(FRAME_PATHS, count * sizeof(*listed)), 0, 0 },
		       listed);
}

/* Return NULL for an address that this endpoint cannot use. */
static struct route *route_for(struct wire_ep *wires, const struct listed_path *listed)
{
	union weft_sockaddr sa = as_socket(listed->address);

	for (size_t i = 0; is_socket(&sa) && i < wires->route_count; i++) {
		const struct weft_link_ops *ops = wires->routes[i].link->ops;

		if (ops->resumes && !strncmp(ops->name, listed->link, sizeof(listed->link)))
			return &wires->routes[i];
	}
	return NULL;
}

static bool is_needed(const struct resume *resume, const struct path *path,
		      const struct listed_path *listed, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!memcmp(listed[i].address, path->address, WEFT_ADDRESS_SIZE))
			return true;
	for (struct weft_list *at = resume->candidates.next; at != &resume->candidates;
	     at = at->next)
		if (candidate_at(at)->conn.candidate.path == path)
			return true;
	return path->is_named || path == resume->current;
}

void paths_on_list(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct resume *resume = peer_of(wire)->conn.resume;
	size_t len = frame_len(frame->control), count = len / sizeof(struct listed_path);
	struct listed_path listed[LISTED_MAX];

	if (!wire->resend || len % sizeof(*listed) || count > LISTED_MAX) {
		wire_violation(wire, "its list of addresses is malformed");
		return;
	}
	weft_copy(listed, payload, len);
	weft_list_for_each(node, &resume->paths) {
		if (!is_needed(resume, path_of(node), listed, count)) {
			weft_list_unlink(node);
			free(path_of(node));
		}
	}
	for (size_t i = 0; i < count; i++) {
		struct route *route = route_for(wire->ep, &listed[i]);

		if (route && (count == 1 || !is_avoided(route, listed[i].address)))
			find_or_add(resume, route, listed[i].address);
	}
	find_source(resume);
}
