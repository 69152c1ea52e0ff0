/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The engine's frames, on a link in memory. It is a plain stream, or also copies through windows,
 * or also is lent regions. As a device does, it checks each window that it is given.
 */
#include <stdio.h>

#include <weft/link.h>

#include "test/fuzz/pair.h"
#include "util/mr/atomic.h"

#define CAPACITY 30000

struct end {
	struct weft_channel channel;
	struct weft_list node, copies;
	struct end *other;
	bool accepted, blocked;
	size_t used;
	uint8_t input[CAPACITY + FORGED_MAX];
};

struct memory_link {
	struct weft_link link;
	struct weft_list ends;
};

struct job {
	struct weft_list node;
	struct weft_copy *copy;
	struct weft_word *word;
};

static struct window {
	bool is_open, writable;
	size_t count;
	struct iovec iov[WEFT_RANGES_MAX * WEFT_IOV_MAX];
} windows[64];
static size_t windows_made, chunk_max;
static struct memory_link *links[2];

static struct end *end_of(struct weft_channel *channel)
{
	return weft_container_of(channel, struct end, channel);
}

static int open_link(struct weft_link *link, union weft_addr *name)
{
	struct memory_link *own = links[!!links[0]] = (struct memory_link *)link;

	name->align = own == links[0] ? 1 : 2;
	weft_list_init(&own->ends);
	link->polled = true;
	return 0;
}

static void disconnect(struct weft_channel *channel)
{
	struct end *end = end_of(channel);

	if (end->other)
		end->other->other = NULL;
	weft_list_for_each(node, &end->copies)
		free(node);
	weft_list_unlink(&end->node);
	free(end);
}

static void close_link(struct weft_link *link)
{
	struct memory_link *own = (struct memory_link *)link;

	weft_list_for_each(node, &own->ends) {
		require(!weft_container_of(node, struct end, node)->accepted);
		disconnect(&weft_container_of(node, struct end, node)->channel);
	}
	links[own == links[1]] = NULL;
}

static struct end *add_end(struct memory_link *link)
{
	struct end *end = malloc(sizeof(*end));

	memset(end, 0, offsetof(struct end, input));
	end->channel.link = &link->link;
	weft_list_init(&end->copies);
	weft_list_append(&link->ends, &end->node);
	return end;
}

static int connect_to(struct weft_link *link, const union weft_addr *addr,
		      struct weft_channel **channel)
{
	struct end *end;

	if (addr->align - 1 > 1 || !links[addr->align - 1])
		return -FI_ECONNREFUSED;
	end = add_end((struct memory_link *)link);
	end->accepted = true;
	end->other = add_end(links[addr->align - 1]);
	end->other->other = end;
	*channel = &end->channel;
	return 0;
}

/* Return how many bytes there was room for. */
static size_t append(struct end *to, const struct iovec *iov, size_t count, size_t len,
		     size_t limit)
{
	len = to && to->used < limit ? weft_min(len, limit - to->used) : 0;
	if (len) {
		weft_iov_gather(to->input + to->used, iov, count, 0, len);
		to->used += len;
	}
	return len;
}

static size_t write_some(struct weft_channel *channel, const struct iovec *iov, size_t count)
{
	const struct edit *edit = meddle_next();
	size_t wanted = weft_iov_len(iov, count), taken = wanted;
	struct end *end = end_of(channel);

	if (!edit || edit->kind == EDIT_DELAY) {
		taken = append(end->other, iov, count, edit ? edit->offset % wanted : wanted,
			       CAPACITY);
	} else {
		struct iovec bytes = meddle_apply(edit, iov, count, 0);

		for (int i = 0; i <= (edit->kind == EDIT_DOUBLE); i++)
			append(end->other, &bytes, 1, bytes.iov_len, sizeof(end->input));
		free(bytes.iov_base);
	}
	end->blocked = taken < wanted;
	return taken;
}

