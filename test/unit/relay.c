/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/unit/relay.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "test/unit/unit.h"

int listen_on_loopback(union weft_sockaddr *name)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);

	*name = (union weft_sockaddr){ .addr = { { 0 } } };
	name->in = (struct sockaddr_in){ AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } };
	assert_ok(bind(fd, &name->any, sizeof(name->in)));
	assert_ok(listen(fd, RELAY_PAIRS_MAX));
	assert_ok(getsockname(fd, &name->any, &(socklen_t){ sizeof(name->in) }));
	return fd;
}

void relay_open(struct relay *relay, const union weft_addr *target)
{
	*relay = (struct relay){ .target.addr = *target };
	relay->listener = listen_on_loopback(&relay->name);
}

void relay_cut(struct relay_pair *pair)
{
	for (int way = 0; way < 2; way++) {
		if (pair->from[way] >= 0)
			close(pair->from[way]);
		pair->from[way] = -1;
	}
}

static bool accept_one(struct relay *relay)
{
	int fd = accept(relay->listener, NULL, NULL);
	struct relay_pair *pair = &relay->pairs[relay->count];

	if (fd < 0)
		return false;
	assert_true(++relay->count < RELAY_PAIRS_MAX);
	*pair = (struct relay_pair){ .from = { fd, socket(AF_INET, SOCK_STREAM, 0) } };
	for (int way = 0; way < 2; way++)
		setsockopt(pair->from[way], IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	if (connect(pair->from[TO_INITIATOR], &relay->target.any, sizeof(relay->target.in)))
		relay_cut(pair);
	return true;
}

/* Bytes are read only once the other socket has taken them, or has ended. */
static bool pass_on(struct relay *relay, struct relay_pair *pair, int way)
{
	static uint8_t bytes[65536];
	struct iovec *capture = &relay->capture[way];
	size_t place = pair == relay->pairs ? relay->change_at[way] - 1 - pair->passed[way] :
					      SIZE_MAX;
	ssize_t got = recv(pair->from[way], bytes,
			   relay->step_max ? relay->step_max : sizeof(bytes),
			   MSG_PEEK | MSG_DONTWAIT),
		sent;

	if (!got || (got < 0 && errno != EAGAIN))
		relay_cut(pair);
	if (got <= 0)
		return false;
	if (place < (size_t)got)
		bytes[place] ^= 1;
	sent = sendto(pair->from[!way], bytes, (size_t)got, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
	if (sent < 0 && errno == EAGAIN)
		return false;
	got = sent < 0 ? got : sent;
	capture->iov_base = realloc(capture->iov_base, capture->iov_len + (size_t)got);
	assert_int_equal(recv(pair->from[way], (char *)capture->iov_base + capture->iov_len,
			      (size_t)got, 0),
			 got);
	capture->iov_len += (size_t)got;
	pair->passed[way] += (size_t)got;
	return true;
}

bool relay_step(struct relay *relay)
{
	bool any = relay->listener && accept_one(relay);

	for (struct relay_pair *pair = relay->pairs; pair < relay->pairs + relay->count; pair++)
		for (int way = 0; way < 2 && pair->from[way] >= 0; way++)
			any |= pass_on(relay, pair, way);
	return any;
}

bool relay_has_seen(const struct relay *relay, const void *bytes, size_t len)
{
	for (const struct iovec *at = relay->capture; at < relay->capture + 2; at++)
		if (at->iov_len && memmem(at->iov_base, at->iov_len, bytes, len))
			return true;
	return false;
}

void relay_close(struct relay *relay)
{
	if (relay->listener)
		close(relay->listener);
	for (size_t i = 0; i < relay->count; i++)
		relay_cut(&relay->pairs[i]);
	free(relay->capture[TO_ACCEPTOR].iov_base);
	free(relay->capture[TO_INITIATOR].iov_base);
	memset(relay, 0, sizeof(*relay));
}
