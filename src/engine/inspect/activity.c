/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The fast path reads no clock, so an endpoint learns when it last moved by comparing its counters
 * now and then: at intervals while it is polled, and before each sleep.
 */
#include <unistd.h>

#include "src/engine/inspect/inspect.h"
#include "src/engine/msg/msg.h"

#define SAMPLE_INTERVAL (10 * WEFT_MSEC)
#define MARK_INTERVAL (250 * WEFT_MSEC)
/* A longer pause ends a run of calls. On a crowded host, a CPU may take nearly so long to get. */
#define PAUSE_MAX WEFT_SEC

/* It changes whenever something is sent, received or matched, or a long transfer gets further. */
static uint64_t count_steps(const struct conn_ep *ep)
{
	uint64_t steps = ep->wires.steps - ep->msg->count;

	for (size_t i = 0; i < SIZE_CLASSES; i++)
		steps += ep->wires.sizes[i];
	for (size_t i = 0; i < ep->wires.route_count; i++) {
		const struct route *route = &ep->wires.routes[i];

		for (size_t kind = 0; kind < TRAFFIC_COUNT; kind++)
			steps += 2 * route->received[kind].messages;
	}
	return steps;
}

static uint64_t read_clock(clockid_t clock)
{
	struct timespec time = { 0 };

	clock_gettime(clock, &time);
	return (uint64_t)time.tv_sec * WEFT_SEC + (uint64_t)time.tv_nsec;
}

struct effort activity_effort(const struct inspect_ep *ep, uint64_t now)
{
	const struct activity *activity = &ep->activity;

	return (struct effort){ now, read_clock(CLOCK_PROCESS_CPUTIME_ID),
				ep->conn->wires.ep->worker.calls, activity->poller,
				activity->poller ? read_clock(activity->poller_clock) : 0 };
}

static void note_poller(struct activity *activity)
{
	clockid_t clock;

	if (pthread_getcpuclockid(pthread_self(), &clock) ||
	    (activity->poller && clock == activity->poller_clock))
		return;
	activity->poller = gettid();
	activity->poller_clock = clock;
}

void activity_start(struct inspect_ep *ep)
{
	struct activity *activity = &ep->activity;

	activity->enabled_at = activity->moved_at = weft_now();
	activity->called_at = activity->polling_since = activity->enabled_at;
	activity->marks[0] = activity->marks[1] = activity_effort(ep, activity->enabled_at);
}

void activity_sample(struct inspect_ep *ep, uint64_t now)
{
	uint64_t steps = count_steps(ep->conn), calls = ep->conn->wires.ep->worker.calls;
	struct activity *activity = &ep->activity;

	if (steps != activity->steps)
		activity->moved_at = now;
	if (calls != activity->calls) {
		if (now > activity->called_at + PAUSE_MAX)
			activity->polling_since = now;
		activity->called_at = now;
		if (!weft_worker_is_in_background(&ep->conn->wires.ep->worker))
			note_poller(activity);
	}
	if (now > activity->marks[1].at + MARK_INTERVAL) {
		activity->marks[0] = activity->marks[1];
		activity->marks[1] = activity_effort(ep, now);
	}
	activity->steps = steps;
	activity->calls = calls;
	activity->next_sample = now + SAMPLE_INTERVAL;
}
