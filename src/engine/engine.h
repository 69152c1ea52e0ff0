/* SPDX-License-Identifier: BSD-2-Clause */
/* What the engine's files call in each other. */
#ifndef WEFT_ENGINE_ENGINE_H
#define WEFT_ENGINE_ENGINE_H

#include "src/engine/state.h"

/* Oldest first, as far as the lists can tell. */
#define TRANSFER_LISTS(peer)                                                            \
	{                                                                               \
		&(peer)->settling, &(peer)->unacked, &(peer)->waiting, &(peer)->copies, \
			&(peer)->bulk, &(peer)->wire, &(peer)->sends                    \
	}

static const struct weft_error cancelled = { .err = FI_ECANCELED };

static inline struct transfer *transfer_of(struct weft_list *node)
{
	return weft_container_of(node, struct transfer, node);
}

static inline struct envelope envelope_of(struct peer *peer, struct frame frame, size_t len)
{
	return (struct envelope){
		.peer = peer,
		.station = peer->station,
		.tag = frame.word0,
		.data = frame.word1,
		.len = len,
		.control = frame.control,
		.connection = peer->connections,
	};
}

/* weft_iov_scatter() from the start, without a call if one buffer holds it all. */
static WEFT_INLINE void iov_fill(const struct iovec *iov, size_t count, const void *bytes,
				 size_t len)
{
	if (weft_likely(count && len <= iov->iov_len))
		weft_copy(iov->iov_base, bytes, len);
	else
		weft_iov_scatter(iov, count, 0, bytes, len);
}

static inline void tally_add(struct tally *tally, size_t len)
{
	tally->messages++;
	tally->bytes += len;
}

static inline void tally_message(struct tally *tallies, enum traffic protocol, uint32_t control,
				 size_t len)
{
	tally_add(&tallies[protocol + !!(control & FRAME_TAGGED)], len);
}

static inline void tally_access(struct tally *tallies, enum access_kind kind, size_t len)
{
	tally_add(&tallies[TRAFFIC_WRITE + weft_min(kind, ACCESS_ATOMIC)], len);
}

static inline struct peer *peer_of(struct weft_list *node)
{
	return weft_container_of(node, struct peer, all);
}

/* Tell whether a transfer is one of this endpoint's sends or accesses. */
static inline bool transfer_is_send(const struct transfer *transfer)
{
	return transfer->stage >= STAGE_QUEUED && transfer->stage < STAGE_TO_COPY;
}

/* engine.c: progress, and the endpoint's life. */
void engine_serve(struct engine *engine);
/* Explain a stall or a loss that nothing else would. */
WEFT_COLD WEFT_PRINTF(3) void engine_notice(struct engine *engine, enum notice notice,
					    const char *format, ...);

/* linger.c: what a close waits for. */
/* Return once the peers have what they are owed, and a goodbye. */
void linger_and_say_goodbye(struct engine *engine);
/* Tell whether a peer would miss a reply, or a send that was reported done. */
bool linger_is_owed(struct peer *peer);
/* Tell whether a wait for @peer that began at @since may go on. */
bool linger_may_wait(struct peer *peer, uint64_t since);
/* Let go of the lock for a moment, and make progress. */
void linger_nap(struct engine *engine, uint64_t since);
/* Between these two, a close that waits for long drives this engine too. */
void linger_enlist(struct engine *engine);
void linger_unlist(struct engine *engine);

/* abandon.c: let go of the buffers of a context that closes. */
void abandon_portal(struct engine *engine, const struct weft_portal *portal);

/* station.c: stations, their inboxes, and the life of portals. */
void station_init(struct station *station, struct engine *engine, struct weft_portal *portal);
/* Drop its receives, and then, once no peer is connected to it, the rest. */
void station_stop(struct station *station);
void station_fini(struct station *station);
int station_open_portal(void *impl, struct weft_portal *portal);
void station_configure(void *impl, struct weft_portal *portal);
void station_close_portal(void *impl, struct weft_portal *portal);
struct weft_portal *station_first_member(void *impl, struct weft_portal *portal);
/* End the receives that are directed at a peer which has no channel, unless it can still send. */
void station_fail_directed(struct station *station, struct peer *peer,
			   const struct weft_error *error);
void station_on_steer(struct peer *peer, uint64_t index);

/* The first endpoint that fills a shared receive context, or else the station itself. */
static inline struct station *station_or_member(struct station *station)
{
	if (weft_list_empty(&station->own.members))
		return station;
	return weft_container_of(station->own.members.next, struct station, member);
}

