/* SPDX-License-Identifier: BSD-2-Clause */
/* Unix sockets with abstract names, as far as shm uses them: packet streams, and empty datagrams.
 */
#include <sys/un.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "test/sim/world/world.h"

#define DATAGRAMS_MAX 10
#define PACKET_MAX 128

struct unix_socket {
	struct object object;
	struct weft_list all, bound;
	int type, fd; /* The second is -1 until it is accepted, and once it is closed. */
	struct sockaddr_un name;
	const struct process *owner;
	struct unix_socket *peer;
	struct weft_list packets;
	size_t queued, unread; /* Packets that wait here, and its own that wait elsewhere. */
	bool is_shut, was_reset;
};

/* What a listener's packets carry is the socket to accept. */
struct packet {
	struct weft_list node;
	struct unix_socket *sender;
	struct object *carried;
	size_t len;
	uint8_t bytes[PACKET_MAX];
};

/* A closed socket is kept until the world ends, so nothing that points to it need be told. */
static struct weft_list all = { &all, &all }, bound = { &bound, &bound };

static void show(const struct unix_socket *sock)
{
	if (sock->fd >= 0)
		descriptor_set(sock->fd, sock->queued || sock->is_shut ||
						 (sock->peer && !sock->peer->object.uses));
}

static struct packet *enqueue(struct unix_socket *from, struct unix_socket *to,
			      struct object *carried)
{
	struct packet *packet = sim_alloc(sizeof(*packet));

	packet->sender = from;
	packet->carried = carried;
	if (carried)
		carried->uses++;
	weft_list_append(&to->packets, &packet->node);
	from->unread++;
	to->queued++;
	show(to);
	return packet;
}

static struct packet *first_packet(const struct unix_socket *sock)
{
	return weft_container_of(sock->packets.next, struct packet, node);
}

static void drop_first(struct unix_socket *sock)
{
	struct packet *packet = first_packet(sock);

	weft_list_unlink(&packet->node);
	packet->sender->unread--;
	sock->queued--;
	object_put(packet->carried);
	sim_free(packet);
	show(sock);
}

static void release(struct object *object)
{
	struct unix_socket *sock = weft_container_of(object, struct unix_socket, object);

	if (sock->peer)
		sock->peer->was_reset = sock->queued || sock->fd < 0;
	sock->fd = -1;
	sock->is_shut = true;
	weft_list_remove(&sock->bound);
	while (sock->queued)
		drop_first(sock);
	if (sock->peer)
		show(sock->peer);
}

static struct unix_socket *socket_new(int type, const struct process *owner)
{
	struct unix_socket *sock = sim_alloc(sizeof(*sock));

	sock->object.release = release;
	sock->type = type;
	sock->fd = -1;
	sock->owner = owner;
	weft_list_init(&sock->packets);
	weft_list_init(&sock->bound);
	weft_list_append(&all, &sock->all);
	return sock;
}

static struct unix_socket *socket_at(int fd)
{
	struct object *object = descriptor_object(fd, release);

	require(object, "descriptor %d is no socket", fd);
	return weft_container_of(object, struct unix_socket, object);
}

void sockets_free(void)
{
	while (!weft_list_empty(&all))
		sim_free(weft_container_of(weft_list_pop(&all), struct unix_socket, all));
}

static struct unix_socket *find_bound(const struct sockaddr *name, socklen_t len)
{
	weft_list_for_each(node, &bound) {
		struct unix_socket *sock = weft_container_of(node, struct unix_socket, bound);

		if (!memcmp(&sock->name, name, len) &&
		    share_namespace(machine.second_network, sock->owner, current))
			return sock;
	}
	return NULL;
}

WRAP(int, weft_socket, int family, int type)
{
	struct unix_socket *sock = socket_new(type, current);

	require(family == AF_UNIX, "the library makes an IP socket");
	return sock->fd = descriptor_open_on(&sock->object);
}

WRAP(int, bind, int fd, const struct sockaddr *name, socklen_t len)
{
	struct unix_socket *sock = socket_at(fd);

	if (find_bound(name, len))
		return refuse_call(EADDRINUSE);
	memcpy(&sock->name, name, len);
	weft_list_append(&bound, &sock->bound);
	return 0;
}

WRAP(int, listen, int fd, int backlog)
{
	return 0;
}

WRAP(int, connect, int fd, const struct sockaddr *name, socklen_t len)
{
	struct unix_socket *sock = socket_at(fd), *target = find_bound(name, len);

	if (!target || target->is_shut)
		return refuse_call(ECONNREFUSED);
	if (sock->type == SOCK_DGRAM)
		return 0;
	if (target->queued >= machine.backlog)
		return refuse_call(EAGAIN);
	sock->peer = socket_new(sock->type, target->owner);
	sock->peer->peer = sock;
	enqueue(sock, target, &sock->peer->object);
	return 0;
}

