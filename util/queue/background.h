/* SPDX-License-Identifier: BSD-2-Clause */
/* Progress in the background: the process's one progress thread, and its turns on an endpoint. */
#ifndef WEFT_UTIL_QUEUE_BACKGROUND_H
#define WEFT_UTIL_QUEUE_BACKGROUND_H

#include <weft/setting.h>

#include "util/queue/worker.h"

extern const struct weft_setting weft_progress_thread_setting;

/*
 * thread.c: have the thread serve @worker, and start it if need be. Each add needs a remove, and
 * the thread ends with the last one. Return 0 or an error, logged.
 * Context: the worker's lock is not held.
 */
int weft_progress_thread_add(struct weft_worker *worker);
void weft_progress_thread_remove(struct weft_worker *worker);

/*
 * turn.c: open or close the worker's watchdog, in the epoll set of whoever is to take the turns.
 * That one passes each event of the set to weft_turns_take(), and detaches the watchdog before the
 * stop.
 */
int weft_turns_start(struct weft_worker *worker, struct weft_watchdog_set *set);
void weft_turns_stop(struct weft_worker *worker);
struct weft_worker *weft_turns_worker(const struct epoll_event *event);
void weft_turns_take(const struct epoll_event *event);

#endif
