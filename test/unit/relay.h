/* SPDX-License-Identifier: BSD-2-Clause */
/* A relay on loopback that the test drives. It keeps what it passes on, and can change a byte. */
#ifndef WEFT_TEST_RELAY_H
#define WEFT_TEST_RELAY_H

#include <weft/net.h>

#define RELAY_PAIRS_MAX 64

enum relay_way { TO_ACCEPTOR, TO_INITIATOR };

struct relay {
	union weft_sockaddr name, target;
	size_t step_max; /* If not 0: the most bytes to pass each way in one step. */
	/* In the first connection, flip a bit of the byte at this place, counted from 1. */
	size_t change_at[2];
	struct iovec capture[2]; /* All that has gone each way. */

	int listener;
	size_t count;
	struct relay_pair {
		int from[2]; /* By way. Both are -1 once either has ended. */
		size_t passed[2];
	} pairs[RELAY_PAIRS_MAX];
};

/* Return a socket that listens on loopback, without blocking, at @name. */
int listen_on_loopback(union weft_sockaddr *name);

void relay_open(struct relay *relay, const union weft_addr *target);
/* Accept, and pass on what waits. Return whether there was anything. */
bool relay_step(struct relay *relay);
void relay_cut(struct relay_pair *pair);
bool relay_has_seen(const struct relay *relay, const void *bytes, size_t len);
/* A relay that is all zeros, as this leaves it, counts as closed. */
void relay_close(struct relay *relay);

#endif
