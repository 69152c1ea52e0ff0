/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A peer's kernel answers even while the peer computes, so silence there means that the host or
 * the path is gone. Keep-alive finds that on an idle connection. For one with output pending,
 * TCP_USER_TIMEOUT would do, but it also ends connections to a live peer that is not reading.
 *
 * A socket that nothing can replace ends only when its host has been silent for the whole timeout.
 * One that can be replaced tells of silence early, so that another path is tried in good time.
 */
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>

#include "prov/tcp/tcp.h"

#define PROBES 3
#define CHECKS 8 /* In each timeout, at least. */
#define CHECK_PERIOD_MAX (500 * WEFT_MSEC)
#define LAYER_PATIENCE (3 * WEFT_SEC)
#define JIFFY_MAX (10 * WEFT_MSEC)
#define STATE_SYN_SENT 2
#define KEEPALIVE_SECONDS_MAX 32767
#define KEEPALIVE_PROBES_MAX 127
#define RTO_SECONDS_MAX 120
#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44
#endif

static int seconds_of(uint64_t time)
{
	return (int)weft_min(weft_max(time / WEFT_SEC, 1), KEEPALIVE_SECONDS_MAX);
}

static int idle_seconds(uint64_t timeout)
{
	return seconds_of(timeout / 6);
}

static int probe_seconds(uint64_t timeout)
{
	return seconds_of(timeout / 30);
}

static uint64_t check_period(uint64_t timeout)
{
	return weft_min(timeout / CHECKS, CHECK_PERIOD_MAX);
}

static int set_option(int fd, int name, int value)
{
	return setsockopt(fd, IPPROTO_TCP, name, &value, sizeof(value));
}

/* The last probe goes a whole timeout after the first. */
int tcp_keep_alive(int fd, uint64_t timeout)
{
	uint64_t pause = (uint64_t)probe_seconds(timeout) * WEFT_SEC;
	uint64_t probes = weft_max((timeout + pause - 1) / pause + 1, PROBES);

	return setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int)) ||
	       set_option(fd, TCP_KEEPCNT, (int)weft_min(probes, KEEPALIVE_PROBES_MAX)) ||
	       set_option(fd, TCP_KEEPIDLE, idle_seconds(timeout)) ||
	       set_option(fd, TCP_KEEPINTVL, probe_seconds(timeout));
}

void tcp_end_with(struct tcp_conn *conn, int err)
{
	conn->error = err;
	shutdown(conn->watch.fd, SHUT_RDWR);
}

size_t tcp_unacknowledged(const struct tcp_conn *conn)
{
	int len = 0;

	return ioctl(conn->watch.fd, SIOCOUTQ, &len) ? 0 : (size_t)len;
}

static void schedule_check(struct tcp *tcp)
{
	if (!tcp->check.due && !weft_list_empty(&tcp->unconfirmed))
		weft_timer_start(tcp->link.loop, &tcp->check, check_period(tcp->link.timeout));
}

void tcp_await_confirmation(struct tcp_conn *conn)
{
	struct tcp *tcp = tcp_of(conn->channel.link);

	conn->unconfirmed_since = weft_now();
	weft_list_append(&tcp->unconfirmed, &conn->unconfirmed);
	schedule_check(tcp);
}

static bool read_info(const struct tcp_conn *conn, struct tcp_info *info)
{
	*info = (struct tcp_info){ 0 };
	return !getsockopt(conn->watch.fd, IPPROTO_TCP, TCP_INFO, info,
			   &(socklen_t){ sizeof(*info) });
}

bool tcp_is_untouched(const struct tcp_conn *conn)
{
	struct tcp_info info;

	return !conn->was_heard && read_info(conn, &info) && info.tcpi_bytes_acked <= 1; /* SYN */
}

/* Only keep-alive ends a socket for silence with no check having seen that silence. */
void tcp_date_silence(struct tcp_conn *conn, int err)
{
	struct weft_channel *channel = &conn->channel;
	struct tcp_info info;

	if (err == ECONNRESET || err == EPIPE)
		channel->silent_since = 0;
	else if (conn->is_replaceable && !channel->silent_since && read_info(conn, &info) &&
		 info.tcpi_probes >= PROBES)
		channel->silent_since = weft_now() -
					PROBES * (uint64_t)probe_seconds(channel->link->timeout) *
						WEFT_SEC;
}

