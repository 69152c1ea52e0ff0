/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How a new channel comes to be encrypted, or not. Each side decides by itself whether it wants
 * TLS, and one that does never passes a byte upwards that TLS has not authenticated. So the notices
 * below need no protection: a forged one can only end the channel, or get it encrypted.
 *
 * If neither wants it, the engine's first bytes go as they are, and nothing is added.
 *
 * If the initiator wants it, it sends START and its first TLS record, and holds the engine's bytes.
 *
 * If only the acceptor does, it answers the engine's first bytes with DEMAND, and drops all until
 * START. The initiator has kept a copy, and sends that again under TLS.
 *
 * A side that cannot go on sends a notice of why. With a job key, those first bytes are only the
 * engine's challenge, or a layer's request to connect.
 */
#include <stdlib.h>
#include <unistd.h>

#include "prov/tcp/tcp.h"

#define RECORD_HEAD_SIZE 5
#define RECORD_TYPE_MIN 20
#define RECORD_TYPE_MAX 23
#define DROPPED_MAX 65536

enum notice { START, DEMAND, SAYS_NO, LACKS_KEY, LACKS_MODULE, OTHER_KEY, UNPROVED, NOTICES };

/* Each refusal as the side that makes it explains it, and as its peer does. */
static const struct {
	int err;
	const char *here, *there;
} refusals[NOTICES] = {
	[SAYS_NO] = { FI_EACCES, "it wants encryption, and FI_WEFT_ENCRYPT is no here",
		      "this endpoint wants encryption, and FI_WEFT_ENCRYPT is no there" },
	[LACKS_KEY] = { FI_EKEYREJECTED,
			"it has a job key, and this endpoint has none" WEFT_SAME_KEY,
			"it has no job key, and this endpoint has one" WEFT_SAME_KEY },
	[LACKS_MODULE] = { FI_EACCES,
			   "encryption is wanted, and the TLS module does not work here: see weft-info --doctor",
			   "encryption is wanted, and the TLS module does not work there: see weft-info --doctor" },
	[OTHER_KEY] = { FI_EKEYREJECTED, "it has another job key" WEFT_SAME_KEY,
			"it has another job key" WEFT_SAME_KEY },
	[UNPROVED] = { FI_EKEYREJECTED, "it did not prove that it has the job key, in TLS",
		       "it found fault with this endpoint's TLS handshake" },
};

static bool initiates(const struct tcp_conn *conn)
{
	return conn->target.any.sa_family;
}

static struct iovec job_key(const struct tcp_conn *conn)
{
	const struct weft_channel *channel = &conn->channel;

	return channel->auth_key.iov_len ? channel->auth_key : channel->link->encryption->job_key;
}

static enum weft_encrypt setting(const struct tcp_conn *conn)
{
	return conn->channel.link->encryption->setting;
}

static bool could_encrypt(const struct tcp_conn *conn)
{
	return setting(conn) != WEFT_ENCRYPT_NO && job_key(conn).iov_len;
}

static bool wants_encryption(struct tcp_conn *conn)
{
	if (setting(conn) == WEFT_ENCRYPT_YES)
		return true;
	return could_encrypt(conn) &&
	       weft_net_is_distant(conn->watch.fd, initiates(conn) ? &conn->target : NULL,
				   &tcp_of(conn->channel.link)->subnet);
}

static void fail(struct tcp_conn *conn, int err, const char *why)
{
	conn->channel.link->encryption->failure = why;
	if (!initiates(conn) && why && err != EPROTO)
		weft_log_warn(&conn->channel.link->log, "refused a peer: %s", why);
	tcp_fail(conn, err, why);
}

static void send_notice(struct tcp_conn *conn, enum notice notice)
{
	uint8_t head[WEFT_NOTICE_SIZE];

	weft_link_write_notice(head, notice);
	tcp_send_all(conn, head, sizeof(head));
}

static void refuse(struct tcp_conn *conn, enum notice notice)
{
	send_notice(conn, notice);
	fail(conn, refusals[notice].err, refusals[notice].here);
}

bool tcp_prepare_scratch(struct tcp *tcp)
{
	if (!tcp->scratch)
		tcp->scratch = aligned_alloc(alignof(struct tcp_scratch), sizeof(*tcp->scratch));
	return tcp->scratch;
}

/* Loading the module takes a descriptor for a moment, and this channel may have had the last. */
static bool is_out_of_descriptors(void)
{
	int fd = weft_socket(AF_UNIX, SOCK_DGRAM);

	if (fd < 0)
		return errno == EMFILE;
	close(fd);
	return false;
}

