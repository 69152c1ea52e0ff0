/* SPDX-License-Identifier: BSD-2-Clause */
/* Poll sets: progress on several queues and counters, and which of them have events. */
#include <stdlib.h>

#include "util/queue/progress_set.h"

struct poll_set {
	struct fid_poll fid;
	struct weft_object object;
	struct weft_lock lock;
	struct weft_member_list members; /* The fids of the queues and counters. */
	size_t first;			 /* Where the next poll starts, so no member starves. */
};

static int set_poll(struct fid_poll *fid, void **contexts, int count)
{
	struct poll_set *set = weft_container_of(fid, struct poll_set, fid);
	int found = 0;

	if (count < 0 || (count && !contexts))
		return weft_refuse(&set->object.log, FI_EINVAL,
				   "fi_poll: context is NULL, or count is negative");
	weft_lock(&set->lock);
	for (size_t i = 0; i < set->members.count; i++)
		weft_progress_set_run(weft_progress_set_of(set->members.members[i]));
	for (size_t i = 0; i < set->members.count && found < count; i++) {
		struct fid *member = set->members.members[set->first++ % set->members.count];
		struct weft_progress_set *member_set = weft_progress_set_of(member);

		if (member_set->has_events(member_set, WEFT_OBSERVER_POLL))
			contexts[found++] = member->context;
	}
	weft_unlock(&set->lock);
	if (!found)
		weft_idle_poll(set->object.is_lower);
	return found;
}

static int set_add(struct fid_poll *fid, struct fid *member, uint64_t flags)
{
	struct weft_progress_set *member_set = weft_progress_set_of(member);
	struct poll_set *set = weft_container_of(fid, struct poll_set, fid);
	int ret = weft_check_flags(&set->object.log, "fi_poll_add", flags, WEFT_HARMLESS_FLAGS);

	if (ret)
		return ret;
	if (!member_set || member_set->object.parent != set->object.parent)
		return weft_refuse(&set->object.log, FI_EINVAL,
				   "a poll set takes the CQs and counters of its own domain");
	weft_lock(&set->lock);
	if (!weft_member_list_has(&set->members, member) &&
	    !(ret = weft_member_list_add(&set->members, member)))
		weft_object_hold(&member_set->object);
	weft_unlock(&set->lock);
	return ret;
}

static int set_del(struct fid_poll *fid, struct fid *member, uint64_t flags)
{
	struct poll_set *set = weft_container_of(fid, struct poll_set, fid);
	bool removed;

	if (weft_check_flags(&set->object.log, "fi_poll_del", flags, WEFT_HARMLESS_FLAGS))
		return -FI_EBADFLAGS;
	weft_lock(&set->lock);
	removed = weft_member_list_remove(&set->members, member);
	weft_unlock(&set->lock);
	if (removed)
		weft_object_release(&weft_progress_set_of(member)->object);
	return 0;
}

static int set_close(struct fid *fid)
{
	struct poll_set *set = weft_container_of(fid, struct poll_set, fid.fid);

	while (set->members.count)
		set_del(&set->fid, set->members.members[0], 0);
	return weft_object_free(&set->object, "poll set", set);
}

int weft_poll_open(struct weft_progress_domain *domain, struct fi_poll_attr *attr,
		   struct fid_poll **fid)
{
	static const struct fi_ops fid_ops = { WEFT_FID_OPS(set_close), WEFT_NO_BIND,
					       WEFT_NO_CONTROL };
	static const struct fi_ops_poll ops = { sizeof(ops), set_poll, set_add, set_del };
	struct poll_set *set;

	if (!fid)
		return weft_refuse_null(&domain->object->log, "fi_poll_open", "pollset");
	if (attr && attr->flags)
		return weft_refuse(&domain->object->log, FI_EINVAL,
				   "fi_poll_open: flags must be 0");
	set = calloc(1, sizeof(*set));
	if (!set)
		return -FI_ENOMEM;
	weft_object_init(&set->object, domain->object, FI_LOG_CQ);
	set->fid.ops = (struct fi_ops_poll *)&ops;
	weft_object_publish(&set->object, &set->fid.fid, FI_CLASS_POLL, &fid_ops, NULL);
	*fid = &set->fid;
	return 0;
}
