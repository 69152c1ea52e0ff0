/* SPDX-License-Identifier: BSD-2-Clause */
#include <string.h>

#include "util/info/compat.h"
#include "util/queue/cq.h"
#include "util/queue/wait.h"

#define SIZE_DEFAULT 1024
/* A CQ's size is no limit, so a larger array would only waste memory. */
#define SIZE_KEPT_MAX 65536
#define CHUNK_SLOTS 127
#define CHUNKS_KEPT 64

struct cq_chunk {
	struct weft_list node;
	size_t head, tail;
	struct weft_cq_slot slots[CHUNK_SLOTS];
};

struct cq_error {
	struct weft_list node;
	size_t olen;
	struct weft_error_data data;
};

struct weft_cq weft_no_cq;

static const struct fi_ops fid_ops;

static struct cq_chunk *chunk_of(struct weft_list *node)
{
	return weft_container_of(node, struct cq_chunk, node);
}

static WEFT_COLD struct cq_chunk *add_chunk(struct weft_cq *cq)
{
	struct cq_chunk *chunk = weft_pool_get(&cq->chunks);

	if (!chunk) {
		chunk = cq->reserve;
		cq->reserve = NULL;
	} else if (!cq->reserve) {
		cq->reserve = weft_pool_get(&cq->chunks);
	}
	if (!chunk) {
		weft_log_warn(&cq->set.object.log, "out of memory: completions are lost");
		cq->overrun = true;
		return NULL;
	}
	chunk->head = 0;
	chunk->tail = 0;
	weft_list_append(&cq->overflow, &chunk->node);
	return chunk;
}

/* While this holds, the array takes no entry, which keeps the order. */
static bool has_spilled(const struct weft_cq *cq)
{
	return cq->spilled | cq->overrun;
}

static void set_limit(struct weft_cq *cq)
{
	cq->limit = cq->set.wait || has_spilled(cq) ? cq->start : cq->start + cq->size;
}

/* The array has room for twice the queue's size, so that its entries seldom have to be moved. */
static bool make_room(struct weft_cq *cq)
{
	size_t count = (size_t)(cq->tail - cq->head);

	if (count == cq->size || has_spilled(cq))
		return false;
	if (2 * (size_t)(cq->head - cq->start) >= cq->size) {
		memmove(cq->start, cq->head, count * sizeof(*cq->head));
		cq->head = cq->start;
		cq->tail = cq->start + count;
	}
	return true;
}

/* Append a slot. Return NULL only if the queue is overrun. */
static struct weft_cq_slot *append_slot(struct weft_cq *cq)
{
	struct cq_chunk *chunk;

	if (weft_likely(make_room(cq)))
		return cq->tail++;
	cq->limit = cq->start;
	if (cq->overrun)
		return NULL;
	if (weft_list_empty(&cq->overflow) || chunk_of(cq->overflow.prev)->tail == CHUNK_SLOTS)
		chunk = add_chunk(cq);
	else
		chunk = chunk_of(cq->overflow.prev);
	if (!chunk)
		return NULL;
	cq->spilled_peak = weft_max(cq->spilled_peak, ++cq->spilled);
	return &chunk->slots[chunk->tail++];
}

void weft_cq_push(struct weft_cq *cq, const struct weft_completion *completion)
{
	struct weft_cq_slot *slot = append_slot(cq);

	if (slot)
		*slot = (struct weft_cq_slot){ .completion = *completion };
	weft_wait_notify(cq->set.wait);
}

void weft_cq_push_error(struct weft_cq *cq, const struct weft_completion *completion,
			const struct weft_error *error)
{
	bool has_details = error->olen || error->cause || error->data_size;
	/* Without memory the error is still reported, with its code and context. */
	struct cq_error *details = has_details ? malloc(sizeof(*details)) : NULL;
	struct weft_cq_slot *slot;

	if (details) {
		details->olen = error->olen;
		weft_error_data_keep(&details->data, error);
	}
	slot = append_slot(cq);
	if (slot)
		*slot = (struct weft_cq_slot){ *completion, error->err, details };
	if (slot && details)
		weft_list_append(&cq->errors, &details->node);
	else
		free(details);
	weft_wait_notify(cq->set.wait);
}

static WEFT_INLINE struct weft_cq_slot *oldest_slot(struct weft_cq *cq)
{
	struct cq_chunk *chunk;

	if (cq->head != cq->tail)
		return cq->head;
	if (weft_likely(weft_list_empty(&cq->overflow)))
		return NULL;
	chunk = chunk_of(cq->overflow.next);
	return &chunk->slots[chunk->head];
}

/* Starting over keeps a quiet queue in a few cache lines. */
static WEFT_INLINE void move_head(struct weft_cq *cq, struct weft_cq_slot *head)
{
	if (head == cq->tail)
		cq->tail = head = cq->start;
	cq->head = head;
}

