/* SPDX-License-Identifier: BSD-2-Clause */
/* What the fuzzers of shm share. */
#ifndef WEFT_TEST_FUZZ_SHM_H
#define WEFT_TEST_FUZZ_SHM_H

#include "prov/shm/ring.h"
#include "src/engine/conn/conn.h"
#include "test/fuzz/pair.h"

static inline struct shm *link_of(struct side *side)
{
	return shm_of(
		((struct conn_ep *)weft_handle_of(side->ep)->portal->impl)->wires.routes[1].link);
}

/* Return a connection that has the peer's segment, or NULL. */
static inline struct shm_conn *conn_of(struct side *side)
{
	shm_for_each_conn(conn, link_of(side)) {
		if (conn->peer_pair && !conn->is_disconnected)
			return conn;
	}
	return NULL;
}

static inline void scribble(void *start, size_t size)
{
	uint8_t how = take_byte();
	size_t len = how % 2 ? 8 : 4, offset = how / 2 * len % size;
	uint64_t number = take_number();

	memcpy((char *)start + offset, &number, len);
}

#endif
