/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's listening socket, and the greetings that come to it. */
#include <unistd.h>

#include "prov/shm/shm.h"

/* A segment holds what goes to all peers, so it is given only to one that could become a peer. */
static int check_ask(struct shm *shm, const struct shm_greeting *ask)
{
	const struct shm_conn *conn = weft_ids_at(&shm->conns, ask->peer_index);

	if (!conn || conn->nonce != ask->peer_nonce)
		return -FI_ECONNRESET;
	if (ask->proof != shm_proof(conn, &shm->name, conn->nonce))
		return weft_refuse(&shm->link.log, FI_EKEYREJECTED,
				   "no memory is shared with a peer that has another job key");
	return 0;
}

/* Read a greeting, and reply to it if that is due. Return -FI_EAGAIN if none has come yet. */
static int read_socket(struct shm *shm, int fd, struct shm_greeting *greeting, pid_t *pid)
{
	int ret = shm_socket_receive(shm, fd, greeting, NULL);
	struct shm_greeting reply = shm_greeting_from(shm, SHM_FAREWELL);

	if (!ret)
		ret = shm_socket_check_user(shm, fd, pid);
	if (!ret && greeting->kind == SHM_ASK)
		ret = check_ask(shm, greeting);
	if (ret == -EPROTONOSUPPORT || ret == -FI_EACCES || (ret && greeting->kind == SHM_ASK)) {
		reply.err = (uint32_t)-ret;
		shm_socket_send(shm, fd, &reply, -1);
	} else if (!ret && greeting->kind == SHM_ASK) {
		reply.kind = SHM_MEMORY;
		shm_socket_send(shm, fd, &reply, shm->segments[SHM_BY_SOCKET].handle);
	}
	return ret;
}

/* The socket is closed by now, so that one spare descriptor is enough for a whole handshake. */
static void take_from_socket(struct shm *shm, const struct shm_greeting *greeting, pid_t pid)
{
	struct shm_conn *conn = shm_take_greeting(shm, greeting, 0, false);

	if (!conn)
		return;
	conn->setup.greeting = *greeting;
	conn->peer_pid = pid;
	shm_attach(conn);
}

static void greeting_came(struct weft_watch *watch, uint32_t events)
{
	struct shm_call *call = weft_container_of(watch, struct shm_call, watch);
	struct shm_greeting greeting = { 0 };
	pid_t pid = 0;
	int ret = read_socket(call->shm, watch->fd, &greeting, &pid);

	if (ret != -FI_EAGAIN)
		shm_call_set(call, -1, 0);
	if (!ret)
		take_from_socket(call->shm, &greeting, pid);
}

/* Take a greeting that has come by now. A later one fails as it is sent, and is sent again. */
static void stop_waiting(struct shm_call *call)
{
	if (call->watch.fd < 0)
		return;
	shutdown(call->watch.fd, SHUT_RD);
	greeting_came(&call->watch, EPOLLIN);
	shm_call_set(call, -1, 0);
}

static void wait_for_greeting(struct shm *shm, int fd)
{
	struct shm_call *chosen = shm->incoming;

	for (struct shm_call *call = shm->incoming; call < shm->incoming + SHM_INCOMING; call++)
		if (chosen->watch.fd >= 0 && (call->watch.fd < 0 || call->since < chosen->since))
			chosen = call;
	stop_waiting(chosen);
	shm_call_set(chosen, fd, 0);
	if (shm->accepts_no_more)
		stop_waiting(chosen);
}

static void accepted(struct weft_listener *listener, int fd)
{
	struct shm *shm = weft_container_of(listener, struct shm, listener.base);
	struct shm_greeting greeting = { 0 };
	pid_t pid = 0;
	int ret = read_socket(shm, fd, &greeting, &pid);

	if (ret == -FI_EAGAIN) {
		wait_for_greeting(shm, fd);
		return;
	}
	close(fd);
	if (!ret)
		take_from_socket(shm, &greeting, pid);
}

void shm_read_greetings(struct shm *shm)
{
	weft_listener_accept_all(&shm->listener.base);
	for (struct shm_call *call = shm->incoming; call < shm->incoming + SHM_INCOMING; call++)
		if (call->watch.fd >= 0)
			greeting_came(&call->watch, EPOLLIN);
	shm_read_mail(shm);
}

static void init_calls(struct shm *shm, struct shm_call *calls, size_t count,
		       void (*ready)(struct weft_watch *watch, uint32_t events))
{
	while (count--)
		calls[count] =
			(struct shm_call){ .watch = { .fd = -1, .ready = ready }, .shm = shm };
}

int shm_listen(struct shm *shm, struct shm_addr *addr)
{
	int ret;

	addr->mark = SHM_ADDR_MARK;
	addr->version = SHM_ADDR_VERSION;
	/* The provider of a private endpoint draws an id for each. */
	shm->link.is_repeatable = shm->link.is_private || weft_is_zero(addr->id, sizeof(addr->id));
	if (weft_is_zero(addr->id, sizeof(addr->id)))
		weft_random(addr->id, sizeof(addr->id));
	shm->name = shm_name_of(&shm->link, addr);
	shm->secret = shm_secret_of(&shm->link, addr);
	init_calls(shm, shm->incoming, SHM_INCOMING, greeting_came);
	init_calls(shm, shm->asks, SHM_ASKS, shm_reply_came);
	init_calls(shm, &shm->last_hello, 1, shm_reply_came);
	shm->listener.base.accepted = accepted;
	ret = shm_socket_listen(shm);
	if (!ret)
		shm_open_mailbox(shm);
	return ret;
}

/* An initiator that has not mapped our segment yet may never manage, and must not infer a death. */
void shm_stop_accepting(struct weft_link *link)
{
	struct shm *shm = shm_of(link);

	shm->accepts_no_more = true;
	shm_for_each_conn(conn, shm) {
		if (conn->setup.is_initiator ||
		    (conn->peer_pair && shm_load(&conn->peer_pair->peer_nonce)))
			continue;
		shm_farewell_for(conn, -ESHUTDOWN);
		if (!conn->peer_pair)
			shm_conn_free(conn);
	}
	for (size_t i = 0; i < SHM_INCOMING; i++)
		if (shm->incoming[i].watch.fd >= 0)
			shutdown(shm->incoming[i].watch.fd, SHUT_RD);
	if (shm->mailbox)
		weft_mailbox_stop(shm->mailbox);
	weft_listener_stop(&shm->listener.base);
}

void shm_stop_listening(struct shm *shm)
{
	if (shm->mailbox) {
		weft_loop_watch(shm->link.loop, &shm->mail, 0);
		weft_mailbox_close(shm->mailbox);
	}
	weft_listener_close(&shm->listener.base);
	for (size_t i = 0; i < SHM_INCOMING; i++)
		shm_call_set(&shm->incoming[i], -1, 0);
	for (size_t i = 0; i < SHM_ASKS; i++)
		shm_call_set(&shm->asks[i], -1, 0);
	shm_call_set(&shm->last_hello, -1, 0);
}
