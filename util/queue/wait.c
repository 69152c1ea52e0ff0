/* SPDX-License-Identifier: BSD-2-Clause */
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "util/info/names.h"
#include "util/queue/wait.h"

static int open_eventfd(struct weft_wait *wait)
{
	int ret;

	wait->event_fd = weft_lasting_descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (wait->event_fd < 0)
		return weft_log_errno(&wait->object.log, "eventfd");
	ret = weft_watch_set_put(&wait->watched, wait->event_fd, EPOLLIN);
	if (ret)
		close(wait->event_fd);
	return ret;
}

int weft_wait_create(struct weft_object *parent, enum fi_wait_obj kind, struct weft_wait **out)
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
	weft_watch_set_init(&wait->watched);
	ret = open_eventfd(wait);
	if (ret) {
		free(wait);
		return ret;
	}
	wait->kind = kind == FI_WAIT_UNSPEC ? FI_WAIT_FD : kind;
	wait->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	wait->mirror = (struct weft_mirror){ -1, &wait->object.log };
	wait->woken = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	*out = wait;
	return 0;
}

void weft_wait_destroy(struct weft_wait *wait)
{
	if (wait->mirror.epoll_fd >= 0) {
		weft_watch_set_remove_mirror(&wait->watched, &wait->mirror);
		close(wait->mirror.epoll_fd);
	}
	weft_watch_set_fini(&wait->watched);
	close(wait->event_fd);
	free(wait->polled);
	free(wait);
}

struct weft_wait *weft_wait_set_of(struct fid *fid)
{
	if (!fid || fid->ops != &weft_wait_set_fid_ops)
		return NULL;
	return weft_container_of(fid, struct weft_wait, fid.fid);
}

void weft_wait_signal(struct weft_wait *wait)
{
	wait->armed = false;
	eventfd_write(wait->event_fd, 1);
}

void weft_wait_clear(struct weft_wait *wait)
{
	eventfd_read(wait->event_fd, &(eventfd_t){ 0 });
}

/* Fill wait->polled with the eventfd and each loop. Return their number, or 0 without memory. */
static size_t list_descriptors(struct weft_wait *wait)
{
	const struct weft_member_list *loops = &wait->watched.subsets;
	size_t count;

	pthread_mutex_lock(&wait->watched.lock);
	count = 1 + loops->count;
	if (count > wait->polled_room) {
		free(wait->polled);
		wait->polled = calloc(count, sizeof(*wait->polled));
		count = wait->polled_room = wait->polled ? count : 0;
	}
	for (size_t i = 0; i < count; i++) {
		int fd = i ? weft_container_of(loops->members[i - 1], struct weft_loop, watched)
					 ->epoll_fd :
			     wait->event_fd;

		wait->polled[i] = (struct pollfd){ fd, POLLIN, 0 };
	}
	pthread_mutex_unlock(&wait->watched.lock);
	return count;
}

int weft_wait_poll(struct weft_wait *wait, uint64_t deadline)
{
	size_t count = list_descriptors(wait);
	uint64_t now = weft_now(), end = count ? deadline : weft_min(deadline, now + WEFT_MSEC);
	struct timespec left = weft_timespec(end > now ? end - now : 0);

	if (ppoll(wait->polled, count, end == WEFT_NEVER ? NULL : &left, NULL) < 0)
		return errno == EINTR ? -FI_EINTR : 0;
	if (count && wait->polled[0].revents)
		weft_wait_clear(wait);
	return 0;
}

static int get_pollfds(struct weft_wait *wait, struct fi_wait_pollfd *set)
{
	bool fits = set->nfds && set->fd;

	if (fits)
		set->fd[0] = (struct pollfd){ .fd = wait->mirror.epoll_fd, .events = POLLIN };
	set->change_index = 1; /* The one descriptor never changes. */
	set->nfds = 1;
	return fits ? 0 : -FI_ETOOSMALL;
}

static int open_mirror(struct weft_wait *wait)
{
	struct weft_mirror *mirror = &wait->mirror;
	int ret;

	/* The application gets this one, and may select() on it, so its number stays low. */
	mirror->epoll_fd = weft_with_descriptors(epoll_create1(EPOLL_CLOEXEC), -1);
	if (mirror->epoll_fd < 0)
		return weft_log_errno(&wait->object.log, "epoll_create1");
	ret = weft_watch_set_add_mirror(&wait->watched, mirror);
	if (ret) {
		close(mirror->epoll_fd);
		mirror->epoll_fd = -1;
	}
	return ret;
}

static int hand_out(struct weft_wait *wait, void *arg)
{
	int ret;

	if (wait->kind == FI_WAIT_YIELD)
		return weft_refuse(&wait->object.log, FI_ENODATA,
				   "FI_WAIT_YIELD has no descriptor");
	pthread_mutex_lock(&wait->mutex);
	ret = wait->mirror.epoll_fd < 0 ? open_mirror(wait) : 0;
	pthread_mutex_unlock(&wait->mutex);
	if (ret || wait->kind == FI_WAIT_POLLFD)
		return ret ? ret : get_pollfds(wait, arg);
	*(int *)arg = wait->mirror.epoll_fd;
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
	weft_wait_destroy(wait);
	return 0;
}

const struct fi_ops weft_wait_set_fid_ops = { WEFT_FID_OPS(set_close), WEFT_NO_BIND,
					      .control = set_control };
