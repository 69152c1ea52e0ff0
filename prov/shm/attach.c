/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Mapping the segment that a greeting names. As a rule it is opened through /proc, so that no
 * descriptor is ever in flight: those count against a limit that all of a user's processes share.
 * Where /proc does not show the peer, as in containers, we ask for the descriptor. Only a few asks
 * are open at once, and one that gets no reply gives way, so a stopped peer delays others by 5 ms.
 */
#include <unistd.h>

#include "prov/shm/shm.h"

#define ASK_DOUBLINGS 6 /* Of a connection's patience with the asks before its own. */

static void fail(struct shm_conn *conn, int err)
{
	if (conn->setup.is_initiator) {
		shm_fail_soon(conn, err);
		return;
	}
	shm_farewell_for(conn, err);
	shm_conn_free(conn);
}

void shm_answer(struct shm_conn *conn)
{
	int ret = shm_greet(conn, SHM_ANSWER, -1);

	conn->setup.owes_answer = ret && ret != -FI_ECONNREFUSED;
	if (ret)
		shm_check_within(shm_of(conn->channel.link), SHM_TICK);
}

int shm_find_pair(const struct weft_log *log, struct shm_view *view, uint32_t index,
		  const struct shm_pair **pair)
{
	const void *memory = NULL;
	int ret = index >= SHM_PEERS_MAX ?
			  -EPROTO :
			  shm_view_find(log, view, shm_pair_offset(view->extents, index),
					sizeof(**pair), &memory);

	*pair = memory;
	return ret == -EPROTO ? weft_refuse(log, EPROTO, "a peer's greeting is malformed") : ret;
}

void shm_attach_view(struct shm_conn *conn)
{
	struct shm *shm = shm_of(conn->channel.link);
	const struct shm_greeting *greeting = &conn->setup.greeting;
	const struct shm_pair *pair;
	int ret = shm_find_pair(&shm->link.log, &conn->view, greeting->index, &pair);

	if (!ret) {
		conn->peer = pair->contact;
		if (shm_load(&pair->nonce) != greeting->nonce ||
		    (!conn->setup.is_initiator && shm_load(&pair->closed)))
			ret = -FI_ECONNRESET;
		else if (!conn->setup.is_initiator)
			ret = weft_channel_accept(&conn->channel);
	}
	if (ret) {
		shm_view_close(&conn->view);
		fail(conn, ret);
		return;
	}
	conn->peer_pair = pair;
	conn->can_read = conn->can_write = conn->peer_pid && !shm->copy_disabled;
	conn->liveness.due = conn->liveness.wait = 0;
	conn->liveness.failure = 0;
	conn->liveness.trusted_until = weft_now() + SHM_MAILBOX_TRUST;
	shm_locate_peer(conn);
	shm_store(&conn->pair->peer_index, greeting->index);
	shm_store(&conn->pair->peer_nonce, greeting->nonce);
	if (conn->setup.is_initiator)
		shm_notify(conn);
	else
		shm_answer(conn);
	shm_receive(conn);
}

static void go_on(struct shm_conn *conn, int ret)
{
	if (ret)
		fail(conn, ret);
	else
		shm_attach_view(conn);
}

static void wait_to_ask(struct shm_conn *conn)
{
	struct shm *shm = shm_of(conn->channel.link);

	weft_list_add_once(&shm->asking, &conn->setup.asking);
	shm_check_within(shm, SHM_TICK);
}

void shm_attach(struct shm_conn *conn)
{
	struct shm *shm = shm_of(conn->channel.link);
	int ret = shm_view_open_proc(&shm->link.log, &conn->view, conn->peer_pid,
				     &conn->setup.greeting);

	if (ret != -FI_ENOENT) {
		go_on(conn, ret);
		return;
	}
	wait_to_ask(conn);
	shm_ask_some(shm);
}

/* Return the connection that @call is for, if that still lacks the peer's segment. */
static struct shm_conn *caller_of(const struct shm_call *call)
{
	struct shm_conn *conn = weft_ids_find(&call->shm->conns, call->conn_id);

	return call->watch.fd >= 0 && conn && !conn->peer_pair ? conn : NULL;
}

static struct shm_call *find_call(struct shm *shm, const struct shm_conn *conn, uint64_t now)
{
	struct shm_call *oldest = shm->asks;

	for (struct shm_call *call = shm->asks; call < shm->asks + SHM_ASKS; call++) {
		if (!caller_of(call))
			return call;
		oldest = call->since < oldest->since ? call : oldest;
	}
	return now >= oldest->since + (SHM_TICK << conn->setup.asks) ? oldest : NULL;
}

static int ask(struct shm_conn *conn, struct shm_call *call)
{
	struct shm *shm = call->shm;
	struct shm_greeting greeting = shm_greeting_from(shm, SHM_ASK);
	struct shm_conn *displaced = caller_of(call);
	int fd = shm_socket_dial(shm, &conn->setup.greeting.name, false), ret;

	if (fd < 0)
		return fd == -FI_ECONNREFUSED ? -FI_ECONNRESET : fd;
	greeting.peer_index = conn->setup.greeting.index;
	greeting.peer_nonce = conn->setup.greeting.nonce;
	greeting.proof = shm_proof(conn, &conn->setup.greeting.name, conn->setup.greeting.nonce);
	ret = shm_socket_send(shm, fd, &greeting, -1);
	if (ret) {
		close(fd);
		return ret;
	}
	if (displaced)
		wait_to_ask(displaced);
	conn->setup.asks += conn->setup.asks < ASK_DOUBLINGS;
	shm->segments_asked++;
	weft_loop_expect(shm->link.loop);
	return shm_call_set(call, fd, conn->id);
}

void shm_ask_some(struct shm *shm)
{
	uint64_t now = weft_now();

	weft_list_for_each(node, &shm->asking) {
		struct shm_conn *conn = weft_container_of(node, struct shm_conn, setup.asking);
		struct shm_call *call = find_call(shm, conn, now);
		int ret = call ? ask(conn, call) : -FI_EAGAIN;

		if (ret == -FI_EAGAIN)
			continue;
		weft_list_remove(node);
		if (ret)
			fail(conn, ret);
	}
}

/* The end of a socket says nothing: an acceptor closes each, and asks are made again. */
static void take_reply(struct shm_conn *conn, bool has_asked, int ret,
		       const struct shm_greeting *reply, int file)
{
	if (!ret && reply->kind == SHM_FAREWELL)
		fail(conn, shm_error_in(conn, reply));
	else if (!ret && has_asked && file >= 0)
		go_on(conn, shm_view_open_file(&conn->channel.link->log, &conn->view, file, 0));
	else if (ret && ret != -FI_ECONNRESET)
		fail(conn, ret);
	else if (has_asked)
		wait_to_ask(conn);
}

void shm_reply_came(struct weft_watch *watch, uint32_t events)
{
	struct shm_call *call = weft_container_of(watch, struct shm_call, watch);
	struct shm_conn *conn = caller_of(call);
	struct shm *shm = call->shm;
	bool has_asked = call != &shm->last_hello;
	struct shm_greeting reply;
	int file = -1, ret = shm_socket_receive(shm, watch->fd, &reply, has_asked ? &file : NULL);

	if (ret == -FI_EAGAIN)
		return;
	shm_call_set(call, -1, 0);
	if (conn)
		take_reply(conn, has_asked, ret, &reply, file);
	if (file < 0)
		return;
	close(file);
	shm_ask_some(shm);
}
