/* SPDX-License-Identifier: BSD-2-Clause */
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "util/info/names.h"
#include "util/queue/wait.h"

#define DIRECT_MAX 16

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
		ret = weft_member_list_add(&wait->loops, loop);
	if (!ret && wait->nested && (ret = nest(wait, loop->epoll_fd)))
		weft_member_list_remove(&wait->loops, loop);
	pthread_mutex_unlock(&wait->loops_lock);
	return ret;
}

void weft_wait_unwatch(struct weft_wait *wait, struct weft_loop *loop)
{
	pthread_mutex_lock(&wait->loops_lock);
	if (weft_member_list_remove(&wait->loops, loop))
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
	ret = open_descriptors(wait);
	if (ret) {
		free(wait);
		return ret;
	}
	wait->kind = kind == FI_WAIT_UNSPEC ? FI_WAIT_FD : kind;
	wait->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	wait->loops_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	wait->woken = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	*out = wait;
	return 0;
}

void weft_wait_destroy(struct weft_wait *wait)
{
	close(wait->event_fd);
	close(wait->epoll_fd);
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

int weft_wait_poll(struct weft_wait *wait, uint64_t deadline)
{
	struct pollfd fds[1 + DIRECT_MAX];
	size_t count = list_descriptors(wait, fds);
	uint64_t now = weft_now();
	struct timespec left = weft_timespec(deadline > now ? deadline - now : 0);

	if (ppoll(fds, count, deadline == WEFT_NEVER ? NULL : &left, NULL) < 0)
		return errno == EINTR ? -FI_EINTR : 0;
	if (fds[0].revents)
		weft_wait_clear(wait);
	return 0;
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
