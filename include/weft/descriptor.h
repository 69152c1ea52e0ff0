/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Making descriptors in someone else's process. Only the hard limit (ulimit -Hn) stops Weft, and
 * the numbers that select() can take are left to the application.
 *
 * Context: any thread, with any lock held.
 */
#ifndef WEFT_DESCRIPTOR_H
#define WEFT_DESCRIPTOR_H

#include <errno.h>
#include <sys/types.h>

#include <weft/base.h>

/* The cause of an FI_EMFILE that is the peer's, and not this process's. */
#define WEFT_PEER_AT_LIMIT "it is at its hard limit on descriptors (ulimit -n)"

/**
 * weft_descriptor_limit_grow() - Double the soft limit, as far as the hard one allows.
 *
 * Return: whether it has grown. errno is kept.
 */
WEFT_API bool weft_descriptor_limit_grow(void);

/**
 * weft_descriptor_move_up() - Move a new close-on-exec descriptor out of select()'s range.
 *
 * It stays where it is in a process that has few, and if the hard limit leaves no room above.
 * Return: its number, or @fd if that is negative. errno is kept.
 */
WEFT_API int weft_descriptor_move_up(int fd);

/**
 * weft_descriptors_receive() - Read one packet of a Unix socket, and the descriptors in it.
 * @count: the room in @fds. It returns how many came, which is 0 on failure.
 *
 * A plain recvmsg() loses descriptors at the limit, so weft_with_descriptors() cannot repeat it.
 * The descriptors are close-on-exec. Pass those that are to be kept to weft_descriptor_move_up().
 * Context: no other thread reads @socket.
 * Return: as recv(2) with MSG_TRUNC. EMFILE means the hard limit, and EMSGSIZE more descriptors
 * than @count. The packet stays queued after either, so that the caller can try again.
 */
WEFT_API ssize_t weft_descriptors_receive(int socket, void *buf, size_t len, int *fds,
					  size_t *count);

/*
 * Evaluate @call, which needs descriptors and gives @failure if it fails. At the soft limit, raise
 * that and call again. The last try follows a limit that did not grow: another thread may have
 * raised it.
 */
#define weft_with_descriptors(call, failure)                                                    \
	__extension__({                                                                         \
		bool weft_may_grow = true;                                                      \
		__typeof__(call) weft_result;                                                   \
                                                                                                \
		while (errno = 0,                                                               \
		       (weft_result = (call)) == (failure) && errno == EMFILE && weft_may_grow) \
			weft_may_grow = weft_descriptor_limit_grow();                           \
		weft_result;                                                                    \
	})

/* The same for a @call that returns a close-on-exec descriptor, which is to be kept, or -1. */
#define weft_lasting_descriptor(call) weft_descriptor_move_up(weft_with_descriptors(call, -1))

#endif
