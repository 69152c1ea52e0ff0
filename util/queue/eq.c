/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdalign.h>
#include <stdlib.h>

#include <weft/ep.h>
#include <weft/provider.h>

#include "util/queue/eq.h"
#include "util/queue/wait.h"

#define EVENT_MAX 65536

struct eq_event {
	struct weft_list node;
	const struct fid *subject; /* NULL for the application's own. */
	struct fi_info *info;	   /* Owned by the reader, once the event is read. */
	bool is_error;
	uint32_t type;
	size_t least, len; /* A reader needs room for the first, and gets at most the second. */
	alignas(uint64_t) char bytes[];
};

struct eq_error {
	struct fi_eq_entry entry;
	int err;
	struct weft_error_data data;
};

static const struct fi_ops fid_ops;

static struct weft_eq *eq_from(struct fid_eq *fid)
{
	return weft_container_of(fid, struct weft_eq, fid);
}

static struct eq_event *event_of(struct weft_list *node)
{
	return weft_container_of(node, struct eq_event, node);
}

static struct eq_event *oldest_event(struct weft_eq *eq)
{
	return weft_list_empty(&eq->events) ? NULL : event_of(eq->events.next);
}

struct eq_event *weft_eq_reserve(void)
{
	return malloc(sizeof(struct eq_event) +
		      weft_max(sizeof(struct eq_error),
			       sizeof(struct fi_eq_cm_entry) + WEFT_CM_DATA_MAX));
}

/* Make an event of @head, which @more bytes are to follow. */
static void event_init(struct eq_event *event, uint32_t type, const struct fid *subject,
		       const void *head, size_t len, size_t more)
{
	*event = (struct eq_event){
		.subject = subject, .type = type, .least = len, .len = len + more
	};
	weft_copy(event->bytes, head, len);
}

static void event_drop(struct eq_event *event)
{
	weft_list_unlink(&event->node);
	weft_info_free(event->info);
	free(event);
}

static void append(struct weft_eq *eq, struct eq_event *event)
{
	weft_lock(&eq->lock);
	weft_list_append(&eq->events, &event->node);
	weft_unlock(&eq->lock);
	weft_wait_notify(eq->set.wait);
}

void weft_eq_push(struct weft_eq *eq, struct eq_event *room, uint32_t type,
		  const struct fi_eq_entry *entry)
{
	event_init(room, type, entry->fid, entry, sizeof(*entry), 0);
	append(eq, room);
}

void weft_eq_push_error(struct weft_eq *eq, struct eq_event *room, const struct fi_eq_entry *entry,
			const struct weft_error *error)
{
	struct eq_error kept = { .entry = *entry, .err = error->err };

	weft_error_data_keep(&kept.data, error);
	event_init(room, 0, entry->fid, &kept, sizeof(kept), 0);
	room->is_error = true;
	append(eq, room);
}

void weft_eq_push_cm(struct weft_eq *eq, struct eq_event *room, uint32_t type, struct fid *fid,
		     struct fi_info *info, const void *data, size_t len)
{
	struct fi_eq_cm_entry entry = { fid, info };

	len = weft_min(len, WEFT_CM_DATA_MAX);
	event_init(room, type, fid, &entry, sizeof(entry), len);
	room->info = info;
	weft_copy(room->bytes + sizeof(entry), data, len);
	append(eq, room);
}

int weft_eq_announce(struct weft_eq *eq, uint32_t type, struct fid *fid)
{
	struct eq_event *room = weft_eq_reserve();

	if (room)
		weft_eq_push(eq, room, type, &(struct fi_eq_entry){ fid, fid->context, 0 });
	else
		fi_close(fid);
	return room ? 0 : -FI_ENOMEM;
}

void weft_eq_forget(struct weft_eq *eq, const struct fid *fid)
{
	if (!eq)
		return;
	weft_lock(&eq->lock);
	weft_list_for_each(node, &eq->events)
		if (event_of(node)->subject == fid)
			event_drop(event_of(node));
	weft_unlock(&eq->lock);
}

static bool has_events(struct weft_progress_set *set, enum weft_observer observer)
{
	struct weft_eq *eq = weft_container_of(set, struct weft_eq, set);
	bool any;

	weft_lock(&eq->lock);
	any = !weft_list_empty(&eq->events);
	weft_unlock(&eq->lock);
	return any;
}

static ssize_t take(struct weft_eq *eq, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct eq_event *event = oldest_event(eq);

	if (!event || event->is_error)
		return event ? -FI_EAVAIL : -FI_EAGAIN;
	if (len < event->least && !(flags & FI_PEEK))
		return weft_refuse(&eq->set.object.log, FI_ETOOSMALL,
				   "the next event needs %zu bytes, not %zu", event->least, len);
	len = weft_min(len, event->len);
	if (type)
		*type = event->type;
	weft_copy(buf, event->bytes, len);
	if (!(flags & FI_PEEK)) {
		event->info = NULL;
		event_drop(event);
	}
	return (ssize_t)len;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct weft_eq *eq = eq_from(fid);
	ssize_t ret =
		weft_check_flags(&eq->set.object.log, "fi_eq_read", flags, WEFT_HARMLESS_FLAGS);

	if (ret)
		return ret;
	if (len && !buf)
		return weft_refuse_null(&eq->set.object.log, "fi_eq_read", "buf");
	if (weft_progress_set_is_due(&eq->set, has_events(&eq->set, WEFT_OBSERVER_PEEK)))
		weft_progress_set_run(&eq->set);
	weft_lock(&eq->lock);
	ret = take(eq, type, buf, len, flags);
	weft_unlock(&eq->lock);
	return weft_idle_return(ret, eq->set.object.is_lower);
}

