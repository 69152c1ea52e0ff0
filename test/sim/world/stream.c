/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A link that is as awkward as its contract allows, on streams that end as TCP's do. What a process
 * has written outlives it, but not its host.
 */
#include "test/sim/world/world.h"

#define CALL_INTERVAL (300 * WEFT_MSEC)
#define SILENCE_TOLD_AFTER (500 * WEFT_MSEC)

struct segment {
	struct weft_list node;
	uint64_t arrives;
	size_t len, done;
	bool is_frame;
	uint32_t control;
	uint64_t words[2];
	uint8_t bytes[];
};

struct hub {
	struct resource resource;
	struct port port;
	struct process *process;
	struct weft_list ready, waiting; /* Streams with news; those that are not yet accepted. */
	bool listens, calls_up, is_addressed;
	int fd;
};

struct streams {
	struct weft_link link;
	struct weft_link_ops ops;
	struct weft_watch watch;
	struct hub *hub; /* The kernel's side. */
};

struct stream {
	struct weft_channel channel;
	struct resource resource;
	struct weft_list all, ready, waiting, input;
	struct hub *hub; /* NULL between a release and an adoption. */
	struct stream *other;
	union weft_addr own, peer;
	struct weft_timer timer;
	uint64_t timeout, ends_at;
	uint64_t unanswered_since; /* Or 0. */
	size_t unread;		   /* Of what it has written. */
	int error;
	bool is_calling, is_blocked, is_severed, is_down;
	bool hands_over; /* The engine has its input just now, and may answer by a whole frame. */
};

static struct weft_list all = { &all, &all };

static struct streams *streams_of(struct weft_link *link)
{
	return weft_container_of(link, struct streams, link);
}

static struct stream *stream_of(struct weft_channel *channel)
{
	struct stream *stream = weft_container_of(channel, struct stream, channel);

	require(!stream->hub || !stream->hub->calls_up, "a link was called from its own call");
	return stream;
}

static struct segment *segment_of(struct weft_list *node)
{
	return weft_container_of(node, struct segment, node);
}

static void end_at(struct stream *stream, uint64_t time, int error)
{
	if (time >= stream->ends_at)
		return;
	stream->ends_at = time;
	stream->error = error;
	clock_call(&stream->timer, time);
}

static uint64_t arrival(const struct stream *stream)
{
	uint64_t opens = path_opens(&stream->own, &stream->peer);

	return opens == NEVER ? NEVER : opens + draw_delay();
}

static void drop_input(struct stream *stream)
{
	while (!weft_list_empty(&stream->input))
		sim_free(weft_list_pop(&stream->input));
}

static void hang_up(struct weft_channel *channel)
{
	struct stream *stream = stream_of(channel);

	if (stream->other)
		end_at(stream->other, arrival(stream), FI_ECONNRESET);
}

static void disconnect(struct weft_channel *channel)
{
	struct stream *stream = stream_of(channel);

	hang_up(channel);
	if (stream->other)
		stream->other->other = NULL;
	drop_input(stream);
	clock_cancel(&stream->timer);
	weft_list_unlink(&stream->all);
	weft_list_unlink(&stream->ready);
	weft_list_unlink(&stream->waiting);
	weft_list_unlink(&stream->resource.node);
	sim_free(stream);
}

static void reclaim_stream(struct resource *resource)
{
	struct stream *stream = weft_container_of(resource, struct stream, resource);

	stream->hub = NULL; /* One that adopted it may be younger, and gone already. */
	disconnect(&stream->channel);
}

static void on_timer(struct weft_timer *timer);

static struct stream *stream_new(struct hub *hub, const union weft_addr *own,
				 const union weft_addr *peer, uint64_t timeout)
{
	struct stream *stream = sim_alloc(sizeof(*stream));
	struct process *running = current;

	*stream = (struct stream){ .hub = hub,
				   .own = *own,
				   .peer = *peer,
				   .timer.fire = on_timer,
				   .timeout = timeout,
				   .ends_at = NEVER };
	weft_list_init(&stream->ready);
	weft_list_init(&stream->waiting);
	weft_list_init(&stream->input);
	weft_list_append(&all, &stream->all);
	current = hub->process;
	process_hold(&stream->resource, "a stream", reclaim_stream);
	current = running;
	return stream;
}