/* peer.c: finding, keeping and failing peers. */
struct peer *peer_new(struct engine *engine);
/* Find the peer with this address, or return NULL. */
struct peer *peer_find(struct engine *engine, const union weft_addr *addr);
/* The same, but make it if need be. NULL without memory. */
struct peer *peer_named(struct engine *engine, const union weft_addr *addr);
/* Find or make the peer at an index of the address vector. Errors are logged. */
int peer_at(struct engine *engine, fi_addr_t index, struct peer **peer);
fi_addr_t peer_find_index(struct peer *peer);
void peer_forget_index(void *impl, fi_addr_t index);
void peer_release(struct peer *peer);
/* Have the next service end the channel. @err is positive; @why is static text, or NULL. */
WEFT_COLD void peer_fail(struct peer *peer, int err, const char *why);
/* End the channel now, and drop what is only about it. */
void peer_disconnect(struct peer *peer);
/*
 * End with an error the queued sends, or every operation that waits for a peer that has no
 * channel. Return whether any send was among them.
 */
bool peer_fail_operations(struct peer *peer, int err, const char *why, bool receives_too);
/* End the channel and every operation, as the endpoint closes. */
void peer_drop(struct peer *peer);
void peer_on_goodbye(struct peer *peer);
void peer_serve(struct peer *peer);
void peer_free(struct peer *peer);
/* Write "peer ADDRESS (LINK): WHY", in at most WEFT_ERR_DATA_MAX bytes. */
void peer_explain(const struct peer *peer, int err, const char *why, char *text);

static WEFT_INLINE struct peer *peer_known_at(const struct engine *engine, fi_addr_t index)
{
	return weft_likely(index < engine->table_len) ? engine->table[index] : NULL;
}

static inline void peer_schedule(struct peer *peer)
{
	weft_list_add_once(&peer->engine->todo, &peer->todo);
}

static inline bool link_writes(const struct weft_link_ops *link)
{
	return link->memory && link->memory->can_write;
}

static inline bool link_lends(const struct weft_link_ops *link)
{
	return link->memory && link->memory->regions;
}

/* The engine's weft_upper_ops. */
int upper_accept(struct weft_channel *channel);
void upper_feed(struct weft_channel *channel, const void *bytes, size_t len);
void upper_deliver(struct weft_channel *channel, uint32_t control, uint64_t word0, uint64_t word1,
		   const void *payload, size_t len);
size_t upper_sink(struct weft_channel *channel, struct iovec *iov);
void upper_sunk(struct weft_channel *channel, size_t len);
void upper_ready(struct weft_channel *channel);
void upper_down(struct weft_channel *channel, int err);
bool upper_is_needed(struct weft_channel *channel);
void upper_copied(struct weft_channel *channel, struct weft_copy *copy, int err);
const struct iovec *upper_exposed(struct weft_channel *channel, uint64_t id, size_t *count);

/* End the peer's access to exposed memory, if *@handle stands for any. */
static inline void peer_conceal(struct peer *peer, void **handle, bool early)
{
	if (*handle)
		peer->link->memory->conceal(peer->route->link, *handle, early);
	*handle = NULL;
}

static inline void peer_violates(struct peer *peer, const char *why)
{
	peer_fail(peer, EPROTO, why);
}

/* connect.c: dialling, the handshake, and what follows a failure. */
void connect_start(struct peer *peer);
void connect_watch(struct peer *peer);
void connect_dial(struct peer *peer);
void connect_recover(struct peer *peer);
void connect_timer(struct weft_timer *timer);
void connect_on_frame(struct peer *peer, struct frame frame, const void *payload);
/* The steps that connected endpoints share. */
void connect_use_channel(struct peer *peer, struct route *route, struct weft_channel *channel);
void connect_greet(struct peer *peer, struct frame frame, const void *payload);
/* @greeting is the peer's hello, call or welcome. */
void connect_welcome(struct peer *peer, struct frame greeting, const void *payload, size_t len);
void connect_establish(struct peer *peer, struct frame greeting);
void connect_refuse(struct peer *peer, int err, const void *payload, size_t len);