static void drop_oldest(struct weft_cq *cq)
{
	struct cq_chunk *chunk;

	if (weft_likely(cq->head != cq->tail)) {
		move_head(cq, cq->head + 1);
		return;
	}
	chunk = chunk_of(cq->overflow.next);
	cq->spilled--;
	set_limit(cq);
	if (++chunk->head == chunk->tail) {
		weft_list_pop(&cq->overflow);
		weft_pool_put(&cq->chunks, chunk);
	}
}

static WEFT_INLINE bool is_empty(const struct weft_cq *cq)
{
	return cq->head == cq->tail && !has_spilled(cq);
}

/* Each format is the start of the next, so an entry is the first bytes of a tagged one. */
static ssize_t take(struct weft_cq *cq, char *buf, size_t count, fi_addr_t *sources)
{
	size_t size = cq->entry_size, taken = 0;
	struct weft_cq_slot *slot;

	while ((slot = oldest_slot(cq)) && !slot->err && taken < count) {
		memcpy(buf + taken * size, &slot->completion.entry, size);
		if (sources)
			sources[taken] = slot->completion.source;
		taken++;
		drop_oldest(cq);
	}
	if (weft_likely(taken))
		return (ssize_t)taken;
	if (!slot)
		return cq->overrun ? -FI_EAVAIL : -FI_EAGAIN;
	return slot->err ? -FI_EAVAIL : 0;
}

static bool has_entries(struct weft_cq *cq)
{
	bool empty;

	weft_shared_lock(&cq->set.shared);
	empty = is_empty(cq);
	weft_shared_unlock(&cq->set.shared);
	return !empty;
}

static bool has_events(struct weft_progress_set *set, enum weft_observer observer)
{
	return has_entries(weft_container_of(set, struct weft_cq, set));
}

/* Triggers fire with no lock held, and what they do may make entries. */
static WEFT_COLD void fire_triggers(struct weft_cq *cq)
{
	weft_shared_unlock(&cq->set.shared);
	weft_triggers_fire_due(&cq->set.domain->triggers);
	weft_shared_lock(&cq->set.shared);
}

static WEFT_NOINLINE ssize_t cq_readfrom(struct fid_cq *fid, void *buf, size_t count,
					 fi_addr_t *sources)
{
	struct weft_cq *cq = weft_container_of(fid, struct weft_cq, fid);
	ssize_t ret;

	if (!buf && count)
		return weft_refuse_null(&cq->set.object.log, "fi_cq_read", "buf");
	weft_shared_lock(&cq->set.shared);
	if (!count || weft_progress_set_is_due(&cq->set, !is_empty(cq)))
		weft_progress_set_run_locked(&cq->set);
	if (weft_unlikely(cq->set.domain->triggers.any_due))
		fire_triggers(cq);
	ret = take(cq, buf, count, sources);
	weft_shared_unlock(&cq->set.shared);
	return weft_idle_return(ret, cq->set.object.is_lower);
}

/* Take successes from the array. A wider load would stall on the stores just made. */
static WEFT_INLINE size_t take_from_array(struct weft_cq *cq, char *buf, size_t count, size_t size)
{
	struct weft_cq_slot *head = cq->head, *tail = cq->tail;
	size_t taken = 0;

	for (; head != tail && taken < count && !head->err; head++, taken++, buf += size) {
#pragma GCC unroll 6
		for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
			uint64_t word;

			memcpy(&word, (const char *)&head->completion.entry + at, sizeof(word));
			__asm__("" : "+r"(word));
			memcpy(buf + at, &word, sizeof(word));
		}
	}
	move_head(cq, head);
	return taken;
}

/* The fast path of fi_cq_read(), for each format: cq_readfrom() for the lock's owner. */
static WEFT_INLINE ssize_t read_sized(struct fid_cq *fid, void *buf, size_t count, size_t size)
{
	struct weft_cq *cq = weft_container_of(fid, struct weft_cq, fid);
	size_t taken = 0;
	atomic_bool *mark;

	if (weft_unlikely((!buf && count) || !weft_shared_lock_enter(&cq->set.shared, &mark)))
		return cq_readfrom(fid, buf, count, NULL);
	if (weft_unlikely(has_spilled(cq)))
		goto leave;
	if (weft_progress_set_is_due(&cq->set, cq->head != cq->tail)) {
		weft_progress_set_run_locked(&cq->set);
		if (weft_unlikely(cq->set.domain->triggers.any_due))
			goto leave;
		if (cq->head == cq->tail) { /* The array fills before anything spills. */
			weft_lock_leave(mark);
			weft_idle_poll(cq->set.object.is_lower);
			return -FI_EAGAIN;
		}
	}
	taken = take_from_array(cq, buf, count, size);
leave:
	weft_lock_leave(mark);
	if (weft_unlikely(!taken))
		return cq_readfrom(fid, buf, count, NULL);
	weft_idle_end();
	return (ssize_t)taken;
}

