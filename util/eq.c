/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include <weft/iov.h>

#include "util/domain.h"
#include "util/eq.h"
#include "util/error_data.h"
#include "util/wait.h"

#define EVENT_MAX 65536

struct eq_event {
	struct weft_list node;
	uint32_t type;
	size_t len;
	char bytes[];
};

static const struct fi_ops fid_ops;

static struct weft_eq *eq_from(struct fid_eq *fid)
{
	return weft_container_of(fid, struct weft_eq, fid);
}

static bool has_entries(struct weft_collector *collector)
{
	struct weft_eq *eq = weft_container_of(collector, struct weft_eq, collector);
	bool empty;

	weft_lock(&eq->lock);
	empty = weft_list_empty(&eq->events);
	weft_unlock(&eq->lock);
	return !empty;
}

static ssize_t take(struct weft_eq *eq, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct eq_event *event = weft_container_of(eq->events.next, struct eq_event, node);

	if (weft_list_empty(&eq->events))
		return -FI_EAGAIN;
	if (len < event->len)
		return weft_refuse(&eq->collector.object.log, FI_ETOOSMALL,
				   "the next event needs %zu bytes, not %zu", event->len, len);
	len = event->len;
	*type = event->type;
	weft_copy(buf, event->bytes, len);
	if (!(flags & FI_PEEK)) {
		weft_list_unlink(&event->node);
		free(event);
	}
	return (ssize_t)len;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct weft_eq *eq = eq_from(fid);
	ssize_t ret = weft_check_flags(&eq->collector.object.log, "fi_eq_read", flags, FI_PEEK);

	if (ret)
		return ret;
	if (!type || (len && !buf))
		return weft_refuse_null(&eq->collector.object.log, "fi_eq_read", "event or buf");
	weft_lock(&eq->lock);
	ret = take(eq, type, buf, len, flags);
	weft_unlock(&eq->lock);
	return ret;
}

/* No operation that is offered reports an error to an event queue. */
static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *buf, uint64_t flags)
{
	if (!buf)
		return weft_refuse_null(&eq_from(fid)->collector.object.log, "fi_eq_readerr",
					"buf");
	return -FI_EAGAIN;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *buf, size_t len,
			uint64_t flags)
{
	struct weft_eq *eq = eq_from(fid);
	const struct weft_log *log = &eq->collector.object.log;
	struct eq_event *event;

	if (weft_check_flags(log, "fi_eq_write", flags, 0))
		return -FI_EBADFLAGS;
	if (!eq->writable)
		return weft_refuse(log, FI_EINVAL,
				   "fi_eq_write needs a queue opened with FI_WRITE");
	if (len > EVENT_MAX || (len && !buf))
		return weft_refuse(log, FI_EINVAL, "an event needs a buffer of at most %d bytes",
				   EVENT_MAX);
	event = malloc(sizeof(*event) + len);
	if (!event)
		return -FI_ENOMEM;
	event->type = type;
	event->len = len;
	weft_copy(event->bytes, buf, len);
	weft_lock(&eq->lock);
	weft_list_append(&eq->events, &event->node);
	weft_unlock(&eq->lock);
	weft_wait_notify(eq->collector.wait);
	return (ssize_t)len;
}

struct blocking_read {
	struct weft_eq *eq;
	uint32_t *type;
	void *buf;
	size_t len;
	uint64_t flags;
};

static ssize_t read_attempt(void *arg)
{
	struct blocking_read *read = arg;

	return eq_read(&read->eq->fid, read->type, read->buf, read->len, read->flags);
}

static bool read_ready(void *arg)
{
	return has_entries(&((struct blocking_read *)arg)->eq->collector);
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, int timeout,
			uint64_t flags)
{
	struct blocking_read read = { eq_from(fid), type, buf, len, flags };

	return weft_collector_read(&read.eq->collector, timeout, read_attempt, read_ready, &read);
}

static const char *eq_strerror(struct fid_eq *fid, int prov_errno, const void *err_data, char *buf,
			       size_t len)
{
	return weft_error_describe(prov_errno, err_data, buf, len);
}

static int eq_close(struct fid *fid)
{
	struct weft_eq *eq = weft_container_of(fid, struct weft_eq, fid.fid);
	int ret = weft_collector_close(&eq->collector, "event queue");

	if (ret)
		return ret;
	weft_list_for_each(node, &eq->events)
		free(weft_container_of(node, struct eq_event, node));
	free(eq);
	return 0;
}

static const struct fi_ops fid_ops = { WEFT_FID_OPS(eq_close), WEFT_NO_BIND,
				       .control = weft_collector_control };

static const struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int weft_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **fid,
		 void *context)
{
	struct weft_object *parent = &weft_fabric_of(fabric)->object;
	struct weft_eq *eq;
	int ret;

	if (!attr || !fid)
		return weft_refuse_null(&parent->log, "fi_eq_open", "attr or eq");
	if (attr->flags & ~(FI_WRITE | FI_AFFINITY))
		return weft_refuse(&parent->log, FI_EINVAL,
				   "fi_eq_open: flags may only be FI_WRITE and FI_AFFINITY");
	eq = calloc(1, sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;
	eq->writable = attr->flags & FI_WRITE;
	eq->collector.has_entries = has_entries;
	weft_object_init(&eq->collector.object, parent, FI_LOG_EQ);
	weft_lock_init(&eq->lock, true); /* It belongs to no domain, so to no threading model. */
	weft_list_init(&eq->events);
	ret = weft_collector_init(&eq->collector, attr->wait_obj, attr->wait_set, true);
	if (ret) {
		free(eq);
		return ret;
	}
	eq->fid.ops = (struct fi_ops_eq *)&eq_ops;
	weft_object_publish(&eq->collector.object, &eq->fid.fid, FI_CLASS_EQ, &fid_ops, context);
	*fid = &eq->fid;
	return 0;
}

struct weft_eq *weft_eq_of(struct fid *fid)
{
	return fid && fid->ops == &fid_ops ? weft_container_of(fid, struct weft_eq, fid.fid) : NULL;
}

int weft_eq_bind(struct weft_eq **place, struct fid *fid, const struct weft_log *log)
{
	struct weft_eq *eq = weft_eq_of(fid);

	if (!eq)
		return weft_refuse(log, FI_EINVAL, "that object cannot be bound here");
	if (*place)
		return weft_refuse(log, FI_EINVAL, "an event queue is bound already");
	weft_object_hold(&eq->collector.object);
	*place = eq;
	return 0;
}

void weft_eq_unbind(struct weft_eq *eq)
{
	if (eq)
		weft_object_release(&eq->collector.object);
}
