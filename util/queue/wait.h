/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Wait objects. Each watches its workers' loops and one eventfd, which is written only while a
 * thread may be waiting. A wait set is a wait object that several progress sets share.
 */
#ifndef WEFT_UTIL_QUEUE_WAIT_H
#define WEFT_UTIL_QUEUE_WAIT_H

#include "util/base/loop.h"
#include "util/base/members.h"
#include "util/object/object.h"

struct weft_progress_set;

struct weft_wait {
	struct fid_wait fid; /* For a wait set. */
	struct weft_object object;
	enum fi_wait_obj kind;
	int event_fd;
	struct weft_member_list sets;
	struct weft_watch_set watched; /* The eventfd, and the loops as subsets. */
	struct weft_mirror mirror;     /* For the application. It is made on demand, under mutex. */
	struct pollfd *polled;	       /* Room for the sleeper that polls. */
	size_t polled_room;

	atomic_bool armed;	/* The application may be blocked on the descriptor. */
	atomic_uint sleepers;	/* Threads blocked in Weft's own calls. */
	atomic_uint awakenings; /* How often all the sleepers were woken. */
	pthread_mutex_t mutex;
	pthread_cond_t woken;
	bool polling; /* One sleeper is in poll(), and the others wait on woken. */
};

extern const struct fi_ops weft_wait_set_fid_ops;

/* The wait set in @fid, or NULL if @fid is NULL or another kind of object. */
struct weft_wait *weft_wait_set_of(struct fid *fid);

int weft_wait_create(struct weft_object *parent, enum fi_wait_obj kind, struct weft_wait **out);
void weft_wait_destroy(struct weft_wait *wait);

static inline bool weft_wait_is_watched(struct weft_wait *wait)
{
	return wait->armed || wait->sleepers;
}

/* Wake every waiting thread, or take that signal back. Any thread may call, with any lock held. */
void weft_wait_signal(struct weft_wait *wait);
void weft_wait_clear(struct weft_wait *wait);

/* weft_wait_signal(), at no cost if no thread waits. Call it after making the event visible. */
static inline void weft_wait_notify(struct weft_wait *wait)
{
	if (wait && weft_wait_is_watched(wait))
		weft_wait_signal(wait);
}

/* Sleep until a signal, which this clears, a ready loop, or @deadline. Return 0 or -FI_EINTR. */
int weft_wait_poll(struct weft_wait *wait, uint64_t deadline);

/* FI_GETWAIT and FI_GETWAITOBJ. */
int weft_wait_control(struct weft_wait *wait, int command, void *arg);

/* Tell whether @test holds for any progress set that uses @wait. */
bool weft_wait_any_set(struct weft_wait *wait, bool (*test)(struct weft_progress_set *set));

/*
 * Block until @attempt returns other than -FI_EAGAIN, and return that. @attempt must make progress.
 * @ready must not, and tells whether another attempt is worthwhile. A negative @timeout is none.
 * Return -FI_ETIMEDOUT after the timeout, and if @interruptible, -FI_EINTR on a signal.
 * With a NULL @wait this spins, as under FI_WAIT_YIELD.
 */
ssize_t weft_wait_for(struct weft_wait *wait, int timeout, bool interruptible,
		      ssize_t (*attempt)(void *arg), bool (*ready)(void *arg), void *arg);

#endif
