/* SPDX-License-Identifier: BSD-2-Clause */
/* For the registration cache: which of the process's addresses have lost their pages. */
#ifndef WEFT_UTIL_CACHE_WATCH_H
#define WEFT_UTIL_CACHE_WATCH_H

#include <weft/base.h>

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

/* Return why watching, once it was tried, is off for good. Else NULL. */
const char *weft_changes_fault(void);

/* A number that a child of this process does not share. It is never 0. */
uint32_t weft_changes_process(void);

/*
 * Watch a span from now on, and start the thread if need be. Return whether it can be watched.
 * Memory that was not watched until now is visited, since it may have changed unseen.
 */
bool weft_changes_watch(struct weft_span span, void (*visit)(struct weft_span span, void *arg),
			void *arg);

/* Tell whether a span that was watched still is. No event tells of shmat(SHM_REMAP) over it. */
bool weft_changes_cover(struct weft_span span);

/*
 * Visit each span that has changed since the last call; all addresses, if track was lost. Return
 * false if more changes are under way, so that nothing watched can be trusted just now.
 */
bool weft_changes_read(struct weft_changes *changes,
		       void (*visit)(struct weft_span span, void *arg), void *arg);

#endif