static int lend(struct weft_link *link, struct weft_exposure *exposure)
{
	struct window *window = &windows[windows_made];

	if (windows_made == WEFT_ARRAY_SIZE(windows))
		return -FI_ENOMEM;
	*window = (struct window){ true, exposure->writable, exposure->iov_count, { { 0 } } };
	memcpy(window->iov, exposure->iov, window->count * sizeof(*window->iov));
	*(uint8_t *)exposure->rkey = (uint8_t)windows_made++;
	exposure->handle = window;
	return 1;
}

static int expose(struct weft_channel *channel, struct weft_exposure *exposure)
{
	return lend(channel->link, exposure);
}

static void conceal(struct weft_link *link, void *handle)
{
	require(((struct window *)handle)->is_open);
	((struct window *)handle)->is_open = false;
}

static int apply(struct weft_channel *channel, struct weft_copy *copy, struct weft_word *word)
{
	struct job *job;

	if (word && word->op != FI_CSWAP && word->op != FI_SUM)
		return -FI_EOPNOTSUPP;
	job = malloc(sizeof(*job));
	*job = (struct job){ .copy = copy, .word = word };
	weft_list_append(&end_of(channel)->copies, &job->node);
	return 0;
}

static int start_copy(struct weft_channel *channel, struct weft_copy *copy)
{
	return apply(channel, copy, NULL);
}

static int run_job(const struct weft_copy *copy, struct weft_word *word)
{
	size_t index = copy->rkey_len == 1 ? *(const uint8_t *)copy->rkey : SIZE_MAX;
	struct window *window = index < windows_made ? &windows[index] : NULL;
	size_t size = window ? weft_iov_len(window->iov, window->count) : 0;
	void *bytes;

	if (!window || !window->is_open || (copy->outward && !window->writable) ||
	    copy->offset > size || copy->len > size - copy->offset)
		return -FI_EACCES;
	require(copy->len);
	bytes = malloc(copy->len);
	if (copy->outward && !word)
		weft_iov_gather(bytes, copy->iov, copy->iov_count, 0, copy->len);
	else
		weft_iov_gather(bytes, window->iov, window->count, copy->offset, copy->len);
	if (word)
		weft_atomic_apply(word->datatype, word->op, &(struct iovec){ bytes, copy->len }, 1,
				  copy->len, &word->operand, &word->comparand, &word->result);
	if (copy->outward)
		weft_iov_scatter(window->iov, window->count, copy->offset, bytes, copy->len);
	else
		weft_iov_scatter(copy->iov, copy->iov_count, 0, bytes, copy->len);
	free(bytes);
	return 0;
}

/* Fed bytes are in a block of their own size, so that reading past them shows. */
static void hand_over(struct end *end)
{
	for (size_t at = 0, len; at < end->used; at += len) {
		struct iovec sink[WEFT_IOV_MAX];
		size_t count = at % 2 ? 0 : weft_channel_sink(&end->channel, sink);
		void *bytes;

		len = weft_min(end->used - at, count	 ? weft_iov_len(sink, count) :
					       at < 2000 ? chunk_max :
							   CAPACITY);
		if (count) {
			weft_iov_scatter(sink, count, 0, end->input + at, len);
			weft_channel_sunk(&end->channel, len);
		} else {
			bytes = memcpy(malloc(len), end->input + at, len);
			weft_channel_feed(&end->channel, bytes, len);
			free(bytes);
		}
	}
	end->used = 0;
}

static bool poll_link(struct weft_link *link)
{
	weft_list_for_each(node, &((struct memory_link *)link)->ends) {
		struct end *end = weft_container_of(node, struct end, node);

		require(end->accepted || !weft_channel_accept(&end->channel));
		end->accepted = true;
		if (end->blocked)
			weft_channel_ready(&end->channel);
		end->blocked = false;
		hand_over(end);
		if (!weft_list_empty(&end->copies)) {
			struct job *job = (struct job *)weft_list_pop(&end->copies);

			weft_channel_copied(&end->channel, job->copy,
					    run_job(job->copy, job->word));
			free(job);
		}
		if (!end->other)
			weft_channel_down(&end->channel, -FI_ECONNRESET);
	}
	return true;
}

