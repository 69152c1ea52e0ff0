/* SPDX-License-Identifier: BSD-2-Clause */
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "util/ep/domain.h"
#include "util/info/names.h"
#include "util/queue/wait.h"

#define NEVER UINT64_MAX
#define DIRECT_MAX 16

static const struct fi_ops set_fid_ops;

static int nest(struct weft_wait *wait, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	if (!epoll_ctl(wait->epoll_fd, EPOLL_CTL_ADD, fd, &event) || errno == EEXIST)
		return 0;
	if (errno != EINVAL)
		return weft_log_errno(&wait->object.log, "epoll_ctl");
	return weft_refuse(&wait->object.log, FI_EMFILE,
			   "the kernel lets no more descriptors wait for one endpoint, or for one "
			   "domain's connections: share a CQ, or use a wait set");
}

static int nest_all(struct weft_wait *wait)
{
	int ret = 0;

	for (size_t i = 0; !wait->nested && i < wait->loops.count && !ret; i++)
		ret = nest(wait, ((struct weft_loop *)wait->loops.members[i])->epoll_fd);
	wait->nested = !ret;
	return ret;
}

int weft_wait_watch(struct weft_wait *wait, struct weft_loop *loop)
{
	int ret = 0;

	pthread_mutex_lock(&wait->loops_lock);
	if (wait->loops.count == DIRECT_MAX)
		ret = nest_all(wait);
	if (!ret)
		ret = weft_roster_add(&wait->loops, loop);
	if (!ret && wait->nested && (ret = nest(wait, loop->epoll_fd)))
		weft_roster_remove(&wait->loops, loop);
	pthread_mutex_unlock(&wait->loops_lock);
	return ret;
}

void weft_wait_unwatch(struct weft_wait *wait, struct weft_loop *loop)
{
	pthread_mutex_lock(&wait->loops_lock);
	if (weft_roster_remove(&wait->loops, loop))
		epoll_ctl(wait->epoll_fd, EPOLL_CTL_DEL, loop->epoll_fd, NULL);
	pthread_mutex_unlock(&wait->loops_lock);
}

/* Fill @fds with the eventfd, and then all else that a sleeper polls. Return how many there are. */
static size_t list_descriptors(struct weft_wait *wait, struct pollfd fds[1 + DIRECT_MAX])
{
	size_t count = 0;

	fds[count++] = (struct pollfd){ wait->event_fd, POLLIN, 0 };
	pthread_mutex_lock(&wait->loops_lock);
	if (wait->nested)
		fds[count++] = (struct pollfd){ wait->epoll_fd, POLLIN, 0 };
	for (size_t i = 0; !wait->nested && i < wait->loops.count; i++)
		fds[count++] =
			(struct pollfd){ ((struct weft_loop *)wait->loops.members[i])->epoll_fd,
					 POLLIN, 0 };
	pthread_mutex_unlock(&wait->loops_lock);
	return count;
}

static int open_descriptors(struct weft_wait *wait)
{
	int ret;

	wait->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (wait->epoll_fd < 0)
		return weft_log_errno(&wait->object.log, "epoll_create1");
	wait->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (wait->event_fd < 0) {
		ret = weft_log_errno(&wait->object.log, "eventfd");
		goto close_epoll;
	}
	ret = nest(wait, wait->event_fd);
	if (ret)
		goto close_event;
	return 0;

close_event:
	close(wait->event_fd);
close_epoll:
	close(wait->epoll_fd);
	return ret;
}

static int wait_create(struct weft_object *parent, enum fi_wait_obj kind, struct weft_wait **out)
{
	struct weft_wait *wait;
	int ret;

	if (kind != FI_WAIT_UNSPEC && kind != FI_WAIT_FD && kind != FI_WAIT_POLLFD &&
	    kind != FI_WAIT_YIELD)
		return weft_refuse(&parent->log, FI_EINVAL, "the wait object %s is not offered",
				   weft_name(WEFT_TYPE_WAIT_OBJ, kind));
	wait = calloc(1, sizeof(*wait));
	if (!wait)
		return -FI_ENOMEM;
	weft_object_init(&wait->object, parent, parent->log.subsys);
	ret = open_descriptors(wait);
	if (ret) {
		free(wait);
		return ret;
	}
	wait->kind = kind == FI_WAIT_UNSPEC ? FI_WAIT_FD : kind;
	wait->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	wait->loops_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	wait->woken = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	weft_lock_init(&wait->collectors.lock, NULL);
	*out = wait;
	return 0;
}

static void wait_destroy(struct weft_wait *wait)
{
	close(wait->event_fd);
	close(wait->epoll_fd);
	free(wait);
}

static struct weft_wait *wait_set_of(struct fid *fid)
{
	if (!fid || fid->ops != &set_fid_ops)
		return NULL;
	return weft_container_of(fid, struct weft_wait, fid.fid);
}

