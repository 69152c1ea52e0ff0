/* SPDX-License-Identifier: BSD-2-Clause */
#include "src/engine/msg/match.h"
#include "test/unit/unit.h"

#define ENTRIES 600

/* The model is one array in order of arrival, searched from its start. */
struct world {
	struct match_queue queue;
	bool holds_receives;
	struct match_entry *model[ENTRIES];
	size_t count, tags, masks;
	size_t most_keys, walks_past_keys;
};

static const char sources[3];

static struct match_entry draw_entry(const struct world *world, bool receive)
{
	struct match_entry entry = { .tag = draw(world->tags) | draw(2) << 60,
				     .source = &sources[draw(sizeof(sources))] };

	if (receive) {
		size_t mask = draw(world->masks);

		entry.ignore = mask == 2 ? UINT64_MAX : (mask >> 1) | (mask & 1) << 60;
		entry.source = draw(2) ? entry.source : NULL;
	}
	return entry;
}

static void add(struct world *world)
{
	struct match_entry drawn = draw_entry(world, world->holds_receives);
	struct match_entry *entry = world->count < ENTRIES ? test_malloc(sizeof(*entry)) : NULL;

	if (!entry)
		return;
	match_append(&world->queue, entry, drawn.tag, drawn.ignore, drawn.source);
	world->model[world->count++] = entry;
}

static void take(struct world *world, size_t index)
{
	match_remove(&world->queue, world->model[index]);
	test_free(world->model[index]);
	memmove(world->model + index, world->model + index + 1,
		(--world->count - index) * sizeof(struct match_entry *));
}

static bool model_takes(const struct match_entry *receive, const struct match_entry *message)
{
	return (receive->tag | receive->ignore) == (message->tag | receive->ignore) &&
	       (!receive->source || receive->source == message->source);
}

static void search(struct world *world)
{
	struct match_entry wish = draw_entry(world, !world->holds_receives), *found, *walked;
	size_t index = 0;

	while (index < world->count &&
	       !(world->holds_receives ? model_takes(world->model[index], &wish) :
					 model_takes(&wish, world->model[index])))
		index++;
	walked = world->holds_receives ? match_walk_receives(&world->queue, wish.tag, wish.source) :
					 NULL;
	found = world->holds_receives ?
			match_find_receive(&world->queue, wish.tag, wish.source) :
			match_find_message(&world->queue, wish.tag, wish.ignore, wish.source);
	assert_ptr_equal(found, index < world->count ? world->model[index] : NULL);
	assert_true(!walked || (walked == found && !walked->keys));
	world->walks_past_keys += walked && world->queue.key_count;
	for (size_t i = 0; i < world->queue.class_count; i++)
		assert_true(world->queue.classes[i].keys <= world->count);
	world->most_keys = weft_max(world->most_keys, world->queue.key_count);
	if (found && draw(8)) /* Else it was a peek. */
		take(world, index);
}

static void run_phase(struct world *world)
{
	size_t adds = 1 + draw(9);

	if (!draw(5))
		fail_allocations((long)draw(50), (long)draw(10));
	world->queue.key_limit = draw(8) ? SIZE_MAX : draw(100);
	for (size_t steps = draw(500); steps; steps--) {
		if (draw(10) < adds)
			add(world);
		else if (draw(10) || !world->count)
			search(world);
		else /* A cancel. */
			take(world, draw(world->count));
	}
	allocation_failed();
}

static void agrees_with_one_list(bool holds_receives)
{
	static struct world world;
	size_t indexed_runs = 0, walks_past_keys = 0;

	for_each_seed(300) {
		world = (struct world){ .holds_receives = holds_receives,
					.tags = (size_t)2 << draw(10),
					.masks = 1 + draw(draw(2) ? 2 : 16) };
		match_init(&world.queue);
		for (int phase = 0; phase < 12; phase++)
			run_phase(&world);
		while (world.count)
			take(&world, draw(world.count));
		walks_past_keys += world.walks_past_keys;
		assert_true(match_empty(&world.queue));
		assert_int_equal(world.queue.key_count, 0);
		match_fini(&world.queue);
		indexed_runs += world.most_keys > 20;
	}
	assert_true(indexed_runs > 150); /* Else this would have tested only the walk. */
	assert_true(!holds_receives || walks_past_keys > 10);
}

static void posted_receives_agree_with_one_list(void **state)
{
	agrees_with_one_list(true);
}

static void unexpected_messages_agree_with_one_list(void **state)
{
	agrees_with_one_list(false);
}

static void matching_in_order_builds_no_index(void **state)
{
	static struct match_entry entries[1000];
	struct match_queue queue;

	match_init(&queue);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(entries); i++)
		match_append(&queue, &entries[i], i, 0, NULL);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(entries); i++) {
		assert_ptr_equal(match_find_receive(&queue, i ^ 1, sources), &entries[i ^ 1]);
		match_remove(&queue, &entries[i ^ 1]);
		assert_int_equal(queue.key_count, 0);
	}
	match_fini(&queue);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(posted_receives_agree_with_one_list),
		cmocka_unit_test(unexpected_messages_agree_with_one_list),
		cmocka_unit_test(matching_in_order_builds_no_index),
	};

	return cmocka_run_group_tests_name("match", tests, NULL, NULL);
}
