/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A connection is a Unix socket in the abstract namespace, which has no file. It passes the shared
 * memory, proves the peer's user, carries wake-ups, and ends when the peer dies. Its name exists
 * only in one network namespace of one host, so a failed connect is how a remote peer is told.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <unistd.h>

#include "prov/shm/shm.h"

#define BURST_BATCH (4 * SHM_JOBS) /* Copies that overlap end in lumps. */
#define FIRST_BULK_SPAN 32768
#define WAKES_PER_EVENT 64

/* A greeting, as the socket calls want it. */
struct packet {
	struct msghdr header;
	struct iovec iov;
	alignas(struct cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))];
};

/* Any user can list the names, so a private endpoint's must not give its address away. */
static socklen_t socket_name(const struct weft_link *link, const struct shm_addr *addr,
			     struct sockaddr_un *name)
{
	uint64_t key[2] = { 0 }, shown[2];
	uint8_t bytes[sizeof(shown)];
	size_t len = 1;

	memcpy(key, addr->id, sizeof(addr->id));
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(shown); i++)
		shown[i] = link->is_private ? weft_siphash(key, &i, sizeof(i)) : key[i];
	memcpy(bytes, shown, sizeof(bytes));
	*name = (struct sockaddr_un){ .sun_family = AF_UNIX };
	len += (size_t)snprintf(name->sun_path + len, sizeof(name->sun_path) - len, "weft-");
	for (size_t i = 0; i < sizeof(addr->id); i++)
		len += (size_t)snprintf(name->sun_path + len, 3, "%02x", bytes[i]);
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + len);
}

static void packet_init(struct packet *packet, struct shm_greeting *greeting, size_t fd_count)
{
	*packet = (struct packet){ .iov = { greeting, sizeof(*greeting) } };
	packet->header = (struct msghdr){ .msg_iov = &packet->iov,
					  .msg_iovlen = 1,
					  .msg_control = packet->control,
					  .msg_controllen = CMSG_SPACE(fd_count * sizeof(int)) };
}

/* @region_fd is -1 in an answer. */
static int greet(struct shm_conn *conn, int region_fd)
{
	struct shm *shm = shm_of(conn->channel.link);
	struct shm_greeting greeting = { .magic = SHM_MAGIC,
					 .version = SHM_VERSION,
					 .doorbell_index = conn->id & WEFT_ID_INDEX_MASK,
					 .token_is_apart = shm->token_is_apart,
					 .token = shm->token->value,
					 .token_addr = (uintptr_t)shm->token };
	int fds[] = { shm->doorbell_fd, region_fd };
	size_t count = region_fd < 0 ? 1 : 2;
	struct packet packet;
	struct cmsghdr *rights = (void *)packet.control;

	packet_init(&packet, &greeting, count);
	*rights = (struct cmsghdr){ .cmsg_len = CMSG_LEN(count * sizeof(int)),
				    .cmsg_level = SOL_SOCKET,
				    .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(rights), fds, count * sizeof(int));
	if (sendmsg(conn->watch.fd, &packet.header, MSG_NOSIGNAL) >= 0)
		return 0;
	/* A user may have only so many descriptors in flight. They land as peers make progress. */
	if (errno == ETOOMANYREFS)
		return -FI_EAGAIN;
	return errno == EPIPE || errno == ECONNRESET ? -FI_ECONNRESET :
						       weft_log_errno(&shm->link.log, "sendmsg");
}

static void use_region(struct shm_conn *conn, struct shm_region *region, bool is_initiator)
{
	conn->region = region;
	conn->tx = &region->rings[!is_initiator];
	conn->rx = &region->rings[is_initiator];
	conn->tx_slot = shm_slot_at(conn->tx, SHM_FIRST_POSITION);
	conn->rx_slot = shm_slot_at(conn->rx, SHM_FIRST_POSITION);
}

static int check_greeting(struct shm_conn *conn, const struct shm_greeting *greeting, size_t len,
			  bool has_fds)
{
	const struct weft_log *log = &conn->channel.link->log;

	if (len < offsetof(struct shm_greeting, doorbell_index) || greeting->magic != SHM_MAGIC)
		return weft_refuse(log, EPROTO, "a peer's socket does not speak Weft's protocol");
	if (greeting->version != SHM_VERSION) {
		if (!conn->region)
			greet(conn, -1); /* So that the initiator can say the same. */
		return weft_refuse(
			log, EPROTONOSUPPORT,
			"a peer has version %u of the shm layout, and this is version %d",
			greeting->version, SHM_VERSION);
	}
	if (len != sizeof(*greeting) || greeting->doorbell_index >= SHM_PEERS_MAX)
		return weft_refuse(log, EPROTO, "a peer's greeting is malformed");
	if (!has_fds)
		return weft_refuse(
			log, FI_EMFILE,
			"a peer's memory did not arrive (raise the limit with ulimit -n)");
	return 0;
}