/* Return false if the channel has failed. */
static bool open_session(struct tcp_conn *conn)
{
	struct weft_link *link = conn->channel.link;
	char fault[TLS_FAULT_MAX];

	if (!could_encrypt(conn)) {
		refuse(conn, job_key(conn).iov_len ? SAYS_NO : LACKS_KEY);
		return false;
	}
	conn->tls.ops = tls_load(fault);
	if (!conn->tls.ops && is_out_of_descriptors()) {
		if (!initiates(conn))
			tcp_send_all(conn, weft_link_refusal(), WEFT_REFUSAL_SIZE);
		fail(conn, FI_EMFILE,
		     "this process is at its hard limit on descriptors (ulimit -n)");
		return false;
	}
	if (!conn->tls.ops)
		weft_log_warn(&link->log, "%s", fault);
	else if (tcp_prepare_scratch(tcp_of(link)))
		conn->tls.session = conn->tls.ops->open(initiates(conn), job_key(conn));
	if (!conn->tls.session) {
		refuse(conn, LACKS_MODULE);
		return false;
	}
	conn->stage = TCP_HANDSHAKE;
	return true;
}

static void finish_handshake(struct tcp_conn *conn)
{
	conn->stage = initiates(conn) ? TCP_UNANSWERED : TCP_ENCRYPTED;
	conn->channel.is_encrypted = true;
	conn->channel.link->encryption->encrypted++;
	tcp_records_send_first(conn);
	tcp_on_room(conn);
}

/* Give the handshake @len bytes, which lie within one record. @starts puts START first. */
static void shake_hands(struct tcp_conn *conn, const uint8_t *bytes, size_t len, bool starts)
{
	struct tcp_scratch *scratch = tcp_of(conn->channel.link)->scratch;
	struct tls_buffers buffers = { bytes, len, scratch->out, 0, sizeof(scratch->out) };
	enum tls_outcome outcome;

	if (starts) {
		weft_link_write_notice(buffers.out, START);
		buffers.out_len = WEFT_NOTICE_SIZE;
	}
	outcome = conn->tls.ops->shake_hands(conn->tls.session, &buffers);
	if (outcome == TLS_OTHER_KEY || outcome == TLS_FAILED) {
		refuse(conn, outcome == TLS_OTHER_KEY ? OTHER_KEY : UNPROVED);
		return;
	}
	tcp_send_all(conn, buffers.out, buffers.out_len);
	if (outcome == TLS_DONE && conn->stage != TCP_FAILED)
		finish_handshake(conn);
}

static void start_as_initiator(struct tcp_conn *conn)
{
	if (open_session(conn))
		shake_hands(conn, NULL, 0, true);
}

static void choose_as_initiator(struct tcp_conn *conn)
{
	if (!wants_encryption(conn))
		conn->stage = TCP_TENTATIVE;
	else if (could_encrypt(conn))
		start_as_initiator(conn);
	else
		fail(conn, FI_EACCES, "FI_WEFT_ENCRYPT is yes, and this endpoint has no job key");
}

/* Return how many bytes were taken. */
static size_t write_first(struct tcp_conn *conn, const struct iovec *iov, size_t count)
{
	struct iovec *first = &conn->tls.first_bytes;
	size_t len = weft_iov_len(iov, count), taken = len;
	uint8_t *copy;

	/* The engine takes a connection for made once its hello has been taken. */
	if (!len || conn->backlog.iov_len || conn->error)
		return 0;
	copy = tcp_bytes_extend(conn, first, len);
	if (!copy)
		return 0;
	weft_iov_gather(copy, iov, count, 0, len);
	if (conn->stage == TCP_TENTATIVE)
		taken = tcp_send(conn, iov, count);
	else
		conn->channel.taken++;
	first->iov_len -= len - taken;
	return taken;
}

size_t tcp_negotiate_write(struct tcp_conn *conn, const struct iovec *iov, size_t count)
{
	if (conn->stage == TCP_NEW && initiates(conn))
		choose_as_initiator(conn);
	if (conn->stage == TCP_FAILED)
		return 0;
	if (conn->stage == TCP_UNANSWERED)
		return tcp_records_write(conn, iov, count);
	if (initiates(conn) && could_encrypt(conn))
		return write_first(conn, iov, count);
	/* An acceptor's engine has heard nothing yet, so this is its refusal. */
	return conn->backlog.iov_len ? 0 : tcp_send(conn, iov, count);
}

static void demand(struct tcp_conn *conn)
{
	conn->stage = TCP_DEMANDING;
	send_notice(conn, DEMAND);
}

/* Act on a notice, or on the head of a frame where only a notice or a record would do. */
static void on_head(struct tcp_conn *conn)
{
	const char *why = NULL;
	uint64_t notice = NOTICES;
	int ret = weft_link_read_notice(conn->tls.head, &notice, &why);

	if (ret == -EPROTONOSUPPORT && !initiates(conn))
		send_notice(conn, UNPROVED); /* The peer will read no further than its version. */
	if (ret == -FI_EACCES && conn->stage == TCP_NEW)
		demand(conn);
	else if (ret)
		fail(conn, -ret, why);
	else if (notice == START && (conn->stage == TCP_NEW || conn->stage == TCP_DEMANDING))
		open_session(conn);
	else if (notice == DEMAND && conn->stage == TCP_TENTATIVE)
		start_as_initiator(conn);
	else if (notice < NOTICES && refusals[notice].err)
		fail(conn, refusals[notice].err, refusals[notice].there);
	else
		refuse(conn, UNPROVED);
}