/* stranger.c: channels that have not proved themselves. */
void stranger_unlist(struct peer *peer);
void stranger_on_timeout(struct peer *peer);
/* End the channel of a stranger that has failed. */
void stranger_recover(struct peer *peer);
void stranger_dismiss_all(struct engine *engine);
/* Tell whether a private endpoint takes this hello. If not, the cause is logged. */
bool stranger_may_enter(struct peer *stranger, const union weft_addr *caller, bool by_alias);
/* Return 0 if a private endpoint may dial @part of the peer's address, or an error, logged. */
int stranger_check_callee(struct peer *peer, struct weft_link *link, const union weft_addr *part);

/* key.c: proving the job key. */
void key_init(struct engine *engine);
bool key_is_set(const struct peer *peer);
/* If there is a key, put a challenge in the place of the greeting, which is alone on the wire. */
void key_hold_greeting(struct peer *peer);
/* Take a frame of the handshake. Return true if it is a greeting or an answer that is to be heard.
 */
bool key_screen(struct peer *peer, struct frame frame, const void *payload);
void key_forget(struct peer *peer);

/* call.c: connected and passive endpoints. */
extern const struct weft_cm_ops call_ops;
void call_on_frame(struct peer *peer, struct frame frame, const void *payload);
void call_dial(struct peer *peer);
void call_recover(struct peer *peer);
/* End a lingering connection, once it has written all that it owes. */
void call_serve_orphan(struct peer *orphan);
/* With its last connection closed, nothing drives a hub. So it must write what it owes now. */
void call_await_orphans(struct engine *engine);
void call_hang_up(struct station *station);

/* transfer.c: transfers and their ids. */
static inline struct transfer *transfer_new(struct peer *peer, enum stage stage)
{
	struct transfer *transfer = weft_pool_get(&peer->engine->transfer_pool);

	if (!transfer)
		return NULL;
	transfer->peer = peer;
	transfer->stage = stage;
	transfer->offset = 0;
	transfer->piece = 0;
	transfer->id = 0;
	transfer->copy.iov_base = NULL;
	transfer->exposed = NULL;
	return transfer;
}

void transfer_free(struct transfer *transfer);
bool transfer_take_id(struct transfer *transfer);
/* Give a transfer @len bytes of its own as its data, and return them; NULL without memory. */
void *transfer_own_data(struct transfer *transfer, size_t len);
/* Find the transfer of @peer that has this id and stage, or return NULL. */
struct transfer *transfer_find(struct peer *peer, uint64_t id, enum stage stage);
/* Report the operation, if it is one, and free it. It must be on no list. @error may be NULL. */
void transfer_end(struct transfer *transfer, const struct weft_error *error);

WEFT_COLD void transfer_log_state(const struct transfer *transfer, const char *end);

/* At FI_LOG_LEVEL=debug, say what stage an operation has come to, or with @end how it has ended. */
static inline void transfer_trace(const struct transfer *transfer, const char *end)
{
	if (weft_unlikely(transfer->peer->engine->traces) && transfer->stage >= STAGE_QUEUED)
		transfer_log_state(transfer, end);
}

/* output.c: from a peer's queues to its channel. */
/* Make a frame in the transfer's head, with a copy of @body, and queue it on the wire. */
void output_frame(struct transfer *transfer, struct frame frame, const void *body, size_t body_len);
/* Return room for a frame's whole payload: in the head, or of its own. NULL without memory. */
void *output_room(struct transfer *transfer, size_t len);
/* Queue a frame whose payload is in that room. */
void output_filled(struct transfer *transfer, struct frame frame);
bool output_control(struct peer *peer, struct frame frame, const void *body);
void output_flush(struct peer *peer);
/* Hold a send that is on no list until the link has settled all that it has taken. */
void output_await_settling(struct transfer *transfer);
/* End the sends that the link has settled. */
void output_end_settled(struct peer *peer);
/* Give @heir a copy of the answers that @peer has yet to write. False without memory. */
bool output_bequeath(struct peer *peer, struct peer *heir);
void output_on_ack(struct peer *peer, struct frame frame);

/* input.c: from a channel to the protocols. */
void input_begin_sink(struct peer *peer, const struct iovec *iov, size_t count, size_t offset);

/* send.c */
int send_post(void *impl, const struct weft_op *op);
/* Make the next frames of the first queued send, if it may go. Return whether the next may too. */
bool send_begin(struct transfer *transfer);

/* Have the frames that follow go to that receive context. False without memory. */
bool send_steer(struct peer *peer, size_t rx_index);

static inline bool send_needs_ack(const struct peer *peer, uint64_t flags)
{
	return flags & (FI_DELIVERY_COMPLETE | (peer->link->arrives ? 0 : FI_TRANSMIT_COMPLETE));
}

