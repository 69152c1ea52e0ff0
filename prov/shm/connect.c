/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Making connections. The initiator sends a hello, the acceptor maps its segment and answers, and
 * the initiator maps the acceptor's. A peer is sought by its socket, in this network namespace,
 * and then by its mailbox, in this IPC namespace. One that has neither is on another host.
 */
#include <unistd.h>

#include "prov/shm/shm.h"

#define FIRST_REPEAT WEFT_SEC /* Of a hello, to a peer whose mailbox shows that it lives. */

static void mailbox_name(const struct shm_name *name, uint64_t words[2])
{
	words[1] = (uint64_t)SHM_VERSION << 32;
	memcpy(words, name, sizeof(*name));
}

static uint64_t find_mailbox(const struct shm *shm, const struct shm_name *name)
{
	uint64_t words[2];

	mailbox_name(name, words);
	return shm->mailbox ? weft_mailbox_find(shm->mailbox, words) : 0;
}

int shm_connect(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel)
{
	struct shm *shm = shm_of(link);
	struct shm_name name = shm_name_of(link, (const struct shm_addr *)addr);
	int fd = shm_socket_dial(shm, &name, &(pid_t){ 0 }), ret;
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
	conn->peer.mailbox = mailbox;
	conn->liveness.wait = SHM_CHECK_MAX;
	conn->setup.since = weft_now();
	conn->liveness.due = conn->setup.since + SHM_CHECK_MAX;
	conn->liveness.trusted_until = conn->setup.since + FIRST_REPEAT;
	shm_store(&conn->pair->peer_mailbox, mailbox);
	ret = shm_greet(conn, SHM_HELLO, fd);
	if (ret)
		shm_conn_free(conn);
	else
		*channel = &conn->channel;
	return ret;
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

/* Return the connection that a greeting begins or answers, or NULL if nothing more is to be done.
 */
static struct shm_conn *take_greeting(struct shm *shm, const struct shm_greeting *greeting,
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
	return conn;
}

/* Return -FI_EAGAIN if no greeting has come on @fd yet, or 0. */
static int read_socket(struct shm *shm, int fd, struct shm_greeting *greeting, pid_t *pid)
{
	int ret = shm_socket_receive(shm, fd, greeting, NULL);
	struct shm_greeting reply = shm_greeting_from(shm, SHM_FAREWELL);

	if (!ret)
		ret = shm_socket_check_user(shm, fd, pid);
	if (ret == -EPROTONOSUPPORT || ret == -FI_EACCES) {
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
	struct shm_conn *conn = take_greeting(shm, greeting, 0, false);

	if (!conn)
		return;
	conn->setup.greeting = *greeting;
	conn->peer_pid = pid;
	shm_attach(conn);
}

static void greeting_came(struct weft_watch *watch, uint32_t events)
{
	struct shm_call *call = weft_container_of(watch, struct shm_call, watch);
	struct shm_greeting greeting;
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
	struct shm *shm = weft_container_of(listener, struct shm, listener);
	struct shm_greeting greeting;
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

/* Map the sender's segment, and fill in the greeting from its pair block. Return its mailbox. */
static uint64_t open_mail(struct shm *shm, struct shm_greeting *greeting, struct shm_view *view,
			  pid_t *pid)
{
	const struct shm_pair *pair;

	if (shm_view_open_system_v(&shm->link.log, view, greeting->handle, pid) ||
	    shm_find_pair(&shm->link.log, view, greeting->index, &pair))
		return 0;
	greeting->nonce = shm_load(&pair->nonce);
	greeting->peer_nonce = shm_load(&pair->peer_nonce);
	greeting->peer_index = shm_load(&pair->peer_index);
	/* The block may have passed to a connection with another peer since the word was posted. */
	if (greeting->kind != SHM_ANSWER && shm_load(&pair->peer_mailbox) != shm->contact.mailbox)
		return 0;
	return pair->contact.mailbox;
}

static void take_mail(uint64_t word, void *arg)
{
	struct shm_greeting greeting = shm_greeting_of_mail(word);
	struct shm_conn *conn = NULL;
	struct shm_view view = { 0 };
	uint64_t mailbox = 0;
	pid_t pid = 0;

	if (greeting.kind == SHM_FAREWELL || (mailbox = open_mail(arg, &greeting, &view, &pid)))
		conn = take_greeting(arg, &greeting, mailbox, true);
	if (!conn) {
		shm_view_close(&view);
		return;
	}
	conn->setup.greeting = greeting;
	conn->view = view;
	conn->peer_pid = pid;
	conn->peer.mailbox = mailbox;
	shm_attach_view(conn);
}

static void mail_came(struct weft_watch *watch, uint32_t events)
{
	struct shm *shm = weft_container_of(watch, struct shm, mail);

	weft_mailbox_take(shm->mailbox, take_mail, shm);
}

/*
 * An endpoint can do without a mailbox. A name that follows from a port is not listed, since it
 * would mean another endpoint in each network namespace.
 */
static void open_mailbox(struct shm *shm)
{
	struct weft_link *link = &shm->link;
	uint64_t words[2];

	mailbox_name(&shm->name, words);
	if (!link->may_start_thread ||
	    weft_mailbox_open(&link->log, link->is_repeatable || link->is_alone ? words : NULL,
			      &shm->mailbox))
		return;
	shm->mail = (struct weft_watch){ .fd = weft_mailbox_fd(shm->mailbox), .ready = mail_came };
	if (weft_loop_watch(link->loop, &shm->mail, EPOLLIN)) {
		weft_mailbox_close(shm->mailbox);
		shm->mailbox = NULL;
	} else {
		shm->contact.mailbox = weft_mailbox_id(shm->mailbox);
	}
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
	init_calls(shm, shm->incoming, SHM_INCOMING, greeting_came);
	init_calls(shm, shm->asks, SHM_ASKS, shm_reply_came);
	init_calls(shm, &shm->last_hello, 1, shm_reply_came);
	shm->listener.accepted = accepted;
	ret = shm_socket_listen(shm);
	if (!ret)
		open_mailbox(shm);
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
	weft_listener_stop(&shm->listener);
}

void shm_stop_listening(struct shm *shm)
{
	if (shm->mailbox) {
		weft_loop_watch(shm->link.loop, &shm->mail, 0);
		weft_mailbox_close(shm->mailbox);
	}
	weft_listener_close(&shm->listener);
	for (size_t i = 0; i < SHM_INCOMING; i++)
		shm_call_set(&shm->incoming[i], -1, 0);
	for (size_t i = 0; i < SHM_ASKS; i++)
		shm_call_set(&shm->asks[i], -1, 0);
	shm_call_set(&shm->last_hello, -1, 0);
}