/* The kernel's own tries have backed off by now, so a connection that is not made starts anew. */
static void probe_ended(struct weft_watch *watch, uint32_t events)
{
	struct tcp_conn *conn = weft_container_of(watch, struct tcp_conn, probe);
	struct tcp_info info;
	int err = 0;

	getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &err, &(socklen_t){ sizeof(err) });
	weft_loop_close_watch(conn->channel.link->loop, watch);
	if (err != ECONNREFUSED)
		return;
	conn->unconfirmed_since = weft_now();
	conn->probed_since = 0;
	if (read_info(conn, &info) && info.tcpi_state == STATE_SYN_SENT)
		weft_channel_down(&conn->channel, -FI_EAGAIN);
}

/*
 * A listener whose queue is full drops packets as a dead host does. Nothing listens on port 0, so
 * a host that lives answers there with a reset.
 */
static void probe_host(struct tcp_conn *conn)
{
	struct weft_loop *loop = conn->channel.link->loop;
	union weft_sockaddr host = conn->target;
	int fd = weft_socket(host.any.sa_family, SOCK_STREAM);

	conn->probe = (struct weft_watch){ .fd = fd, .ready = probe_ended };
	conn->probed_since = conn->probed_since ? conn->probed_since : weft_now();
	weft_sockaddr_set_port(&host, 0);
	if (fd >= 0 &&
	    ((connect(fd, &host.any, weft_sockaddr_len(&host)) && errno != EINPROGRESS) ||
	     weft_loop_watch(loop, &conn->probe, EPOLLOUT)))
		weft_loop_close_watch(loop, &conn->probe);
}

/*
 * Probes of a closed TCP window back off to two minutes. But the peer has nothing to send then, so
 * its own keep-alives come, at the pace of its timeout. A proxy may not pass them on, so until one
 * has come a probe must go unanswered too. Checks are counted in place of time: while this process
 * was away, its own TCP window may have been closed as well.
 */
static bool has_missed_keep_alives(struct tcp_conn *conn, const struct tcp_info *info, uint64_t now)
{
	uint64_t period = check_period(conn->channel.link->timeout);
	uint64_t theirs = conn->channel.peer_timeout, since_check = now - conn->checked_at;
	uint64_t limit = (uint64_t)(idle_seconds(theirs) + PROBES * probe_seconds(theirs)) *
			 WEFT_SEC;
	bool unanswered = conn->was_probing && info->tcpi_probes;

	conn->checked_at = now;
	conn->was_probing = info->tcpi_probes;
	if (info->tcpi_segs_in != conn->segments) { /* A keep-alive counts as no acknowledgement. */
		conn->gets_keep_alives |= info->tcpi_last_ack_recv * WEFT_MSEC >
					  since_check + JIFFY_MAX;
		conn->segments = info->tcpi_segs_in;
		conn->quiet_checks = 0;
		return false;
	}
	return ++conn->quiet_checks * period >= limit && theirs && conn->segments &&
	       !info->tcpi_retransmits && (conn->gets_keep_alives || unanswered);
}

static unsigned int tries_of(const struct tcp_info *info)
{
	return info->tcpi_retransmits + info->tcpi_probes;
}

/*
 * Keep track of since when the host has owed an answer. That counts from the check that saw it, so
 * time for which this process was away is never held against the host. While the peer's TCP window
 * is closed, any segment is an answer.
 */
static void note_silence(struct tcp_conn *conn, const struct tcp_info *info, bool has_missed,
			 uint64_t now)
{
	uint64_t missed_for = (uint64_t)probe_seconds(conn->channel.peer_timeout) * PROBES *
			      WEFT_SEC;
	struct tcp_silence *silence = &conn->silence;

	if (has_missed && !silence->since)
		silence->since = now - missed_for;
	if (has_missed)
		return;
	if (!tries_of(info) || info->tcpi_last_ack_recv * WEFT_MSEC < now - silence->since ||
	    (!info->tcpi_retransmits && !conn->quiet_checks))
		*silence = (struct tcp_silence){ 0 };
	if (tries_of(info) && !silence->since)
		silence->since = now;
}

/*
 * Retransmissions back off, so a host that came back within the timeout may not have been asked
 * since. So it is given up only when a try after the timeout has gone unanswered too.
 */