static struct hub *hub_at(const union weft_addr *addr)
{
	uint16_t number = weft_sockaddr_port(&(union weft_sockaddr){ .addr = *addr });
	union weft_addr first = address_of(host_of(addr), 0, number);
	struct port *port = port_find(network.networks > 1 ? &first : addr, false);

	return port ? weft_container_of(port, struct hub, port) : NULL;
}

static bool is_at_limit(const struct hub *hub)
{
	size_t count = 0;

	if (!network.descriptors)
		return false;
	weft_list_for_each(node, &all) {
		const struct stream *stream = weft_container_of(node, struct stream, all);

		count += stream->hub == hub && weft_list_empty(&stream->waiting);
	}
	return count >= network.descriptors;
}

static void try_call(struct stream *stream)
{
	struct hub *hub = hub_at(&stream->peer);

	if (path_opens(&stream->own, &stream->peer) > clock_now) {
		clock_call(&stream->timer, clock_now + CALL_INTERVAL);
		return;
	}
	stream->is_calling = false;
	if (!hub || !hub->listens) {
		end_at(stream, clock_now, FI_ECONNREFUSED);
		return;
	}
	stream->other = stream_new(hub, &stream->peer, &stream->own, stream->timeout);
	stream->other->other = stream;
	weft_list_append(&hub->waiting, &stream->other->waiting);
	clock_call(&stream->other->timer, arrival(stream));
}

static void on_timer(struct weft_timer *timer)
{
	struct stream *stream = weft_container_of(timer, struct stream, timer);

	if (stream->is_calling)
		try_call(stream);
	if (stream->is_calling || !stream->hub)
		return;
	weft_list_add_once(&stream->hub->ready, &stream->ready);
	descriptor_set(stream->hub->fd, true);
}

static int dial(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel)
{
	union weft_addr own = address_of(current->host, rail_of(addr), 1);
	struct stream *stream;

	if (!may_allocate())
		return -FI_ENOMEM;
	if (is_at_limit(streams_of(link)->hub))
		return -FI_EMFILE;
	stream = stream_new(streams_of(link)->hub, &own, addr, link->timeout);
	stream->channel.link = link;
	stream->is_calling = true;
	clock_call(&stream->timer, clock_now + draw_delay());
	*channel = &stream->channel;
	return 0;
}

static size_t room_of(const struct stream *stream)
{
	if (stream->is_calling || stream->ends_at <= clock_now)
		return 0;
	return network.capacity - weft_min(stream->unread, network.capacity);
}

static void note_unanswered(struct stream *stream)
{
	if (stream->unanswered_since)
		return;
	stream->unanswered_since = clock_now;
	clock_call(&stream->timer, clock_now + SILENCE_TOLD_AFTER);
}

/* Of what is on its way, any first bytes may still come. Only a proxy loses what has arrived. */
static void cut(struct stream *stream, uint64_t time, int error)
{
	bool keeps = true;

	weft_list_for_each(node, &stream->input) {
		struct segment *segment = segment_of(node);
		bool is_safe = segment->arrives <= clock_now && !network.has_proxy;
		bool may_come = segment->arrives <= (error == FI_ECONNRESET ? time : clock_now);

		if (keeps && !is_safe && (!may_come || chance(50))) {
			keeps = false;
			if (may_come && !segment->is_frame && segment->len - segment->done > 1) {
				segment->len -= 1 + draw(segment->len - segment->done - 1);
				continue;
			}
		}
		if (!keeps) {
			weft_list_unlink(node);
			sim_free(node);
		}
	}
	stream->other = NULL;
	stream->is_severed = true;
	if (error == FI_ETIMEDOUT)
		note_unanswered(stream);
	end_at(stream, time, error);
	clock_call(&stream->timer, clock_now);
}

/* One end learns of it at once, and the other in time. */
static void reset(struct stream *first, struct stream *second)
{
	uint64_t delay = chance(70) ? draw_delay() : draw_scale(0, first->timeout / 2);

	if (network.on_reset)
		network.on_reset(host_of(&first->own), host_of(&first->peer));
	cut(second, clock_now + delay, FI_ECONNRESET);
	cut(first, clock_now, FI_ECONNRESET);
}

