/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The greetings of FI_EP_RDM. A pair of peers has one connection. If both connect at once, the one
 * with the greater name wins. A hello from a peer that is still connected is refused for now:
 * either it is a leftover of such a crossing, or the peer has restarted and the old channel is
 * about to report its end.
 */
#include "src/engine/conn/steps.h"

static void refuse(struct peer *accepted, int err)
{
	conn_refuse(accepted, err, NULL, 0);
}

/*
 * Move an accepted channel to @peer, with any proof that has yet to go. The nameless peer that had
 * it gets in exchange any channel that @peer was connecting on, to end it.
 */
static void adopt(struct peer *peer, struct peer *accepted)
{
	struct wire *to = &peer->wire, *from = &accepted->wire;
	struct weft_channel *channel = from->channel;
	struct route *route = from->route;

	wire_set_channel(from, to->channel ? to->route : route, to->channel);
	wire_fail(from, FI_ECONNABORTED, NULL);
	to->channel = NULL;
	conn_disconnect(peer);
	wire_set_channel(to, route, channel);
	output_move(from, to);
}

/* What a hello or a welcome says of its sender's rx contexts, after any addresses. */
struct contexts {
	uint16_t rx_count;
	struct peer_shards shards;
};

static bool read_contexts(const struct conn_ep *ep, const struct frame *frame,
			  const uint8_t *payload, size_t offset, struct contexts *contexts)
{
	size_t len = frame_len(frame->control), end = offset + sizeof(contexts->rx_count);

	if (len < end)
		return false;
	memcpy(&contexts->rx_count, payload + offset, sizeof(contexts->rx_count));
	return shard_list_read(ep, payload + end, len - end, &contexts->shards);
}

static void welcome(struct peer *peer, const struct frame *hello, const struct contexts *contexts)
{
	uint16_t rx_count = (uint16_t)peer_ep(peer)->rx_count;
	uint8_t payload[sizeof(rx_count) + SHARD_LIST_MAX];

	memcpy(payload, &rx_count, sizeof(rx_count));
	peer->wire.out.rx_count = contexts->rx_count;
	conn_welcome(peer, hello, payload,
		     sizeof(rx_count) +
			     shard_list_write(peer_ep(peer), payload + sizeof(rx_count)));
	shard_learn(peer, &contexts->shards);
}

static void admit(struct peer *accepted, struct peer *peer, bool by_alias,
		  const struct frame *hello, const struct contexts *contexts)
{
	struct conn_ep *ep = peer_ep(peer);
	bool we_win = memcmp(ep->name.bytes, peer->addr.bytes, ep->format->len) > 0;
	bool has_alias = conn_is_up(peer) && peer->conn.came_by_alias &&
			 hello->word1 == peer->incarnation;
	/* To refuse while our own attempt has just been refused could repeat for ever. */
	bool yields = peer->conn.state == CONN_CONNECTING &&
		      (!we_win || conn_state(peer) == CONN_FAILING);

	if (has_alias ||
	    (by_alias && (peer->wire.channel || same_address(&peer->addr, &ep->name)))) {
		/* The initiator cannot know that it has us twice, so it gets a second connection.
		 */
		conn_unlist(accepted);
		accepted->addr = peer->addr;
		peer_share_identity(accepted, peer);
		welcome(accepted, hello, contexts);
	} else if (!peer->wire.channel || yields) {
		adopt(peer, accepted);
		welcome(peer, hello, contexts);
		peer->conn.came_by_alias = by_alias;
	} else {
		/* If the old channel has ended unheard, as by a reboot, only a write shows it. */
		if (conn_is_up(peer) && !peer->wire.out.blocked)
			output_control(&peer->wire, (struct frame){ FRAME_ACK, 0, 0 }, NULL);
		refuse(accepted, FI_EALREADY);
	}
}

static void on_hello(struct peer *accepted, const struct frame *frame, const uint8_t *names)
{
	struct conn_ep *ep = peer_ep(accepted);
	const struct weft_addr_format *format = ep->format;
	union weft_addr initiator, target;
	bool by_alias, is_self;
	struct contexts contexts;
	int err;
	struct peer *peer;

	if (!read_contexts(ep, frame, names, 2 * format->len, &contexts) ||
	    weft_addr_import(format, &initiator, names, format->len) ||
	    weft_addr_import(format, &target, names + format->len, format->len)) {
		refuse(accepted, EAFNOSUPPORT);
		return;
	}
	by_alias = !same_address(&target, &ep->name);
	is_self = same_address(&initiator, &ep->name);
	if (by_alias ? !format->may_be_alias || !format->may_be_alias(&target) :
		       is_self && !ep->wires.region_link) {
		refuse(accepted, FI_ECONNREFUSED);
		return;
	}
	err = auth_check_caller(accepted, &initiator, by_alias);
	if (err) {
		refuse(accepted, err);
		return;
	}
	if (frame->control & FRAME_UPGRADES && !is_self &&
	    upgrade_redirect(accepted, &initiator, &target))
		return;
	peer = peer_named(ep, contexts.shards.count ? &initiator : contexts.shards.names);
	if (peer && !contexts.shards.count)
		peer = peer_of_identity(ep, &initiator, peer);
	if (peer)
		admit(accepted, peer, by_alias || is_self, frame, &contexts);
	else
		wire_fail(&accepted->wire, FI_ENOMEM, NULL);
}

static void on_refusal(struct wire *wire, uint64_t err)
{
	if (err == EPROTOTYPE)
		wire_fail(wire, FI_ECONNREFUSED, "it is a passive endpoint of FI_EP_MSG");
	else if (err == FI_EALREADY)
		wire_fail(wire, FI_EALREADY,
			  "it is connected to another endpoint with this address");
	else if (err == FI_EACCES)
		wire_fail(wire, FI_EACCES,
			  "it takes only its own user, by its whole address" NEEDS_KEY);
	else if (err == EAFNOSUPPORT)
		wire_fail(wire, FI_ECONNREFUSED, "it uses another provider or address family");
	else
		wire_fail(wire, FI_ECONNREFUSED, "another endpoint has that address now");
}

/* A port that a shard had may pass to another endpoint, and the reverse. */
static bool has_its_identity(const struct peer *peer, const struct peer_shards *shards)
{
	return peer->identity == peer ?
		       shards->count :
		       !shards->count && same_address(shards->names, &peer->identity->addr);
}

static void on_welcome(struct peer *peer, const struct frame *frame, const void *payload)
{
	struct contexts contexts;

	if (!read_contexts(peer_ep(peer), frame, payload, 0, &contexts)) {
		wire_violation(&peer->wire, "its greeting is malformed");
		return;
	}
	if (upgrade_has_strayed(peer, frame) || !has_its_identity(peer, &contexts.shards)) {
		on_refusal(&peer->wire, FI_ECONNREFUSED);
		return;
	}
	peer->wire.out.rx_count = contexts.rx_count;
	conn_establish(peer, frame);
	shard_learn(peer, &contexts.shards);
}

static void on_greeting(struct peer *peer, const struct frame *frame, const void *payload)
{
	if (frame_type(frame->control) == FRAME_HELLO)
		on_hello(peer, frame, payload);
	else if (frame_type(frame->control) == FRAME_WELCOME)
		on_welcome(peer, frame, payload);
	else if (frame->word1 == REDIRECTED)
		upgrade_on_redirect(peer, payload, frame_len(frame->control));
	else
		on_refusal(&peer->wire, frame->word1);
}

const struct conn_ops rdm_conn_ops = {
	.hello = FRAME_HELLO,
	.connect = connect_next,
	.on_greeting = on_greeting,
	.recover = connect_recover,
};
