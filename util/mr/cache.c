/* SPDX-License-Identifier: BSD-2-Clause */
/* The registration cache: its index, its bounds, and dropping what has changed. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include <weft/list.h>

#include "util/mr/cache.h"

static const struct weft_setting count_setting = {
	.name = "FI_MR_CACHE_MAX_COUNT",
	.type = WEFT_SETTING_INT,
	.fallback = 1024,
	.max = 65536,
	.help = "The most registrations that a device's cache keeps. 0 turns it off.",
};

static const struct weft_setting size_setting = {
	.name = "FI_MR_CACHE_MAX_SIZE",
	.type = WEFT_SETTING_SIZE,
	.fallback = UINT64_C(1) << 30,
	.max = UINT64_MAX,
	.help = "The most memory that a device's cache keeps registered. 0 turns it off.",
};

const struct weft_setting *const weft_cache_settings[] = { &count_setting, &size_setting, NULL };

struct entry {
	struct weft_registration registration;
	struct weft_span span;
	struct weft_list idle; /* Listed while the entry is indexed and has no users. */
	size_t users;
	uint32_t process; /* The process that made the entry. */
	bool indexed;
};

struct weft_cache {
	pthread_mutex_t lock;
	struct weft_cache_ops ops;
	void *device;
	struct weft_log log;
	uint64_t count_max, bytes_max;

	uint32_t process;
	struct weft_changes changes;
	bool has_warned;
	struct weft_list idle; /* The least recently used first. */
	size_t count, bytes, longest;
	struct entry *index[]; /* Sorted by start. Entries may overlap. */
};

static struct entry *entry_of(struct weft_list *node)
{
	return weft_container_of(node, struct entry, idle);
}

static void release(struct weft_cache *cache, struct entry *entry)
{
	if (entry->process == cache->process)
		cache->ops.dereg(cache->device, &entry->registration);
	free(entry);
}