WRAP(int, weft_accept, int fd)
{
	struct unix_socket *listener = socket_at(fd), *sock;

	if (!listener->queued)
		return refuse_call(EAGAIN);
	sock = weft_container_of(first_packet(listener)->carried, struct unix_socket, object);
	sock->fd = descriptor_open_on(&sock->object);
	if (sock->fd >= 0)
		drop_first(listener);
	show(sock);
	return sock->fd;
}

WRAP(int, shutdown, int fd, int how)
{
	socket_at(fd)->is_shut = true;
	show(socket_at(fd));
	return 0;
}

WRAP(int, setsockopt, int fd, int level, int option, const void *value, socklen_t len)
{
	return 0;
}

WRAP(int, getsockopt, int fd, int level, int option, void *value, socklen_t *len)
{
	if (option == SO_DOMAIN)
		*(int *)value = AF_UNIX;
	else
		*(struct ucred *)value = (struct ucred){ .pid = pid_of(socket_at(fd)->peer->owner),
							 .uid = geteuid() };
	return 0;
}

WRAP(ssize_t, sendmsg, int fd, const struct msghdr *message, int flags)
{
	struct unix_socket *sock = socket_at(fd);
	struct packet *packet;
	int file = -1;

	process_may_be_preempted();
	if (sock->peer->is_shut)
		return refuse_call(EPIPE);
	if (message->msg_controllen && chance(machine.descriptor_refusal))
		return refuse_call(ETOOMANYREFS);
	if (!may_allocate())
		return -1;
	if (message->msg_controllen)
		memcpy(&file, CMSG_DATA((struct cmsghdr *)message->msg_control), sizeof(file));
	require(message->msg_iov->iov_len <= PACKET_MAX, "a packet is too long");
	packet = enqueue(sock, sock->peer, file < 0 ? NULL : descriptor_object(file, NULL));
	packet->len = message->msg_iov->iov_len;
	memcpy(packet->bytes, message->msg_iov->iov_base, packet->len);
	return (ssize_t)packet->len;
}

WRAP(ssize_t, weft_descriptors_receive, int fd, void *buf, size_t len, int *fds, size_t *count)
{
	struct unix_socket *sock = socket_at(fd);
	bool was_reset = sock->was_reset;
	struct packet *packet;
	size_t whole;

	*count = 0;
	sock->was_reset = false;
	if (was_reset) /* As in Linux, this comes once, and ahead of any packet. */
		return refuse_call(ECONNRESET);
	if (!sock->queued)
		return sock->is_shut || !sock->peer->object.uses ? 0 : refuse_call(EAGAIN);
	packet = first_packet(sock);
	if (packet->carried && fds && (fds[0] = descriptor_open_on(packet->carried)) < 0)
		return -1;
	*count = packet->carried && fds;
	whole = packet->len;
	memcpy(buf, packet->bytes, weft_min(len, whole));
	drop_first(sock);
	return (ssize_t)whole;
}

WRAP(ssize_t, recv, int fd, void *buf, size_t len, int flags)
{
	return __wrap_weft_descriptors_receive(fd, buf, len, NULL, &(size_t){ 0 });
}

/* The kernel finds the sender's buffer full before it looks for the name. */
WRAP(ssize_t, sendto, int fd, const void *bytes, size_t len, int flags, const struct sockaddr *name,
     socklen_t name_len)
{
	struct unix_socket *sock = socket_at(fd), *target;

	process_may_be_preempted();
	if (sock->unread >= machine.datagrams_unread_max)
		return refuse_call(EAGAIN);
	target = find_bound(name, name_len);
	if (!target || target->queued == DATAGRAMS_MAX)
		return refuse_call(target ? EAGAIN : ECONNREFUSED);
	enqueue(sock, target, NULL);
	return 0;
}

WRAP(int, recvmmsg, int fd, struct mmsghdr *messages, unsigned int most, int flags,
     struct timespec *timeout)
{
	struct unix_socket *sock = socket_at(fd);
	unsigned int count = 0;

	for (; sock->queued && count < most; count++)
		drop_first(sock);
	return count ? (int)count : refuse_call(EAGAIN);
}

/* The reserve descriptor is one for a whole program, and here that holds all processes. */
WRAP(int, weft_listener_refuse_at_limit, struct weft_refusing_listener *listener,
     const void *refusal, size_t len)
{
	return 0;
}
