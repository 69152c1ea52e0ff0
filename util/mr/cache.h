/* SPDX-License-Identifier: BSD-2-Clause */
/* The private part of the registration cache. */
#ifndef WEFT_UTIL_CACHE_H
#define WEFT_UTIL_CACHE_H

#include <weft/cache.h>
#include <weft/setting.h>

extern const struct weft_setting *const weft_cache_settings[];

/* Return why a cache would keep nothing in this process, or NULL. This starts no thread. */
const char *weft_cache_why_off(void);

/* cache_watch.c: which of the process's addresses have lost their pages. */

struct weft_span {
	uintptr_t start, end;
};

/* How far one reader has come. Zero it to start. */
struct weft_changes {
	uint64_t seen;
	uint32_t forks;
};

/* Return NULL if the address space could be watched, or why not. This starts nothing. */
const char *weft_changes_probe(void);

/* Return why watching failed and is off for good, or NULL. */
const char *weft_changes_fault(void);

/* A number that a child of this process does not share. It is never 0. */
uint32_t weft_changes_process(void);

/*
 * Watch a span from now on, and start the thread if need be. Return whether it can be watched.
 * Memory that was not watched until now is visited, since it may have changed unseen.
 */
bool weft_changes_watch(struct weft_span span, void (*visit)(struct weft_span span, void *arg),
			void *arg);

/* Tell whether a span is still watched. No event reports a shmat(SHM_REMAP) over the span. */
bool weft_changes_cover(struct weft_span span);

/*
 * Visit each span that has changed since the last call; all addresses, if track was lost. Return
 * false if more changes are under way, so that nothing watched can be trusted just now.
 */
bool weft_changes_read(struct weft_changes *changes,
		       void (*visit)(struct weft_span span, void *arg), void *arg);

#endif