static int attach(struct shm_conn *conn, const struct shm_greeting *greeting, const int *fds)
{
	const struct weft_log *log = &conn->channel.link->log;
	void *memory;
	int ret;

	if (!conn->region) {
		ret = shm_memory_map(log, fds[1], sizeof(struct shm_region), &memory);
		if (ret)
			return ret;
		use_region(conn, memory, false);
		ret = greet(conn, -1);
		if (ret)
			return ret;
	}
	ret = shm_memory_map(log, fds[0], sizeof(struct shm_doorbell), &memory);
	if (ret)
		return ret;
	conn->peer = *greeting;
	conn->peer_doorbell = memory;
	shm_notify(conn); /* Of what was written before we had the peer's doorbell. */
	shm_start_polling(conn);
	shm_drain(conn);
	return 0;
}

/* Return 0, whether the greeting has come or not, or an error. */
static int read_greeting(struct shm_conn *conn)
{
	struct shm_greeting greeting = { 0 };
	struct packet packet;
	struct cmsghdr *rights;
	size_t count = 0;
	int fds[2] = { -1, -1 }, ret;
	ssize_t len;

	packet_init(&packet, &greeting, WEFT_ARRAY_SIZE(fds));
	len = recvmsg(conn->watch.fd, &packet.header, MSG_CMSG_CLOEXEC);
	if (len < 0)
		return weft_errno_is_passing(errno) ? 0 : -FI_ECONNRESET;
	rights = CMSG_FIRSTHDR(&packet.header);
	if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
		count = weft_min((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int),
				 WEFT_ARRAY_SIZE(fds));
		memcpy(fds, CMSG_DATA(rights), count * sizeof(int));
	}
	ret = len ? check_greeting(conn, &greeting, (size_t)len, count == (conn->region ? 1 : 2)) :
		    -FI_ECONNRESET;
	if (!ret)
		ret = attach(conn, &greeting, fds);
	while (count)
		close(fds[--count]);
	return ret;
}

static int read_wakes(struct shm_conn *conn)
{
	for (int i = 0; i < WAKES_PER_EVENT; i++) {
		ssize_t len = recv(conn->watch.fd, &(char){ 0 }, 1, 0);

		if (len < 0 && weft_errno_is_passing(errno))
			break;
		if (len <= 0) {
			shm_drain(conn);
			return -FI_ECONNRESET;
		}
	}
	return 0;
}

static void socket_ready(struct weft_watch *watch, uint32_t events)
{
	struct shm_conn *conn = weft_container_of(watch, struct shm_conn, watch);
	int ret = conn->peer_doorbell ? read_wakes(conn) : read_greeting(conn);

	if (ret)
		weft_channel_down(&conn->channel, ret);
}

/* The abstract namespace has no permissions, so each side checks the other. */
static int check_user(struct shm_conn *conn)
{
	const struct weft_log *log = &conn->channel.link->log;
	socklen_t len = sizeof(struct ucred);
	struct ucred peer;

	if (getsockopt(conn->watch.fd, SOL_SOCKET, SO_PEERCRED, &peer, &len))
		return weft_log_errno(log, "getsockopt");
	if (peer.uid != geteuid())
		return weft_refuse(log, FI_EACCES, "no memory is shared with a peer of user %u",
				   peer.uid);
	conn->peer_pid = peer.pid;
	conn->can_read = peer.pid && !shm_of(conn->channel.link)->copy_disabled;
	conn->can_write = conn->can_read;
	return 0;
}

/* This owns @fd, even if it fails. */
static int conn_open(struct shm *shm, int fd, struct shm_conn **out)
{
	struct shm_conn *conn = shm->conn_count < SHM_PEERS_MAX ? calloc(1, sizeof(*conn)) : NULL;
	int ret;

	if (!conn || !(conn->id = weft_ids_add(&shm->conns, conn))) {
		free(conn);
		close(fd);
		if (shm->conn_count < SHM_PEERS_MAX)
			return weft_refuse(&shm->link.log, FI_ENOMEM, "no memory for a connection");
		return weft_refuse(&shm->link.log, FI_ENOSPC,
				   "an endpoint takes at most %d local peers", SHM_PEERS_MAX);
	}
	shm->conn_count++;
	shm->link.polled = true;
	conn->channel.link = &shm->link;
	conn->watch = (struct weft_watch){ .fd = fd, .ready = socket_ready };
	conn->tx_position = SHM_FIRST_POSITION;
	conn->tx_limit = SHM_FIRST_POSITION;
	conn->rx_position = SHM_FIRST_POSITION;
	conn->rx_published = SHM_FIRST_POSITION;
	conn->bulk_span = FIRST_BULK_SPAN;
	conn->for_bursts.batch = BURST_BATCH;
	weft_list_init(&conn->blocked);
	weft_list_init(&conn->copying);
	weft_list_init(&conn->copies);
	ret = check_user(conn);
	if (!ret)
		ret = weft_loop_watch(shm->link.loop, &conn->watch, EPOLLIN);
	if (ret)
		shm_disconnect(&conn->channel);
	else
		*out = conn;
	return ret;
}

