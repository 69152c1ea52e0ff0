/* SPDX-License-Identifier: BSD-2-Clause */
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/base/base.h"
#include "util/base/directory.h"

#define PROBES 128 /* A bucket is one of so many, from where its name's hash points. */
#define TAG_SHIFT 49
#define TAG_MASK (UINT64_MAX << TAG_SHIFT)

int weft_directory_open(struct weft_directory **directory)
{
	static const struct weft_segment_attr attr = {
		.id = { 0x576566746d61696c, WEFT_DIRECTORY_VERSION },
		.size = sizeof(**directory),
	};
	void *segment;
	int ret = weft_segment_open(&attr, &segment);

	if (!ret)
		*directory = segment;
	return ret;
}

static bool is_taken(struct weft_tenant tenant)
{
	return tenant.futex & FUTEX_TID_MASK;
}

static bool lives(struct weft_directory *directory, uint64_t owner)
{
	struct weft_tenant tenant = atomic_load(&weft_directory_slot(directory, owner)->tenant);

	return is_taken(tenant) && tenant.generation == owner >> 32;
}

uint64_t weft_directory_join(struct weft_directory *directory)
{
	struct weft_tenant next = { .futex = (uint32_t)syscall(SYS_gettid) };

	for (size_t index = 0; index < WEFT_DIRECTORY_SLOTS; index++) {
		struct weft_directory_slot *slot = &directory->slots[index];
		struct weft_tenant last = atomic_load(&slot->tenant);

		next.generation = last.generation % UINT32_MAX + 1; /* No owner is 0. */
		if (!is_taken(last) && atomic_compare_exchange_strong(&slot->tenant, &last, next))
			return (uint64_t)next.generation << 32 | index;
	}
	return 0;
}

