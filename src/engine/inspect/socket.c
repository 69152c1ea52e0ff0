/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Answering weft-top on this host. The socket is in the abstract namespace, which leaves no file
 * and has no permissions, so each client's user is checked. No call blocks: a client that stalls
 * holds one descriptor and one snapshot, until newer clients push it out.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

#include "src/engine/inspect/inspect.h"

#define OVERFLOW_UID 65534

struct client {
	struct inspect_ep *ep;
	struct weft_watch watch;
	struct inquiry_request request;
	size_t done;	     /* Of the answer if there is one, and otherwise of the request. */
	struct iovec answer; /* From malloc. */
};

static void drop_client(struct client *client)
{
	struct client **at = client->ep->clients, **last = at + CLIENTS_MAX - 1;

	while (*at != client)
		at++;
	for (; at < last; at++)
		at[0] = at[1];
	*last = NULL;
	weft_loop_close_watch(wire_ep_loop(&client->ep->conn->wires), &client->watch);
	free(client->answer.iov_base);
	free(client);
}

static struct snapshot_prefix refusal_for(int err)
{
	return (struct snapshot_prefix){ SNAPSHOT_MAGIC, SNAPSHOT_VERSION,
					 sizeof(struct snapshot_prefix), err };
}

/* These two return whether the client stays. */
static bool write_answer(struct client *client)
{
	ssize_t len = send(client->watch.fd, (char *)client->answer.iov_base + client->done,
			   client->answer.iov_len - client->done, MSG_NOSIGNAL);

	if (len < 0 && !weft_errno_is_passing(errno))
		return false;
	client->done += len < 0 ? 0 : (size_t)len;
	if (client->done == client->answer.iov_len) {
		free(client->answer.iov_base);
		client->answer = (struct iovec){ 0 };
		client->done = 0;
	}
	return !weft_loop_watch(wire_ep_loop(&client->ep->conn->wires), &client->watch,
				client->answer.iov_base ? EPOLLOUT : EPOLLIN);
}

static bool read_request(struct client *client)
{
	struct inquiry_request *request = &client->request;
	ssize_t len = recv(client->watch.fd, (char *)request + client->done,
			   sizeof(*request) - client->done, 0);
	struct snapshot_prefix refusal;

	if (len <= 0)
		return len && weft_errno_is_passing(errno);
	client->done += (size_t)len;
	if (client->done < sizeof(*request))
		return true;
	client->done = 0;
	if (request->magic != SNAPSHOT_MAGIC)
		return false;
	if (request->version == SNAPSHOT_VERSION)
		client->answer = snapshot_take(client->ep, request->flags);
	if (client->answer.iov_base)
		return write_answer(client);
	refusal = refusal_for(request->version == SNAPSHOT_VERSION ? FI_ENOMEM : EPROTONOSUPPORT);
	send(client->watch.fd, &refusal, sizeof(refusal), MSG_NOSIGNAL);
	return false;
}

static void serve_client(struct weft_watch *watch, uint32_t events)
{
	struct client *client = weft_container_of(watch, struct client, watch);

	if (events & (EPOLLHUP | EPOLLERR) ||
	    !(client->answer.iov_base ? write_answer(client) : read_request(client)))
		drop_client(client);
}

/* The first user namespace has every user, and its map has one line that says so. */
static bool maps_all_users(void)
{
	int fd = open("/proc/self/uid_map", O_RDONLY | O_CLOEXEC);
	char map[64] = "";

	if (fd < 0)
		return false;
	(void)!read(fd, map, sizeof(map) - 1);
	close(fd);
	return strstr(map, " 4294967295");
}

/* A user namespace shows all the users that it does not map as one. */
static bool is_own_user(int fd)
{
	struct ucred peer;

	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) &&
	       peer.uid == geteuid() && (peer.uid != OVERFLOW_UID || maps_all_users());
}

static void accept_client(struct weft_listener *listener, int fd)
{
	struct inspect_ep *ep = weft_container_of(listener, struct inspect_ep, listener.base);
	struct client *client = is_own_user(fd) ? calloc(1, sizeof(*client)) : NULL, **place;

	if (!client) {
		close(fd);
		return;
	}
	if (ep->clients[CLIENTS_MAX - 1])
		drop_client(ep->clients[0]);
	for (place = ep->clients; *place;)
		place++;
	*place = client;
	client->ep = ep;
	client->watch = (struct weft_watch){ .fd = fd, .ready = serve_client };
	if (weft_loop_watch(listener->loop, &client->watch, EPOLLIN))
		drop_client(client);
}

static const void *refuse_at_limit(struct weft_refusing_listener *listener)
{
	static const struct snapshot_prefix refusal = { SNAPSHOT_MAGIC, SNAPSHOT_VERSION,
							sizeof(refusal), FI_EMFILE };

	return &refusal;
}

/* The last part of the name keeps another user from taking the name first. */
void inspect_listen(struct inspect_ep *ep)
{
	const struct conn_ep *conn = ep->conn;
	struct sockaddr_un addr = { .sun_family = AF_UNIX };
	int len = snprintf(addr.sun_path + 1, sizeof(addr.sun_path) - 1,
			   SOCKET_PREFIX "%u/%016" PRIx64 "/%08" PRIx32, geteuid(),
			   snapshot_name_hash(&conn->name),
			   (uint32_t)weft_hash_word(conn->incarnation));
	int ret;

	ep->listener.base.accepted = accept_client;
	ep->listener.at_limit = refuse_at_limit;
	ret = weft_listener_open(&ep->listener.base, wire_ep_loop(&conn->wires), SOCK_STREAM,
				 (struct sockaddr *)&addr,
				 (socklen_t)offsetof(struct sockaddr_un, sun_path) + 1 +
					 (socklen_t)len);
	if (!ret && (ret = weft_listener_refuse_at_limit(&ep->listener, NULL,
							 sizeof(struct snapshot_prefix))))
		weft_listener_close(&ep->listener.base);
	if (ret)
		weft_log_warn(&conn->wires.ep->log, "weft-top will not find this endpoint: %s",
			      weft_strerror(ret));
}

void inspect_stop_listening(struct inspect_ep *ep)
{
	while (ep->clients[0])
		drop_client(ep->clients[0]);
	if (ep->listener.base.watch.ready)
		weft_listener_close(&ep->listener.base);
}
