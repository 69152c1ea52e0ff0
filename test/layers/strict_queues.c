/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The strict provider holds each completion and event back for some reads of its queue, so they
 * pass each other. Only events keep their order. Once an error or a connection's end has been read,
 * what came before it is held no longer.
 */
#include <weft/stats.h>

#include "test/layers/strict.h"

#define DELAY_MAX 8
#define DATA_MAX 256

struct event {
	struct weft_list node;
	struct object *subject;
	unsigned int delay;
	uint32_t type;
	int err;
	struct fi_info *info;
	size_t len;
	uint8_t data[DATA_MAX];
};

static struct event *event_of(struct weft_list *node)
{
	return weft_container_of(node, struct event, node);
}

static unsigned int draw_delay(struct object *queue)
{
	return rand_r(&queue->seed) % 2 ? 0 : (unsigned int)rand_r(&queue->seed) % DELAY_MAX;
}

static struct event *hold_event(struct object *subject, uint32_t type, const void *data, size_t len)
{
	struct event *event = strict_alloc(sizeof(*event));

	*event = (struct event){ .subject = subject,
				 .delay = draw_delay(subject->eq_bound),
				 .type = type,
				 .len = weft_min(len, DATA_MAX) };
	weft_copy(event->data, data, event->len);
	weft_list_append(&subject->eq_bound->held, &event->node);
	return event;
}

static void note_unexpected(const char *name, uint64_t value, void *found)
{
	if (value && !strcmp(name, "unexpected.peak.messages"))
		*(bool *)found = true;
}

/* tcp counts these for the whole domain, so all of its connections die. */
static void kill_on_unexpected(struct object *domain)
{
	weft_list_for_each(node, &domain->children) {
		struct object *ep = child_of(node);
		struct weft_stats_ops *stats;

		if (!ep->connected || ep->killed)
			continue;
		if (fi_open_ops(ep->inner, WEFT_STATS_OPS, 0, (void **)&stats, NULL))
			strict_complain(0, "the tcp under it is not Weft's");
		else
			stats->read(ep->inner, note_unexpected, &domain->killed);
		if (!domain->killed)
			return;
		strict_complain(0,
				"a message came with no receive posted: the connection is killed");
		ep->killed = true;
		fi_shutdown(ep->inner, 0);
		hold_event(ep, FI_SHUTDOWN, NULL, 0);
	}
}

void strict_pump(struct object *domain)
{
	struct object *cq = domain->cq_bound;

	while (cq) {
		struct fi_cq_err_entry entry = { 0 };
		ssize_t ret = fi_cq_read(cq->inner, &entry, 1);
		struct operation *op;

		if ((ret == -FI_EAVAIL ? fi_cq_readerr(cq->inner, &entry, 0) : ret) != 1)
			break;
		op = entry.op_context;
		if (!op)
			continue;
		op->result = (struct fi_cq_err_entry){ op->context, entry.flags, entry.len,
						       .err = entry.err };
		op->delay = draw_delay(cq);
		weft_list_unlink(&op->node);
		weft_list_append(&cq->held, &op->node);
	}
	if (!(domain->reads++ % DELAY_MAX))
		kill_on_unexpected(domain);
}

static void hold_no_longer(struct object *cq)
{
	weft_list_for_each(node, &cq->held)
		operation_of(node)->delay = 0;
}

static void flush(struct object *domain)
{
	domain->reads = 0;
	strict_pump(domain);
	if (domain->cq_bound)
		hold_no_longer(domain->cq_bound);
}

void strict_forget(struct object *ep, bool purges)
{
	struct object *cq = ep->parent->cq_bound;

	if (cq) {
		flush(ep->parent);
		weft_list_for_each(node, &cq->held)
			if (operation_of(node)->ep == ep)
				strict_release(operation_of(node));
	}
	weft_list_for_each(node, &ep->parent->posted) {
		if (operation_of(node)->ep == ep) {
			strict_release(operation_of(node));
			weft_list_unlink(node);
			free(node);
		}
	}
	if (!ep->eq_bound)
		return;
	weft_list_for_each(node, &ep->eq_bound->held) {
		if (event_of(node)->subject == ep) {
			fi_freeinfo(event_of(node)->info);
			weft_list_unlink(node);
			free(node);
		}
	}
	if (purges)
		return;
	hold_event(ep, FI_SHUTDOWN, NULL, 0);
	weft_list_for_each(node, &ep->eq_bound->held)
		event_of(node)->delay = 0;
}