static WEFT_INLINE void send_init(struct transfer *transfer, const struct weft_op *op)
{
	transfer->len = op->len;
	transfer->data = transfer->send.iov;
	transfer->data_count = op->iov_count;
	transfer->send.flags = op->flags;
	transfer->send.word0 = op->tag;
	transfer->send.word1 = op->data;
	transfer->send.context = op->context;
	transfer->send.portal = op->portal;
	transfer->send.rx_index = op->rx_index;
	transfer->send.body_len = 0;
	transfer->send.load = 0;
	transfer->send.holds_back = false;
	transfer->send.placing = PLACING_NONE;
	transfer->send.direct = NULL;
}

/* access.c: RMA and atomics, at the initiator. */
/* Send a short access whole, if nothing is in its way. Else return false, with nothing changed. */
bool access_try_at_once(struct peer *peer, const struct weft_op *op);
/* Put the request into a new transfer. False without memory. */
bool access_prepare(struct transfer *transfer, const struct weft_op *op);
/* Count an access that goes out. */
void access_open(struct transfer *transfer);
/* Make its next frames. Return whether those were its last. */
bool access_next_frames(struct transfer *transfer);
/* End an access that is on no list, with the target's error code or 0. */
void access_end(struct transfer *transfer, uint64_t err);
/* The same with a positive error of our own, which is logged. @why may be NULL. */
WEFT_COLD void access_fail(struct transfer *transfer, int err, const char *why);
void access_on_result(struct peer *peer, struct frame frame, const void *payload);

/* place.c: long reads and writes that the link copies. */
/* Tell whether an access that goes out is to ask for a window. */
bool place_applies(const struct transfer *transfer);
/* Take the next step. Return whether it made the access's last frame. */
bool place_step(struct transfer *transfer, struct frame request);
void place_on_window(struct peer *peer, struct frame frame, const void *payload);
void place_on_copied(struct transfer *transfer, int err);

/* direct.c: accesses that the link's device carries out. */
/*
 * Give the device an access that may begin. Return -FI_ENOSYS if it is to go in frames, or
 * -FI_EAGAIN if it must wait for a lease. With anything else, pass it to direct_open().
 */
int direct_start(struct transfer *transfer, bool may_wait);
void direct_open(struct transfer *transfer, int ret);
void direct_resume(struct transfer *transfer);
void direct_on_copied(struct transfer *transfer, int err);

/* lease.c: what keys mean to a device. */
/* With NULL, the peer is asked, and scheduled once it is worth trying again. */
const struct lease *lease_find(struct peer *peer, uint64_t key);
void lease_forget(struct peer *peer, uint64_t key);
void lease_forget_all(struct peer *peer);
void lease_on_question(struct peer *peer, uint64_t key);
void lease_on_answer(struct peer *peer, struct frame frame, const uint8_t *payload);
/* With NULL, of every region. */
void lease_revoke(struct engine *engine, const struct weft_mr *region);

/* target.c: RMA and atomics, at the target. */
/* Make the answer to what has this load. With NULL the peer has been failed. */
struct transfer *target_reply_new(struct peer *peer, size_t load);
void target_on_placed(struct peer *peer, bool copied);
void target_on_request(struct peer *peer, struct frame frame, const uint8_t *payload, size_t len);
/* Point the peer's sink at the place for a piece, and account for it once it is there. */
void target_begin_piece(struct peer *peer, size_t len);
void target_end_piece(struct access *access, size_t len);
void target_next_piece(struct transfer *transfer);
/* Free what a reply holds. @delivered: all of it has gone out. */
void target_end_reply(struct transfer *transfer, bool delivered);
void target_drop_inflow(struct peer *peer);
/* Refuse the peer's long access, if its CQ data is for a context that closes. */
void target_drop_portal(struct peer *peer, const struct weft_portal *portal);
/* With NULL, of every region. */
void target_revoke(void *impl, const struct weft_mr *region);

/* recv.c: posted receives. */
int recv_post(void *impl, const struct weft_op *op);
void recv_cancel(void *impl, struct weft_portal *portal, void *context);
/* Report and free a receive that is in no queue. @error is NULL if the message is in place. */
void recv_end(struct receive *receive, const struct envelope *envelope,
	      const struct weft_error *error);
