/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's descriptors and timers. Progress runs their callbacks, and a process that sleeps on
 * the endpoint wakes for them, so a provider needs no epoll set or wake-up logic of its own.
 *
 * Context: every call here is made under the endpoint's lock, as all callbacks are. Only the calls
 * that say what they return can fail.
 */
#ifndef WEFT_LOOP_H
#define WEFT_LOOP_H

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <weft/log.h>

struct weft_loop;

/* Zero the watch, then set fd and ready. With no callback, it only wakes sleeping threads. */
struct weft_watch {
	int fd;
	uint32_t events; /* The loop's. */
	void (*ready)(struct weft_watch *watch, uint32_t events);
};

/* Zero the timer, then set fire. With no callback, it only wakes sleeping threads. */
struct weft_timer {
	void (*fire)(struct weft_timer *timer);
	uint64_t due; /* The loop's, like the rest. 0 when stopped. */
	struct weft_timer *child, *next, *prev;
};

/**
 * weft_loop_watch() - Call watch->ready while one of @events (EPOLLIN, EPOLLOUT) holds.
 *
 * @events of 0 end the watch, and that cannot fail. End it before closing the descriptor.
 * Return: 0, or a negative errno, logged; the watch is unchanged then.
 */
WEFT_API int weft_loop_watch(struct weft_loop *loop, struct weft_watch *watch, uint32_t events);

/** weft_loop_close_watch() - End a watch and close its descriptor, if that is not -1. */
WEFT_API void weft_loop_close_watch(struct weft_loop *loop, struct weft_watch *watch);

/** weft_loop_expect() - Say that a descriptor will be ready soon: look on every progress call. */
WEFT_API void weft_loop_expect(struct weft_loop *loop);

/** weft_loop_nap() - From arm: sleep a millisecond at most, for work that nothing announces. */
WEFT_API void weft_loop_nap(struct weft_loop *loop);

/**
 * weft_socket() - Make a non-blocking socket that neither an exec nor a forked child keeps.
 *
 * A child's copy would hide this process's death from the peer, and keep a closed address taken.
 * It is made by weft_lasting_descriptor(), so EMFILE means the hard limit.
 * Context: any thread.
 * Return: as socket(2).
 */
WEFT_API int weft_socket(int family, int type);

/**
 * weft_drop_at_fork() - Say whether a forked child is to lose a descriptor that a library has made.
 *
 * Call again with @drops false before the descriptor is closed.
 * Context: any thread.
 */
WEFT_API void weft_drop_at_fork(int fd, bool drops);

/** weft_errno_is_passing() - Tell whether a socket's call may work if it is made again. */
static inline bool weft_errno_is_passing(int err)
{
	return err == EAGAIN || err == EINTR || err == ENOMEM || err == ENOBUFS;
}

/**
 * weft_timer_start() - Fire once, @delay nanoseconds from now, in place of any earlier start.
 *
 * Every watch that is ready by then gets its callback first.
 */
WEFT_API void weft_timer_start(struct weft_loop *loop, struct weft_timer *timer, uint64_t delay);

/** weft_timer_stop() - Stop a timer, if it runs. */
WEFT_API void weft_timer_stop(struct weft_loop *loop, struct weft_timer *timer);

/* A listening socket. Zero it, then set accepted, which owns each non-blocking descriptor. */
struct weft_listener {
	void (*accepted)(struct weft_listener *listener, int fd);
	struct weft_loop *loop; /* The rest is the listener's own. */
	struct weft_watch watch;
	struct weft_timer rest;
};

/* A listener that has an answer for the connections that it has no descriptor for. */
struct weft_refusing_listener {
	struct weft_listener base;
	/* Optional: return the refusal for a peer that waits, or NULL to have it accepted later. */
	const void *(*at_limit)(struct weft_refusing_listener *listener);
	const void *refusal; /* These are the listener's own. */
	size_t refusal_len;
};

/**
 * weft_listener_bind() - Open a socket of @type and bind it to @addr.
 *
 * Return: 0, or a negative errno that is not logged, since the caller may try another address.
 */
WEFT_API int weft_listener_bind(struct weft_listener *listener, struct weft_loop *loop, int type,
				const struct sockaddr *addr, socklen_t len);

/**
 * weft_listener_start() - Accept connections on a listener that is bound.
 *
 * Out of descriptors, a plain listener warns and tries again shortly; the connecting peer waits.
 * Return: 0, or a negative errno. The listener must still be closed then.
 */
WEFT_API int weft_listener_start(struct weft_listener *listener);

/**
 * weft_listener_open() - Bind a listener and start it.
 *
 * Return: 0, or a negative errno. After a failure there is nothing to close.
 */
WEFT_API int weft_listener_open(struct weft_listener *listener, struct weft_loop *loop, int type,
				const struct sockaddr *addr, socklen_t len);

/**
 * weft_listener_refuse_at_limit() - Have a bound listener refuse peers when out of descriptors.
 *
 * It then writes the static @refusal to each new connection, and closes that. The process keeps one
 * descriptor in reserve for this.
 * Return: 0, or a negative errno. The listener must still be closed then.
 */
WEFT_API int weft_listener_refuse_at_limit(struct weft_refusing_listener *listener,
					   const void *refusal, size_t len);

/** weft_listener_accept_all() - Accept all that is queued now, where the loop takes only some. */
WEFT_API void weft_listener_accept_all(struct weft_listener *listener);

/** weft_listener_stop() - Refuse new connections. The connections already queued are accepted. */
WEFT_API void weft_listener_stop(struct weft_listener *listener);

/** weft_listener_close() - Close a listener that was opened. */
WEFT_API void weft_listener_close(struct weft_listener *listener);

#endif