/* How many entries start at or before @start. */
static size_t rank(const struct weft_cache *cache, uintptr_t start)
{
	size_t low = 0, high = cache->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (cache->index[middle]->span.start <= start)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* An entry that is in use is released by its last put. */
static void drop(struct weft_cache *cache, size_t at)
{
	struct entry *entry = cache->index[at];

	memmove(cache->index + at, cache->index + at + 1,
		(--cache->count - at) * sizeof(struct entry *));
	cache->bytes -= entry->registration.len;
	if (!cache->count)
		cache->longest = 0;
	entry->indexed = false;
	weft_list_remove(&entry->idle);
	if (!entry->users)
		release(cache, entry);
}

static bool drop_oldest(struct weft_cache *cache)
{
	const struct entry *oldest;
	size_t at;

	if (weft_list_empty(&cache->idle))
		return false;
	oldest = entry_of(cache->idle.next);
	at = rank(cache, oldest->span.start) - 1;
	while (cache->index[at] != oldest)
		at--;
	drop(cache, at);
	return true;
}

static void drop_overlapping(struct weft_span span, void *arg)
{
	struct weft_cache *cache = arg;

	for (size_t at = rank(cache, span.end - 1); at--;)
		if (cache->index[at]->span.end > span.start)
			drop(cache, at);
}

static void drop_all(struct weft_cache *cache)
{
	while (cache->count)
		drop(cache, cache->count - 1);
}

static void lock(struct weft_cache *cache)
{
	uint32_t process = weft_changes_process();

	pthread_mutex_lock(&cache->lock);
	if (cache->process == process)
		return;
	cache->process = process;
	cache->changes = (struct weft_changes){ 0 };
	drop_all(cache);
}

static bool covers(const struct entry *entry, struct weft_span span, uint64_t access)
{
	return entry->span.start <= span.start && entry->span.end >= span.end &&
	       !(access & ~entry->registration.access);
}

static struct entry *find(struct weft_cache *cache, struct weft_span span, uint64_t access)
{
	for (size_t at = rank(cache, span.start);
	     at-- && span.end - cache->index[at]->span.start <= cache->longest;)
		if (covers(cache->index[at], span, access))
			return cache->index[at];
	return NULL;
}

static bool can_watch(struct weft_cache *cache, struct weft_span span)
{
	if (weft_changes_watch(span, drop_overlapping, cache))
		return true;
	if (weft_changes_fault() && !cache->has_warned) {
		weft_log_warn(&cache->log, "the registration cache is off: %s",
			      weft_changes_fault());
		cache->has_warned = true;
	}
	return false;
}

static bool make_room(struct weft_cache *cache, const struct entry *entry)
{
	for (size_t at = rank(cache, entry->span.end - 1);
	     at-- && cache->index[at]->span.start >= entry->span.start;)
		if (covers(entry, cache->index[at]->span, cache->index[at]->registration.access))
			drop(cache, at);
	while (cache->count == cache->count_max ||
	       entry->registration.len > cache->bytes_max - cache->bytes)
		if (!drop_oldest(cache))
			return false;
	return true;
}

static void insert(struct weft_cache *cache, struct entry *entry)
{
	size_t at = rank(cache, entry->span.start);

	memmove(cache->index + at + 1, cache->index + at,
		(cache->count++ - at) * sizeof(struct entry *));
	cache->index[at] = entry;
	cache->bytes += entry->registration.len;
	cache->longest = weft_max(cache->longest, entry->registration.len);
	entry->indexed = true;
}

/* What is idle may be what takes up the limit on locked memory, or the device's keys. */
static int register_entry(struct weft_cache *cache, struct entry *entry)
{
	int ret = cache->ops.reg(cache->device, &entry->registration);

	if (!ret || ret == -FI_EFAULT || ret == -FI_EINVAL || weft_list_empty(&cache->idle))
		return ret;
	while (drop_oldest(cache))
		;
	return cache->ops.reg(cache->device, &entry->registration);
}

/* The pages are watched before they are pinned, so that no change can come between. */
static int make(struct weft_cache *cache, const struct weft_registration *wanted, bool keep,
		struct entry **made)
{
	struct entry *entry = calloc(1, sizeof(*entry));
	int ret;

	if (!entry)
		return -FI_ENOMEM;
	entry->registration = *wanted;
	entry->span = (struct weft_span){ (uintptr_t)wanted->base,
					  (uintptr_t)wanted->base + wanted->len };
	entry->process = cache->process;
	weft_list_init(&entry->idle);
	keep = keep && can_watch(cache, entry->span) && make_room(cache, entry);
	ret = register_entry(cache, entry);
	if (ret) {
		free(entry);
		return ret;
	}
	if (keep)
		insert(cache, entry);
	*made = entry;
	return 0;
}

int weft_cache_get(struct weft_cache *cache, const void *base, size_t len, uint64_t access,
		   const struct weft_registration **registration)
{
	struct weft_registration wanted = { .base = (void *)base, .len = len, .access = access };
	struct weft_span span = { (uintptr_t)base, (uintptr_t)base + len };
	bool keep = len && len <= cache->bytes_max && cache->count_max &&
		    !(access & (FI_REMOTE_READ | FI_REMOTE_WRITE));
	struct entry *entry;
	int ret;

	if (span.end < span.start)
		return -FI_EINVAL;
	lock(cache);
	keep &= weft_changes_read(&cache->changes, drop_overlapping, cache);
	entry = keep ? find(cache, span, access) : NULL;
	if (entry && !weft_changes_cover(span)) {
		drop_overlapping(span, cache);
		entry = NULL;
	}
	ret = entry ? 0 : make(cache, &wanted, keep, &entry);
	if (entry) {
		entry->users++;
		weft_list_remove(&entry->idle);
		*registration = &entry->registration;
	}
	pthread_mutex_unlock(&cache->lock);
	return ret;
}

void weft_cache_put(struct weft_cache *cache, const struct weft_registration *registration)
{
	struct entry *entry = weft_container_of(registration, struct entry, registration);

	lock(cache);
	entry->users--;
	if (!entry->users && entry->indexed)
		weft_list_append(&cache->idle, &entry->idle);
	else if (!entry->users)
		release(cache, entry);
	pthread_mutex_unlock(&cache->lock);
}

int weft_cache_open(const struct weft_cache_ops *ops, void *device, const struct weft_log *log,
		    struct weft_cache **cache)
{
	uint64_t count_max, bytes_max;
	struct weft_cache *made;

	if (ops->size < sizeof(*ops) || !ops->reg || !ops->dereg)
		return weft_refuse(log, FI_EINVAL, "a weft_cache_ops lacks its size, reg or dereg");
	if (weft_setting_number(&count_setting, &count_max) ||
	    weft_setting_number(&size_setting, &bytes_max))
		return -FI_EINVAL;
	made = calloc(1, sizeof(*made) + count_max * sizeof(struct entry *));
	if (!made)
		return -FI_ENOMEM;
	pthread_mutex_init(&made->lock, NULL);
	made->ops = *ops;
	made->device = device;
	made->log = *log;
	made->count_max = count_max;
	made->bytes_max = bytes_max;
	weft_list_init(&made->idle);
	*cache = made;
	return 0;
}

void weft_cache_close(struct weft_cache *cache)
{
	if (!cache)
		return;
	lock(cache);
	drop_all(cache);
	pthread_mutex_unlock(&cache->lock);
	pthread_mutex_destroy(&cache->lock);
	free(cache);
}

const char *weft_cache_why_off(void)
{
	for (const struct weft_setting *const *at = weft_cache_settings; *at; at++) {
		uint64_t value;

		if (weft_setting_number(*at, &value) || !value)
			return "FI_MR_CACHE_MAX_COUNT or FI_MR_CACHE_MAX_SIZE turns it off";
	}
	return weft_changes_probe();
}