/* End the receives in a station's inbox that are directed at @peer, or with NULL all. */
void recv_fail_posted(struct station *station, struct peer *peer, const struct weft_error *error);
/* A message has come. With @payload NULL, its payload is to come through the peer's sink. */
void recv_on_message(const struct envelope *envelope, const void *payload);

/* store.c: messages that no receive has taken. */
struct stored *store_add(const struct envelope *envelope, const void *payload);
void store_free(struct stored *stored);
/* Drop the messages that came for a station. */
void store_clear(struct station *station);
/* Find the oldest stored message that a receive takes, or NULL. */
struct stored *store_find(struct station *station, const struct weft_op *op,
			  const struct peer *source);
/* What stored messages and their index take, in bytes. */
size_t store_memory(const struct engine *engine);
/* The peer's connection has ended, or it has a new one. */
void store_on_departure(struct peer *peer);
void store_on_return(struct peer *peer, bool restarted);
/* Drop about @len bytes of the newest messages that dead peers left, if they hold over @keep. */
bool store_drop_dead(struct engine *engine, size_t keep, size_t len);

/* cap.c: what happens while senders are held back. */
/* What counts against the cap. */
size_t cap_used(const struct engine *engine);
/* Tell whether even a peer that has nothing stored is to get no credit. */
bool cap_shuts_out(const struct peer *peer);
/* A sender is held back. */
void cap_watch(struct engine *engine);
/* So much has been freed, while the cap was above its base. */
void cap_relax(struct engine *engine, size_t len);

/* rendezvous.c */
void rendezvous_offer(struct transfer *transfer);
/* Fetch an offered message into @receive, or with NULL decline it. False without memory. */
bool rendezvous_accept(const struct envelope *envelope, const void *payload,
		       struct receive *receive);
void rendezvous_start_copies(struct peer *peer);
void rendezvous_next_piece(struct transfer *transfer);
void rendezvous_on_offer(struct peer *peer, struct frame frame, const void *payload);
void rendezvous_on_ask(struct peer *peer, struct frame frame, const void *payload);
void rendezvous_on_taken(struct peer *peer, struct frame frame);
/* Point the peer's sink at the place for a piece, and account for it once it is there. */
void rendezvous_on_data(struct peer *peer, struct frame frame);
void rendezvous_on_piece(struct transfer *transfer, size_t len);

/* flow.c: credit. */
/* Decide whether the peer starts with credit. Return the flag for our greeting or welcome. */
uint32_t flow_plan_start(struct peer *peer);
void flow_open(struct peer *peer, struct frame greeting);
void flow_close(struct peer *peer);
WEFT_COLD void flow_run_low(struct peer *peer);
void flow_grant(struct peer *peer);
void flow_consider_growth(struct peer *peer, size_t len);
void flow_relieve(struct peer *peer);
void flow_on_credit(struct peer *peer, struct frame frame);
/* A send lacks the credit for a payload of @len. */
WEFT_COLD void flow_tell_blocked(const struct transfer *transfer, size_t len);
void flow_on_blocked(struct peer *peer, struct frame frame);
/* Give a starved peer what credit it may have now. Return whether it is still held back. */
bool flow_reconsider(struct peer *peer);
/* A receive or a peek has found no message. Let any through that it would take. */
void flow_on_miss(struct engine *engine, const struct weft_op *op, const struct peer *source);

/* The peer has used credit on a frame with this much payload. */
static inline void flow_charge(struct peer *peer, size_t len)
{
	peer->allowance -= (int64_t)(len + FRAME_COST);
	if (weft_unlikely(peer->allowance < peer->refill_below))
		flow_run_low(peer);
}

static inline bool flow_allows(const struct peer *peer, size_t len)
{
	return peer->credit >= (int64_t)(len + FRAME_COST);
}

static inline void flow_spend(struct peer *peer, size_t len)
{
	peer->credit -= (int64_t)(len + FRAME_COST);
}

/* quick.c: entry points for the commonest calls. */
void quick_install(struct engine *engine, struct weft_portal *portal);

/* self.c, settings.c and stats.c */
extern const struct weft_link_ops self_link;
/* Take in what the endpoint has sent to itself, and no other input. */
void self_deliver(struct engine *engine);
int settings_read(struct engine *engine);
const void *stats_extension(void *impl, const char *name);
/* Remember the high-water mark of the queues of a context that closes. */
void stats_keep_overflow(struct engine *engine, const struct weft_portal *portal);
void stats_print(struct weft_portal *portal);

#endif
