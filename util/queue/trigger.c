/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "util/queue/cntr.h"

static struct weft_trigger *queued(struct weft_list *node)
{
	return weft_container_of(node, struct weft_trigger, queue);
}

void weft_triggers_init(struct weft_triggers *triggers)
{
	weft_list_init(&triggers->all);
	weft_list_init(&triggers->due);
}

void weft_trigger_stop_waiting(struct weft_trigger *trigger)
{
	weft_list_remove(&trigger->queue);
	if (trigger->awaited)
		trigger->awaited->waiting_count--;
	weft_cntr_release(trigger->awaited);
	trigger->awaited = NULL;
}

void weft_trigger_free(struct weft_trigger *trigger)
{
	weft_trigger_stop_waiting(trigger);
	weft_list_unlink(&trigger->all);
	weft_cntr_release(trigger->moved);
	trigger->owner->count--;
	free(trigger);
}

static struct weft_trigger *first_reached(struct weft_list *waiting, uint64_t value)
{
	if (weft_list_empty(waiting) || queued(waiting->next)->threshold > value)
		return NULL;
	return queued(waiting->next);
}

/* An operation waits for successes. Work waits for errors too, as fi_trigger(3) says. */
static void collect_locked(struct weft_cntr *cntr)
{
	uint64_t successes = cntr->counts[WEFT_SUCCESSES],
		 all = successes + cntr->counts[WEFT_ERRORS];

	for (;;) {
		struct weft_trigger *next = first_reached(&cntr->waiting[0], successes);
		struct weft_trigger *work = first_reached(&cntr->waiting[1], all);

		if (!next || (work && work->threshold < next->threshold))
			next = work;
		if (!next)
			return;
		weft_trigger_stop_waiting(next);
		weft_list_append(&next->owner->due, &next->queue);
		next->owner->any_due = true;
	}
}

void weft_triggers_collect(struct weft_cntr *cntr)
{
	weft_lock(&cntr->set.domain->triggers.lock);
	collect_locked(cntr);
	weft_unlock(&cntr->set.domain->triggers.lock);
}

void weft_triggers_add(struct weft_triggers *triggers, struct weft_trigger *trigger)
{
	struct weft_cntr *cntr = trigger->awaited;
	struct weft_list *waiting = &cntr->waiting[!!trigger->work], *before = waiting;

	trigger->owner = triggers;
	weft_cntr_hold(cntr);
	weft_cntr_hold(trigger->moved);
	weft_lock(&triggers->lock);
	while (before->prev != waiting && queued(before->prev)->threshold > trigger->threshold)
		before = before->prev;
	weft_list_append(before, &trigger->queue);
	weft_list_append(&triggers->all, &trigger->all);
	triggers->count++;
	weft_lock(&cntr->lock); /* Either a move sees the trigger, or it is seen below. */
	cntr->waiting_count++;
	weft_unlock(&cntr->lock);
	collect_locked(cntr);
	weft_unlock(&triggers->lock);
}

void weft_trigger_discard(struct weft_trigger *trigger)
{
	struct weft_triggers *triggers = trigger->owner;

	weft_lock(&triggers->lock);
	weft_trigger_free(trigger);
	weft_unlock(&triggers->lock);
}

static struct weft_trigger *take_due(struct weft_triggers *triggers)
{
	struct weft_trigger *trigger = NULL;

	weft_lock(&triggers->lock);
	if (weft_list_empty(&triggers->due)) {
		triggers->any_due = false;
	} else {
		trigger = queued(weft_list_pop(&triggers->due));
		trigger->fired = true;
	}
	weft_unlock(&triggers->lock);
	return trigger;
}

void weft_triggers_fire_due(struct weft_triggers *triggers)
{
	weft_lock(&triggers->firing);
	for (struct weft_trigger *trigger; (trigger = take_due(triggers));)
		trigger->fire(trigger);
	weft_unlock(&triggers->firing);
}
