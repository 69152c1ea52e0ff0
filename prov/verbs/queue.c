/* SPDX-License-Identifier: BSD-2-Clause */
/* The device's completion queues. */
#include <stdlib.h>

#include "prov/verbs/msg.h"

#define FIRST_SIZE 8192
#define POLL_BATCH 32

/* Each queue is four times the size of the last, so that few serve many connections. */
static struct verbs_queue *add_queue(struct verbs_hub *hub, uint32_t entries, bool solicited)
{
	struct verbs_queue *queue = calloc(1, sizeof(*queue));
	size_t size = hub->queues ? 4 * (size_t)hub->queues->size : FIRST_SIZE;

	if (!queue)
		return NULL;
	size = weft_min(weft_max(size, entries), hub->device->max_cqe);
	while (!(queue->cq =
			 ibv_create_cq(hub->domain->context, (int)size, queue, hub->channel, 0))) {
		if (size <= entries) {
			verbs_refused("a completion queue", size, "entries");
			free(queue);
			return NULL;
		}
		size = weft_max(size / 4, entries);
	}
	queue->size = (uint32_t)size;
	queue->solicited = solicited;
	queue->next = hub->queues;
	hub->queues = queue;
	return queue;
}

struct verbs_queue *verbs_queue_reserve(struct verbs_hub *hub, uint32_t entries, bool solicited)
{
	struct verbs_queue *queue = NULL;

	for (struct verbs_queue *at = hub->queues; at; at = at->next)
		if (at->solicited == solicited && at->size - at->reserved >= entries)
			queue = at;
	if (!queue)
		queue = add_queue(hub, entries, solicited);
	if (queue)
		queue->reserved += entries;
	return queue;
}

void verbs_queues_unreserve(struct verbs_conn *conn)
{
	if (conn->send_queue)
		conn->send_queue->reserved -= conn->send_depth;
	if (conn->own.queue)
		conn->own.queue->reserved -= conn->own.depth;
	conn->send_queue = NULL;
	conn->own.queue = NULL;
}

/* Of an entry that failed, only wr_id, status and qp_num are good. */
static int poll_queue(struct verbs_hub *hub, struct verbs_queue *queue)
{
	struct ibv_wc wcs[POLL_BATCH];
	int count = queue->reserved ? ibv_poll_cq(queue->cq, POLL_BATCH, wcs) : 0;

	for (int i = 0; i < count; i++) {
		struct verbs_work *work = verbs_work_with(wcs[i].wr_id);

		queue->had_entry = true;
		if (work->rq)
			verbs_received(hub, work, &wcs[i]);
		else
			verbs_sent(work, wcs[i].status);
	}
	return count;
}

bool verbs_poll(struct verbs_hub *hub)
{
	bool any = false;

	for (struct verbs_queue *queue = hub->queues; queue; queue = queue->next)
		any |= poll_queue(hub, queue) > 0;
	return any;
}

/* Nothing is posted meanwhile, so this ends however fast the peers are. */
void verbs_poll_all(struct verbs_hub *hub)
{
	for (struct verbs_queue *queue = hub->queues; queue; queue = queue->next)
		while (poll_queue(hub, queue) > 0)
			;
}

void verbs_read_wakeups(struct verbs_hub *hub)
{
	struct ibv_cq *cq;
	void *queue;

	while (!ibv_get_cq_event(hub->channel, &cq, &queue)) {
		ibv_ack_cq_events(cq, 1);
		((struct verbs_queue *)queue)->armed = false;
	}
	if (errno == EIO)
		weft_loop_watch(weft_ep_loop(hub->ep), &hub->channel_watch, 0);
}

/* An entry that came before the request to be told raises no event, so look once more. */
int verbs_queues_arm(struct verbs_hub *hub)
{
	for (struct verbs_queue *queue = hub->queues; queue; queue = queue->next) {
		if (queue->armed && queue->had_entry)
			verbs_read_wakeups(hub);
		queue->had_entry = false;
	}
	for (struct verbs_queue *queue = hub->queues; queue; queue = queue->next) {
		if (!queue->armed && ibv_req_notify_cq(queue->cq, queue->solicited))
			return -FI_EAGAIN;
		queue->armed = true;
	}
	return verbs_poll(hub) ? -FI_EAGAIN : 0;
}

void verbs_queues_close(struct verbs_hub *hub)
{
	for (struct verbs_queue *queue; (queue = hub->queues); free(queue)) {
		hub->queues = queue->next;
		ibv_destroy_cq(queue->cq);
	}
	weft_list_for_each(node, &hub->spare_works)
		free(verbs_work_of(node));
}
