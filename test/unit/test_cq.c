/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/unit/unit.h"
#include "util/queue/cq.h"

/* Waiting needs calls that later headers mark as deprecated. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static char contexts[1 << 16];

static struct fid_cq *open_cq(struct fixture *fixture, size_t size, enum fi_wait_obj wait_obj)
{
	struct fi_cq_attr attr = { .size = size,
				   .format = FI_CQ_FORMAT_TAGGED,
				   .wait_obj = wait_obj };
	struct fid_cq *cq;

	assert_ok(fi_cq_open(fixture->domain, &attr, &cq, NULL));
	return cq;
}

/* Every member of entry @number is a function of that number. */
static struct weft_completion numbered(size_t number)
{
	return (struct weft_completion){ { &contexts[number], FI_RECV, number + 1,
					   &contexts[number / 2], number + 2, number },
					 number + 3 };
}

static void push(struct fid_cq *cq, size_t number)
{
	struct weft_completion completion = numbered(number);

	weft_cq_push(weft_cq_of(&cq->fid), &completion);
}

static void push_error(struct fid_cq *cq, size_t number, struct weft_error error)
{
	struct weft_completion completion = numbered(number);

	weft_cq_push_error(weft_cq_of(&cq->fid), &completion, &error);
}

static void expect_success(struct fid_cq *cq, size_t number)
{
	struct fi_cq_tagged_entry entry;

	assert_returns(fi_cq_read(cq, &entry, 1), 1);
	assert_int_equal(entry.tag, number);
}

static void spilled_entries_keep_their_order(void **state)
{
	struct fid_cq *cq = open_cq(*state, 4, FI_WAIT_NONE);
	struct fi_cq_err_entry error = { 0 };

	for (size_t i = 0; i < 6; i++)
		push(cq, i);
	push_error(cq, 6, (struct weft_error){ .err = FI_EIO });
	assert_int_equal(weft_cq_of(&cq->fid)->spilled, 3);
	expect_success(cq, 0);
	push(cq, 7); /* The array has room now, but this must not overtake. */
	assert_returns(fi_cq_readerr(cq, &error, 0), -FI_EAGAIN);
	for (size_t i = 1; i < 6; i++)
		expect_success(cq, i);
	assert_returns(fi_cq_read(cq, &error, 1), -FI_EAVAIL);
	assert_returns(fi_cq_readerr(cq, &error, 0), 1);
	assert_int_equal(error.tag, 6);
	expect_success(cq, 7);
	assert_ok(fi_close(&cq->fid));
}

/* The model: entries head to tail are queued, and a flag says which are errors. */
struct model {
	size_t head, tail, entry_size;
	bool is_error[sizeof(contexts)];
};

static void model_read(struct fid_cq *cq, struct model *model)
{
	size_t count = draw(40), ready = 0;
	bool with_sources = draw(2);
	char entries[41 * sizeof(struct fi_cq_tagged_entry)];
	fi_addr_t sources[40];
	ssize_t ret;

	while (model->head + ready < model->tail && !model->is_error[model->head + ready] &&
	       ready < count)
		ready++;
	memset(entries, 0x55, sizeof(entries));
	ret = with_sources ? fi_cq_readfrom(cq, entries, count, sources) :
			     fi_cq_read(cq, entries, count);
	if (model->head == model->tail)
		assert_returns(ret, -FI_EAGAIN);
	else
		assert_returns(ret, model->is_error[model->head] ? -FI_EAVAIL : (ssize_t)ready);
	assert_int_equal(entries[ready * model->entry_size], 0x55);
	for (size_t i = 0; i < ready; i++) {
		struct weft_completion wanted = numbered(model->head++);

		assert_memory_equal(entries + i * model->entry_size, &wanted.entry,
				    model->entry_size);
		assert_true(!with_sources || sources[i] == wanted.source);
	}
}

static void model_read_error(struct fid_cq *cq, struct model *model)
{
	bool due = model->head < model->tail && model->is_error[model->head];
	struct weft_completion wanted = numbered(model->head);
	struct fi_cq_err_entry error = { 0 };

	assert_returns(fi_cq_readerr(cq, &error, 0), due ? 1 : -FI_EAGAIN);
	if (!due)
		return;
	assert_memory_equal(&error, &wanted.entry, sizeof(wanted.entry));
	assert_int_equal(error.err, FI_ETRUNC);
	assert_int_equal(error.prov_errno, -FI_ETRUNC);
	assert_int_equal(error.olen, model->head++ % 3);
}

