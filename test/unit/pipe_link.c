/* SPDX-License-Identifier: BSD-2-Clause */
#include <inttypes.h>
#include <stdio.h>

#include "src/engine/wire/frame.h"
#include "test/unit/pipe_link.h"
#include "test/unit/unit.h"

#define CAPACITY 6000
#define ENDPOINTS 8
#define WINDOWS 16

struct pipe_end {
	struct weft_channel channel;
	struct weft_list node;
	struct pipe_end *other; /* NULL once that is gone. */
	bool accepted, blocked, is_feeding;
	size_t used;
	uint8_t input[CAPACITY];
	struct weft_list copies;
	size_t copied; /* Of the first. */
};

/* The peer is given its serial number, which is 0 while it is closed. */
struct window {
	uint64_t serial;
	bool writable;
	size_t count;
	struct iovec iov[WEFT_WRITE_IOV_MAX];
};

struct pipes {
	struct weft_link link;
	struct weft_list ends;
	uint64_t address;
	struct weft_link_ops ops;
	size_t exposed;
};

size_t pipe_cut_injects, pipe_copies_done, pipe_copies_failed, pipe_copies_cut;
size_t pipe_answers_taken, pipe_answers_refused;
bool pipe_is_layer, pipe_takes_frames, pipe_holds_settling;
static struct window windows[WINDOWS];
static struct pipes *endpoints[ENDPOINTS];

static struct pipes *pipes_of(struct weft_link *link)
{
	return weft_container_of(link, struct pipes, link);
}

static struct pipe_end *end_of(struct weft_channel *channel)
{
	return weft_container_of(channel, struct pipe_end, channel);
}

static int pipe_expose(struct weft_channel *channel, struct weft_exposure *exposure)
{
	static uint64_t serial;
	struct window *window = &windows[++serial % WINDOWS];

	if (window->serial || !draw(5))
		return -FI_ENOMEM;
	window->serial = serial;
	window->writable = exposure->writable;
	window->count = exposure->iov_count;
	memcpy(window->iov, exposure->iov, window->count * sizeof(*window->iov));
	memcpy(exposure->rkey, &serial, sizeof(serial));
	exposure->handle = window;
	pipes_of(channel->link)->exposed++;
	return sizeof(serial);
}

static void pipe_conceal(struct weft_link *link, void *handle)
{
	struct window *window = handle;

	assert_true(window->serial);
	window->serial = 0;
	pipes_of(link)->exposed--;
}

static int pipe_copy(struct weft_channel *channel, struct weft_copy *copy)
{
	if (!draw(8))
		return -FI_ENOMEM;
	weft_list_append(&end_of(channel)->copies, &copy->node);
	return 0;
}

/* Move some of the first copy. */
static void copy_some(struct pipe_end *end)
{
	struct weft_copy *copy = weft_container_of(end->copies.next, struct weft_copy, node);
	uint8_t bytes[CAPACITY];
	size_t len = weft_min(draw(sizeof(bytes)), copy->len - end->copied), *outcome = NULL;
	const struct window *window;
	uint64_t serial;

	assert_int_equal(copy->rkey_len, sizeof(serial));
	memcpy(&serial, copy->rkey, sizeof(serial));
	window = &windows[serial % WINDOWS];
	if (window->serial != serial) {
		outcome = &pipe_copies_cut;
	} else if (!draw(15)) {
		outcome = &pipe_copies_failed;
	} else if (copy->outward) {
		assert_true(window->writable);
		weft_iov_gather(bytes, copy->iov, copy->iov_count, end->copied, len);
		weft_iov_scatter(window->iov, window->count, copy->offset + end->copied, bytes,
				 len);
	} else {
		weft_iov_gather(bytes, window->iov, window->count, copy->offset + end->copied, len);
		weft_iov_scatter(copy->iov, copy->iov_count, end->copied, bytes, len);
	}
	end->copied += len;
	if (!outcome && end->copied < copy->len)
		return;
	++*(outcome ? outcome : &pipe_copies_done);
	end->copied = 0;
	weft_list_unlink(&copy->node);
	weft_channel_copied(&end->channel, copy, outcome ? -FI_EIO : 0);
}

