/* SPDX-License-Identifier: BSD-2-Clause */
/* The link from an endpoint to itself: one channel, whose output is its own input. */
#include "src/engine/engine.h"

#define BUFFER_SIZE 65536

struct self {
	struct weft_link link;
	struct weft_channel channel;
	uint8_t *buffer; /* The tickets follow it. */
	size_t used;
	bool full;
	struct weft_list copies;
};

static struct self *self_of(struct weft_link *link)
{
	return weft_container_of(link, struct self, link);
}

static int self_open(struct weft_link *link, union weft_addr *name)
{
	self_of(link)->channel.link = link;
	link->is_repeatable = true;
	return 0;
}

static void self_close(struct weft_link *link)
{
}

static int self_connect(struct weft_link *link, const union weft_addr *addr,
			struct weft_channel **channel)
{
	struct self *self = self_of(link);

	self->buffer = calloc(1, BUFFER_SIZE + WEFT_SHARED_TICKETS * sizeof(uint64_t));
	self->used = 0;
	weft_list_init(&self->copies);
	*channel = &self->channel;
	return self->buffer ? 0 : -FI_ENOMEM;
}

static void self_disconnect(struct weft_channel *channel)
{
	free(self_of(channel->link)->buffer);
	channel->link->polled = false;
}

static size_t self_write(struct weft_channel *channel, const struct iovec *iov, size_t count)
{
	struct self *self = self_of(channel->link);
	size_t wanted = weft_iov_len(iov, count), len = weft_min(wanted, BUFFER_SIZE - self->used);

	weft_iov_gather(self->buffer + self->used, iov, count, 0, len);
	self->used += len;
	self->full |= len < wanted;
	self->link.polled = true;
	return len;
}

/* The id in the RTS is all that a copy needs, so the remote key is empty. */
static int self_expose(struct weft_channel *channel, struct weft_exposure *exposure)
{
	return 0;
}

static void self_conceal(struct weft_link *link, void *handle)
{
}

static uint64_t *self_tickets(struct weft_channel *channel, bool ours)
{
	return (void *)(self_of(channel->link)->buffer + BUFFER_SIZE);
}

static int self_copy(struct weft_channel *channel, struct weft_copy *copy)
{
	weft_list_append(&self_of(channel->link)->copies, &copy->node);
	channel->link->polled = true;
	return 0;
}

static void run_copy(struct weft_channel *channel, struct weft_copy *copy)
{
	size_t count = 0, offset = 0;
	const struct iovec *source = weft_channel_exposed(channel, copy->id, &count);

	for (size_t i = 0; i < count; offset += source[i++].iov_len)
		weft_iov_scatter(copy->iov, copy->iov_count, offset, source[i].iov_base,
				 source[i].iov_len);
	weft_channel_copied(channel, copy, source ? 0 : -FI_EINVAL);
}

static bool self_poll(struct weft_link *link)
{
	struct self *self = self_of(link);

	weft_channel_feed(&self->channel, self->buffer, self->used);
	if (self->full)
		weft_channel_ready(&self->channel);
	while (!weft_list_empty(&self->copies))
		run_copy(&self->channel,
			 weft_container_of(weft_list_pop(&self->copies), struct weft_copy, node));
	self->used = 0;
	self->full = false;
	link->polled = false;
	return true;
}

static int self_arm(struct weft_link *link)
{
	return link->polled ? -FI_EAGAIN : 0;
}

static const struct weft_link_memory_ops memory_ops = {
	.expose = self_expose,
	.conceal = self_conceal,
	.copy = self_copy,
	.tickets = self_tickets,
};

const struct weft_link_ops self_link = {
	.abi = WEFT_LINK_ABI,
	.name = "self",
	.link_size = sizeof(struct self),
	.eager_max = 8192,
	.piece_max = BUFFER_SIZE,
	.arrives = true,
	.open = self_open,
	.close = self_close,
	.connect = self_connect,
	.disconnect = self_disconnect,
	.write = self_write,
	.polling = &(const struct weft_link_poll_ops){ .poll = self_poll, .arm = self_arm },
	.memory = &memory_ops,
};