void shm_disconnect(struct weft_channel *channel)
{
	struct shm_conn *conn = shm_conn_of(channel);
	struct shm *shm = shm_of(channel->link);

	if (conn->region) {
		shm_store(&conn->rx->notify_mode, SHM_GONE);
		shm_copy_revoke(conn);
		munmap(conn->region, sizeof(*conn->region));
	}
	if (conn->peer_doorbell)
		munmap(conn->peer_doorbell, sizeof(*conn->peer_doorbell));
	shm_stop_polling(conn);
	weft_list_remove(&conn->blocked);
	weft_list_remove(&conn->copying);
	shutdown(conn->watch.fd, SHUT_RDWR); /* A forked child may hold the socket too. */
	weft_loop_close_watch(shm->link.loop, &conn->watch);
	weft_ids_remove(&shm->conns, conn->id);
	shm->widened -= conn->was_widened;
	shm->link.polled = --shm->conn_count;
	free(conn);
}

int shm_connect(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel)
{
	int fd = weft_socket(AF_UNIX, SOCK_SEQPACKET), ret;
	struct sockaddr_un name;
	socklen_t len = socket_name(link, (const struct shm_addr *)addr, &name);
	struct shm_conn *conn;
	void *region;

	if (fd < 0)
		return weft_log_errno(&link->log, "socket");
	if (connect(fd, (struct sockaddr *)&name, len)) {
		ret = -errno;
		close(fd);
		return ret;
	}
	ret = conn_open(shm_of(link), fd, &conn);
	if (ret)
		return ret;
	ret = fd = shm_memory_create(&link->log, sizeof(struct shm_region), &region);
	if (fd >= 0) {
		use_region(conn, region, true);
		ret = greet(conn, fd);
		close(fd);
	}
	if (ret) {
		shm_disconnect(&conn->channel);
		return ret;
	}
	weft_loop_expect(link->loop);
	*channel = &conn->channel;
	return 0;
}

/*
 * A refusal goes through the memory that the greeting brings. So a greeting that has not come yet
 * must fail as it is sent, or its sender would take the end of the socket for a death.
 */
void shm_stop_accepting(struct weft_link *link)
{
	struct shm *shm = shm_of(link);

	shm->accepts_no_more = true;
	weft_listener_stop(&shm->listener);
	for (size_t i = 0; i < shm->conns.count; i++) {
		struct shm_conn *conn = weft_ids_at(&shm->conns, i);

		if (conn && !conn->region)
			shutdown(conn->watch.fd, SHUT_RD);
	}
}

static void accepted(struct weft_listener *listener, int fd)
{
	struct shm *shm = weft_container_of(listener, struct shm, listener);
	struct shm_conn *conn;

	if (shm->accepts_no_more)
		shutdown(fd, SHUT_RD);
	if (conn_open(shm, fd, &conn))
		return;
	if (weft_channel_accept(&conn->channel))
		shm_disconnect(&conn->channel);
	else
		socket_ready(&conn->watch, EPOLLIN);
}

int shm_listen(struct shm *shm, struct shm_addr *addr)
{
	struct sockaddr_un name;
	socklen_t len;
	int ret;

	addr->mark = SHM_ADDR_MARK;
	addr->version = SHM_ADDR_VERSION;
	/* The provider of a private endpoint draws an id for each. */
	shm->link.is_repeatable = shm->link.is_private || weft_is_zero(addr->id, sizeof(addr->id));
	if (weft_is_zero(addr->id, sizeof(addr->id)))
		weft_random(addr->id, sizeof(addr->id));
	len = socket_name(&shm->link, addr, &name);
	shm->listener.accepted = accepted;
	ret = weft_listener_open(&shm->listener, shm->link.loop, SOCK_SEQPACKET,
				 (struct sockaddr *)&name, len);
	if (ret)
		weft_log_warn(&shm->link.log, "cannot listen on the socket @%s: %s",
			      name.sun_path + 1, weft_strerror(ret));
	return ret;
}
