/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Wait objects. Each watches its endpoints' loops and one eventfd, which is written only while
 * somebody watches. A wait set is the same thing with several collectors.
 */
#ifndef WEFT_UTIL_WAIT_H
#define WEFT_UTIL_WAIT_H

#include "util/base/loop.h"
#include "util/queue/progress_set.h"

struct weft_wait {
	struct fid_wait fid; /* For a wait set. */
	struct weft_object object;
	enum fi_wait_obj kind;
	int epoll_fd, event_fd;
	struct weft_roster collectors, loops;
	/*
	 * The kernel lets few epoll sets hold one loop. So the loops are polled directly, until
	 * they are many or the application takes the descriptor.
	 */
	bool nested;
	pthread_mutex_t loops_lock; /* For both. */

	atomic_bool armed;	/* The application may be blocked on the descriptor. */
	atomic_uint sleepers;	/* Threads blocked in our own calls. */
	atomic_uint awakenings; /* How often they were all woken. */
	pthread_mutex_t mutex;
	pthread_cond_t woken;
	bool polling; /* One sleeper polls, and the others wait for it. */
};

/* Give a collector the wait object that its wait_obj asks for, and take it away. */
int weft_wait_join(struct weft_collector *collector, struct fid_wait *wait_set);
void weft_wait_leave(struct weft_collector *collector);

/* Wake when @loop has work. Each watch needs its unwatch. */
int weft_wait_watch(struct weft_wait *wait, struct weft_loop *loop);
void weft_wait_unwatch(struct weft_wait *wait, struct weft_loop *loop);

static inline bool weft_wait_is_watched(struct weft_wait *wait)
{
	return wait->armed || wait->sleepers;
}

/* Wake every watcher. Any thread may call it, with any lock held. */
void weft_wait_signal(struct weft_wait *wait);

/* The same, at no cost when there is none. Call it after making the news visible. */
static inline void weft_wait_notify(struct weft_wait *wait)
{
	if (wait && weft_wait_is_watched(wait))
		weft_wait_signal(wait);
}

/*
 * Block until @attempt returns other than -FI_EAGAIN, and return that. @attempt must make
 * progress, and @ready must tell, without it, whether another attempt is worthwhile.
 * A negative @timeout is none. Return -FI_ETIMEDOUT at its end, and -FI_EINTR on a signal.
 */
ssize_t weft_wait_for(struct weft_wait *wait, int timeout, ssize_t (*attempt)(void *arg),
		      bool (*ready)(void *arg), void *arg);

/* FI_GETWAIT and FI_GETWAITOBJ. */
int weft_wait_control(struct weft_wait *wait, int command, void *arg);

int weft_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **fid);
int weft_trywait(struct fid_fabric *fabric, struct fid **fids, int count);

#endif
