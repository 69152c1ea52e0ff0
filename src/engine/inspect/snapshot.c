/* SPDX-License-Identifier: BSD-2-Clause */
/* Taking a snapshot. Its time and its size are bounded, however much is queued. */
#include <stdio.h>
#include <unistd.h>

#include "src/engine/inspect/inspect.h"
#include "src/engine/msg/flow.h"
#include "util/av/av.h"

_Static_assert(sizeof(struct snapshot_head) + SNAPSHOT_LINKS_MAX * sizeof(struct snapshot_link) +
			       SNAPSHOT_PEERS_MAX * sizeof(struct snapshot_peer) +
			       SNAPSHOT_PATHS_MAX * sizeof(struct snapshot_path) +
			       SNAPSHOT_ENTRIES_MAX * sizeof(struct snapshot_entry) +
			       SNAPSHOT_ADDRESSES_MAX * sizeof(union weft_addr) <=
		       SNAPSHOT_MAX,
	       "the parts must fit");
_Static_assert(sizeof(((struct wire_ep *)0)->sizes) == sizeof(uint64_t[SIZE_CLASSES]),
	       "the classes are the engine's");

const struct snapshot_mpi *_Atomic weft_engine_mpi;

void snapshot_add_traffic(struct snapshot_link *link, const struct route *route)
{
	for (size_t kind = 0; kind < TRAFFIC_COUNT; kind++) {
		bool is_read = kind == TRAFFIC_READ;

		link->sent += route->sent[kind].messages;
		link->received += route->received[kind].messages;
		link->sent_bytes += (is_read ? route->received : route->sent)[kind].bytes;
		link->received_bytes += (is_read ? route->sent : route->received)[kind].bytes;
	}
}

static void add_links(struct snapshot_link *links, struct inspect_ep *ep)
{
	const struct wire_ep *wires = &ep->conn->wires;

	for (size_t i = 0; i < wires->route_count; i++) {
		links[i] = ep->closed;
		snprintf(links[i].name, sizeof(links[i].name), "%s",
			 wires->routes[i].link->ops->name);
		snapshot_add_traffic(&links[i], &wires->routes[i]);
	}
	if (ep_is_addressed(ep->conn))
		return;
	weft_list_for_each(node, &ep->conn->peers)
		if (peer_in_list(node)->rx)
			snapshot_add_traffic(links, &peer_in_list(node)->rx->cm.route);
}

static void describe_process(struct snapshot_head *head, const struct conn_ep *ep)
{
	const struct snapshot_mpi *mpi = weft_engine_mpi;

	head->pid = getpid();
	head->parent = getppid();
	head->rank = ep->rank;
	if (mpi)
		head->mpi = *mpi;
	gethostname(head->host, sizeof(head->host) - 1);
	snprintf(head->program, sizeof(head->program), "%s", program_invocation_short_name);
}

static void describe_endpoint(struct snapshot_head *head, const struct conn_ep *conn)
{
	const struct weft_ep *ep = conn->wires.ep;

	snprintf(head->provider, sizeof(head->provider), "%s", ep->log.provider);
	head->name = conn->name;
	head->addr_format = ep->info->addr_format;
	head->incarnation = conn->incarnation;
	head->caps = ep->info->caps;
	head->tag_format = ep->info->ep_attr->mem_tag_format;
	head->flags =
		(ep_is_addressed(conn) ? 0 : SNAPSHOT_IS_CONNECTED_TYPE) |
		(ep->offered.has_final_sends ? SNAPSHOT_IS_MPIS : 0) |
		(auth_key_under(conn, ep->info).is_set ? SNAPSHOT_HAS_KEY : 0) |
		(ep->worker.wants_thread || ep->worker.is_automatic ? SNAPSHOT_HAS_THREAD : 0) |
		(weft_worker_is_awaited(&ep->worker) ? SNAPSHOT_IS_ASLEEP : 0) |
		(conn->msg->cap_is_set ? SNAPSHOT_CAP_IS_SET : 0);
	head->unexpected = conn->msg->count;
	head->unexpected_bytes = unexpected_memory(conn->msg);
	head->unexpected_peak = conn->msg->held_peak;
	head->unexpected_cap = conn->msg->cap;
	head->resumed = conn->resumed;
	memcpy(head->sizes, conn->wires.sizes, sizeof(head->sizes));
}