static void on_record_bytes(struct tcp_conn *conn, const uint8_t *bytes, size_t len)
{
	if (conn->stage == TCP_HANDSHAKE)
		shake_hands(conn, bytes, len, false);
	else if (tcp_records_read(conn, bytes, len) && conn->stage == TCP_UNANSWERED)
		conn->stage = TCP_ENCRYPTED;
}

/* These three take some of the bytes, and return how many. */
static size_t take_head(struct tcp_conn *conn, const uint8_t *bytes, size_t len)
{
	struct tcp_tls *tls = &conn->tls;
	uint8_t first = tls->head_len ? tls->head[0] : bytes[0];
	bool is_record = tls->session && first >= RECORD_TYPE_MIN && first <= RECORD_TYPE_MAX;
	size_t size = is_record ? RECORD_HEAD_SIZE : WEFT_NOTICE_SIZE;

	len = weft_min(len, size - tls->head_len);
	memcpy(tls->head + tls->head_len, bytes, len);
	tls->head_len += len;
	if (tls->head_len < size)
		return len;
	tls->head_len = 0;
	if (is_record) {
		tls->record_left = (size_t)tls->head[3] << 8 | tls->head[4];
		on_record_bytes(conn, tls->head, size);
	} else {
		on_head(conn);
	}
	return len;
}

static size_t take_record(struct tcp_conn *conn, const uint8_t *bytes, size_t len)
{
	len = weft_min(len, conn->tls.record_left);
	conn->tls.record_left -= len;
	on_record_bytes(conn, bytes, len);
	return len;
}

static size_t drop_until_notice(struct tcp_conn *conn, const uint8_t *bytes)
{
	uint8_t *head = conn->tls.head;
	const char *why;
	uint64_t notice;

	memmove(head, head + 1, WEFT_NOTICE_SIZE - 1);
	head[WEFT_NOTICE_SIZE - 1] = *bytes;
	if (!weft_link_read_notice(head, &notice, &why))
		on_head(conn);
	else if (++conn->tls.dropped > DROPPED_MAX)
		refuse(conn, UNPROVED);
	return 1;
}

static void go_unencrypted(struct tcp_conn *conn)
{
	conn->stage = TCP_PLAIN;
	conn->channel.link->encryption->unencrypted++;
	tcp_bytes_free(&conn->tls.first_bytes);
}

void tcp_negotiate_read(struct tcp_conn *conn, const uint8_t *bytes, size_t len)
{
	if (conn->stage == TCP_NEW && initiates(conn))
		choose_as_initiator(conn);
	if (!conn->tls.head_len && !weft_link_starts_notice(*bytes) &&
	    (conn->stage == TCP_TENTATIVE || (conn->stage == TCP_NEW && !wants_encryption(conn))))
		go_unencrypted(conn);
	for (size_t used; len && conn->stage != TCP_FAILED; bytes += used, len -= used) {
		used = len;
		if (conn->stage == TCP_PLAIN)
			weft_channel_feed(&conn->channel, bytes, len);
		else if (conn->stage == TCP_ENCRYPTED)
			tcp_records_read(conn, bytes, len);
		else if (conn->stage == TCP_DEMANDING)
			used = drop_until_notice(conn, bytes);
		else if (conn->tls.record_left)
			used = take_record(conn, bytes, len);
		else
			used = take_head(conn, bytes, len);
	}
}

void tcp_free_encryption(struct tcp_conn *conn)
{
	if (conn->tls.session)
		conn->tls.ops->close(conn->tls.session);
	tcp_bytes_free(&conn->tls.first_bytes);
	tcp_bytes_free(&conn->backlog);
}

int tcp_check_encryption(struct weft_link *link)
{
	static const struct weft_setting name = { .name = "FI_WEFT_ENCRYPT" };
	char fault[TLS_FAULT_MAX];

	/* Each of a hub's endpoints may have a key of its own, so there a connect fails instead. */
	if (link->encryption->setting != WEFT_ENCRYPT_YES || weft_ep_kind(link->ep) == WEFT_EP_HUB)
		return 0;
	if (!link->encryption->job_key.iov_len)
		return weft_setting_reject(
			&name,
			"yes only with a job key: use weft-run, or give FI_WEFT_AUTH_KEY or an auth_key");
	if (!tls_load(fault))
		return weft_setting_reject(&name, "only auto or no here, since %s", fault);
	return 0;
}