/* No ring is saved because another is under way: that ringer may be stopped. */
void weft_directory_ring(struct weft_directory *directory, uint64_t owner)
{
	struct weft_directory_slot *slot = weft_directory_slot(directory, owner);

	slot->bell++;
	syscall(SYS_futex, &slot->bell, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
}

static uint64_t hash_of(const uint64_t name[2])
{
	return weft_siphash(name, "", 0);
}

static bool claim(struct weft_directory *directory, size_t index, uint64_t owner)
{
	struct weft_directory_entry *entry = &directory->entries[index];
	uint64_t last = entry->owner;

	return !lives(directory, last) &&
	       atomic_compare_exchange_strong(&entry->owner, &last, owner);
}

/* @hash may be an id, which has the same high bits. */
static _Atomic uint64_t *bucket_at(struct weft_directory *directory, uint64_t hash, size_t probe)
{
	return &directory->buckets[((hash >> TAG_SHIFT) + probe) % WEFT_DIRECTORY_BUCKETS];
}

static _Atomic uint64_t *find_bucket(struct weft_directory *directory, uint64_t id,
				     uint64_t content)
{
	for (size_t probe = 0; probe < PROBES; probe++)
		if (*bucket_at(directory, id, probe) == content)
			return bucket_at(directory, id, probe);
	return NULL;
}

bool weft_directory_was_stopped(struct weft_directory *directory, uint64_t id)
{
	return id && find_bucket(directory, id, ~id);
}

static bool take_bucket(struct weft_directory *directory, uint64_t hash, uint64_t id)
{
	for (size_t probe = 0; probe < PROBES; probe++) {
		_Atomic uint64_t *bucket = bucket_at(directory, hash, probe);
		uint64_t last = *bucket;

		if (!weft_directory_is_open(directory, last) &&
		    atomic_compare_exchange_strong(bucket, &last, id))
			return true;
	}
	return false;
}

/* The lowest free entry is taken, so that endpoints that come and go touch no further pages. */
uint64_t weft_directory_add(struct weft_directory *directory, uint64_t owner,
			    const uint64_t name[2])
{
	uint64_t hash = hash_of(name), id;
	struct weft_directory_entry *entry;
	size_t index = 0;

	while (!claim(directory, index, owner))
		if (++index == WEFT_DIRECTORY_ENTRIES)
			return 0;
	weft_random(&id, sizeof(id));
	id = weft_max((id & ~TAG_MASK) / WEFT_DIRECTORY_ENTRIES, 1) * WEFT_DIRECTORY_ENTRIES;
	id |= (hash & TAG_MASK) | index;
	entry = &directory->entries[index];
	entry->name[0] = name[0];
	entry->name[1] = name[1];
	entry->woken = 0;
	for (size_t i = 0; i < WEFT_MAILBOX_CELLS; i++)
		entry->cells[i] = id;
	entry->seal = id ^ owner;
	entry->accepting = id;
	if (take_bucket(directory, hash, id))
		return id;
	weft_directory_remove(directory, id);
	return 0;
}

void weft_directory_remove(struct weft_directory *directory, uint64_t id)
{
	struct weft_directory_entry *entry = weft_directory_entry(directory, id);

	if (!weft_directory_is_open(directory, id))
		return;
	entry->seal = entry->owner; /* That is the id 0. */
	entry->owner = 0;
}

bool weft_directory_is_open(struct weft_directory *directory, uint64_t id)
{
	struct weft_directory_entry *entry = weft_directory_entry(directory, id);
	uint64_t owner = entry->owner;

	return id && entry->seal == (id ^ owner) && lives(directory, owner);
}

uint64_t weft_directory_find(struct weft_directory *directory, const uint64_t name[2])
{
	uint64_t hash = hash_of(name);

	for (size_t probe = 0; probe < PROBES; probe++) {
		uint64_t id = *bucket_at(directory, hash, probe);
		struct weft_directory_entry *entry = weft_directory_entry(directory, id);

		/* The name is this opening's if the id was read before it, and is open after it. */
		if (!((id ^ hash) & TAG_MASK) && entry->accepting == id &&
		    entry->name[0] == name[0] && entry->name[1] == name[1] &&
		    weft_directory_is_open(directory, id))
			return id;
	}
	return 0;
}

void weft_directory_wake(struct weft_directory *directory, uint64_t id)
{
	struct weft_directory_entry *entry = weft_directory_entry(directory, id);

	if (!weft_directory_is_open(directory, id))
		return;
	entry->woken = 1;
	weft_directory_ring(directory, entry->owner);
}

static bool accepts(struct weft_directory *directory, uint64_t id)
{
	return weft_directory_entry(directory, id)->accepting == id &&
	       weft_directory_is_open(directory, id);
}

int weft_directory_post(struct weft_directory *directory, uint64_t id, uint64_t word)
{
	struct weft_directory_entry *entry = weft_directory_entry(directory, id);

	if (!accepts(directory, id))
		return -FI_ECONNREFUSED;
	for (size_t i = 0; i < WEFT_MAILBOX_CELLS; i++) {
		uint64_t empty = id;

		if (entry->cells[i] == empty &&
		    atomic_compare_exchange_strong(&entry->cells[i], &empty, id ^ word)) {
			weft_directory_wake(directory, id);
			return 0;
		}
	}
	/* Those who filled the cells may all have died before they woke the owner. */
	weft_directory_wake(directory, id);
	return accepts(directory, id) ? -FI_EAGAIN : -FI_ECONNREFUSED;
}

size_t weft_directory_take(struct weft_directory *directory, uint64_t id, bool stops,
			   uint64_t words[WEFT_MAILBOX_CELLS])
{
	struct weft_directory_entry *entry = weft_directory_entry(directory, id);
	uint64_t fill = stops ? ~id : id; /* No poster takes a cell that does not hold the id. */
	size_t count = 0;

	if (!weft_directory_is_open(directory, id))
		return 0; /* The directory was damaged, and the entry may be another's by now. */
	if (stops) {
		_Atomic uint64_t *bucket = find_bucket(directory, id, id);

		if (bucket)
			*bucket = ~id;
		entry->accepting = 0;
	}
	for (size_t i = 0; i < WEFT_MAILBOX_CELLS; i++) {
		if (!stops && entry->cells[i] == id)
			continue;
		words[count] = atomic_exchange(&entry->cells[i], fill) ^ id;
		count += words[count] != 0;
	}
	return count;
}