int weft_wait_join(struct weft_collector *collector, struct fid_wait *wait_set)
{
	int ret;

	if (collector->wait_obj == FI_WAIT_SET) {
		collector->wait = wait_set_of(wait_set ? &wait_set->fid : NULL);
		if (!collector->wait)
			return weft_refuse(&collector->object.log, FI_EINVAL,
					   "FI_WAIT_SET needs a wait set from this library");
	} else {
		ret = wait_create(&collector->object, collector->wait_obj, &collector->wait);
		if (ret)
			return ret;
	}
	weft_object_hold(&collector->wait->object);
	ret = weft_roster_add(&collector->wait->collectors, collector);
	if (ret)
		weft_wait_leave(collector);
	return ret;
}

void weft_wait_leave(struct weft_collector *collector)
{
	struct weft_wait *wait = collector->wait;

	weft_roster_remove(&wait->collectors, collector);
	weft_object_release(&wait->object);
	if (collector->wait_obj != FI_WAIT_SET)
		wait_destroy(wait);
}

void weft_wait_signal(struct weft_wait *wait)
{
	wait->armed = false;
	eventfd_write(wait->event_fd, 1);
}

static void clear_signal(struct weft_wait *wait)
{
	eventfd_read(wait->event_fd, &(eventfd_t){ 0 });
}

/* Tell whether @test holds for any of the collectors. */
static bool any_collector(struct weft_wait *wait, bool (*test)(struct weft_collector *collector))
{
	bool found = false;

	weft_lock(&wait->collectors.lock);
	for (size_t i = 0; i < wait->collectors.count && !found; i++)
		found = test(wait->collectors.members[i]);
	weft_unlock(&wait->collectors.lock);
	return found;
}

static bool cannot_sleep(struct weft_collector *collector)
{
	return weft_collector_arm(collector);
}

static bool has_news(struct weft_collector *collector)
{
	return collector->has_news(collector, WEFT_ASK_AHEAD);
}

static bool take_news(struct weft_collector *collector)
{
	return collector->has_news(collector, WEFT_ASK_WAITER);
}

static bool progress_and_look(struct weft_collector *collector)
{
	weft_collector_progress(collector);
	return take_news(collector);
}

static struct timespec timespec_of(uint64_t time)
{
	return (struct timespec){ (time_t)(time / WEFT_SEC), (long)(time % WEFT_SEC) };
}

/* Return 0 or -FI_EINTR. */
static int poll_until(struct weft_wait *wait, uint64_t deadline)
{
	struct pollfd fds[1 + DIRECT_MAX];
	size_t count = list_descriptors(wait, fds);
	uint64_t now = weft_now();
	struct timespec left = timespec_of(deadline > now ? deadline - now : 0);

	if (ppoll(fds, count, deadline == NEVER ? NULL : &left, NULL) < 0)
		return errno == EINTR ? -FI_EINTR : 0;
	if (fds[0].revents)
		clear_signal(wait);
	return 0;
}

/*
 * A signal must wake every thread, but the first to wake would clear it. So one thread polls and
 * clears, and then wakes the others. @seen is the count of awakenings from before the caller last
 * looked: if it has moved, there may be news.
 */
static int sleep_once(struct weft_wait *wait, uint64_t deadline, unsigned int seen)
{
	struct timespec end =
		timespec_of(deadline == NEVER ? weft_now() + 3600 * WEFT_SEC : deadline);
	int ret = 0;

	pthread_mutex_lock(&wait->mutex);
	if (wait->awakenings == seen && wait->polling) {
		pthread_cond_clockwait(&wait->woken, &wait->mutex, CLOCK_MONOTONIC, &end);
	} else if (wait->awakenings == seen) {
		wait->polling = true;
		pthread_mutex_unlock(&wait->mutex);
		if (!any_collector(wait, cannot_sleep))
			ret = poll_until(wait, deadline);
		pthread_mutex_lock(&wait->mutex);
		wait->polling = false;
		wait->awakenings++;
		pthread_cond_broadcast(&wait->woken);
	}
	pthread_mutex_unlock(&wait->mutex);
	return ret;
}

ssize_t weft_wait_for(struct weft_wait *wait, int timeout, ssize_t (*attempt)(void *arg),
		      bool (*ready)(void *arg), void *arg)
{
	ssize_t ret = attempt(arg);
	uint64_t deadline = NEVER;

	if (ret == -FI_EAGAIN && timeout >= 0)
		deadline = weft_now() + (uint64_t)timeout * WEFT_MSEC;
	while (ret == -FI_EAGAIN) {
		unsigned int seen = wait->awakenings;
		int interrupted = 0;

		if (deadline != NEVER && weft_now() >= deadline)
			return -FI_ETIMEDOUT;
		if (wait->kind == FI_WAIT_YIELD) {
			sched_yield();
		} else {
			/* Say so first: news from now on signals, and ready() sees the rest. */
			wait->sleepers++;
			if (!ready(arg))
				interrupted = sleep_once(wait, deadline, seen);
			wait->sleepers--;
		}
		ret = attempt(arg);
		if (ret == -FI_EAGAIN && interrupted)
			return interrupted;
	}
	return ret;
}

