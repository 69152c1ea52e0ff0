/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Writing a ring's bulk area. For long payloads between cores that share a cache, plain stores are
 * best. Between others, handing dirty lines over can be five times as slow as going through memory.
 * Which case holds depends on the machine and on where the two run just now, so plain and
 * non-temporal stores are both timed now and then.
 */
#include <sys/mman.h>

#include "prov/shm/shm.h"

#define LAPS_TO_WIDEN 16
/* By how much all of a segment's bulk areas may grow, and how much of that is only for speed. */
#define GROWTH_MAX ((size_t)3 << 19)
#define WIDENING_MAX ((size_t)1 << 20)

#ifdef __SSE2__
#include <emmintrin.h>

/*
 * The receiver of non-temporal stores pays for reading memory, so they have to win by 1.5 times.
 * While they are in use it is 2.5 times, since plain stores then find no line near, and seem slow.
 */
static const struct weft_chooser_policy policy = { .handicaps = { 1500, 400 } };

static void store_non_temporal(char *to, const char *from, size_t len)
{
	size_t at = weft_min(-(uintptr_t)to % SHM_LINE, len);

	weft_copy(to, from, at);
	for (; at + SHM_LINE <= len; at += SHM_LINE) {
		const __m128i *in = (const void *)(from + at);
		__m128i *out = (void *)(to + at);

#pragma GCC unroll 4
		for (size_t i = 0; i < SHM_LINE / sizeof(*in); i++)
			_mm_stream_si128(out + i, _mm_loadu_si128(in + i));
	}
	weft_copy(to + at, from + at, len - at);
}

static void store_list(char *to, const struct iovec *iov, size_t offset, size_t len)
{
	for (; len; iov++) {
		size_t skip = weft_min(offset, iov->iov_len),
		       part = weft_min(iov->iov_len - skip, len);

		if (part)
			store_non_temporal(to, (char *)iov->iov_base + skip, part);
		offset -= skip;
		to += part;
		len -= part;
	}
	_mm_sfence(); /* Otherwise the slot's stamp could overtake these stores. */
}

static WEFT_COLD void copy_timed(struct weft_chooser *chooser, void *to, const struct iovec *iov,
				 size_t count, size_t offset, size_t len)
{
	bool non_temporal = weft_chooser_pick(chooser);
	uint64_t start = weft_now();

	if (non_temporal)
		store_list(to, iov, offset, len);
	else
		weft_iov_gather(to, iov, count, offset, len);
	_mm_mfence();
	weft_chooser_learn(chooser, &policy,
			   (struct weft_chooser_sample){ non_temporal, false, len,
							 weft_now() - start });
}
#endif

static struct weft_chooser *chooser_for(const struct shm_conn *conn, size_t len)
{
	return &conn->choosers->for_stores[shm_length_class(len)];
}

void shm_copy_in(struct shm_conn *conn, void *to, const struct iovec *iov, size_t count,
		 size_t offset, size_t len)
{
#ifdef __SSE2__
	struct weft_chooser *chooser = chooser_for(conn, len);

	if (len >= SHM_NON_TEMPORAL_MIN && !conn->bulk_is_fresh && !weft_chooser_skip(chooser))
		copy_timed(chooser, to, iov, count, offset, len);
	else if (len >= SHM_NON_TEMPORAL_MIN && chooser->method)
		store_list(to, iov, offset, len);
	else
#endif
		weft_iov_gather(to, iov, count, offset, len);
}

void shm_bulk_start(struct shm_conn *conn)
{
	conn->bulk_head = conn->bulk_tail = conn->bulk_laps = conn->bulk_touched = 0;
	conn->bulk_span = SHM_FIRST_BULK_SPAN;
	conn->bulk_was_tight = conn->bulk_runs_up = false;
}

static uint32_t bulk_tail(const struct shm_conn *conn)
{
	uint32_t tail = shm_load(&conn->tx->bulk_taken);

	return tail <= conn->bulk_span ? tail : conn->bulk_tail;
}

/* The head never catches up with the tail, so that equal means empty. */
static uint32_t place_in_bulk(const struct shm_conn *conn, uint32_t len)
{
	uint32_t head = conn->bulk_head, tail = conn->bulk_tail;

	if (head < tail)
		return head + len < tail ? head : SHM_NO_ROOM;
	if (head + len <= conn->bulk_span)
		return head;
	return len < tail && !conn->bulk_was_tight ? 0 : SHM_NO_ROOM;
}

