/* SPDX-License-Identifier: BSD-2-Clause */
/* NOLINTBEGIN(misc-no-recursion): subsets go only as deep as providers are layered. */
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "util/base/watch_set.h"

struct descriptor {
	struct weft_hash_node node; /* Its hash is the descriptor's number. */
	uint32_t events;
};

static struct descriptor *descriptor_of(struct weft_hash_node *node)
{
	return weft_container_of(node, struct descriptor, node);
}

void weft_watch_set_init(struct weft_watch_set *set)
{
	*set = (struct weft_watch_set){ .lock = PTHREAD_MUTEX_INITIALIZER };
	weft_hash_init(&set->descriptors);
}

void weft_watch_set_fini(struct weft_watch_set *set)
{
	for (size_t i = 0; i <= set->descriptors.mask; i++) {
		for (struct weft_hash_node *node = set->descriptors.buckets[i], *next; node;
		     node = next) {
			next = node->next;
			free(descriptor_of(node));
		}
	}
	weft_hash_clear(&set->descriptors);
}

static int change(const struct weft_mirror *mirror, int fd, uint32_t from, uint32_t to)
{
	int operation = !to ? EPOLL_CTL_DEL : from ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

	if (!epoll_ctl(mirror->epoll_fd, operation, fd, &(struct epoll_event){ .events = to }) ||
	    !to)
		return 0;
	if (errno != EINVAL)
		return weft_log_errno(mirror->log, "epoll_ctl");
	return weft_refuse(mirror->log, FI_EMFILE,
			   "the kernel lets no more nested epoll sets wait for one endpoint, or "
			   "for one domain's connections: share a CQ, or use a wait set");
}

static int change_mirrors(struct weft_watch_set *set, int fd, uint32_t from, uint32_t to)
{
	size_t done = 0;
	int ret = 0;

	while (done < set->mirrors.count &&
	       !(ret = change(set->mirrors.members[done], fd, from, to)))
		done++;
	while (ret && done)
		change(set->mirrors.members[--done], fd, to, from);
	return ret;
}

static struct descriptor *find_or_make(struct weft_watch_set *set, int fd, bool may_make)
{
	struct descriptor *descriptor;

	weft_hash_for_each(node, &set->descriptors, (uint64_t)fd)
		return descriptor_of(node);
	descriptor = may_make ? calloc(1, sizeof(*descriptor)) : NULL;
	if (descriptor)
		weft_hash_insert(&set->descriptors, &descriptor->node, (uint64_t)fd);
	return descriptor;
}

int weft_watch_set_put(struct weft_watch_set *set, int fd, uint32_t events)
{
	int ret = events ? -FI_ENOMEM : 0;
	struct descriptor *descriptor;

	pthread_mutex_lock(&set->lock);
	descriptor = find_or_make(set, fd, events);
	if (descriptor && !(ret = change_mirrors(set, fd, descriptor->events, events)))
		descriptor->events = events;
	if (descriptor && !descriptor->events) {
		weft_hash_remove(&set->descriptors, &descriptor->node);
		free(descriptor);
	}
	pthread_mutex_unlock(&set->lock);
	return ret;
}

/* Put the set's own descriptors into @mirror, or take out those that are there. */
static int show_descriptors(struct weft_watch_set *set, struct weft_mirror *mirror, bool shown)
{
	int ret = 0;

	for (size_t i = 0; i <= set->descriptors.mask; i++)
		for (struct weft_hash_node *node = set->descriptors.buckets[i]; node && !ret;
		     node = node->next)
			ret = change(mirror, (int)node->hash, 0,
				     shown ? descriptor_of(node)->events : 0);
	return ret;
}

/* Take out the set's own descriptors, and its first @subset_count subsets. */
static void hide(struct weft_watch_set *set, struct weft_mirror *mirror, size_t subset_count)
{
	show_descriptors(set, mirror, false);
	while (subset_count)
		weft_watch_set_remove_mirror(set->subsets.members[--subset_count], mirror);
}

static int show(struct weft_watch_set *set, struct weft_mirror *mirror)
{
	int ret = show_descriptors(set, mirror, true);
	size_t done = 0;

	while (!ret && done < set->subsets.count &&
	       !(ret = weft_watch_set_add_mirror(set->subsets.members[done], mirror)))
		done++;
	if (ret)
		hide(set, mirror, done);
	return ret;
}

int weft_watch_set_add_mirror(struct weft_watch_set *set, struct weft_mirror *mirror)
{
	bool is_new;
	int ret;

	pthread_mutex_lock(&set->lock);
	is_new = !weft_member_list_has(&set->mirrors, mirror);
	ret = weft_member_list_add(&set->mirrors, mirror);
	if (!ret && is_new && (ret = show(set, mirror)))
		weft_member_list_remove(&set->mirrors, mirror);
	pthread_mutex_unlock(&set->lock);
	return ret;
}

void weft_watch_set_remove_mirror(struct weft_watch_set *set, struct weft_mirror *mirror)
{
	pthread_mutex_lock(&set->lock);
	if (weft_member_list_remove(&set->mirrors, mirror))
		hide(set, mirror, set->subsets.count);
	pthread_mutex_unlock(&set->lock);
}

/* Take @subset out of the first @mirror_count mirrors of @set. */
static void withdraw(struct weft_watch_set *set, struct weft_watch_set *subset, size_t mirror_count)
{
	while (mirror_count)
		weft_watch_set_remove_mirror(subset, set->mirrors.members[--mirror_count]);
}

int weft_watch_set_add_subset(struct weft_watch_set *set, struct weft_watch_set *subset)
{
	size_t done = 0;
	int ret = 0;

	pthread_mutex_lock(&set->lock);
	if (!weft_member_list_has(&set->subsets, subset))
		while (done < set->mirrors.count &&
		       !(ret = weft_watch_set_add_mirror(subset, set->mirrors.members[done])))
			done++;
	if (ret || (ret = weft_member_list_add(&set->subsets, subset)))
		withdraw(set, subset, done);
	pthread_mutex_unlock(&set->lock);
	return ret;
}

void weft_watch_set_remove_subset(struct weft_watch_set *set, struct weft_watch_set *subset)
{
	pthread_mutex_lock(&set->lock);
	if (weft_member_list_remove(&set->subsets, subset))
		withdraw(set, subset, set->mirrors.count);
	pthread_mutex_unlock(&set->lock);
}
/* NOLINTEND(misc-no-recursion) */