static void count_towards_reset(struct stream *stream, size_t len)
{
	if (!network.resets_left || !stream->other)
		return;
	if (len < network.bytes_until_reset) {
		network.bytes_until_reset -= len;
		return;
	}
	network.resets_left--;
	network.bytes_until_reset = draw_scale(1, chance(70) ? 400 : network.capacity);
	if (chance(50))
		reset(stream, stream->other);
	else
		reset(stream->other, stream);
}

static void tell_of_silence(struct stream *stream)
{
	uint64_t opens = path_opens(&stream->own, &stream->peer);
	uint64_t due = stream->unanswered_since + SILENCE_TOLD_AFTER;

	if (opens == clock_now && !stream->is_severed) {
		stream->unanswered_since = stream->channel.silent_since = 0;
	} else if (clock_now < due) {
		clock_call(&stream->timer, due);
	} else {
		stream->channel.silent_since = stream->unanswered_since;
		if (opens > clock_now)
			clock_call(&stream->timer, opens);
	}
	weft_channel_ready(&stream->channel);
}

/* Put @len bytes on their way. They come to nothing if the other end has gone. */
static struct segment *launch(struct stream *stream, const struct iovec *iov, size_t count,
			      size_t len)
{
	struct segment *segment;

	stream->unread += len;
	if (stream->is_severed && path_opens(&stream->own, &stream->peer) == clock_now)
		end_at(stream, arrival(stream), FI_ECONNRESET);
	if (path_opens(&stream->own, &stream->peer) > clock_now)
		note_unanswered(stream);
	if (!stream->other)
		return NULL;
	segment = sim_alloc_raw(sizeof(*segment) + len);
	*segment = (struct segment){ .arrives = arrival(stream), .len = len };
	weft_iov_gather(segment->bytes, iov, count, 0, len);
	if (network.tamper)
		network.tamper(segment->bytes, len);
	weft_list_append(&stream->other->input, &segment->node);
	clock_call(&stream->other->timer, segment->arrives);
	return segment;
}

static void block(struct stream *stream)
{
	stream->is_blocked = true;
	if (room_of(stream))
		clock_call(&stream->timer, clock_now + draw_delay());
}

static size_t write_some(struct weft_channel *channel, const struct iovec *iov, size_t count)
{
	struct stream *stream = stream_of(channel);
	size_t wanted = weft_iov_len(iov, count), len = weft_min(wanted, room_of(stream));

	require(count <= WEFT_WRITE_IOV_MAX, "a write has too many entries");
	if (len && network.cuts_writes && chance(25))
		len = draw(len);
	if (len)
		launch(stream, iov, count, len);
	count_towards_reset(stream, len);
	if (len < wanted)
		block(stream);
	return len;
}

static bool send_frame(struct weft_channel *channel, uint32_t control, uint64_t word0,
		       uint64_t word1, const void *payload, size_t len)
{
	struct stream *stream = weft_container_of(channel, struct stream, channel);
	struct segment *segment;

	require(stream->hands_over || !stream->hub->calls_up,
		"a link was called from its own call");
	require(len <= channel->link->ops->frames->send_max, "a frame is longer than send_max");
	if (!room_of(stream) || (network.cuts_writes && chance(10))) {
		block(stream);
		return false;
	}
	segment = launch(stream, &(struct iovec){ (void *)payload, len }, 1, len);
	if (segment) {
		segment->is_frame = true;
		segment->control = control;
		segment->words[0] = word0;
		segment->words[1] = word1;
	}
	return true;
}

static void hand_over(struct stream *stream, struct segment *segment)
{
	struct weft_channel *channel = &stream->channel;
	size_t len = segment->len - segment->done, count;
	const uint8_t *bytes = segment->bytes + segment->done;
	struct iovec sink[WEFT_IOV_MAX];

	if (!segment->is_frame && network.cuts_writes && chance(30))
		len = draw_scale(1, len);
	stream->hands_over = true;
	if (segment->is_frame) {
		weft_channel_deliver(channel, segment->control, segment->words[0],
				     segment->words[1], bytes, len);
	} else if (chance(50) && (count = weft_channel_sink(channel, sink))) {
		len = weft_min(len, weft_iov_len(sink, count));
		weft_iov_scatter(sink, count, 0, bytes, len);
		weft_channel_sunk(channel, len);
	} else {
		weft_channel_feed(channel, bytes, len);
	}
	stream->hands_over = false;
	segment->done += len;
	if (segment->done == segment->len)
		sim_free(weft_list_pop(&stream->input));
	if (!stream->other)
		return;
	stream->other->unread -= len;
	if (stream->other->is_blocked)
		clock_call(&stream->other->timer, arrival(stream));
}

