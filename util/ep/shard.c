/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Threads on different contexts of a scalable endpoint should share no lock. So where the provider
 * allows, the endpoint is split into shards: whole weft_eps, each with its own lock and
 * connections. Context i belongs to shard i modulo their count. The first shard has the endpoint's
 * address, and tells each peer those of the others. Any shard may thus be needed while the
 * application calls only another, which is why there are no shards without the progress thread.
 */
#include <stdlib.h>

#include "util/av/av.h"
#include "util/ep/portal.h"
#include "util/queue/background.h"

static void close_one(struct weft_ep *shard)
{
	weft_progress_thread_remove(&shard->worker);
	weft_ep_close(shard);
}

static int open_one(const struct weft_portal *scalable, struct weft_ep **shard)
{
	const struct weft_ep *first = scalable->ep;
	struct weft_ep proto = { .kind = WEFT_EP_ADDRESSED,
				 .fabric = first->fabric,
				 .domain = first->domain,
				 .info = weft_core_info_copy(scalable->contexts.wish,
							     WEFT_ABI_NEWEST),
				 .offered = first->offered,
				 .notation = first->notation,
				 .receivers = first->receivers,
				 .receiver_count = first->receiver_count };
	int ret = proto.info ? weft_ep_open(&proto, shard) : -FI_ENOMEM;

	if (ret)
		return ret;
	ret = (*shard)->become_shard ? weft_progress_thread_add(&(*shard)->worker) : -FI_ENOSYS;
	if (ret)
		weft_ep_close(*shard);
	return ret;
}

/* Return how many of @count shards there are: all, or 0. The first is the endpoint's own. */
static size_t open_all(const struct weft_portal *scalable, struct weft_ep **shards, size_t count)
{
	size_t done = 1;

	shards[0] = scalable->ep;
	if (weft_progress_thread_add(&scalable->ep->worker))
		return 0;
	while (done < count && !open_one(scalable, &shards[done]))
		done++;
	if (done == count)
		return count;
	while (--done)
		close_one(shards[done]);
	weft_progress_thread_remove(&scalable->ep->worker);
	return 0;
}

/* A shard that has no rx context gets one of the spare portals, which is never opened. */
static void share_out_contexts(struct weft_portal *scalable, struct weft_shards *shards)
{
	size_t count = shards->count, rx_room = weft_max(scalable->contexts.rx_count, count);

	shards->rx_count = scalable->contexts.rx_count;
	for (size_t i = 0; i < count; i++) {
		struct weft_ep *shard = shards->eps[i];

		weft_ep_lock(shard);
		shard->shards = shards;
		shard->worker.is_shard = true;
		shard->receivers = scalable->contexts.rx + i;
		shard->receiver_count = (rx_room - i + count - 1) / count;
		shard->ops.getname(shard->impl, &shards->names[i]);
		shard->become_shard(shard->impl);
		weft_worker_unlock(&shard->worker);
	}
	for (size_t i = 0; i < rx_room; i++)
		scalable->contexts.rx[i].ep = shards->eps[i % count];
	for (size_t i = 0; i < scalable->contexts.tx_count; i++)
		scalable->contexts.tx[i].ep = shards->eps[i % count];
}

void weft_shards_settle(struct weft_portal *scalable)
{
	size_t count = weft_shards_wanted(scalable->contexts.tx_count, scalable->contexts.rx_count);
	struct weft_shards *shards;

	if (!scalable->contexts.wish)
		return;
	shards = scalable->ep->become_shard ? calloc(1, sizeof(*shards)) : NULL;
	if (shards && (shards->count = open_all(scalable, shards->eps, count)))
		share_out_contexts(scalable, shards);
	else
		free(shards);
	weft_info_free(scalable->contexts.wish);
	scalable->contexts.wish = NULL;
}

void weft_shards_forgo(struct weft_portal *scalable)
{
	struct weft_ep *first = scalable->ep;
	struct weft_shards *shards = first->shards;

	weft_info_free(scalable->contexts.wish);
	scalable->contexts.wish = NULL;
	if (!shards)
		return;
	for (size_t i = 1; i < shards->count; i++) { /* Contexts may have CQs bound already. */
		weft_shared_lock_merge(&first->worker.lock, &shards->eps[i]->worker.lock);
		close_one(shards->eps[i]);
	}
	for (struct weft_portal *context = scalable->contexts.rx;
	     context < scalable->contexts.tx + scalable->contexts.tx_count; context++)
		context->ep = first;
	weft_progress_thread_remove(&first->worker);
	first->shards = NULL;
	first->worker.is_shard = false;
	first->receiver_count = scalable->contexts.rx_count;
	first->become_shard(first->impl);
	free(shards);
}

int weft_shards_enable(struct weft_ep *first)
{
	int ret = 0;

	for (size_t i = 1; first->shards && i < first->shards->count && !ret; i++) {
		struct weft_ep *shard = first->shards->eps[i];

		if (!shard->av) {
			weft_object_hold(&first->av->object);
			weft_ep_lock(shard);
			shard->av = first->av;
			shard->worker.reconfigure = first->worker.reconfigure;
			shard->worker.is_automatic = first->worker.is_automatic;
			shard->forbids_shared_memory = first->forbids_shared_memory;
			weft_worker_unlock(&shard->worker);
		}
		ret = weft_ep_enable(shard);
	}
	return ret;
}

void weft_shards_close(struct weft_ep *first)
{
	struct weft_shards *shards = first->shards;

	for (size_t i = shards->count; i--;)
		close_one(shards->eps[i]);
	free(shards);
}
