/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/queue/progress_set.h"
#include "util/queue/wait.h"

int weft_progress_set_init(struct weft_progress_set *set, enum fi_wait_obj wait_obj,
			   struct fid_wait *wait_set)
{
	int ret;

	set->wait_obj = wait_obj;
	if (wait_obj == FI_WAIT_NONE)
		return 0;
	if (wait_obj != FI_WAIT_SET) {
		ret = weft_wait_create(&set->object, wait_obj, &set->wait);
		if (ret)
			return ret;
	} else if (!(set->wait = weft_wait_set_of((struct fid *)wait_set))) {
		return weft_refuse(&set->object.log, FI_EINVAL,
				   "FI_WAIT_SET needs a wait set from this library");
	}
	weft_object_hold(&set->wait->object);
	ret = weft_member_list_add(&set->wait->sets, set);
	if (ret)
		weft_progress_set_fini(set);
	return ret;
}

static bool can_sleep(const struct weft_progress_set *set)
{
	return set->wait && set->wait->kind != FI_WAIT_YIELD;
}

static int list_worker(struct weft_progress_set *set, struct weft_worker *worker)
{
	int ret;

	if (!set->shared.own)
		return weft_member_list_add(&set->workers, worker);
	weft_shared_lock_merge(&set->shared, &worker->lock);
	weft_shared_lock(&set->shared);
	ret = weft_member_list_add(&set->workers, worker);
	weft_shared_unlock(&set->shared);
	return ret;
}

static void unlist_worker(struct weft_progress_set *set, struct weft_worker *worker)
{
	if (set->shared.own)
		weft_shared_lock(&set->shared);
	weft_member_list_remove(&set->workers, worker);
	if (set->shared.own)
		weft_shared_unlock(&set->shared);
}

int weft_progress_set_attach(struct weft_progress_set *set, struct weft_worker *worker)
{
	int ret = list_worker(set, worker);

	if (!ret && can_sleep(set) && (ret = weft_worker_add_wait(worker, set->wait)))
		unlist_worker(set, worker);
	return ret;
}

void weft_progress_set_detach(struct weft_progress_set *set, struct weft_worker *worker)
{
	unlist_worker(set, worker);
	if (can_sleep(set))
		weft_worker_remove_wait(worker, set->wait);
}

bool weft_progress_set_clock_has_ticked(struct weft_progress_set *set)
{
	long now = weft_loop_coarse_time();

	if (now == atomic_load_explicit(&set->coarse_time, memory_order_relaxed))
		return false;
	atomic_store_explicit(&set->coarse_time, now, memory_order_relaxed);
	return true;
}

/* Call @step for each enabled worker, under that worker's lock, until one returns true. */
static WEFT_INLINE bool any_worker(struct weft_progress_set *set,
				   bool (*step)(struct weft_worker *worker))
{
	struct weft_member_list *workers = &set->workers;
	bool is_shared = set->shared.own, found = false;

	if (is_shared)
		weft_shared_lock(&set->shared);
	else
		weft_lock(&workers->lock);
	for (size_t i = 0; i < workers->count && !found; i++) {
		struct weft_worker *worker = workers->members[i];

		if (!is_shared)
			weft_worker_lock(worker);
		found = worker->enabled && step(worker);
		if (!is_shared)
			weft_worker_unlock(worker);
		/* An EQ has no domain, and only the list's lock keeps the worker's domain open. */
		if (weft_unlikely(!set->domain) && worker->domain)
			weft_triggers_fire(&worker->domain->triggers);
	}
	if (is_shared)
		weft_shared_unlock(&set->shared);
	else
		weft_unlock(&workers->lock);
	return found;
}

static bool make_progress(struct weft_worker *worker)
{
	weft_worker_progress_locked(worker);
	return false;
}

void weft_progress_set_run(struct weft_progress_set *set)
{
	any_worker(set, make_progress);
	if (set->domain)
		weft_triggers_fire(&set->domain->triggers);
}

bool weft_progress_set_cannot_sleep(struct weft_progress_set *set)
{
	return any_worker(set, weft_worker_cannot_sleep);
}

int weft_progress_set_control(struct weft_progress_set *set, int command, void *arg)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return weft_refuse(&set->object.log, FI_ENOSYS, "no such command: %d", command);
	if (!set->wait)
		return weft_refuse(&set->object.log, FI_ENODATA,
				   "it was opened with no wait object");
	return weft_wait_control(set->wait, command, arg);
}

/* Detach from the first @count sets, which also undoes a loop that failed there. */
static void detach_wide_sets(struct weft_worker *worker, size_t count)
{
	while (count)
		weft_progress_set_detach(worker->domain->wide_sets.members[--count], worker);
}

static void detach_workers(struct weft_progress_set *set, size_t count)
{
	while (count) {
		struct weft_worker *worker = set->domain->workers.members[--count];

		if (!worker->retired)
			weft_progress_set_detach(set, worker);
	}
}

int weft_domain_add_worker(struct weft_progress_domain *domain, struct weft_worker *worker)
{
	size_t done = 0;
	int ret = 0;

	weft_lock(&domain->lock);
	while (done < domain->wide_sets.count &&
	       !(ret = weft_progress_set_attach(domain->wide_sets.members[done], worker)))
		done++;
	if (ret || (ret = weft_member_list_add(&domain->workers, worker)))
		detach_wide_sets(worker, done);
	weft_unlock(&domain->lock);
	return ret;
}

void weft_domain_retire_worker(struct weft_progress_domain *domain, struct weft_worker *worker)
{
	weft_lock(&domain->lock);
	detach_wide_sets(worker, domain->wide_sets.count);
	worker->retired = true;
	weft_unlock(&domain->lock);
}

void weft_domain_remove_worker(struct weft_progress_domain *domain, struct weft_worker *worker)
{
	weft_lock(&domain->lock);
	weft_member_list_remove(&domain->workers, worker);
	weft_unlock(&domain->lock);
}

int weft_progress_set_cover_domain(struct weft_progress_set *set)
{
	struct weft_progress_domain *domain = set->domain;
	size_t done = 0;
	int ret = 0;

	weft_lock(&domain->lock);
	if (!weft_member_list_has(&domain->wide_sets, set)) {
		for (; done < domain->workers.count; done++) {
			struct weft_worker *worker = domain->workers.members[done];

			if (!worker->retired && (ret = weft_progress_set_attach(set, worker)))
				break;
		}
		if (ret || (ret = weft_member_list_add(&domain->wide_sets, set)))
			detach_workers(set, done);
	}
	weft_unlock(&domain->lock);
	return ret;
}

void weft_progress_set_fini(struct weft_progress_set *set)
{
	struct weft_progress_domain *domain = set->domain;

	if (domain) {
		weft_lock(&domain->lock);
		if (weft_member_list_remove(&domain->wide_sets, set))
			detach_workers(set, domain->workers.count);
		weft_unlock(&domain->lock);
	}
	if (!set->wait)
		return;
	weft_member_list_remove(&set->wait->sets, set);
	weft_object_release(&set->wait->object);
	if (set->wait_obj != FI_WAIT_SET)
		weft_wait_destroy(set->wait);
	set->wait = NULL;
}

int weft_progress_set_close(struct weft_progress_set *set, const char *what)
{
	int ret = weft_object_check_idle(&set->object, what);

	if (ret)
		return ret;
	weft_progress_set_fini(set);
	weft_object_fini(&set->object);
	return 0;
}
