/* SPDX-License-Identifier: BSD-2-Clause */
/* Jobs: accepting them, and deciding what follows each attempt. */
#include <stdio.h>

#include "prov/gni/gni.h"

static void job_free(struct gni_job *job)
{
	gni_round_give_slots(job);
	gni_unpin(job);
	free(job);
}

void gni_free_jobs(struct gni_conn *conn)
{
	while (!weft_list_empty(&conn->queued))
		job_free(gni_job_of(weft_list_pop(&conn->queued)));
	while (!weft_list_empty(&conn->ended))
		job_free(gni_job_of(weft_list_pop(&conn->ended)));
}

/* Tell whether a peer's remote key is well formed, and holds all of the copy. */
static bool read_rkey(struct gni_job *job, const struct weft_copy *copy)
{
	uint64_t len = 0;

	if (copy->rkey_len % sizeof(struct gni_span) || copy->rkey_len > sizeof(job->spans))
		return false;
	memcpy(job->spans, copy->rkey, copy->rkey_len);
	for (size_t i = 0; i < copy->rkey_len / sizeof(struct gni_span); i++)
		if (__builtin_add_overflow(len, job->spans[i].len, &len))
			return false;
	return copy->offset <= len && copy->len <= len - copy->offset;
}

static int start(struct weft_channel *channel, enum gni_job_kind kind, struct weft_copy *copy,
		 struct weft_word *word)
{
	struct gni_conn *conn = gni_conn_of(channel);
	struct gni_job *job = malloc(sizeof(*job));
	int ret;

	if (!job)
		return -FI_ENOMEM;
	*job = (struct gni_job){ .conn = conn, .kind = kind, .copy = copy, .word = word };
	ret = read_rkey(job, copy) ? gni_pin(job) : -EPROTO;
	if (ret) {
		job_free(job);
		return ret;
	}
	gni_plan_round(job);
	weft_list_append(&conn->queued, &job->node);
	gni_of(channel->link)->worked_at = gni_of(channel->link)->now;
	if (copy->more && !copy->at_once)
		weft_conn_schedule(&conn->base);
	else
		gni_post_queued(conn);
	if (!copy->at_once || conn->queued.prev != &job->node)
		return 0;
	weft_list_unlink(&job->node);
	job_free(job);
	return -FI_EAGAIN;
}

int gni_copy(struct weft_channel *channel, struct weft_copy *copy)
{
	return start(channel, copy->outward ? GNI_JOB_PUT : GNI_JOB_GET, copy, NULL);
}

int gni_atomic(struct weft_channel *channel, struct weft_copy *copy, struct weft_word *word)
{
	if (!gni_describe_atomic(word, copy->len, NULL))
		return -FI_EOPNOTSUPP;
	return start(channel, GNI_JOB_ATOMIC, copy, word);
}

void gni_probe(struct gni_conn *conn)
{
	struct gni_job *job = conn->is_probing ? NULL : malloc(sizeof(*job));

	if (!job)
		return;
	*job = (struct gni_job){ .conn = conn,
				 .kind = GNI_JOB_PROBE,
				 .spans = { conn->peer_liveness } };
	job->word = &conn->probed;
	conn->is_probing = true;
	conn->has_sent = false;
	gni_plan_round(job);
	weft_list_append(&conn->queued, &job->node);
	weft_conn_schedule(&conn->base);
}

static void end_probe(struct gni_job *job)
{
	struct gni_conn *conn = job->conn;

	conn->is_probing = false;
	if (job->outcome == GNI_FATAL ||
	    (!job->outcome && job->word->result != conn->datagram.out.id))
		weft_conn_fail(&conn->base, FI_ECONNRESET, NULL);
}

static void report(struct gni_job *job)
{
	struct gni_conn *conn = job->conn;
	struct gni *gni = gni_of_conn(conn);
	char why[sizeof(job->cause) + 80];

	gni->worked_at = gni->now;
	if (job->outcome && job->kind == GNI_JOB_ATOMIC)
		snprintf(why, sizeof(why), "an atomic failed, and may have taken effect: %s",
			 job->cause);
	else if (job->outcome)
		snprintf(why, sizeof(why), "attempt %u at a transfer failed: %s", job->failures,
			 job->cause);
	if (job->outcome == GNI_FATAL && conn->base.state == WEFT_CONN_OPEN)
		gni_probe(conn);
	job->copy->why = job->outcome ? why : NULL;
	weft_channel_copied(&conn->base.channel, job->copy, job->outcome ? -FI_ECANCELED : 0);
}

/* Return whether the job needs another attempt, or another round. */
static bool goes_on(struct gni *gni, struct gni_job *job)
{
	if (!job->outcome)
		gni_round_finish(job);
	gni_round_give_slots(job);
	if (!job->outcome) {
		if (!job->copy || job->done == job->copy->len)
			return false;
		gni_plan_round(job);
		return true;
	}
	/* Nothing says which job's part of a chain failed, so each is tried again by itself. */
	job->goes_alone = true;
	if (!job->is_in_batch || job->outcome == GNI_RECOVERABLE) {
		job->failures++;
		if (job->outcome == GNI_FATAL || job->kind == GNI_JOB_ATOMIC ||
		    job->failures >= gni->settings.max_attempts)
			return false;
	}
	job->outcome = GNI_FINE;
	gni->retries += job->kind != GNI_JOB_PROBE;
	return true;
}

void gni_serve_jobs(struct gni_conn *conn)
{
	struct weft_list *newcomers = conn->queued.next;

	while (!weft_list_empty(&conn->ended)) {
		struct gni_job *job = gni_job_of(weft_list_pop(&conn->ended));

		if (goes_on(gni_of_conn(conn), job)) {
			weft_list_append(newcomers, &job->node);
			continue;
		}
		if (job->copy)
			report(job);
		else
			end_probe(job);
		job_free(job);
	}
	gni_post_queued(conn);
}
