/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening a link: the checks of its tables, and where its calls upwards go. Also the id table. */
#include <weft/ids.h>
#include <weft/link.h>

#include "test/unit/unit.h"
#include "util/ep/portal.h"

static struct crowd crowd;
static struct weft_link parent, shape;
static struct weft_link_ops ops, changed_ops;
static struct weft_upper_ops upper;
static struct weft_link_poll_ops polling;
static struct weft_link_frame_ops frames;
static struct weft_link_memory_ops memory;
static struct weft_link_region_ops regions;
static struct weft_link_cm_ops cm;
static int open_links;
static char calls[16];

/* Stands for each operation that no test calls. */
static void uncalled(void)
{
	fail();
}

#define UNCALLED(member) ((member) = (typeof(member))uncalled)

static int open_link(struct weft_link *link, union weft_addr *name)
{
	if (changed_ops.abi)
		link->ops = &changed_ops;
	open_links++;
	return 0;
}

static void close_link(struct weft_link *link)
{
	open_links--;
}

static void note(struct weft_channel *channel, char call)
{
	assert_ptr_equal(channel->link->parent, &parent);
	calls[strlen(calls)] = call;
}

static int on_accept(struct weft_channel *channel)
{
	note(channel, '0');
	return -FI_ENOMEM;
}

static void on_feed(struct weft_channel *channel, const void *bytes, size_t len)
{
	note(channel, '1');
}

static void on_deliver(struct weft_channel *channel, uint32_t control, uint64_t word0,
		       uint64_t word1, const void *payload, size_t len)
{
	note(channel, '2');
}

static size_t on_sink(struct weft_channel *channel, struct iovec *iov)
{
	note(channel, '3');
	return 3;
}

static void on_sunk(struct weft_channel *channel, size_t len)
{
	note(channel, '4');
}

static void on_ready(struct weft_channel *channel)
{
	note(channel, '5');
}

static void on_down(struct weft_channel *channel, int err)
{
	note(channel, '6');
}

static bool on_is_needed(struct weft_channel *channel)
{
	note(channel, '7');
	return true;
}

static void on_copied(struct weft_channel *channel, struct weft_copy *copy, int err)
{
	note(channel, '8');
}

static const struct iovec *on_exposed(struct weft_channel *channel, uint64_t id, size_t *count)
{
	note(channel, '9');
	return NULL;
}

/* Describe a link that has every ability, and no fault. */
static void make_whole(void)
{
	upper = (struct weft_upper_ops){ on_accept, on_feed, on_deliver,   on_sink,   on_sunk,
					 on_ready,  on_down, on_is_needed, on_copied, on_exposed };
	ops = (struct weft_link_ops){ .abi = WEFT_LINK_ABI,
				      .name = "whole",
				      .link_size = sizeof(struct weft_link),
				      .eager_max = UINT32_MAX >> 10,
				      .piece_max = UINT32_MAX >> 10,
				      .open = open_link,
				      .close = close_link,
				      .polling = &polling,
				      .frames = &frames,
				      .memory = &memory,
				      .cm = &cm };
	changed_ops.abi = 0;
	frames.send_max = WEFT_SEND_MIN;
	memory = (struct weft_link_memory_ops){ .can_write = true, .regions = &regions };
	UNCALLED(ops.connect), UNCALLED(ops.disconnect), UNCALLED(ops.write);
	UNCALLED(polling.poll), UNCALLED(polling.arm), UNCALLED(frames.send);
	UNCALLED(memory.expose), UNCALLED(memory.conceal), UNCALLED(memory.copy);
	UNCALLED(regions.expose_region), UNCALLED(regions.atomic);
	UNCALLED(cm.listen), UNCALLED(cm.connect_from), UNCALLED(cm.release), UNCALLED(cm.adopt);
	UNCALLED(cm.shutdown), UNCALLED(ops.names);
	shape = (struct weft_link){ .ops = &ops,
				    .upper = &upper,
				    .parent = &parent,
				    .is_alone = true,
				    .ep = weft_handle_of(crowd.eps[0])->portal->ep };
}

static void assert_refused(const char *fault)
{
	struct weft_link *link;
	int lines;

	assert_returns(weft_link_open(&shape, &(union weft_addr){ 0 }, &link), -FI_EINVAL);
	assert_contains(take_log(&lines), fault);
	assert_int_equal(lines, 1);
	assert_int_equal(open_links, 0);
}

#define REFUSED(edit, fault) (make_whole(), (edit), assert_refused(fault))