static ssize_t read_context(struct fid_cq *fid, void *buf, size_t count)
{
	return read_sized(fid, buf, count, sizeof(struct fi_cq_entry));
}

static ssize_t read_msg(struct fid_cq *fid, void *buf, size_t count)
{
	return read_sized(fid, buf, count, sizeof(struct fi_cq_msg_entry));
}

static ssize_t read_data(struct fid_cq *fid, void *buf, size_t count)
{
	return read_sized(fid, buf, count, sizeof(struct fi_cq_data_entry));
}

static ssize_t read_tagged(struct fid_cq *fid, void *buf, size_t count)
{
	return read_sized(fid, buf, count, sizeof(struct fi_cq_tagged_entry));
}

static void give_error(struct weft_cq *cq, const struct weft_cq_slot *slot,
		       struct fi_cq_err_entry *out)
{
	memcpy(out, &slot->completion.entry, sizeof(slot->completion.entry));
	out->olen = 0;
	out->err = slot->err;
	out->prov_errno = -slot->err;
	cq->last_error_data.size = 0;
	cq->last_error_data.is_text = false;
	if (slot->detailed) {
		struct cq_error *details =
			weft_container_of(weft_list_pop(&cq->errors), struct cq_error, node);

		out->olen = details->olen;
		cq->last_error_data = details->data;
		if (details->data.is_text && weft_error_is_plain(out->prov_errno))
			out->prov_errno = slot->err;
		free(details);
	}
	weft_error_data_give(&cq->last_error_data, cq->set.domain->version, &out->err_data,
			     &out->err_data_size);
	if (cq->set.domain->version >= FI_VERSION(1, 20))
		memcpy((char *)out + WEFT_CQ_ERR_SOURCE_OFFSET, &slot->completion.source,
		       sizeof(fi_addr_t));
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *out, uint64_t flags)
{
	static const struct weft_cq_slot overrun = { .completion.source = FI_ADDR_NOTAVAIL,
						     .err = FI_EOVERRUN };
	struct weft_cq *cq = weft_container_of(fid, struct weft_cq, fid);
	struct weft_cq_slot *slot;
	ssize_t ret = 1;

	if (!out)
		return weft_refuse_null(&cq->set.object.log, "fi_cq_readerr", "buf");
	weft_shared_lock(&cq->set.shared);
	slot = oldest_slot(cq);
	if (slot && slot->err) {
		give_error(cq, slot, out);
		drop_oldest(cq);
	} else if (!slot && cq->overrun) {
		give_error(cq, &overrun, out);
	} else {
		ret = -FI_EAGAIN;
	}
	weft_shared_unlock(&cq->set.shared);
	return ret;
}

struct blocking_read {
	struct weft_cq *cq;
	void *buf;
	size_t count;
	fi_addr_t *sources;
	unsigned int signals; /* The count at the start. A later signal ends every reader's wait. */
};

static bool is_signalled(const struct blocking_read *read)
{
	return read->cq->signalled || read->cq->signals != read->signals;
}

static ssize_t read_attempt(void *arg)
{
	struct blocking_read *read = arg;
	ssize_t ret = cq_readfrom(&read->cq->fid, read->buf, read->count, read->sources);

	if (ret != -FI_EAGAIN || !is_signalled(read))
		return ret;
	read->cq->signalled = false;
	return -FI_EINTR;
}

static bool read_ready(void *arg)
{
	struct blocking_read *read = arg;

	return is_signalled(read) || has_entries(read->cq);
}

/* The threshold in @cond is only a hint, which fi_cq(3) lets a provider ignore. */
static ssize_t cq_sreadfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources,
			    const void *cond, int timeout)
{
	struct weft_cq *cq = weft_container_of(fid, struct weft_cq, fid);
	struct blocking_read read = { cq, buf, count, sources, cq->signals };

	return weft_progress_set_read(&cq->set, timeout, read_attempt, read_ready, &read);
}

static ssize_t cq_sread(struct fid_cq *fid, void *buf, size_t count, const void *cond, int timeout)
{
	return cq_sreadfrom(fid, buf, count, NULL, cond, timeout);
}

static int cq_signal(struct fid_cq *fid)
{
	struct weft_cq *cq = weft_container_of(fid, struct weft_cq, fid);

	cq->signalled = true;
	cq->signals++;
	if (cq->set.wait)
		weft_wait_signal(cq->set.wait);
	return 0;
}

static const char *cq_strerror(struct fid_cq *fid, int prov_errno, const void *err_data, char *buf,
			       size_t len)
{
	return weft_error_describe(prov_errno, err_data, buf, len);
}

