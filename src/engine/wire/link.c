/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening a link with its tables checked, and passing its calls upwards to whoever opened it. */
#include <stdlib.h>

#include <weft/descriptor.h>

#include "src/engine/wire/wire.h"

static const char *ability_fault(const struct weft_link_ops *ops, bool is_alone)
{
	const struct weft_link_memory_ops *memory = ops->memory;
	const struct weft_link_region_ops *regions = memory ? memory->regions : NULL;
	const struct weft_link_cm_ops *cm = ops->cm;

	if (ops->polling && !(ops->polling->poll && ops->polling->arm))
		return "its polling table lacks poll or arm";
	if (ops->frames && !ops->frames->send)
		return "its frames table lacks send";
	if (memory && !(memory->expose && memory->conceal && memory->copy))
		return "its memory table lacks expose, conceal or copy";
	if (regions && !(regions->expose_region && regions->atomic))
		return "its regions table lacks expose_region or atomic";
	if (regions && !(is_alone && memory->can_write))
		return "it exposes regions, but is not alone, or lacks can_write";
	if (cm && !(cm->listen && cm->connect_from && cm->release && cm->adopt && cm->shutdown &&
		    ops->names))
		return "its cm table lacks listen, connect_from, release, adopt, shutdown or names";
	if (ops->resumes && (ops->frames || regions || (memory && memory->tickets)))
		return "it resumes, but has frames, tickets or regions";
	return NULL;
}

static const char *fault_of(const struct weft_link *link)
{
	const struct weft_link_ops *ops = link->ops;
	const struct weft_upper_ops *upper = link->upper;

	if (!ops)
		return "the provider has none";
	if (ops->abi != WEFT_LINK_ABI)
		return "it was built for another version of Weft";
	if (!ops->name || !ops->open || !ops->close || !ops->connect || !ops->disconnect ||
	    !ops->write)
		return "it lacks its name, open, close, connect, disconnect or write";
	if (ops->link_size < sizeof(struct weft_link) || !ops->piece_max ||
	    weft_max(ops->eager_max, ops->piece_max) > FRAME_LEN_MAX ||
	    (ops->frames && ops->frames->send_max < WEFT_SEND_MIN))
		return "its sizes are out of range";
	if (!upper || !upper->accept || !upper->feed || !upper->deliver || !upper->sink ||
	    !upper->sunk || !upper->ready || !upper->down || !upper->is_needed || !upper->copied ||
	    !upper->exposed)
		return "its opener's upper table is not whole";
	return ability_fault(ops, link->is_alone);
}

static int check(const struct weft_link *link)
{
	const char *fault = fault_of(link);

	return fault ? weft_refuse(weft_ep_log(link->ep), FI_EINVAL, "cannot use a link: %s",
				   fault) :
		       0;
}

int weft_link_open(const struct weft_link *shape, union weft_addr *name, struct weft_link **opened)
{
	struct weft_link *link;
	int ret = check(shape);

	if (ret)
		return ret;
	link = calloc(1, shape->ops->link_size);
	if (!link)
		return -FI_ENOMEM;
	*link = *shape;
	if (!link->log.provider)
		link->log = (struct weft_log){ link->ops->name, FI_LOG_EP_CTRL };
	ret = link->ops->open(link, name);
	if (!ret && (ret = check(link)))
		shape->ops->close(link);
	if (ret)
		free(link);
	else
		*opened = link;
	return ret;
}

void weft_link_close(struct weft_link *link)
{
	link->ops->close(link);
	free(link);
}

size_t route_unpack(const struct weft_route *route, const union weft_addr *addr,
		    union weft_addr list[WEFT_ADDRESSES_MAX])
{
	memset(list, 0, WEFT_ADDRESSES_MAX * sizeof(*list));
	if (route->unpack)
		return route->unpack(addr, list);
	memcpy(list, addr->bytes + route->offset, route->len);
	return !weft_is_zero(list, sizeof(*list));
}

