/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The sockets that carry greetings. They are in the abstract namespace, which has no files and no
 * permissions, so each side checks the other's user. A name exists only in one network namespace.
 */
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "prov/shm/shm.h"

/* Any user can list the names, so a private endpoint's must not give its address away. */
struct shm_name shm_name_of(const struct weft_link *link, const struct shm_addr *addr)
{
	uint64_t key[2] = { 0 }, shown[2];
	struct shm_name name;

	memcpy(key, addr->id, sizeof(addr->id));
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(shown); i++)
		shown[i] = link->is_private ? weft_siphash(key, &i, sizeof(i)) : key[i];
	memcpy(&name, shown, sizeof(name));
	return name;
}

/* The owner's name is part of it, so that a proof is of no use towards another endpoint. */
uint64_t shm_proof(const struct shm_conn *conn, const struct shm_name *owner, uint64_t nonce)
{
	const struct weft_link *link = conn->channel.link;
	uint64_t facts[4] = { nonce, conn->setup.secret };

	memcpy(facts + 2, owner, sizeof(*owner));
	return weft_siphash(link->job_key, facts, sizeof(facts));
}

uint64_t shm_secret_of(const struct weft_link *link, const struct shm_addr *addr)
{
	return link->is_private ? weft_hash_bytes(addr->id, sizeof(addr->id), 0) : 0;
}

static socklen_t socket_address(const struct shm_name *name, struct sockaddr_un *addr)
{
	static const char prefix[] = "\0weft-", digits[] = "0123456789abcdef";
	size_t len = sizeof(prefix) - 1;

	*addr = (struct sockaddr_un){ .sun_family = AF_UNIX };
	memcpy(addr->sun_path, prefix, len);
	for (size_t i = 0; i < sizeof(name->bytes); i++) {
		addr->sun_path[len++] = digits[name->bytes[i] / 16];
		addr->sun_path[len++] = digits[name->bytes[i] % 16];
	}
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + len);
}

int shm_socket_listen(struct shm *shm)
{
	struct sockaddr_un addr;
	socklen_t len = socket_address(&shm->name, &addr);
	static const struct shm_greeting refusal = {
		.magic = SHM_MAGIC, .version = SHM_VERSION, .kind = SHM_FAREWELL, .err = EMFILE
	};
	int ret = weft_listener_open(&shm->listener.base, shm->link.loop, SOCK_SEQPACKET,
				     (struct sockaddr *)&addr, len);

	if (!ret &&
	    (ret = weft_listener_refuse_at_limit(&shm->listener, &refusal, sizeof(refusal))))
		weft_listener_close(&shm->listener.base);
	if (ret)
		weft_log_warn(&shm->link.log, "cannot listen on the socket @%s: %s",
			      addr.sun_path + 1, weft_strerror(ret));
	return ret;
}

int shm_socket_check_user(struct shm *shm, int fd, pid_t *pid)
{
	socklen_t len = sizeof(struct ucred);
	struct ucred peer;

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len))
		return weft_log_errno(&shm->link.log, "getsockopt");
	if (peer.uid != geteuid())
		return weft_refuse(&shm->link.log, FI_EACCES,
				   "no memory is shared with a peer of user %u", peer.uid);
	*pid = peer.pid;
	return 0;
}

int shm_socket_dial(struct shm *shm, const struct shm_name *name, bool checks_user)
{
	int fd = weft_socket(AF_UNIX, SOCK_SEQPACKET), ret;
	struct sockaddr_un addr;
	socklen_t len = socket_address(name, &addr);

	if (fd < 0)
		return weft_log_errno(&shm->link.log, "socket");
	ret = connect(fd, (struct sockaddr *)&addr, len) ? -errno : 0;
	if (!ret && checks_user)
		ret = shm_socket_check_user(shm, fd, &(pid_t){ 0 });
	if (!ret)
		return fd;
	close(fd);
	return ret;
}

int shm_socket_send(struct shm *shm, int fd, const struct shm_greeting *greeting, int file)
{
	alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(file))] = { 0 };
	struct msghdr packet = { .msg_iov = &(struct iovec){ (void *)greeting, sizeof(*greeting) },
				 .msg_iovlen = 1,
				 .msg_control = control,
				 .msg_controllen = file < 0 ? 0 : sizeof(control) };
	struct cmsghdr *rights = (void *)control;

	*rights = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(file)),
				    .cmsg_level = SOL_SOCKET,
				    .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(rights), &file, sizeof(file));
	if (sendmsg(fd, &packet, MSG_NOSIGNAL) >= 0)
		return 0;
	/* The peer has stopped waiting, or the user has too many descriptors in flight. */
	if (errno == EPIPE || errno == ECONNRESET || errno == ETOOMANYREFS)
		return -FI_EAGAIN;
	return weft_log_errno(&shm->link.log, "sendmsg");
}

static int check_greeting(const struct weft_log *log, const struct shm_greeting *greeting,
			  size_t len)
{
	if (len < offsetof(struct shm_greeting, kind) || greeting->magic != SHM_MAGIC)
		return weft_refuse(log, EPROTO, "a peer's socket does not speak Weft's protocol");
	if (greeting->version != SHM_VERSION)
		return weft_refuse(
			log, EPROTONOSUPPORT,
			"a peer has version %u of the shm layout, and this is version %d",
			greeting->version, SHM_VERSION);
	if (len != sizeof(*greeting) || greeting->kind > SHM_MEMORY ||
	    greeting->index >= SHM_PEERS_MAX)
		return weft_refuse(log, EPROTO, "a peer's greeting is malformed");
	return 0;
}

int shm_socket_receive(struct shm *shm, int fd, struct shm_greeting *greeting, int *file)
{
	size_t count = 1;
	ssize_t len =
		file ? weft_descriptors_receive(fd, greeting, sizeof(*greeting), file, &count) :
		       recv(fd, greeting, sizeof(*greeting), MSG_TRUNC);

	if (file && !count)
		*file = -1;
	if (len > 0)
		return check_greeting(&shm->link.log, greeting, (size_t)len);
	if (len < 0 && errno == EMFILE)
		return weft_log_errno(&shm->link.log, "receiving a peer's memory");
	/* A peer that refuses without reading resets the socket, and its reply comes after that. */
	return len < 0 && (weft_errno_is_passing(errno) || errno == ECONNRESET) ? -FI_EAGAIN :
										  -FI_ECONNRESET;
}

int shm_call_set(struct shm_call *call, int fd, uint64_t conn_id)
{
	struct weft_loop *loop = call->shm->link.loop;
	int ret;

	weft_loop_close_watch(loop, &call->watch);
	if (fd < 0)
		return 0;
	call->watch.fd = fd;
	call->conn_id = conn_id;
	call->since = weft_now();
	ret = weft_loop_watch(loop, &call->watch, EPOLLIN);
	if (ret)
		weft_loop_close_watch(loop, &call->watch);
	return ret;
}