static void cq_free(struct weft_cq *cq)
{
	weft_list_for_each(node, &cq->overflow)
		free(chunk_of(node));
	weft_list_for_each(node, &cq->errors)
		free(weft_container_of(node, struct cq_error, node));
	weft_pool_fini(&cq->chunks);
	free(cq->reserve);
	free(cq->start);
	weft_shared_lock_fini(&cq->set.shared);
	free(cq);
}

static int cq_close(struct fid *fid)
{
	int ret = weft_progress_set_close(&weft_cq_of(fid)->set, "completion queue");

	if (!ret)
		cq_free(weft_cq_of(fid));
	return ret;
}

static int cq_control(struct fid *fid, int command, void *arg)
{
	return weft_progress_set_control(&weft_cq_of(fid)->set, command, arg);
}

static const struct fi_ops fid_ops = { WEFT_FID_OPS(cq_close), WEFT_NO_BIND,
				       .control = cq_control };

#define OPS(read)                                                                        \
	sizeof(struct fi_ops_cq), read, cq_readfrom, cq_readerr, cq_sread, cq_sreadfrom, \
		cq_signal, cq_strerror

static const struct {
	size_t entry_size;
	struct fi_ops_cq ops;
} formats[] = {
	[FI_CQ_FORMAT_UNSPEC] = { sizeof(struct fi_cq_entry), { OPS(read_context) } },
	[FI_CQ_FORMAT_CONTEXT] = { sizeof(struct fi_cq_entry), { OPS(read_context) } },
	[FI_CQ_FORMAT_MSG] = { sizeof(struct fi_cq_msg_entry), { OPS(read_msg) } },
	[FI_CQ_FORMAT_DATA] = { sizeof(struct fi_cq_data_entry), { OPS(read_data) } },
	[FI_CQ_FORMAT_TAGGED] = { sizeof(struct fi_cq_tagged_entry), { OPS(read_tagged) } },
};

struct weft_cq *weft_cq_of(struct fid *fid)
{
	return fid && fid->ops == &fid_ops ? weft_container_of(fid, struct weft_cq, fid.fid) : NULL;
}

static const char *attr_fault(const struct fi_cq_attr *attr)
{
	bool blocks = attr->wait_obj != FI_WAIT_NONE && attr->wait_obj != FI_WAIT_YIELD;

	if ((unsigned int)attr->format >= WEFT_ARRAY_SIZE(formats))
		return "format is not a CQ format";
	if (attr->flags & ~WEFT_HARMLESS_FLAGS)
		return "flags asks for what is not offered";
	if (blocks && (unsigned int)attr->wait_cond > FI_CQ_COND_THRESHOLD)
		return "wait_cond is not a wait condition";
	return NULL;
}

int weft_cq_open(struct weft_progress_domain *domain, struct fi_cq_attr *attr, struct fid_cq **fid,
		 void *context)
{
	struct fi_cq_attr defaults = { 0 };
	int ret = -FI_ENOMEM;
	struct weft_cq *cq;
	const char *fault;

	attr = attr ? attr : &defaults;
	fault = fid ? attr_fault(attr) : "cq is NULL";
	if (fault)
		return weft_refuse(&domain->object->log, FI_EINVAL, "fi_cq_open: %s", fault);
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	cq->size = weft_min(attr->size ? attr->size : SIZE_DEFAULT, SIZE_KEPT_MAX);
	cq->entry_size = formats[attr->format].entry_size;
	cq->set.has_events = has_events;
	cq->set.domain = domain;
	weft_object_init(&cq->set.object, domain->object, FI_LOG_CQ);
	weft_list_init(&cq->overflow);
	weft_list_init(&cq->errors);
	weft_pool_init(&cq->chunks, sizeof(struct cq_chunk), CHUNKS_KEPT);
	cq->start = cq->head = cq->tail = malloc(2 * cq->size * sizeof(*cq->start));
	cq->reserve = weft_pool_get(&cq->chunks);
	if (cq->start && cq->reserve && !weft_shared_lock_init(&cq->set.shared))
		ret = weft_progress_set_init(&cq->set, attr->wait_obj, attr->wait_set);
	if (ret) {
		cq_free(cq);
		return ret;
	}
	set_limit(cq);
	cq->fid.ops = (struct fi_ops_cq *)&formats[attr->format].ops;
	weft_object_publish(&cq->set.object, &cq->fid.fid, FI_CLASS_CQ, &fid_ops, context);
	if (domain->cqs_are_domain_wide && (ret = weft_progress_set_cover_domain(&cq->set))) {
		cq_close(&cq->fid.fid);
		return ret;
	}
	*fid = &cq->fid;
	return 0;
}
