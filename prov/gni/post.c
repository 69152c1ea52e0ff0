/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Attempts: giving a round to the NIC, and taking its events. A round has at most two descriptors,
 * for the BTE and for FMA. The round holds them, and its slots, only while the NIC has it. An
 * attempt ends when its last event has come, with the worst outcome of them.
 */
#include <stdio.h>

#include "prov/gni/gni.h"

#define EVENTS_PER_POLL 64

static struct gni_post *post_take(struct gni *gni, struct gni_job *job, gni_post_type_t type)
{
	struct gni_post *post;

	if (gni->posts_used == gni->settings.descriptors)
		return NULL;
	post = weft_list_empty(&gni->spare_posts) ?
		       malloc(sizeof(*post)) :
		       weft_container_of(weft_list_pop(&gni->spare_posts), struct gni_post, node);
	if (!post)
		return NULL;
	memset(&post->head, 0, sizeof(post->head));
	post->head.type = type;
	post->head.cq_mode = GNI_CQMODE_GLOBAL_EVENT;
	post->head.dlvr_mode = GNI_DLVMODE_PERFORMANCE;
	post->head.src_cq_hndl = gni->tx_cq;
	post->job = job;
	post->count = 0;
	gni->posts_used++;
	return post;
}

static void post_give(struct gni *gni, struct gni_post *post)
{
	if (!post)
		return;
	weft_list_append(gni->spare_posts.next, &post->node);
	gni->posts_used--;
}

void gni_free_posts(struct gni *gni)
{
	weft_list_for_each(node, &gni->spare_posts)
		free(weft_container_of(node, struct gni_post, node));
}

static void note_failure(struct gni_job *job, bool recoverable, const char *cause)
{
	if (job->outcome == GNI_FATAL)
		return;
	job->outcome = recoverable ? GNI_RECOVERABLE : GNI_FATAL;
	snprintf(job->cause, sizeof(job->cause), "%s", cause);
}

static void end_attempt(struct gni_job *job)
{
	weft_list_append(&job->conn->ended, &job->node);
	weft_conn_schedule(&job->conn->base);
}

static void on_post_event(struct gni *gni, gni_cq_entry_t event, bool failed)
{
	gni_post_descriptor_t *head = NULL;
	char cause[80] = "the transfer failed";
	uint32_t recoverable = 0;
	struct gni_post *post;

	failed |= GNI_GetCompleted(gni->tx_cq, event, &head) != GNI_RC_SUCCESS;
	if (!head)
		return;
	post = weft_container_of(head, struct gni_post, head);
	if (failed) {
		if (GNI_CqErrorRecoverable(event, &recoverable) != GNI_RC_SUCCESS)
			recoverable = 0;
		GNI_CqErrorStr(event, cause, sizeof(cause) - 1);
	}
	post->job->conn->in_flight--;
	post->job->conn->copies_in_flight -= post->job->kind != GNI_JOB_PROBE;
	for (struct gni_job *job = post->job; job; job = job->batched) {
		if (failed)
			note_failure(job, recoverable, cause);
		if (!--job->events)
			end_attempt(job);
	}
	post_give(gni, post);
}

/* A connection that is ending already may be waiting for an event, so it is scheduled too. */
static WEFT_COLD void on_cq_failure(struct gni *gni)
{
	struct weft_list *lists[] = { &gni->conns.all, &gni->closed };

	weft_conns_fail(&gni->conns, FI_EIO, "the NIC's completion queue has failed");
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(lists); i++) {
		weft_list_for_each(node, lists[i]) {
			struct gni_conn *conn = gni_conn_at(node);

			if (!conn->cq_failed_at)
				conn->cq_failed_at = weft_now();
			weft_conn_schedule(&conn->base);
		}
	}
}

int gni_collect(struct gni *gni)
{
	int count;

	for (count = 0; count < EVENTS_PER_POLL; count++) {
		gni_cq_entry_t event;
		gni_return_t rc = GNI_CqGetEvent(gni->tx_cq, &event);
		bool failed = rc == GNI_RC_TRANSACTION_ERROR;

		if (rc == GNI_RC_NOT_DONE)
			break;
		if (rc != GNI_RC_SUCCESS && !failed) {
			on_cq_failure(gni);
			return -1;
		}
		if (GNI_CQ_GET_TYPE(event) == GNI_CQ_EVENT_TYPE_SMSG)
			gni_on_sent(gni, (uint32_t)GNI_CQ_GET_MSG_ID(event), failed);
		else
			on_post_event(gni, event, failed);
	}
	return count;
}

static bool is_to_fail(const struct gni *gni, const struct gni_job *job)
{
	int64_t count = gni->settings.inject_count;
	uint32_t draw;

	if (weft_likely(!count) || job->kind == GNI_JOB_PROBE)
		return false;
	if (count > 0)
		return job->failures < count;
	weft_random(&draw, sizeof(draw));
	return job->failures < draw % -count;
}

