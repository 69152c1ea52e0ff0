/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The directory of mailboxes: one sparse segment for each user and IPC namespace. It has no lock
 * and no pointer. Every index read from it is masked and every loop is bounded, so no content can
 * crash or hang a process.
 */
#ifndef WEFT_UTIL_BASE_DIRECTORY_H
#define WEFT_UTIL_BASE_DIRECTORY_H

#include <stdalign.h>
#include <stdatomic.h>

#include <weft/mailbox.h>

/* Raise the version with any change below. Each version has a segment of its own. */
#define WEFT_DIRECTORY_VERSION 2
#define WEFT_DIRECTORY_SLOTS 8192
#define WEFT_DIRECTORY_ENTRIES (1 << WEFT_MAILBOX_SHORT_BITS)
#define WEFT_DIRECTORY_BUCKETS (2 * (size_t)WEFT_DIRECTORY_ENTRIES)
#define WEFT_MAILBOX_CELLS 30

struct weft_tenant {
	uint32_t futex;	     /* A robust futex: a thread's id, until the kernel sees it exit. */
	uint32_t generation; /* How many processes have had the slot. */
};

/* A process. Its entries name it by an "owner": the generation, above the index of the slot. */
struct weft_directory_slot {
	_Atomic struct weft_tenant tenant;
	_Atomic uint32_t
		bell; /* A futex that changes after any of the process's entries is woken. */
};

/*
 * A mailbox. The low bits of its id are the index of the entry. The high bits are a hash of its
 * name, and the first of the buckets that may hold it.
 */
struct weft_directory_entry {
	alignas(64) _Atomic uint64_t owner; /* The entry is free unless this process lives. */
	_Atomic uint64_t seal;	    /* id ^ owner, so that a new owner does not revive an old id. */
	_Atomic uint64_t accepting; /* The id, until the mailbox is stopped. */
	_Atomic uint64_t name[2];
	_Atomic uint32_t woken;
	/* id ^ word. An empty cell holds the id, so a late poster cannot fill another opening's. */
	alignas(64) _Atomic uint64_t cells[WEFT_MAILBOX_CELLS];
};

struct weft_directory {
	uint64_t id[2];
	/* A hash table of ids, by name. A stop leaves the id's complement, which is free too. */
	_Atomic uint64_t buckets[WEFT_DIRECTORY_BUCKETS];
	struct weft_directory_slot slots[WEFT_DIRECTORY_SLOTS];
	struct weft_directory_entry entries[WEFT_DIRECTORY_ENTRIES];
};

static inline struct weft_directory_slot *weft_directory_slot(struct weft_directory *directory,
							      uint64_t owner)
{
	return &directory->slots[owner % WEFT_DIRECTORY_SLOTS];
}

static inline struct weft_directory_entry *weft_directory_entry(struct weft_directory *directory,
								uint64_t id)
{
	return &directory->entries[id % WEFT_DIRECTORY_ENTRIES];
}

/* As weft_segment_open(). */
int weft_directory_open(struct weft_directory **directory);

/* Put the calling thread's id in a free slot. Return the owner, or 0 if none is free. */
uint64_t weft_directory_join(struct weft_directory *directory);

/* Wake the thread that sleeps on the bell of @owner. */
void weft_directory_ring(struct weft_directory *directory, uint64_t owner);

/* Take a free entry. Return its id, or 0 if there is none, or no bucket where @name belongs. */
uint64_t weft_directory_add(struct weft_directory *directory, uint64_t owner,
			    const uint64_t name[2]);
void weft_directory_remove(struct weft_directory *directory, uint64_t id);

/* These five are the calls of <weft/mailbox.h>. */
uint64_t weft_directory_find(struct weft_directory *directory, const uint64_t name[2]);
bool weft_directory_is_open(struct weft_directory *directory, uint64_t id);
bool weft_directory_was_stopped(struct weft_directory *directory, uint64_t id);
int weft_directory_post(struct weft_directory *directory, uint64_t id, uint64_t word);
void weft_directory_wake(struct weft_directory *directory, uint64_t id);

/* Move the posted words to @words, and count them. With @stops, that is the last time. */
size_t weft_directory_take(struct weft_directory *directory, uint64_t id, bool stops,
			   uint64_t words[WEFT_MAILBOX_CELLS]);

#endif