/* A receipt for nothing. */
const uint8_t *weft_link_padding(void)
{
	static const uint32_t words[WEFT_PADDING_SIZE / 4] = {
		FRAME_RECEIPT | (WEFT_PADDING_SIZE - FRAME_HEAD_SIZE) << FRAME_LEN_SHIFT
	};

	return (const uint8_t *)words;
}

const uint8_t *link_refusal(bool for_now)
{
	static const struct __attribute__((packed)) {
		uint32_t control;
		uint64_t word0, word1;
	} heads[] = { { FRAME_REFUSE, WIRE_GREETING, FI_EMFILE },
		      { FRAME_REFUSE, WIRE_GREETING, FI_EAGAIN } };

	_Static_assert(sizeof(*heads) == FRAME_HEAD_SIZE, "a refusal is the head of a frame");
	_Static_assert(sizeof(*heads) == WEFT_REFUSAL_SIZE, "links send so many bytes");
	return (const uint8_t *)&heads[for_now];
}

const uint8_t *weft_link_refusal(void)
{
	return link_refusal(false);
}

/* No engine begins a channel with a proof, and that type keeps its number in every version. */
void weft_link_write_notice(uint8_t notice[WEFT_NOTICE_SIZE], uint64_t word)
{
	_Static_assert(WEFT_NOTICE_SIZE == FRAME_HEAD_SIZE, "a notice is the head of a frame");
	frame_pack(notice, (struct frame){ FRAME_PROOF, WIRE_GREETING, word });
}

bool weft_link_starts_notice(uint8_t first)
{
	return first == FRAME_PROOF;
}

int weft_link_read_notice(const uint8_t notice[WEFT_NOTICE_SIZE], uint64_t *word, const char **why)
{
	struct frame frame = frame_unpack(notice);
	bool is_refusal = frame.control == FRAME_REFUSE && frame.word0 == WIRE_GREETING;

	*word = frame.word1;
	*why = NULL;
	if (frame.control == FRAME_PROOF && frame.word0 == WIRE_GREETING)
		return 0;
	if (is_refusal && (*word == FI_EAGAIN || *word == ESHUTDOWN))
		return -(int)*word;
	if (is_refusal && *word == FI_EMFILE) {
		*why = WEFT_PEER_AT_LIMIT;
		return -FI_EMFILE;
	}
	if (frame.word0 == WIRE_GREETING) {
		*why = "it has answered unencrypted, and this endpoint wants encryption";
		return -FI_EACCES;
	}
	if (frame.word0 >> 32 == WIRE_MAGIC) {
		*why = "it has another version of Weft's protocol";
		return -EPROTONOSUPPORT;
	}
	*why = "it does not speak Weft's protocol";
	return -EPROTO;
}

int weft_channel_accept(struct weft_channel *channel)
{
	return channel->link->upper->accept(channel);
}

void weft_channel_feed(struct weft_channel *channel, const void *bytes, size_t len)
{
	channel->link->upper->feed(channel, bytes, len);
}

void weft_channel_deliver(struct weft_channel *channel, uint32_t control, uint64_t word0,
			  uint64_t word1, const void *payload, size_t len)
{
	channel->link->upper->deliver(channel, control, word0, word1, payload, len);
}

size_t weft_channel_sink(struct weft_channel *channel, struct iovec *iov)
{
	return channel->link->upper->sink(channel, iov);
}

void weft_channel_sunk(struct weft_channel *channel, size_t len)
{
	channel->link->upper->sunk(channel, len);
}

void weft_channel_ready(struct weft_channel *channel)
{
	channel->link->upper->ready(channel);
}

void weft_channel_down(struct weft_channel *channel, int err)
{
	channel->link->upper->down(channel, err);
}

bool weft_channel_is_needed(struct weft_channel *channel)
{
	return channel->link->upper->is_needed(channel);
}

void weft_channel_copied(struct weft_channel *channel, struct weft_copy *copy, int err)
{
	channel->link->upper->copied(channel, copy, err);
}

const struct iovec *weft_channel_exposed(struct weft_channel *channel, uint64_t id, size_t *count)
{
	return channel->link->upper->exposed(channel, id, count);
}
