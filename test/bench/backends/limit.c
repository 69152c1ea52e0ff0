/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * weft-perf's backend on bare loops, which match nothing and report nothing: what the machine
 * allows. The provider is "memory", for a ring of slots with longer payloads copied through it in
 * pieces; "stream", the same with stores that pass the cache by; "cma", in which each side copies
 * half across; or "socket", for busy-polled TCP.
 */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "src/tools/perf/perf.h"

#define LINE 64
#define SLOTS 8192 /* More than a window, so a short message never waits for room. */
#define STRETCH 512
#define BULK ((uint64_t)512 << 10)
#define PIECE_MIN 2048
#define PIECE_MAX 16384

#define load(place) atomic_load_explicit(place, memory_order_acquire)
#define store(place, value) atomic_store_explicit(place, value, memory_order_release)

struct slot {
	alignas(LINE) _Atomic uint64_t stamp;
	char payload[LINE - sizeof(uint64_t)];
};

struct ring {
	struct slot slots[SLOTS];
};

struct lane {
	struct ring data, places; /* The latter, for "cma": where the receives are. */
	alignas(2 * LINE) _Atomic uint64_t written;
	alignas(2 * LINE) _Atomic uint64_t taken;
	alignas(PAGE) char bulk[BULK];
};

/* One side's counts in a lane. */
struct cursor {
	struct lane *lane;
	uint64_t data, places, bulk, seen;
};

const enum work backend_last_work = WORK_BANDWIDTH;

static enum { MEMORY, CMA, SOCKET } way;
static bool streams;
static struct peer *peer;
static struct lane *lanes;
static struct cursor tx, rx;
static struct iovec posted[WINDOW_MAX], offered[WINDOW_MAX];
static size_t posted_count, offered_count;
static uint64_t halves_read;
static pid_t other_pid;
static int sockets[2], fd;

void backend_start(struct peer *other, struct options *options)
{
	struct sockaddr_in name = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	lanes = mmap(NULL, 2 * sizeof(*lanes), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		     -1, 0);
	sockets[0] = socket(AF_INET, SOCK_STREAM, 0);
	if (lanes == MAP_FAILED || listener < 0 || sockets[0] < 0 ||
	    bind(listener, &name, sizeof(name)) || listen(listener, 1) ||
	    getsockname(listener, &name, &(socklen_t){ sizeof(name) }) ||
	    connect(sockets[0], &name, sizeof(name)) ||
	    (sockets[1] = accept(listener, NULL, NULL)) < 0)
		tool_die("cannot pair two processes: %s", strerror(errno));
	peer_open(other, options);
}

struct credits backend_open(struct peer *other, const struct setup *setup)
{
	peer = other;
	way = !strcmp(setup->provider, "socket") ? SOCKET :
	      !strcmp(setup->provider, "cma")	 ? CMA :
						   MEMORY;
	streams = !strcmp(setup->provider, "stream");
	tx.lane = &lanes[peer->leader];
	rx.lane = &lanes[!peer->leader];
	other_pid = peer->leader ? peer->child : getppid();
	fd = sockets[peer->leader];
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	return (struct credits){ "none", "bare loops" };
}

void backend_close(void)
{
}

void backend_use(char *memory, size_t size)
{
}

void backend_poll(void)
{
	peer_idle(peer);
}

/* Out of order within each stretch, or the reader's prefetcher would take lines from the writer. */
static inline struct slot *slot_at(struct ring *ring, uint64_t count)
{
	uint64_t step = count % STRETCH;

	return &ring->slots[(count - step + step * (step + 1) / 2 % STRETCH) % SLOTS];
}

static inline void put_slot(struct ring *ring, uint64_t *count, const void *bytes, size_t len)
{
	struct slot *slot = slot_at(ring, *count);

	if (len == sizeof(uint64_t))
		memcpy(slot->payload, bytes, sizeof(uint64_t));
	else
		memcpy(slot->payload, bytes, len);
	store(&slot->stamp, ++*count);
}

static inline void get_slot(struct ring *ring, uint64_t *count, void *bytes, size_t len)
{
	struct slot *slot = slot_at(ring, *count);

	for (++*count; load(&slot->stamp) != *count;)
		backend_poll();
	if (posted_count > 1)
		__builtin_prefetch(slot_at(ring, *count + 2));
	if (len == sizeof(uint64_t))
		memcpy(bytes, slot->payload, sizeof(uint64_t));
	else
		memcpy(bytes, slot->payload, len);
}

/* Both sides cut alike, so a piece needs no header. None wraps. */
static size_t next_piece(struct cursor *cursor, size_t total, size_t done)
{
	size_t len = total / 4 < PIECE_MIN ? PIECE_MIN :
		     total / 4 > PIECE_MAX ? PIECE_MAX :
					     total / 4;

	len = len < total - done ? len : total - done;
	cursor->bulk = (cursor->bulk + LINE - 1) / LINE * LINE;
	if (cursor->bulk % BULK + len > BULK)
		cursor->bulk += BULK - cursor->bulk % BULK;
	return len;
}