/* Add to a chain the jobs that were announced by FI_MORE, as far as they fit. */
static void add_followers(struct gni_job *last, struct gni_post *fma)
{
	struct gni_job *first = last, *job;

	while (last->kind <= GNI_JOB_PUT && last->copy->more && !last->goes_alone &&
	       last->node.next != &last->conn->queued) {
		job = gni_job_of(last->node.next);
		if (job->kind != last->kind || job->goes_alone || gni_round_uses_bte(job) ||
		    fma->count + gni_round_links(job) > GNI_CHAIN_MAX || !gni_round_take_slots(job))
			return;
		gni_round_describe(job, NULL, fma);
		job->batched = NULL;
		first->is_in_batch = job->is_in_batch = true;
		last = last->batched = job;
	}
}

static gni_return_t launch(struct gni *gni, struct gni_post *post, bool by_bte)
{
	struct gni_conn *conn = post->job->conn;
	enum gni_job_kind kind = post->job->kind;
	gni_return_t rc = by_bte	  ? GNI_PostRdma(conn->datagram.ep, &post->head) :
			  post->count > 1 ? GNI_CtPostFma(conn->datagram.ep, &post->head) :
					    GNI_PostFma(conn->datagram.ep, &post->head);

	if (rc != GNI_RC_SUCCESS)
		return rc;
	conn->in_flight++;
	conn->copies_in_flight += kind != GNI_JOB_PROBE;
	for (struct gni_job *job = post->job; job; job = job->batched)
		job->events++;
	if (by_bte)
		gni->bte_posts++;
	else if (kind == GNI_JOB_ATOMIC)
		gni->atomic_posts++;
	else
		gni->fma_posts += kind != GNI_JOB_PROBE;
	return rc;
}

/* Return false, with nothing in flight, if the NIC has no room. This takes both descriptors. */
static bool launch_both(struct gni *gni, struct gni_job *first, struct gni_post *bte,
			struct gni_post *fma)
{
	gni_return_t rc = bte ? launch(gni, bte, true) : GNI_RC_SUCCESS;

	if (rc != GNI_RC_SUCCESS)
		post_give(gni, bte);
	if (rc == GNI_RC_SUCCESS && fma)
		rc = launch(gni, fma, false);
	if (rc != GNI_RC_SUCCESS)
		post_give(gni, fma);
	if (gni_is_busy(rc) && !first->events)
		return false;
	for (struct gni_job *job = first; job; job = job->batched) {
		weft_list_unlink(&job->node);
		if (rc != GNI_RC_SUCCESS)
			note_failure(job, gni_is_busy(rc), gni_err_str[rc]);
		if (!job->events)
			end_attempt(job);
	}
	return true;
}

static gni_post_type_t fma_type(const struct gni_job *job)
{
	if (job->kind == GNI_JOB_ATOMIC)
		return GNI_POST_AMO;
	return job->kind == GNI_JOB_PUT ? GNI_POST_FMA_PUT : GNI_POST_FMA_GET;
}

/* Return false if the job, which is the first of its queue, must wait. */
static bool attempt(struct gni *gni, struct gni_job *job)
{
	bool needs_bte = gni_round_uses_bte(job), needs_fma = gni_round_links(job);
	struct gni_post *bte = NULL, *fma = NULL;

	job->batched = NULL;
	job->is_in_batch = false;
	if (is_to_fail(gni, job)) {
		weft_list_unlink(&job->node);
		note_failure(job, true, "FI_GNI_ERR_INJECT_COUNT failed it");
		end_attempt(job);
		return true;
	}
	if (needs_bte)
		bte = post_take(gni, job,
				job->kind == GNI_JOB_PUT ? GNI_POST_RDMA_PUT : GNI_POST_RDMA_GET);
	if (needs_fma)
		fma = post_take(gni, job, fma_type(job));
	if ((needs_bte && !bte) || (needs_fma && !fma) || !gni_round_take_slots(job)) {
		post_give(gni, bte);
		post_give(gni, fma);
		return false;
	}
	gni_round_describe(job, bte, fma);
	if (fma && job->kind == GNI_JOB_ATOMIC)
		gni_describe_atomic(job->word, job->copy->len, &fma->head);
	if (fma && !bte && !gni->settings.inject_count)
		add_followers(job, fma);
	if (launch_both(gni, job, bte, fma))
		return true;
	for (; job; job = job->batched)
		gni_round_give_slots(job);
	return false;
}

void gni_post_queued(struct gni_conn *conn)
{
	struct gni *gni = gni_of_conn(conn);

	while (conn->base.state == WEFT_CONN_OPEN && !weft_list_empty(&conn->queued)) {
		if (!attempt(gni, gni_job_of(conn->queued.next))) {
			gni->waits++;
			weft_conn_schedule(&conn->base);
			return;
		}
	}
}
