/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Making connections. The initiator sends a hello, the acceptor maps its segment and answers, and
 * the initiator maps the acceptor's. A peer is sought by its socket, in this network namespace,
 * and then by its mailbox, in this IPC namespace. One that has neither is on another host.
 */
#include <unistd.h>

#include "prov/shm/shm.h"

#define FIRST_REPEAT WEFT_SEC /* Of a hello, to a peer whose mailbox shows that it lives. */

static uint64_t find_mailbox(const struct shm *shm, const struct shm_name *name)
{
	uint64_t words[2];

	shm_mailbox_name(name, words);
	return shm->mailbox ? weft_mailbox_find(shm->mailbox, words) : 0;
}

int shm_connect(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel)
{
	struct shm *shm = shm_of(link);
	struct shm_name name = shm_name_of(link, (const struct shm_addr *)addr);
	int fd = shm_socket_dial(shm, &name, true), ret;
	uint64_t mailbox = find_mailbox(shm, &name);
	struct shm_conn *conn;

	if (fd < 0 && (fd != -FI_ECONNREFUSED || !mailbox))
		return fd;
	ret = shm_conn_open(shm, &shm->segments[fd < 0 ? SHM_BY_MAILBOX : SHM_BY_SOCKET], &conn);
	if (ret) {
		if (fd >= 0)
			close(fd);
		return ret;
	}
	conn->setup.is_initiator = true;
	conn->setup.greeting.name = name;
	conn->setup.secret = shm_secret_of(link, (const struct shm_addr *)addr);
	conn->peer.mailbox = mailbox;
	conn->liveness.wait = SHM_CHECK_MAX;
	conn->setup.since = weft_now();
	conn->liveness.due = conn->setup.since + SHM_CHECK_MAX;
	conn->liveness.trusted_until = conn->setup.since + FIRST_REPEAT;
	shm_store(&conn->pair->peer_mailbox, mailbox);
	ret = shm_greet(conn, SHM_HELLO, fd);
	if (ret && !conn->channel.why) {
		shm_conn_free(conn);
		return ret;
	}
	if (ret) /* The peer has refused already, and only a channel can carry its reason. */
		shm_fail_soon(conn, ret);
	*channel = &conn->channel;
	return 0;
}

/* Return our connection that a greeting is for, if it is an initiator that lacks its peer. */
static struct shm_conn *find_initiator(struct shm *shm, const struct shm_greeting *greeting,
				       bool by_mailbox)
{
	struct shm_conn *conn = weft_ids_at(&shm->conns, greeting->peer_index);

	if (!conn || !conn->setup.is_initiator || conn->peer_pair ||
	    conn->segment->is_system_v != by_mailbox)
		return NULL;
	if (by_mailbox && greeting->kind == SHM_FAREWELL)
		return conn->nonce % (1U << SHM_MAIL_NONCE_BITS) == greeting->peer_nonce ? conn :
											   NULL;
	return conn->nonce == greeting->peer_nonce ? conn : NULL;
}

/* Return false if @hello is new to us. Otherwise our answer may have been lost to a shortage. */
static bool answer_again(struct shm *shm, const struct shm_greeting *hello)
{
	shm_for_each_conn(conn, shm) {
		if (conn->setup.is_initiator || conn->setup.greeting.nonce != hello->nonce)
			continue;
		if (conn->peer_pair && !shm_load(&conn->peer_pair->peer_nonce))
			shm_answer(conn);
		return true;
	}
	return false;
}

struct shm_conn *shm_take_greeting(struct shm *shm, const struct shm_greeting *greeting,
				   uint64_t mailbox, bool by_mailbox)
{
	struct shm_conn *conn = NULL;
	int ret;

	if (greeting->kind == SHM_ANSWER || greeting->kind == SHM_FAREWELL)
		conn = find_initiator(shm, greeting, by_mailbox);
	if (conn && greeting->kind == SHM_FAREWELL) {
		weft_list_remove(&conn->setup.asking);
		shm_conn_end(conn, shm_error_in(conn, greeting));
		return NULL;
	}
	if (conn)
		return conn->setup.greeting.nonce || conn->is_down ? NULL : conn;
	if (greeting->kind != SHM_HELLO &&
	    (greeting->kind != SHM_REPEAT || answer_again(shm, greeting)))
		return NULL;
	ret = shm->accepts_no_more ?
		      -ESHUTDOWN :
		      shm_conn_open(shm,
				    &shm->segments[by_mailbox ? SHM_BY_MAILBOX : SHM_BY_SOCKET],
				    &conn);
	if (ret)
		shm_bid_farewell(shm, greeting, mailbox, ret);
	else
		conn->setup.secret = shm->secret;
	return conn;
}