static void each_fault_is_refused_by_name(void **state)
{
	REFUSED(shape.ops = NULL, "the provider has none");
	REFUSED(ops.abi--, "another version");
	REFUSED(ops.name = NULL, "it lacks its name");
	REFUSED(ops.open = NULL, "it lacks its name");
	REFUSED(ops.close = NULL, "it lacks its name");
	REFUSED(ops.connect = NULL, "it lacks its name");
	REFUSED(ops.disconnect = NULL, "it lacks its name");
	REFUSED(ops.write = NULL, "it lacks its name");
	REFUSED(ops.link_size--, "sizes");
	REFUSED(ops.eager_max++, "sizes");
	REFUSED(ops.piece_max++, "sizes");
	REFUSED(ops.piece_max = 0, "sizes");
	REFUSED(frames.send_max--, "sizes");
	REFUSED(polling.poll = NULL, "polling table");
	REFUSED(polling.arm = NULL, "polling table");
	REFUSED(frames.send = NULL, "frames table");
	REFUSED(memory.expose = NULL, "memory table");
	REFUSED(memory.conceal = NULL, "memory table");
	REFUSED(memory.copy = NULL, "memory table");
	REFUSED(regions.expose_region = NULL, "regions table");
	REFUSED(regions.atomic = NULL, "regions table");
	REFUSED(memory.can_write = false, "lacks can_write");
	REFUSED(shape.is_alone = false, "is not alone");
	REFUSED(cm.listen = NULL, "cm table");
	REFUSED(cm.connect_from = NULL, "cm table");
	REFUSED(cm.release = NULL, "cm table");
	REFUSED(cm.adopt = NULL, "cm table");
	REFUSED(cm.shutdown = NULL, "cm table");
	REFUSED(ops.names = NULL, "cm table");
	REFUSED(shape.upper = NULL, "upper table");
	for (size_t at = 0; at < sizeof(upper); at += sizeof(upper.feed))
		REFUSED(memset((char *)&upper + at, 0, sizeof(upper.feed)), "upper table");
}

static void a_table_that_open_puts_in_place_is_checked_too(void **state)
{
	make_whole();
	changed_ops = ops;
	changed_ops.memory = &(const struct weft_link_memory_ops){ .can_write = true };
	assert_refused("memory table");
}

/* The channel has no owner, so the engine would crash on any call that reached it. */
static void every_call_upwards_goes_to_the_parent(void **state)
{
	struct weft_channel channel = { 0 };

	make_whole();
	assert_ok(weft_link_open(&shape, &(union weft_addr){ 0 }, &channel.link));
	assert_returns(weft_channel_accept(&channel), -FI_ENOMEM);
	weft_channel_feed(&channel, "x", 1);
	weft_channel_deliver(&channel, 0, 0, 0, NULL, 0);
	assert_int_equal(weft_channel_sink(&channel, NULL), 3);
	weft_channel_sunk(&channel, 1);
	weft_channel_ready(&channel);
	weft_channel_down(&channel, -FI_EIO);
	assert_true(weft_channel_is_needed(&channel));
	weft_channel_copied(&channel, NULL, 0);
	assert_null(weft_channel_exposed(&channel, 1, NULL));
	assert_string_equal(calls, "0123456789");
	weft_link_close(channel.link);
	assert_int_equal(open_links, 0);
}

static void a_stale_id_finds_nothing(void **state)
{
	struct weft_ids ids = { 0 };
	uint64_t given[200];

	assert_null(weft_ids_find(&ids, 0));
	ids.serial = (UINT64_MAX >> WEFT_ID_INDEX_BITS); /* It is about to wrap. */
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(given); i++)
		given[i] = (i % 2 ? weft_ids_add_random : weft_ids_add)(&ids, &given[i]);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(given); i++) {
		assert_ptr_equal(weft_ids_find(&ids, given[i]), &given[i]);
		weft_ids_remove(&ids, given[i]);
		assert_null(weft_ids_find(&ids, 0));
		assert_int_equal(weft_ids_add(&ids, &ids) & WEFT_ID_INDEX_MASK, i);
		assert_null(weft_ids_find(&ids, given[i]));
	}
	weft_ids_close(&ids);
}

static int open_endpoint(void **state)
{
	crowd_open(&crowd, "shm", 1);
	return 0;
}

static int close_endpoint(void **state)
{
	crowd_close(&crowd);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_fault_is_refused_by_name),
		cmocka_unit_test(a_table_that_open_puts_in_place_is_checked_too),
		cmocka_unit_test(every_call_upwards_goes_to_the_parent),
		cmocka_unit_test(a_stale_id_finds_nothing),
	};

	return cmocka_run_group_tests(tests, open_endpoint, close_endpoint);
}