static void copy_in(char *to, const char *from, size_t len)
{
	size_t at = 0;

#ifdef __SSE2__
	for (; streams && at + sizeof(__m128i) <= len; at += sizeof(__m128i))
		_mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
	if (streams)
		_mm_sfence();
#endif
	memcpy(to + at, from + at, len - at);
}

static void put_pieces(const char *buf, size_t total)
{
	for (size_t done = 0, len; done < total; done += len) {
		len = next_piece(&tx, total, done);
		while (tx.bulk + len - tx.seen > BULK)
			tx.seen = load(&tx.lane->taken);
		copy_in(tx.lane->bulk + tx.bulk % BULK, buf + done, len);
		store(&tx.lane->written, tx.bulk += len);
	}
}

static void get_pieces(char *buf, size_t total)
{
	for (size_t done = 0, len; done < total; done += len) {
		len = next_piece(&rx, total, done);
		while (rx.seen < rx.bulk + len &&
		       (rx.seen = load(&rx.lane->written)) < rx.bulk + len)
			backend_poll();
		memcpy(buf + done, rx.lane->bulk + rx.bulk % BULK, len);
		store(&rx.lane->taken, rx.bulk += len);
	}
}

static void copy_half(struct iovec own, char *theirs, bool writes)
{
	size_t start = writes ? own.iov_len / 2 : 0;
	size_t len = writes ? own.iov_len - start : own.iov_len / 2;
	struct iovec local = { (char *)own.iov_base + start, len },
		     remote = { theirs + start, len };

	if ((writes ? process_vm_writev : process_vm_readv)(other_pid, &local, 1, &remote, 1, 0) !=
	    (ssize_t)len)
		tool_die("a cross-process copy failed: %s", strerror(errno));
}

/* Under "cma" the two counts of a lane are of halves. */
static void write_halves(void)
{
	for (size_t i = 0; i < offered_count; i++) {
		char *place;

		get_slot(&tx.lane->places, &tx.places, &place, sizeof(place));
		copy_half(offered[i], place, true);
		store(&tx.lane->written, ++tx.bulk);
	}
	offered_count = 0;
}

static void move_bytes(char *buf, size_t len, bool sends)
{
	char nothing = 0;

	for (size_t done = 0; done < (len ? len : 1);) {
		char *at = len ? buf + done : &nothing;
		size_t left = len ? len - done : 1;
		ssize_t ret = sends ? send(fd, at, left, MSG_DONTWAIT) :
				      recv(fd, at, left, MSG_DONTWAIT);

		if (ret > 0)
			done += (size_t)ret;
		else
			backend_poll();
	}
}

static bool is_short(size_t len)
{
	return len <= sizeof(tx.lane->data.slots->payload);
}

void backend_recv(char *buf, size_t len, size_t index)
{
	posted[posted_count++] = (struct iovec){ buf, len };
	if (way == CMA && !is_short(len))
		put_slot(&rx.lane->places, &rx.places, &buf, sizeof(buf));
}

void backend_send(const char *buf, size_t len, size_t index, bool may_inject)
{
	if (way == SOCKET) {
		move_bytes((char *)buf, len, true);
	} else if (is_short(len)) {
		put_slot(&tx.lane->data, &tx.data, buf, len);
	} else if (way == MEMORY) {
		put_pieces(buf, len);
	} else {
		put_slot(&tx.lane->data, &tx.data, &buf, sizeof(buf));
		offered[offered_count++] = (struct iovec){ (char *)buf, len };
	}
}

void backend_await_receives(void)
{
	write_halves();
	for (struct iovec *iov = posted; iov < posted + posted_count; iov++) {
		char *source;

		if (way == SOCKET) {
			move_bytes(iov->iov_base, iov->iov_len, false);
		} else if (is_short(iov->iov_len)) {
			get_slot(&rx.lane->data, &rx.data, iov->iov_base, iov->iov_len);
		} else if (way == MEMORY) {
			get_pieces(iov->iov_base, iov->iov_len);
		} else {
			get_slot(&rx.lane->data, &rx.data, &source, sizeof(source));
			copy_half(*iov, source, false);
			store(&rx.lane->taken, ++halves_read);
		}
	}
	while (way == CMA && load(&rx.lane->written) != halves_read)
		backend_poll();
	posted_count = 0;
}

void backend_await_sends(void)
{
	write_halves();
	while (way == CMA && load(&tx.lane->taken) != tx.bulk)
		backend_poll();
}

void backend_operate(enum work work, char *buf, size_t len)
{
	abort();
}