static void set_span(struct shm_conn *conn, uint32_t span)
{
	conn->segment->bulk_growth += span - conn->bulk_span;
	conn->bulk_span = span;
}

/*
 * Long payloads go faster round a circle so wide that its lines have left the reader's nearest
 * caches. That takes memory, so only the first few connections to carry many of them get it.
 */
static WEFT_COLD void count_lap(struct shm_conn *conn)
{
	if (++conn->bulk_laps >= LAPS_TO_WIDEN &&
	    conn->segment->bulk_growth + SHM_BULK_SIZE - conn->bulk_span <= WIDENING_MAX)
		set_span(conn, SHM_BULK_SIZE);
}

/* An empty circle always has room for less than half of its span. */
static WEFT_COLD uint32_t grow_for(struct shm_conn *conn, uint32_t len)
{
	uint32_t offset = SHM_NO_ROOM;

	conn->bulk_was_tight = false;
	while (offset == SHM_NO_ROOM && conn->bulk_span < SHM_BULK_SIZE &&
	       (conn->bulk_span <= 2 * len ||
		conn->segment->bulk_growth + conn->bulk_span <= GROWTH_MAX)) {
		/* A circle whose contents wrap is tight, and wraps no more until it grows. */
		conn->bulk_was_tight = conn->bulk_head < conn->bulk_tail;
		if (conn->bulk_was_tight)
			return SHM_NO_ROOM;
		set_span(conn, 2 * conn->bulk_span);
		offset = place_in_bulk(conn, len);
	}
	return place_in_bulk(conn, len);
}

static uint32_t find_bulk(struct shm_conn *conn, uint32_t len)
{
	uint32_t offset = place_in_bulk(conn, len);

	if (offset == SHM_NO_ROOM) {
		conn->bulk_tail = bulk_tail(conn);
		offset = place_in_bulk(conn, len);
	}
	return offset == SHM_NO_ROOM && conn->bulk_span < SHM_BULK_SIZE ? grow_for(conn, len) :
									  offset;
}

bool shm_bulk_has_room(struct shm_conn *conn, size_t size)
{
	return find_bulk(conn, shm_whole_lines((uint32_t)size)) != SHM_NO_ROOM;
}

/*
 * The circle runs down from the area's end, so that a reader's prefetcher runs into used lines, and
 * leaves the writer those of the next frame. But the next piece of a long payload is soon there,
 * and worth prefetching. So for those a circle that fills the area turns round, when it is empty.
 */
static void set_direction(struct shm_conn *conn, bool is_piece)
{
	bool runs_up = is_piece && conn->bulk_touched > SHM_BULK_SIZE / 4 * 3;

	if (runs_up != conn->bulk_runs_up && !conn->in_burst &&
	    bulk_tail(conn) == conn->bulk_head) {
		conn->bulk_tail = conn->bulk_head;
		conn->bulk_runs_up = runs_up;
	}
}

uint32_t shm_bulk_take(struct shm_conn *conn, size_t size, bool is_piece)
{
	uint32_t len = shm_whole_lines((uint32_t)size), offset = find_bulk(conn, len);

	if (offset == SHM_NO_ROOM)
		return SHM_NO_ROOM;
	if (is_piece != conn->bulk_runs_up)
		set_direction(conn, is_piece);
	if (!offset && len >= SHM_NON_TEMPORAL_MIN && conn->bulk_span < SHM_BULK_SIZE &&
	    !chooser_for(conn, size)->method)
		count_lap(conn);
	conn->bulk_head = offset + len;
	conn->bulk_is_fresh = conn->bulk_head > conn->bulk_touched;
	if (conn->bulk_is_fresh)
		conn->bulk_touched = (conn->bulk_head + SHM_PAGE - 1) & -SHM_PAGE;
	return conn->bulk_runs_up ? offset : SHM_BULK_SIZE - conn->bulk_head;
}

/* The receiver has read all, so it does not write bulk_taken until we have sent more. */
void shm_bulk_shrink(struct shm_conn *conn)
{
	if (conn->bulk_span == SHM_FIRST_BULK_SPAN || bulk_tail(conn) != conn->bulk_head)
		return;
	madvise(conn->tx->bulk, SHM_BULK_SIZE - SHM_FIRST_BULK_SPAN, MADV_REMOVE);
	shm_store(&conn->tx->bulk_taken, 0);
	conn->segment->bulk_growth -= conn->bulk_span - SHM_FIRST_BULK_SPAN;
	shm_bulk_start(conn);
}