static const char *normalize(union weft_addr *addr)
{
	return addr->align >> 8 ? "it is no address in memory" : NULL;
}

static void print(const union weft_addr *addr, char *text)
{
	snprintf(text, WEFT_ADDR_TEXT_MAX, "fi_memory://%d", addr->bytes[0]);
}

static bool may_be_alias(const union weft_addr *addr)
{
	return true;
}

static const struct weft_addr_format *addr_format(const struct fi_info *info)
{
	static const struct weft_addr_format format = { sizeof(format), sizeof(uint64_t), normalize,
							print,		may_be_alias,	  NULL };

	return &format;
}

static int offer(struct weft_query *query, struct fi_info **offers)
{
	*offers = weft_info_alloc();
	weft_engine_describe(*offers);
	return weft_info_locate(*offers, "memory", "memory", NULL, NULL, 0);
}

static int offer_to_lend(struct weft_query *query, struct fi_info **offers)
{
	int ret = offer(query, offers);

	(*offers)->tx_attr->msg_order = (*offers)->rx_attr->msg_order = FI_ORDER_SAS;
	(*offers)->tx_attr->rma_iov_limit = (*offers)->domain_attr->mr_iov_limit = 1;
	return ret;
}

static int arm(struct weft_link *link)
{
	return 0;
}

#define COPIES .can_write = true, .expose = expose, .conceal = conceal, .copy = start_copy

static const struct weft_link_poll_ops polling = { poll_link, arm };
static const struct weft_link_region_ops regions = { lend, apply };
static const struct weft_link_memory_ops copies = { COPIES };
static const struct weft_link_memory_ops device = { COPIES, .regions = &regions };

#define STREAM                                                                           \
	.abi = WEFT_LINK_ABI, .name = "memory", .link_size = sizeof(struct memory_link), \
	.eager_max = 4005, .piece_max = 8192, .open = open_link, .close = close_link,    \
	.connect = connect_to, .disconnect = disconnect, .write = write_some, .polling = &polling
#define PROVIDER(offer_, ...)                                                                     \
	{                                                                                         \
		.size = sizeof(struct weft_provider), .name = "memory", .offer = (offer_),        \
		.link = &(const struct weft_link_ops){ __VA_ARGS__ }, .addr_format = addr_format, \
		.endpoint = weft_engine_endpoint                                                  \
	}

static const struct weft_provider providers[] = {
	PROVIDER(offer, STREAM, .gather = true),
	PROVIDER(offer, STREAM, .memory = &copies),
	PROVIDER(offer_to_lend, STREAM, .memory = &device),
};

/* Put a frame behind what the side has been sent so far. */
static void send_forged(struct side *side)
{
	struct weft_list *ends = &links[side - sides]->ends;
	uint8_t bytes[FORGED_MAX];
	struct iovec frame = { bytes, forge_frame(bytes) };

	if (!weft_list_empty(ends))
		append(weft_container_of(ends->prev, struct end, node), &frame, 1, frame.iov_len,
		       CAPACITY + FORGED_MAX);
}

void fuzz_frames(void)
{
	uint8_t choice = take_byte();
	const struct weft_provider *provider = &providers[choice % 4 % 3];

	windows_made = 0;
	chunk_max = choice & 4 ? 13 : CAPACITY;
	pair_play(&(struct pair_plan){ .own_provider = provider,
				       .type = FI_EP_RDM,
				       .starts_connected = choice < 0xc0,
				       .provider_keys = provider->link->memory == &device,
				       .meddle = send_forged });
	for (size_t i = 0; i < windows_made; i++)
		require(!windows[i].is_open);
}