static uint64_t next_news(struct stream *stream)
{
	if (!weft_list_empty(&stream->input))
		return segment_of(stream->input.next)->arrives;
	return stream->is_down ? NEVER : stream->ends_at;
}

/* Return false if the engine does not want it. */
static bool serve(struct weft_link *link, struct stream *stream)
{
	if (!weft_list_empty(&stream->waiting) && is_at_limit(stream->hub)) {
		const void *refusal = link->at_limit(link);

		if (refusal)
			launch(stream, &(struct iovec){ (void *)refusal, WEFT_REFUSAL_SIZE }, 1,
			       WEFT_REFUSAL_SIZE);
		else
			clock_call(&stream->timer, clock_now + WEFT_MSEC);
		return !refusal;
	}
	if (!weft_list_empty(&stream->waiting)) {
		weft_list_remove(&stream->waiting);
		stream->channel.link = link;
		if (!may_allocate() || weft_channel_accept(&stream->channel))
			return false;
	}
	if (stream->unanswered_since && network.tells_of_silence && link->ops->resumes &&
	    stream->hub->is_addressed)
		tell_of_silence(stream);
	if (stream->is_blocked && room_of(stream)) {
		stream->is_blocked = false;
		weft_channel_ready(&stream->channel);
	}
	for (bool more = true; more && next_news(stream) <= clock_now; more = chance(90)) {
		stream->is_down = weft_list_empty(&stream->input);
		if (stream->is_down)
			weft_channel_down(&stream->channel, -stream->error);
		else
			hand_over(stream, segment_of(stream->input.next));
	}
	clock_call(&stream->timer, next_news(stream));
	return true;
}

static bool poll_link(struct weft_link *link)
{
	struct hub *hub = streams_of(link)->hub;
	bool any = !weft_list_empty(&hub->ready);

	while (!weft_list_empty(&hub->ready)) {
		struct stream *stream =
			weft_container_of(weft_list_pop(&hub->ready), struct stream, ready);
		bool wanted;

		hub->calls_up = true;
		wanted = serve(link, stream);
		hub->calls_up = false;
		if (!wanted)
			disconnect(&stream->channel);
	}
	descriptor_set(hub->fd, false);
	return any;
}

static void on_ready(struct weft_watch *watch, uint32_t events)
{
	poll_link(&weft_container_of(watch, struct streams, watch)->link);
}

static void close_hub(struct resource *resource)
{
	struct hub *hub = weft_container_of(resource, struct hub, resource);

	weft_list_for_each(node, &hub->waiting)
		disconnect(&weft_container_of(node, struct stream, waiting)->channel);
	weft_list_for_each(node, &hub->ready)
		weft_list_remove(node);
	port_unbind(&hub->port);
	weft_list_unlink(&resource->node);
	sim_free(hub);
}

static void close_link(struct weft_link *link)
{
	close_hub(&streams_of(link)->hub->resource);
	weft_loop_close_watch(link->loop, &streams_of(link)->watch);
}

static const struct weft_link_frame_ops frame_ops = { WEFT_SEND_MIN, send_frame };

static int arm(struct weft_link *link)
{
	return 0;
}

/* As with TCP, this says what the peer's host has, and after a reset it can no longer tell. */
static bool flushed(struct weft_channel *channel)
{
	struct stream *stream = stream_of(channel);
	size_t on_the_way = 0;

	if (stream->other)
		weft_list_for_each(node, &stream->other->input)
			if (on_the_way || segment_of(node)->arrives > clock_now)
				on_the_way += segment_of(node)->len;
	return !stream->is_calling && !stream->is_severed && on_the_way <= channel->expendable;
}

