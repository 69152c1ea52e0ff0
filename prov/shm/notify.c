/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reaching a peer without a connected socket. An endpoint has one datagram socket, whose name no
 * other endpoint ever has: a datagram wakes it, and the name goes when it dies. A peer in another
 * network namespace has its mailbox for both.
 */
#include <inttypes.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

#include "prov/shm/shm.h"

#define WAKES_PER_EVENT 64

static socklen_t wake_address(uint64_t name, struct sockaddr_un *addr)
{
	*addr = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return (socklen_t)offsetof(struct sockaddr_un, sun_path) + 1 +
	       (socklen_t)snprintf(addr->sun_path + 1, sizeof(addr->sun_path) - 1,
				   "weft-wake-%016" PRIx64, name);
}

static void read_wakes(struct weft_watch *watch, uint32_t events)
{
	struct mmsghdr wakes[WAKES_PER_EVENT] = { 0 };

	recvmmsg(watch->fd, wakes, WAKES_PER_EVENT, 0, NULL);
}

int shm_wake_open(struct shm *shm)
{
	struct sockaddr_un addr;
	socklen_t len;
	int ret;

	weft_random(&shm->contact.wake_name, sizeof(shm->contact.wake_name));
	len = wake_address(shm->contact.wake_name, &addr);
	shm->wake.ready = read_wakes;
	shm->wake.fd = weft_socket(AF_UNIX, SOCK_DGRAM);
	if (shm->wake.fd < 0)
		return weft_log_errno(&shm->link.log, "socket");
	ret = bind(shm->wake.fd, (struct sockaddr *)&addr, len) ?
		      weft_log_errno(&shm->link.log, "bind") :
		      weft_loop_watch(shm->link.loop, &shm->wake, EPOLLIN);
	if (ret)
		weft_loop_close_watch(shm->link.loop, &shm->wake);
	return ret;
}

/* Return 0 or errno. */
static int send_wake(const struct shm_conn *conn, int fd)
{
	struct sockaddr_un addr;
	socklen_t len = wake_address(conn->peer.wake_name, &addr);

	return sendto(fd, "", 0, MSG_NOSIGNAL, (struct sockaddr *)&addr, len) < 0 ? errno : 0;
}

/* Return whether the peer has a wake-up now, or is gone. */
static bool deliver_wake(const struct shm_conn *conn)
{
	struct shm *shm = shm_of(conn->channel.link);
	int err, fd;

	if (conn->segment->is_system_v) {
		weft_mailbox_wake(shm->mailbox, conn->peer.mailbox);
		return true;
	}
	err = send_wake(conn, shm->wake.fd);
	if (!err || err == ECONNREFUSED)
		return true;
	/* What stopped peers have not read may fill our socket. With a new one, full means theirs.
	 */
	fd = weft_socket(AF_UNIX, SOCK_DGRAM);
	if (fd < 0)
		return false;
	err = send_wake(conn, fd);
	close(fd);
	return !err || err == EAGAIN || err == ECONNREFUSED;
}

void shm_wake(struct shm_conn *conn)
{
	uint32_t sleep;

	if (!shm_peer_may_sleep(conn))
		return;
	/* Pairs with the fence in shm_arm(): the peer sees our store, or we see it sleep. */
	atomic_thread_fence(memory_order_seq_cst);
	sleep = shm_load(&conn->view.head->doorbell.asleep);
	if (!sleep || sleep == conn->woken_from)
		return;
	conn->owes_wake = !deliver_wake(conn);
	if (conn->owes_wake)
		shm_check_within(shm_of(conn->channel.link), SHM_TICK);
	else
		conn->woken_from = sleep;
}

WEFT_NOINLINE void shm_notify(struct shm_conn *conn)
{
	if (!conn->peer_pair)
		return;
	if (!conn->tx || shm_load(&conn->tx->notify_mode) != SHM_HOT_MAY_SLEEP) {
		shm_store(&conn->view.head->doorbell.from.bytes[conn->setup.greeting.index], 1);
		shm_store(&conn->view.head->doorbell.rung, 1);
	}
	shm_wake(conn);
}

bool shm_mailbox_vouches(const struct shm_conn *conn, uint64_t now)
{
	const struct shm *shm = shm_of(conn->channel.link);

	return shm->mailbox && (conn->segment->is_system_v || now < conn->liveness.trusted_until) &&
	       weft_mailbox_is_open(shm->mailbox, conn->peer.mailbox);
}

/*
 * A connect does not wake the peer. But a new socket may not be had, or may be in another network
 * namespace than the endpoint, so a datagram has the last word.
 */
static bool has_wake_socket(const struct shm_conn *conn)
{
	struct sockaddr_un addr;
	socklen_t len = wake_address(conn->peer.wake_name, &addr);
	int fd = weft_socket(AF_UNIX, SOCK_DGRAM);
	bool found = fd >= 0 && !connect(fd, (struct sockaddr *)&addr, len);
	int refusal = errno, err;

	if (fd >= 0)
		close(fd);
	if (found)
		return true;
	err = send_wake(conn, shm_of(conn->channel.link)->wake.fd);
	return (err == EAGAIN ? refusal : err) != ECONNREFUSED;
}

bool shm_probe(struct shm_conn *conn)
{
	uint64_t now = weft_now();

	conn->liveness.is_unchecked = false;
	if (conn->liveness.is_gone || shm_mailbox_vouches(conn, now))
		return !conn->liveness.is_gone;
	conn->liveness.trusted_until = now + SHM_MAILBOX_TRUST;
	conn->liveness.is_gone = conn->segment->is_system_v || !has_wake_socket(conn);
	return !conn->liveness.is_gone;
}