static void model_push(struct fid_cq *cq, struct model *model, size_t error_odds)
{
	struct weft_completion *slot;
	size_t number = model->tail++;

	model->is_error[number] = !draw(error_odds);
	if (model->is_error[number])
		push_error(cq, number, (struct weft_error){ .err = FI_ETRUNC, .olen = number % 3 });
	else if (draw(2) && (slot = weft_cq_append(weft_cq_of(&cq->fid))))
		*slot = numbered(number);
	else
		push(cq, number);
}

static void random_mixes_match_a_plain_fifo(void **state)
{
	static const size_t entry_sizes[] = { sizeof(struct fi_cq_entry),
					      sizeof(struct fi_cq_entry),
					      sizeof(struct fi_cq_msg_entry),
					      sizeof(struct fi_cq_data_entry),
					      sizeof(struct fi_cq_tagged_entry) };
	static struct model model;

	for_each_seed(200) {
		struct fixture fixture = fixture_open("shm", FI_VERSION(1, 17),
						      draw(2) ? FI_THREAD_DOMAIN : FI_THREAD_SAFE);
		struct fi_cq_attr attr = { .size = draw(3) ? draw(9) : draw(300),
					   .format = (enum fi_cq_format)draw(5) };
		size_t error_odds = 1 + draw(30);
		struct fid_cq *cq;

		model = (struct model){ .entry_size = entry_sizes[attr.format] };
		assert_ok(fi_cq_open(fixture.domain, &attr, &cq, NULL));
		for (int phase = 0; phase < 20; phase++) {
			for (size_t pushes = draw(draw(2) ? 10 : 600); pushes; pushes--)
				model_push(cq, &model, error_odds);
			for (size_t reads = draw(200); reads; reads--)
				(draw(2) ? model_read : model_read_error)(cq, &model);
		}
		assert_ok(fi_close(&cq->fid)); /* What is unread is dropped, and not leaked. */
		fixture_close(&fixture);
	}
}

static void spilled_sources_survive_mixed_reads(void **state)
{
	struct fid_cq *cq = open_cq(*state, 2, FI_WAIT_NONE);
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;

	for (size_t i = 0; i < 10; i++)
		push(cq, i);
	for (size_t i = 0; i < 10; i += 2) {
		expect_success(cq, i);
		assert_returns(fi_cq_readfrom(cq, &entry, 1, &source), 1);
		assert_int_equal(source, numbered(i + 1).source);
	}
	assert_ok(fi_close(&cq->fid));
}

static void the_queue_owns_its_error_data(void **state)
{
	struct fid_cq *cq = open_cq(*state, 0, FI_WAIT_NONE);
	char data[] = "abcdef", mine[8] = "1234567";
	struct fi_cq_err_entry error = { 0 };

	for (size_t i = 0; i < 3; i++)
		push_error(cq, i,
			   (struct weft_error){ .err = FI_EIO, .data = data, .data_size = 6 });
	memset(data, 0, sizeof(data));
	for (int i = 0; i < 2; i++) { /* The second time, the entry is used as the first left it. */
		assert_returns(fi_cq_readerr(cq, &error, 0), 1);
		assert_int_equal(error.err_data_size, 6);
		assert_memory_equal(error.err_data, "abcdef", 6);
	}
	error = (struct fi_cq_err_entry){ .err_data = mine, .err_data_size = 4 };
	assert_returns(fi_cq_readerr(cq, &error, 0), 1);
	assert_int_equal(error.err_data_size, 4);
	assert_string_equal(mine, "abcd567");
	assert_ok(fi_close(&cq->fid));
}