static void settle_some(struct weft_channel *channel)
{
	if (channel->settled == channel->taken || pipe_holds_settling)
		return;
	channel->settled += 1 + draw(channel->taken - channel->settled);
	weft_channel_ready(channel);
}

static bool pipe_send(struct weft_channel *channel, uint32_t control, uint64_t word0,
		      uint64_t word1, const void *payload, size_t len)
{
	struct pipe_end *end = end_of(channel), *other = end->other;
	bool fits = other && other->used + FRAME_HEAD_SIZE + len <= CAPACITY && draw(10);

	*(fits ? &pipe_answers_taken : &pipe_answers_refused) += end->is_feeding;
	end->blocked |= !fits;
	if (!fits)
		return false;
	frame_pack(other->input + other->used, (struct frame){ control, word0, word1 });
	weft_copy(other->input + other->used + FRAME_HEAD_SIZE, payload, len);
	other->used += FRAME_HEAD_SIZE + len;
	return true;
}

static int pipe_open(struct weft_link *link, union weft_addr *name)
{
	static const struct weft_link_memory_ops memory = {
		.can_write = true, .expose = pipe_expose, .conceal = pipe_conceal, .copy = pipe_copy
	};
	static const struct weft_link_frame_ops frames = { WEFT_SEND_MIN, pipe_send };
	struct weft_link_ops *ops = &pipes_of(link)->ops;

	*ops = *link->ops;
	ops->memory = pipe_is_layer ? &memory : NULL;
	ops->frames = pipe_takes_frames ? &frames : NULL;
	link->ops = ops;
	for (name->align = 1; endpoints[name->align]; name->align++)
		assert_true(name->align + 1 < ENDPOINTS);
	endpoints[name->align] = pipes_of(link);
	pipes_of(link)->address = name->align;
	weft_list_init(&pipes_of(link)->ends);
	link->polled = true;
	return 0;
}

static void pipe_disconnect(struct weft_channel *channel)
{
	struct pipe_end *end = end_of(channel);

	if (end->other)
		end->other->other = NULL;
	weft_list_remove(&end->node);
	test_free(end);
}

static void pipe_close(struct weft_link *link)
{
	weft_list_for_each(node, &pipes_of(link)->ends) {
		struct pipe_end *end = weft_container_of(node, struct pipe_end, node);

		assert_false(end->accepted);
		pipe_disconnect(&end->channel);
	}
	assert_int_equal(pipes_of(link)->exposed, 0);
	endpoints[pipes_of(link)->address] = NULL;
}

static struct pipe_end *add_end(struct pipes *pipes)
{
	struct pipe_end *end = test_calloc(1, sizeof(*end));

	end->channel.link = &pipes->link;
	weft_list_init(&end->copies);
	weft_list_append(&pipes->ends, &end->node);
	return end;
}

static int pipe_connect(struct weft_link *link, const union weft_addr *addr,
			struct weft_channel **channel)
{
	struct pipe_end *end;

	if (addr->align >= ENDPOINTS || !endpoints[addr->align])
		return -FI_ECONNREFUSED;
	end = add_end(pipes_of(link));
	end->accepted = true;
	end->other = add_end(endpoints[addr->align]);
	end->other->other = end;
	*channel = &end->channel;
	return 0;
}

static size_t pipe_write(struct weft_channel *channel, const struct iovec *iov, size_t count)
{
	struct pipe_end *end = end_of(channel), *other = end->other;
	size_t wanted = weft_iov_len(iov, count);
	size_t len = other ? weft_min(draw(4) ? wanted : draw(wanted), CAPACITY - other->used) : 0;

	if (len) {
		weft_iov_gather(other->input + other->used, iov, count, 0, len);
		other->used += len;
	}
	if (channel->link->ops->memory)
		channel->taken += len;
	end->blocked = len < wanted;
	if (len && end->blocked && count == 1 && wanted > FRAME_HEAD_SIZE) {
		uint32_t control = frame_unpack(iov->iov_base).control;

		pipe_cut_injects += control & FRAME_SEALED &&
				    frame_len(control) + FRAME_HEAD_SIZE == wanted;
	}
	return len;
}