static void describe_activity(struct snapshot_head *head, struct inspect_ep *ep)
{
	const struct activity *activity = &ep->activity;
	struct effort effort = activity_effort(ep, weft_now());

	head->now = effort.at;
	activity_sample(ep, head->now);
	head->period = effort.at - activity->marks->at;
	head->cpu_time = effort.cpu_time - activity->marks->cpu_time;
	head->calls = effort.calls - activity->marks->calls;
	if (effort.poller && effort.poller == activity->marks->poller)
		head->other_cpu_time =
			head->cpu_time -
			weft_min(effort.poller_cpu_time - activity->marks->poller_cpu_time,
				 head->cpu_time);
	if (effort.poller && effort.poller != head->pid)
		head->flags |= SNAPSHOT_POLLED_ASIDE;
	head->ranks_per_cpu = weft_sharing.ranks_per_cpu;
	head->idle = head->now - activity->moved_at;
	head->away = head->now - activity->called_at;
	head->polling = head->now - activity->polling_since;
}

/* Return how many of the first @end indices have an address. */
static uint32_t add_addresses(union weft_addr *addresses, struct weft_av *av, size_t end)
{
	uint32_t count = 0;

	for (size_t i = 0; i < end; i++)
		count += !weft_av_get(av, i, &addresses[count]);
	return count;
}

static size_t count_peers(struct inspect_ep *ep)
{
	size_t count = weft_min(ep->departed.count, ep->departed.room);

	weft_list_for_each(node, &ep->conn->peers)
		count++;
	return weft_min(count, SNAPSHOT_PEERS_MAX);
}

static void *close_gap(void *end, const void *part, size_t len)
{
	return (char *)memmove(end, part, len) + len;
}

struct iovec snapshot_take(struct inspect_ep *ep, uint32_t flags)
{
	struct conn_ep *conn = ep->conn;
	bool spans_hosts = conn->rank.rank >= 0 &&
			   (conn->rank.size < 0 || conn->rank.size != conn->rank.local_size);
	struct weft_av *av = flags & INQUIRE_ADDRESSES && spans_hosts ? conn->wires.ep->av : NULL;
	size_t av_end = av ? weft_min(weft_av_end(av), SNAPSHOT_ADDRESSES_MAX) : 0;
	size_t peers = count_peers(ep), links = conn->wires.route_count;
	struct snapshot_head *head = malloc(sizeof(*head) + links * sizeof(struct snapshot_link) +
					    peers * sizeof(struct snapshot_peer) +
					    SNAPSHOT_PATHS_MAX * sizeof(struct snapshot_path) +
					    SNAPSHOT_ENTRIES_MAX * sizeof(struct snapshot_entry) +
					    av_end * sizeof(union weft_addr));
	struct draft draft = { .head = head };
	char *end;

	if (!head)
		return (struct iovec){ 0 };
	memset(head, 0, sizeof(*head));
	draft.peers = (void *)((struct snapshot_link *)(head + 1) + links);
	draft.paths = (void *)(draft.peers + peers);
	draft.entries = (void *)(draft.paths + SNAPSHOT_PATHS_MAX);
	peer_settle_all_counts(conn);
	describe_process(head, conn);
	describe_endpoint(head, conn);
	describe_activity(head, ep);
	head->link_count = (uint32_t)links;
	add_links((void *)(head + 1), ep);
	peers_add(&draft, ep, flags & INQUIRE_PEERS);
	queues_add(&draft, conn);
	end = close_gap(draft.peers + head->peer_count, draft.paths,
			head->path_count * sizeof(*draft.paths));
	end = close_gap(end, draft.entries, head->entry_count * sizeof(*draft.entries));
	head->address_count = add_addresses((void *)end, av, av_end);
	end += head->address_count * sizeof(union weft_addr);
	head->prefix = (struct snapshot_prefix){ SNAPSHOT_MAGIC, SNAPSHOT_VERSION,
						 (uint32_t)(end - (char *)head), 0 };
	return (struct iovec){ head, head->prefix.len };
}