static void error_entries_have_the_size_of_their_api(void **state)
{
	static const struct {
		uint32_t version;
		size_t size;
	} apis[] = { { FI_VERSION(1, 4), 72 },
		     { FI_VERSION(1, 19), 80 },
		     { FI_VERSION(1, 20), 88 } };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(apis); i++) {
		struct fixture fixture = fixture_open("shm", apis[i].version, FI_THREAD_DOMAIN);
		struct fid_cq *cq = open_cq(&fixture, 0, FI_WAIT_NONE);
		uint64_t words[12] = { 0 };

		for (size_t word = apis[i].size / 8; word < WEFT_ARRAY_SIZE(words); word++)
			words[word] = 7;
		push_error(cq, 1, (struct weft_error){ .err = FI_EIO, .cause = "why" });
		assert_returns(fi_cq_readerr(cq, (void *)words, 0), 1);
		assert_int_not_equal(words[apis[i].size / 8 - 1], 0);
		assert_int_equal(words[apis[i].size / 8], 7);
		assert_true(apis[i].size < 88 || words[10] == numbered(1).source);
		assert_ok(fi_close(&cq->fid));
		fixture_close(&fixture);
	}
}

static void open_fails_cleanly_at_each_allocation(void **state)
{
	struct fixture *fixture = *state;
	struct fi_cq_attr attrs[] = { { .wait_obj = FI_WAIT_FD }, { .wait_obj = FI_WAIT_SET } };
	struct fid_cq *cq;

	assert_ok(fi_wait_open(fixture->fabric, &(struct fi_wait_attr){ FI_WAIT_FD, 0 },
			       &attrs[1].wait_set));
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(attrs); i++) {
		long failures = 0;

		for (;; failures++) {
			int ret;

			fail_allocations(failures, 1);
			ret = fi_cq_open(fixture->domain, &attrs[i], &cq, NULL);
			if (!allocation_failed())
				break;
			assert_returns(ret, -FI_ENOMEM);
			assert_returns(fi_wait(attrs[1].wait_set, 0), -FI_ETIMEDOUT);
		}
		assert_true(failures >= 4);
		assert_ok(fi_close(&cq->fid));
	}
	assert_ok(fi_close(&attrs[1].wait_set->fid));
}

static void want_of_memory_is_bridged_and_then_reported(void **state)
{
	struct fid_cq *cq = open_cq(*state, 2, FI_WAIT_NONE);
	struct fi_cq_err_entry error = { 0 };
	size_t kept = 0;

	fail_allocations(0, 1000);
	push_error(cq, 0, (struct weft_error){ .err = FI_ETRUNC, .olen = 5 });
	for (size_t i = 0; i < 1000; i++)
		push(cq, i);
	assert_true(allocation_failed());
	assert_returns(fi_cq_readerr(cq, &error, 0), 1);
	assert_int_equal(error.err, FI_ETRUNC);
	while (fi_cq_read(cq, NULL, 0) == 0)
		expect_success(cq, kept++);
	assert_in_range(kept, 100, 999);
	assert_returns(fi_cq_readerr(cq, &error, 0), 1);
	assert_int_equal(error.err, FI_EOVERRUN);
	assert_ok(fi_close(&cq->fid));
}

static void a_cause_that_was_cut_short_is_still_text(void **state)
{
	struct fid_cq *cq = open_cq(*state, 0, FI_WAIT_NONE);
	char buf[64], cut[12];
	struct fi_cq_err_entry error = { .err_data = cut, .err_data_size = sizeof(cut) };

	push_error(cq, 0, (struct weft_error){ .err = FI_EIO, .cause = "the cable is cut" });
	assert_returns(fi_cq_readerr(cq, &error, 0), 1);
	assert_string_equal(fi_cq_strerror(cq, error.prov_errno, cut, buf, sizeof(buf)),
			    "weft: the c");
	assert_ok(fi_close(&cq->fid));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		fixture_test(spilled_entries_keep_their_order),
		cmocka_unit_test(random_mixes_match_a_plain_fifo),
		fixture_test(spilled_sources_survive_mixed_reads),
		fixture_test(the_queue_owns_its_error_data),
		cmocka_unit_test(error_entries_have_the_size_of_their_api),
		fixture_test(open_fails_cleanly_at_each_allocation),
		fixture_test(want_of_memory_is_bridged_and_then_reported),
		fixture_test(a_cause_that_was_cut_short_is_still_text),
	};

	return cmocka_run_group_tests_name("cq", tests, NULL, NULL);
}