static bool has_failed_last_try(struct tcp_silence *silence, const struct tcp_info *info,
				uint64_t now)
{
	if (!silence->tries_in_time)
		silence->tries_in_time = tries_of(info);
	if (!silence->last_try_at && tries_of(info) > silence->tries_in_time)
		silence->last_try_at = now;
	return silence->last_try_at && now - silence->last_try_at > 2 * WEFT_USEC * info->tcpi_rtt;
}

/* Keep the last try close to the timeout. Before Linux 6.15 it may come as late again. */
static void limit_back_off(const struct tcp_conn *conn)
{
	int seconds = seconds_of(conn->channel.link->timeout / 4);

	/* The kernel gives up after 15 retransmissions, and those must outlast the timeout. */
	if (seconds < RTO_SECONDS_MAX)
		set_option(conn->watch.fd, TCP_RTO_MAX_MS, 1000 * seconds);
}

/* Tell whether the host of a peer that has yet to take the connection may still prove alive. */
static bool awaits_probe(struct tcp_conn *conn, uint64_t now)
{
	uint64_t timeout = conn->channel.link->timeout, quiet = now - conn->unconfirmed_since;

	if (!conn->target.any.sa_family || conn->was_heard)
		return false;
	if (quiet >= timeout / 4 && conn->probe.fd < 0)
		probe_host(conn);
	/* The probe has its time, however late this process came to make it. */
	return !conn->probed_since || now - conn->probed_since < timeout / 2 || quiet < timeout;
}

/* A layer has no way to pass this advice up, and gets the socket's end in its place. */
static bool takes_advice(const struct tcp_conn *conn)
{
	return conn->is_replaceable && weft_ep_kind(conn->channel.link->ep) == WEFT_EP_ADDRESSED;
}

static void advise(struct tcp_conn *conn, uint64_t silent_since)
{
	if (!takes_advice(conn) || conn->channel.silent_since == silent_since)
		return;
	conn->channel.silent_since = silent_since;
	weft_channel_ready(&conn->channel);
}

static void check_output(struct tcp_conn *conn, const struct tcp_info *info, uint64_t now)
{
	uint64_t timeout = conn->channel.link->timeout, silent_for;
	bool has_missed = has_missed_keep_alives(conn, info, now), is_silent, ends;

	note_silence(conn, info, has_missed, now);
	silent_for = conn->silence.since ? now - conn->silence.since : 0;
	/* One try may be in flight to a healthy host. A second means no answer. */
	is_silent = silent_for && (has_missed || tries_of(info) > 1);
	advise(conn, is_silent ? conn->silence.since : 0);
	/* The engine has the deadline of a connection that is not made. */
	if (awaits_probe(conn, now) || info->tcpi_state == STATE_SYN_SENT || !is_silent)
		return;
	if (conn->is_replaceable) {
		ends = silent_for >=
		       (takes_advice(conn) ? timeout : weft_min(timeout, LAYER_PATIENCE));
	} else {
		limit_back_off(conn);
		ends = silent_for >= timeout && ((has_missed && conn->gets_keep_alives) ||
						 has_failed_last_try(&conn->silence, info, now));
	}
	if (ends)
		tcp_end_with(conn, FI_ETIMEDOUT);
}

/* A connect keeps the whole timeout. The peer tells its own once the connection is established. */
static void note_established(struct tcp_conn *conn)
{
	if (conn->is_replaceable || !conn->channel.link->is_resumed || !conn->channel.peer_timeout)
		return;
	conn->is_replaceable = !set_option(conn->watch.fd, TCP_KEEPCNT, PROBES);
}

void tcp_check_health(struct weft_timer *timer)
{
	struct tcp *tcp = weft_container_of(timer, struct tcp, check);
	uint64_t now = weft_now();

	weft_list_for_each(node, &tcp->unconfirmed) {
		struct tcp_conn *conn = weft_container_of(node, struct tcp_conn, unconfirmed);
		struct tcp_info info;

		note_established(conn);
		if (read_info(conn, &info) &&
		    (info.tcpi_state == STATE_SYN_SENT || tcp_unacknowledged(conn))) {
			check_output(conn, &info, now);
			continue;
		}
		weft_loop_close_watch(tcp->link.loop, &conn->probe);
		weft_list_remove(node);
		conn->silence = (struct tcp_silence){ 0 };
		advise(conn, 0);
	}
	schedule_check(tcp);
}