static int open_link(struct weft_link *link, union weft_addr *name)
{
	struct streams *streams = streams_of(link);
	struct hub *hub = streams->hub = sim_alloc(sizeof(*hub));
	enum weft_ep_kind kind = weft_ep_kind(link->ep);
	int ret;

	streams->watch = (struct weft_watch){ .fd = descriptor_open(), .ready = on_ready };
	*hub = (struct hub){ .process = current,
			     .listens = kind == WEFT_EP_ADDRESSED,
			     .is_addressed = kind == WEFT_EP_ADDRESSED,
			     .fd = streams->watch.fd };
	weft_list_init(&hub->ready);
	weft_list_init(&hub->waiting);
	process_hold(&hub->resource, "a link", close_hub);
	ret = hub->fd < 0 ? -FI_ENOMEM : weft_loop_watch(link->loop, &streams->watch, EPOLLIN);
	if (ret || (kind != WEFT_EP_HUB && (ret = port_bind(&hub->port, name, false)))) {
		close_link(link);
		return ret;
	}
	streams->ops = *link->ops;
	streams->ops.eager_max = network.eager_max;
	streams->ops.piece_max = network.piece_max;
	streams->ops.gather = network.gathers;
	streams->ops.host_acks |= network.host_acks;
	streams->ops.frames = network.takes_frames ? &frame_ops : NULL;
	streams->ops.flushed = kind == WEFT_EP_ADDRESSED && !network.takes_frames ? flushed : NULL;
	streams->ops.resumes = !network.takes_frames;
	link->ops = &streams->ops;
	link->polled = network.is_polled;
	link->patience = 8;
	return 0;
}

static int start_listening(struct weft_link *link)
{
	streams_of(link)->hub->listens = true;
	return 0;
}

static int call(struct weft_link *link, const union weft_addr *from, const union weft_addr *to,
		struct weft_channel **channel)
{
	return dial(link, to, channel);
}

static void release(struct weft_channel *channel)
{
	weft_list_remove(&stream_of(channel)->ready);
	stream_of(channel)->hub = NULL;
}

static int adopt(struct weft_link *link, struct weft_channel *channel)
{
	channel->link = link;
	stream_of(channel)->hub = streams_of(link)->hub;
	clock_call(&stream_of(channel)->timer, clock_now);
	return may_allocate() ? 0 : -FI_ENOMEM;
}

static void names(struct weft_channel *channel, union weft_addr *own, union weft_addr *peer)
{
	*own = weft_container_of(channel, struct stream, channel)->own;
	*peer = weft_container_of(channel, struct stream, channel)->peer;
}

static size_t addresses(struct weft_link *link, union weft_addr *list)
{
	const union weft_sockaddr name = { .addr = streams_of(link)->hub->port.name };

	for (size_t rail = 0; rail < network.networks; rail++)
		list[rail] = address_of(host_of(&name.addr), rail, weft_sockaddr_port(&name));
	return network.networks;
}

const struct weft_link_ops stream_link = {
	.abi = WEFT_LINK_ABI,
	.name = "sim",
	.link_size = sizeof(struct streams),
	.piece_max = 1,
	.open = open_link,
	.close = close_link,
	.connect = dial,
	.disconnect = disconnect,
	.write = write_some,
	.polling = &(const struct weft_link_poll_ops){ .poll = poll_link, .arm = arm },
	.cm = &(const struct weft_link_cm_ops){ start_listening, call, release, adopt, hang_up },
	.names = names,
	.addresses = addresses,
};

void streams_sever(size_t host, size_t rail)
{
	weft_list_for_each(node, &all) {
		struct stream *stream = weft_container_of(node, struct stream, all);

		if (!stream->is_calling && rail_of(&stream->own) == rail &&
		    (host_of(&stream->own) == host || host_of(&stream->peer) == host))
			cut(stream, clock_now + stream->timeout, FI_ETIMEDOUT);
	}
}

bool stream_reset(size_t host, size_t other_host)
{
	struct stream *chosen = NULL;
	size_t count = 0;

	weft_list_for_each(node, &all) {
		struct stream *stream = weft_container_of(node, struct stream, all);

		if (stream->other && host_of(&stream->own) == host &&
		    host_of(&stream->peer) == other_host && !draw(++count))
			chosen = stream;
	}
	if (chosen)
		reset(chosen, chosen->other);
	return chosen;
}
