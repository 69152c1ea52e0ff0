/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Multi-receive buffers. A buffer stays in the queue of receives while messages are given parts of
 * it. Parts may finish in any order, so it is released only once it has left the queue and the last
 * of them has ended.
 */
#include "src/engine/msg/recv.h"

struct multi {
	void *context;
	uint64_t flags;
	size_t minimum;
	size_t holders; /* Its parts, and the queue. */
	bool posted, used;
	int err; /* What took it out of the queue, if that was an error. */
	char cause[WEFT_ERR_DATA_MAX];
};

bool multi_open(struct receive *buffer, size_t minimum)
{
	buffer->multi = malloc(sizeof(*buffer->multi));
	if (buffer->multi)
		*buffer->multi = (struct multi){ .context = buffer->context,
						 .flags = buffer->flags,
						 .minimum = minimum,
						 .holders = 1,
						 .posted = true };
	return buffer->multi;
}

bool multi_is_posted(const struct multi *multi)
{
	return multi->posted;
}

void multi_hold(struct multi *multi)
{
	multi->holders++;
}

/* An entry that only releases a buffer has no FI_RECV: programs would look for a message in it. */
void multi_put(struct multi *multi, struct msg_rx *rx)
{
	struct weft_error error = { .err = multi->err,
				    .cause = multi->cause[0] ? multi->cause : NULL };
	struct fi_cq_tagged_entry entry = { .op_context = multi->context, .flags = multi->flags };

	if (--multi->holders)
		return;
	if (!error.err)
		entry.flags &= ~(FI_MSG | FI_RECV);
	receive_report(&(struct envelope){ .rx = rx }, entry, error.err ? &error : NULL);
	free(multi);
}

void multi_retire(struct receive *buffer, struct msg_rx *rx, const struct weft_error *error)
{
	struct multi *multi = buffer->multi;

	multi->posted = false;
	multi->err = error ? error->err : 0;
	if (error && error->cause)
		strncpy(multi->cause, error->cause, sizeof(multi->cause) - 1);
	receive_dequeue(&rx->queues->posted[false], buffer);
	weft_pool_put(receive_pool(rx->queues, 1), buffer);
	multi_put(multi, rx);
}

struct receive *multi_take_part(struct receive *buffer, const struct envelope *envelope)
{
	struct msg_rx *rx = envelope->rx;
	size_t len = weft_min(envelope->len, buffer->len);
	struct multi *multi = buffer->multi;
	/* A message is cut short only if a whole buffer cannot hold it. */
	bool fits = len == envelope->len || !multi->used;
	struct receive *part = fits ? weft_pool_get(receive_pool(rx->queues, 1)) : NULL;

	if (!part) {
		multi_retire(buffer, rx, fits ? &(struct weft_error){ .err = FI_ENOMEM } : NULL);
		return NULL;
	}
	*part = *buffer;
	part->len = len;
	part->iov[0] = (struct iovec){ buffer->iov[0].iov_base, len };
	multi_hold(multi);
	multi->used |= len > 0;
	buffer->len -= len;
	if (len)
		buffer->iov[0].iov_base = (char *)buffer->iov[0].iov_base + len;
	if (!buffer->len || buffer->len < multi->minimum)
		multi_retire(buffer, rx, NULL);
	return part;
}

/* The last message carries the release, if its entry is sure to be there and to be a success. */
void multi_end_part(struct receive *part, const struct envelope *envelope,
		    struct fi_cq_tagged_entry entry, const struct weft_error *error)
{
	struct weft_portal *portal = envelope->rx->context.portal;
	struct multi *multi = part->multi;
	bool releases = multi->holders == 1 && !multi->err && !error &&
			(entry.flags | portal->rx.implied) & FI_COMPLETION &&
			!(weft_portal_info(portal)->caps & FI_SOURCE_ERR);

	entry.buf = part->iov[0].iov_base;
	if (!releases)
		entry.flags &= ~FI_MULTI_RECV;
	receive_report(envelope, entry, error);
	if (releases)
		free(multi);
	else
		multi_put(multi, envelope->rx);
}