static int try_one(struct weft_wait *wait)
{
	if (wait->kind == FI_WAIT_YIELD)
		return weft_refuse(&wait->object.log, FI_EINVAL, "FI_WAIT_YIELD has no descriptor");
	if (!wait->sleepers)
		clear_signal(wait);
	wait->armed = true;
	return any_collector(wait, cannot_sleep) || any_collector(wait, take_news) ? -FI_EAGAIN : 0;
}

int weft_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	const struct weft_log *log = &weft_fabric_of(fabric)->object.log;
	int ret = 0;

	if (count < 0 || (count && !fids))
		return weft_refuse(log, FI_EINVAL,
				   "fi_trywait: fids is NULL, or count is negative");
	for (int i = 0; i < count && !ret; i++) {
		struct weft_collector *collector = weft_collector_of(fids[i]);
		struct weft_wait *wait = collector ? collector->wait : wait_set_of(fids[i]);

		if (!wait)
			return weft_refuse(log, FI_EINVAL, "fi_trywait: fid %d has no wait object",
					   i);
		ret = try_one(wait);
	}
	return ret;
}

static int get_pollfds(struct weft_wait *wait, struct fi_wait_pollfd *set)
{
	bool fits = set->nfds && set->fd;

	if (fits)
		set->fd[0] = (struct pollfd){ .fd = wait->epoll_fd, .events = POLLIN };
	set->change_index = 1; /* The one descriptor never changes. */
	set->nfds = 1;
	return fits ? 0 : -FI_ETOOSMALL;
}

static int hand_out(struct weft_wait *wait, void *arg)
{
	int ret;

	if (wait->kind == FI_WAIT_YIELD)
		return weft_refuse(&wait->object.log, FI_ENODATA,
				   "FI_WAIT_YIELD has no descriptor");
	pthread_mutex_lock(&wait->loops_lock);
	ret = nest_all(wait);
	pthread_mutex_unlock(&wait->loops_lock);
	if (ret || wait->kind == FI_WAIT_POLLFD)
		return ret ? ret : get_pollfds(wait, arg);
	*(int *)arg = wait->epoll_fd;
	return 0;
}

int weft_wait_control(struct weft_wait *wait, int command, void *arg)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return weft_refuse(&wait->object.log, FI_ENOSYS, "no such command: %d", command);
	if (!arg)
		return weft_refuse_null(&wait->object.log, "fi_control", "arg");
	if (command == FI_GETWAIT)
		return hand_out(wait, arg);
	*(enum fi_wait_obj *)arg = wait->kind;
	return 0;
}

static ssize_t set_attempt(void *wait)
{
	return any_collector(wait, progress_and_look) ? 0 : -FI_EAGAIN;
}

static bool set_ready(void *wait)
{
	return any_collector(wait, has_news);
}

static int set_wait(struct fid_wait *fid, int timeout)
{
	struct weft_wait *wait = weft_container_of(fid, struct weft_wait, fid);

	return (int)weft_wait_for(wait, timeout, set_attempt, set_ready, wait);
}

static int set_control(struct fid *fid, int command, void *arg)
{
	return weft_wait_control(weft_container_of(fid, struct weft_wait, fid.fid), command, arg);
}

static int set_close(struct fid *fid)
{
	struct weft_wait *wait = weft_container_of(fid, struct weft_wait, fid.fid);
	int ret = weft_object_check_idle(&wait->object, "wait set");

	if (ret)
		return ret;
	weft_object_fini(&wait->object);
	wait_destroy(wait);
	return 0;
}

static const struct fi_ops set_fid_ops = { WEFT_FID_OPS(set_close), WEFT_NO_BIND,
					   .control = set_control };
static const struct fi_ops_wait set_ops = { .size = sizeof(set_ops), .wait = set_wait };

int weft_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **fid)
{
	struct weft_object *parent = &weft_fabric_of(fabric)->object;
	struct weft_wait *wait;
	int ret;

	if (!attr || !fid)
		return weft_refuse_null(&parent->log, "fi_wait_open", "attr or waitset");
	if (attr->flags)
		return weft_refuse(&parent->log, FI_EINVAL, "fi_wait_open: flags must be 0");
	ret = wait_create(parent, attr->wait_obj, &wait);
	if (ret)
		return ret;
	wait->fid.ops = (struct fi_ops_wait *)&set_ops;
	weft_object_publish(&wait->object, &wait->fid.fid, FI_CLASS_WAIT, &set_fid_ops, NULL);
	*fid = &wait->fid;
	return 0;
}