static ssize_t give_error(struct weft_eq *eq, const struct eq_error *error,
			  struct fi_eq_err_entry *out)
{
	bool rejected = error->err == FI_ECONNREFUSED && !error->data.is_text;

	out->fid = error->entry.fid;
	out->context = error->entry.context;
	out->data = error->entry.data;
	out->err = error->err;
	out->prov_errno = rejected ? WEFT_REJECTED : -error->err;
	eq->last_error_data = error->data;
	weft_error_data_give(&eq->last_error_data, eq->version, &out->err_data,
			     &out->err_data_size);
	return sizeof(*out);
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *out, uint64_t flags)
{
	struct weft_eq *eq = eq_from(fid);
	ssize_t ret = -FI_EAGAIN;
	struct eq_event *event;

	if (!out)
		return weft_refuse_null(&eq->set.object.log, "fi_eq_readerr", "buf");
	weft_lock(&eq->lock);
	event = oldest_event(eq);
	if (event && event->is_error) {
		ret = give_error(eq, (void *)event->bytes, out);
		if (!(flags & FI_PEEK))
			event_drop(event);
	}
	weft_unlock(&eq->lock);
	return ret;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *buf, size_t len,
			uint64_t flags)
{
	struct weft_eq *eq = eq_from(fid);
	const struct weft_log *log = &eq->set.object.log;
	struct eq_event *event;

	if (weft_check_flags(log, "fi_eq_write", flags, WEFT_HARMLESS_FLAGS))
		return -FI_EBADFLAGS;
	if (len > EVENT_MAX || (len && !buf))
		return weft_refuse(log, FI_EINVAL, "an event needs a buffer of at most %d bytes",
				   EVENT_MAX);
	event = malloc(sizeof(*event) + len);
	if (!event)
		return -FI_ENOMEM;
	event_init(event, type, NULL, buf, len, 0);
	append(eq, event);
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
	return has_events(&((struct blocking_read *)arg)->eq->set, WEFT_OBSERVER_PEEK);
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, int timeout,
			uint64_t flags)
{
	struct blocking_read read = { eq_from(fid), type, buf, len, flags };

	return weft_progress_set_read(&read.eq->set, timeout, read_attempt, read_ready, &read);
}

static const char *eq_strerror(struct fid_eq *fid, int prov_errno, const void *err_data, char *buf,
			       size_t len)
{
	return weft_error_describe(prov_errno, err_data, buf, len);
}

static int eq_close(struct fid *fid)
{
	struct weft_eq *eq = weft_container_of(fid, struct weft_eq, fid.fid);
	int ret = weft_progress_set_close(&eq->set, "event queue");

	if (ret)
		return ret;
	weft_list_for_each(node, &eq->events)
		event_drop(event_of(node));
	free(eq);
	return 0;
}

static int eq_control(struct fid *fid, int command, void *arg)
{
	return weft_progress_set_control(&weft_eq_of(fid)->set, command, arg);
}

static const struct fi_ops fid_ops = { WEFT_FID_OPS(eq_close), WEFT_NO_BIND,
				       .control = eq_control };

static const struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int weft_eq_open(struct weft_object *parent, uint32_t version, struct fi_eq_attr *attr,
		 struct fid_eq **fid, void *context)
{
	struct weft_eq *eq;
	int ret;

	if (!attr || !fid)
		return weft_refuse_null(&parent->log, "fi_eq_open", "attr or eq");
	if (attr->flags & ~WEFT_HARMLESS_FLAGS)
		return weft_refuse(&parent->log, FI_EINVAL,
				   "fi_eq_open: flags asks for what is not offered");
	eq = calloc(1, sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;
	eq->version = version;
	eq->set.has_events = has_events;
	weft_object_init(&eq->set.object, parent, FI_LOG_EQ);
	weft_list_init(&eq->events);
	ret = weft_progress_set_init(&eq->set, attr->wait_obj, attr->wait_set);
	if (ret) {
		free(eq);
		return ret;
	}
	eq->fid.ops = (struct fi_ops_eq *)&eq_ops;
	weft_object_publish(&eq->set.object, &eq->fid.fid, FI_CLASS_EQ, &fid_ops, context);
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
		return *place == eq ? 0 :
				      weft_refuse(log, FI_EINVAL, "another event queue is bound");
	weft_object_hold(&eq->set.object);
	*place = eq;
	return 0;
}

void weft_eq_unbind(struct weft_eq *eq)
{
	if (eq)
		weft_object_release(&eq->set.object);
}