static void hand_over(struct pipe_end *end)
{
	size_t len = draw(2) ? end->used : weft_min(end->used, draw(50));
	struct iovec sink[WEFT_IOV_MAX];
	size_t count = draw(2) ? weft_channel_sink(&end->channel, sink) : 0;

	if (count) {
		len = weft_min(len, weft_iov_len(sink, count));
		weft_iov_scatter(sink, count, 0, end->input, len);
		weft_channel_sunk(&end->channel, len);
	} else {
		end->is_feeding = true;
		weft_channel_feed(&end->channel, end->input, len);
		end->is_feeding = false;
	}
	end->used -= len;
	memmove(end->input, end->input + len, end->used);
}

static bool pipe_poll(struct weft_link *link)
{
	weft_list_for_each(node, &pipes_of(link)->ends) {
		struct pipe_end *end = weft_container_of(node, struct pipe_end, node);

		if (!draw(3))
			continue;
		if (!end->accepted && weft_channel_accept(&end->channel)) {
			pipe_disconnect(&end->channel);
			continue;
		}
		end->accepted = true;
		if (end->blocked)
			weft_channel_ready(&end->channel);
		end->blocked = false;
		settle_some(&end->channel);
		if (!weft_list_empty(&end->copies))
			copy_some(end);
		hand_over(end);
		if (!end->used && !end->other)
			weft_channel_down(&end->channel, -FI_ECONNRESET);
	}
	return true;
}

struct pipe_end *pipe_first_channel(uint64_t address)
{
	struct weft_list *ends = &endpoints[address]->ends;

	return weft_list_empty(ends) ? NULL : weft_container_of(ends->next, struct pipe_end, node);
}

void pipe_forge(struct pipe_end *end, const void *bytes, size_t len)
{
	assert_true(end->used + len <= CAPACITY);
	memcpy(end->input + end->used, bytes, len);
	end->used += len;
}

void pipe_break(struct pipe_end *end)
{
	if (end->other) {
		end->other->used = 0;
		end->other->other = NULL;
	}
	end->used = 0;
	end->other = NULL;
}

static int arm(struct weft_link *link)
{
	return 0;
}

static const struct weft_link_ops pipe_link = {
	.abi = WEFT_LINK_ABI,
	.name = "pipe",
	.link_size = sizeof(struct pipes),
	.eager_max = PIPE_EAGER_MAX,
	.piece_max = 3000,
	.gather = true,
	.open = pipe_open,
	.close = pipe_close,
	.connect = pipe_connect,
	.disconnect = pipe_disconnect,
	.write = pipe_write,
	.polling = &(const struct weft_link_poll_ops){ .poll = pipe_poll, .arm = arm },
};

static const char *normalize(union weft_addr *addr)
{
	return NULL;
}

static void print(const union weft_addr *addr, char *text)
{
	snprintf(text, WEFT_ADDR_TEXT_MAX, "fi_pipe://%" PRIu64, addr->align);
}

static const struct weft_addr_format *addr_format(const struct fi_info *info)
{
	static const struct weft_addr_format format = { sizeof(format), sizeof(uint64_t),
							normalize,	print,
							NULL,		NULL };

	return &format;
}

static int offer(struct weft_query *query, struct fi_info **offers)
{
	*offers = weft_info_alloc();
	if (!*offers)
		return -FI_ENOMEM;
	weft_engine_describe(*offers);
	return weft_info_locate(*offers, "pipe", "pipe", NULL, NULL, 0);
}

const struct weft_provider pipe_provider = {
	.size = sizeof(struct weft_provider),
	.name = "pipe",
	.link = &pipe_link,
	.offer = offer,
	.addr_format = addr_format,
	.endpoint = weft_engine_endpoint,
};
