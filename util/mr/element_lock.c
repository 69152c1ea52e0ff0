/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Private memory needs only a lock of the process. To fi_atomic(3), all instances of a domain are
 * one actor, so shared memory takes a robust mutex in a segment of the user's. The mapped file
 * picks the mutex, so that a stopped process seldom holds up one that shares nothing with it.
 */
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weft/descriptor.h>

#include "util/base/base.h"
#include "util/base/log.h"
#include "util/mr/atomic.h"

#define MUTEXES 4096
#define MAPPINGS_KEPT 8

struct table {
	uint64_t id[2];
	pthread_mutex_t mutexes[MUTEXES];
};

struct mapping {
	uintptr_t start, end;
	pthread_mutex_t *mutex; /* NULL if the mapping is private. */
};

static atomic_bool is_stale;
/* Under WEFT_LOCK_ODD_ELEMENTS: */
static struct table *table;
static struct mapping mappings[MAPPINGS_KEPT];
static size_t mappings_read;

void weft_element_forget_mappings(void)
{
	atomic_store_explicit(&is_stale, true, memory_order_release);
}

static void init_table(void *segment, void *arg)
{
	for (size_t i = 0; i < MUTEXES; i++)
		weft_segment_init_mutex(&((struct table *)segment)->mutexes[i]);
}

static pthread_mutex_t *mutex_for(const char *file, size_t len)
{
	/* The second word is the layout's version. */
	static const struct weft_segment_attr attr = {
		{ 0x57656674656c656d, 1 }, sizeof(*table), init_table, NULL
	};
	void *segment;

	if (!table && !weft_segment_open(&attr, &segment))
		table = segment;
	return table ? &table->mutexes[weft_hash_bytes(file, len, 0) % MUTEXES] : NULL;
}

/* A line is "START-END PERMISSIONS OFFSET DEVICE INODE NAME". Return whether it has @address. */
static bool parse_mapping(char *line, uintptr_t address, struct mapping *mapping)
{
	char *file, *end;

	mapping->start = strtoul(line, &line, 16);
	mapping->end = strtoul(line + 1, &line, 16);
	if (address < mapping->start || address >= mapping->end)
		return false;
	if (line[strlen(" rwx")] != 's')
		return true;
	(void)strtoul(line + strlen(" rwxs"), &file, 16);
	(void)strtoul(file + 1 + strcspn(file + 1, " "), &end, 10);
	mapping->mutex = mutex_for(file, (size_t)(end - file));
	if (!mapping->mutex)
		weft_log_warn(
			&weft_core_log,
			"there is no System V segment to be had, so wide or unaligned atomics on shared memory hold only within this process");
	return true;
}

static struct mapping read_mapping(uintptr_t address)
{
	FILE *maps = weft_with_descriptors(fopen("/proc/self/maps", "re"), NULL);
	struct mapping mapping = { 0 };
	bool found = false, begins_line = true;
	char line[256];

	if (!maps) {
		weft_log_errno(&weft_core_log, "opening /proc/self/maps, for an atomic's lock");
		return mapping;
	}
	while (!found && fgets(line, sizeof(line), maps)) {
		found = begins_line && parse_mapping(line, address, &mapping);
		begins_line = strchr(line, '\n');
	}
	fclose(maps);
	return found ? mapping : (struct mapping){ 0 };
}

static pthread_mutex_t *find_mutex(uintptr_t address)
{
	struct mapping *mapping;

	if (is_stale && atomic_exchange(&is_stale, false))
		mappings_read = 0;
	for (size_t i = 0; i < weft_min(mappings_read, MAPPINGS_KEPT); i++)
		if (address >= mappings[i].start && address < mappings[i].end)
			return mappings[i].mutex;
	mapping = &mappings[mappings_read++ % MAPPINGS_KEPT];
	*mapping = read_mapping(address);
	return mapping->mutex;
}

pthread_mutex_t *weft_element_lock(const void *address)
{
	pthread_mutex_t *mutex;

	weft_process_lock(WEFT_LOCK_ODD_ELEMENTS);
	mutex = find_mutex((uintptr_t)address);
	if (!mutex)
		return NULL;
	weft_process_unlock(WEFT_LOCK_ODD_ELEMENTS);
	if (pthread_mutex_lock(mutex) == EOWNERDEAD)
		pthread_mutex_consistent(mutex);
	return mutex;
}

void weft_element_unlock(pthread_mutex_t *lock)
{
	if (lock)
		pthread_mutex_unlock(lock);
	else
		weft_process_unlock(WEFT_LOCK_ODD_ELEMENTS);
}