static void hand_over(struct operation *op, void *entry, size_t size)
{
	memcpy(entry, &op->result, size);
	strict_release(op);
	weft_list_unlink(&op->node);
	free(op);
}

static ssize_t cq_read(struct fid_cq *fid, void *buf, size_t count)
{
	struct object *cq = object_of(fid);
	struct fi_cq_msg_entry *entries = buf;
	size_t done = 0;

	strict_pump(cq->parent);
	weft_list_for_each(node, &cq->held) {
		struct operation *op = operation_of(node);

		if (op->delay)
			op->delay--;
		else if (op->result.err)
			return done ? (ssize_t)done : -FI_EAVAIL;
		else if (done < count)
			hand_over(op, &entries[done++], sizeof(*entries));
	}
	return done ? (ssize_t)done : -FI_EAGAIN;
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
	weft_list_for_each(node, &object_of(fid)->held) {
		if (operation_of(node)->result.err) {
			hand_over(operation_of(node), entry,
				  offsetof(struct fi_cq_err_entry, err_data));
			hold_no_longer(object_of(fid));
			return 1;
		}
	}
	return -FI_EAGAIN;
}

static void take_event(struct object *eq)
{
	_Alignas(struct fi_eq_cm_entry) uint8_t buf[sizeof(struct fi_eq_cm_entry) + DATA_MAX];
	struct fi_eq_err_entry error = { .err_data = buf, .err_data_size = DATA_MAX };
	struct fi_eq_cm_entry *entry = (void *)buf;
	uint32_t type;
	ssize_t len = fi_eq_read(eq->inner, &type, buf, sizeof(buf), 0);

	if (len == -FI_EAVAIL && fi_eq_readerr(eq->inner, &error, 0) > 0)
		hold_event(error.fid->context, 0, buf, error.err_data_size)->err = error.err;
	if (len > 0)
		hold_event(entry->fid->context, type, entry->data, (size_t)len - sizeof(*entry))
			->info = type == FI_CONNREQ ? entry->info : NULL;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct weft_list *held = &object_of(fid)->held;
	struct fi_eq_cm_entry *entry = buf;
	struct event *event;

	take_event(object_of(fid));
	if (weft_list_empty(held))
		return -FI_EAGAIN;
	event = event_of(held->next);
	if (event->delay) {
		event->delay--;
		return -FI_EAGAIN;
	}
	if (event->err)
		return -FI_EAVAIL;
	if (len < sizeof(*entry) + event->len)
		return -FI_ETOOSMALL;
	len = sizeof(*entry) + event->len;
	*type = event->type;
	entry->fid = &event->subject->fid;
	entry->info = event->info;
	memcpy(entry->data, event->data, event->len);
	event->subject->connected |= *type == FI_CONNECTED;
	if (event->info)
		strict_dress(event->info);
	if (*type == FI_SHUTDOWN)
		flush(event->subject->parent);
	free(weft_list_pop(held));
	return (ssize_t)len;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	struct weft_list *held = &object_of(fid)->held;
	struct event *event = weft_list_empty(held) ? NULL : event_of(held->next);

	if (!event || !event->err)
		return -FI_EAGAIN;
	entry->fid = &event->subject->fid;
	entry->err = event->err;
	entry->err_data_size = weft_min(entry->err_data_size, event->len);
	weft_copy(entry->err_data, event->data, entry->err_data_size);
	free(weft_list_pop(held));
	return sizeof(*entry);
}

struct fi_ops_cq strict_cq_ops = { .size = sizeof(strict_cq_ops),
				   .read = cq_read,
				   .readerr = cq_readerr };
struct fi_ops_eq strict_eq_ops = { .size = sizeof(strict_eq_ops),
				   .read = eq_read,
				   .readerr = eq_readerr };
