/* SPDX-License-Identifier: BSD-2-Clause */
/* Atomics: what is allowed, and what each computes. */
#include "test/fabric/transfer/reference.h"

#define CELLS ((size_t)SAMPLES * SAMPLES) /* Each sample as the target of each. */
#define ROW ((CELLS + 1) * DATUM_MAX)	  /* One operation's cells, and a gap. */

/* A library from before API 2.0 is not asked about what came with it. */
static size_t known_datatypes(void)
{
	return fi_version() >= FI_VERSION(2, 0) ? DATATYPES : FI_UINT128 + 1;
}

static size_t known_operations(void)
{
	return fi_version() >= FI_VERSION(2, 0) ? OPERATIONS : FI_MSWAP + 1;
}

/* The most elements in one call, or 0. */
static size_t allowed(struct rig *rig, enum verb verb, size_t datatype, size_t operation)
{
	size_t count;

	if (verb_valid(rig, verb, (enum fi_datatype)datatype, (enum fi_op)operation, &count))
		return 0;
	require(count);
	return count;
}

TRANSFER_CASE(queries_agree, .caps = FI_ATOMIC, .ranks = 1)
{
	static const uint64_t flags[VERBS] = {
		[FETCH] = FI_FETCH_ATOMIC, [COMPARE] = FI_COMPARE_ATOMIC
	};
	struct fi_atomic_attr attr;
	size_t found = 0;

	for (enum verb verb = ATOMIC; verb < VERBS; verb++) {
		for (size_t i = 0; i < known_datatypes() * known_operations(); i++) {
			enum fi_datatype datatype = (enum fi_datatype)(i / known_operations());
			enum fi_op operation = (enum fi_op)(i % known_operations());
			size_t count = allowed(rig, verb, datatype, operation);
			int ret = fi_query_atomic(rig->domain, datatype, operation, &attr,
						  flags[verb]);

			require_equal(ret ? 0 : attr.count, count);
			require(ret || attr.size == datatypes[datatype].size);
			found += !ret;
		}
	}
	require(found);
	require(fi_query_atomic(rig->domain, FI_UINT64, FI_SUM, &attr,
				FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC) < 0);
}

static void require_refusal(struct rig *rig, enum verb verb, size_t datatype, size_t operation)
{
	struct request *request =
		request_new(rig, verb, local_alloc(rig, DATUM_MAX), DATUM_MAX, NOWHERE);
	size_t count;

	request->datatype = (enum fi_datatype)datatype;
	request->operation = (enum fi_op)operation;
	request->unit = DATUM_MAX;
	require_equal(verb_valid(rig, verb, request->datatype, request->operation, &count),
		      -FI_EOPNOTSUPP);
	expect_equal(request_try(rig, request), -FI_EOPNOTSUPP);
}

TRANSFER_CASE(all_that_is_defined_is_allowed, .caps = FI_ATOMIC, .ranks = 1, .weft_only = true)
{
	struct fi_atomic_attr attr;

	for (enum verb verb = ATOMIC; verb < VERBS; verb++) {
		for (size_t type = 0; type <= DATATYPES; type++) {
			for (size_t operation = 0; operation <= OPERATIONS; operation++) {
				if (type < DATATYPES && operation < OPERATIONS &&
				    reference_defines(verb, &datatypes[type],
						      (enum fi_op)operation))
					require_equal(allowed(rig, verb, type, operation),
						      16 * KIB / datatypes[type].size);
				else
					require_refusal(rig, verb, type, operation);
			}
		}
		require_refusal(rig, verb, FI_VOID, FI_SUM);
		require_refusal(rig, verb, FI_UINT8, UINT32_MAX);
	}
	require(fi_query_atomic(rig->domain, FI_UINT64, FI_SUM, &attr, FI_TAGGED) < 0);
}

/* One datatype's values, for one verb by one form. The window has a row for each operation. */
struct trial {
	enum verb verb;
	enum form form;
	bool odd;
	size_t shift; /* Of the rows, off their alignment. */
	struct window window;
	size_t datatype;
	char targets[ROW], operands[ROW], compares[ROW];
};

static void require_cells(const struct trial *trial, size_t operation, const char *what,
			  const char *got, const char *wanted, size_t count)
{
	const struct datatype *type = &datatypes[trial->datatype];

	for (size_t i = 0; i < count; i++)
		if (!reference_same(type, got + i * type->size, wanted + i * type->size))
			check_fail(__FILE__, __LINE__, "%s %zu of operation %zu on %s is wrong, %s",
				   what, i, operation, type->name, request_last);
}

static void operate(struct rig *rig, struct trial *trial, size_t operation, size_t first,
		    size_t count)
{
	size_t unit = datatypes[trial->datatype].size, at = first * unit, len = count * unit;
	size_t most =
		trial->form == VECTOR || trial->form == MESSAGE ? rig->info->tx_attr->iov_limit : 1;
	struct request *request =
		request_new(rig, trial->verb, NULL, len,
			    beyond(trial->window.peer, trial->shift + operation * ROW + at));
	char results[ROW];

	request->form = trial->form;
	request->datatype = (enum fi_datatype)trial->datatype;
	request->operation = (enum fi_op)operation;
	request->unit = unit;
	if (operation != FI_ATOMIC_READ) {
		request->local = pieces_alloc(rig, len, unit, most);
		pieces_fill(&request->local, trial->operands + at);
	}
	if (trial->verb >= FETCH)
		request->result = pieces_alloc(rig, len, unit, least(most, 2));
	if (trial->verb == COMPARE) {
		request->compare = pieces_alloc(rig, len, unit, least(most, 3));
		pieces_fill(&request->compare, trial->compares + at);
	}
	request_run(rig, request);

	pieces_gather(&request->result, results);
	if (trial->verb >= FETCH)
		require_cells(trial, operation, "result", results, trial->targets + at, count);
}

static bool row_matches(const struct datatype *type, const char *got, const char *wanted)
{
	for (size_t at = 0; at < CELLS * type->size; at += type->size)
		if (!reference_same(type, got + at, wanted + at))
			return false;
	return true;
}

static void check_row(struct rig *rig, const struct trial *trial, size_t operation)
{
	const struct datatype *type = &datatypes[trial->datatype];
	const char *row = trial->window.bytes + trial->shift + operation * ROW;
	size_t len = CELLS * type->size;
	char wanted[ROW];

	memcpy(wanted, trial->targets, ROW);
	for (size_t at = 0; at < len; at += type->size)
		reference_apply(type, (enum fi_op)operation, wanted + at, trial->operands + at,
				trial->compares + at);
	/* An atomic that fetches nothing may complete before it is done. */
	for (double end = tool_now() + PATIENCE;
	     !racy(row_matches(type, row, wanted)) && tool_now() < end;)
		rig_poll(rig);
	rig_order_turns(rig);
	require_cells(trial, operation, "target", row, wanted, CELLS);
	expect(all_bytes_are(row + len, ROW - len, 0));
}

static size_t step_of(struct rig *rig, const struct trial *trial, size_t operation)
{
	const struct datatype *type = &datatypes[trial->datatype];
	size_t count = allowed(rig, trial->verb, trial->datatype, operation);

	if (!reference_defines(trial->verb, type, (enum fi_op)operation))
		return 0;
	if (trial->form == INJECT)
		return least(count, rig->info->tx_attr->inject_size / type->size);
	return count;
}

/* Return how many operations the provider has for the datatype. */
static size_t try_datatype(struct rig *rig, struct trial *trial)
{
	const struct datatype *type = &datatypes[trial->datatype];
	size_t tried = 0;

	/* A new one, since an atomic that changes nothing may still be on its way to the last. */
	trial->window = window_open(rig, OPERATIONS * ROW + trial->shift, REMOTE_ACCESS);
	memset(trial->targets, 0, ROW);
	for (size_t cell = 0; cell < CELLS; cell++) {
		size_t at = cell * type->size, own = cell % SAMPLES, other = cell / SAMPLES;
		size_t unlike = (own + 1 + other % (SAMPLES - 1)) % SAMPLES; /* So a swap shows. */

		reference_sample(type, own, trial->odd, trial->targets + at);
		reference_sample(type, other, trial->odd, trial->compares + at);
		reference_sample(type, trial->verb == COMPARE ? unlike : other, trial->odd,
				 trial->operands + at);
	}
	for (size_t operation = 0; operation < OPERATIONS; operation++)
		memcpy(trial->window.bytes + trial->shift + operation * ROW, trial->targets, ROW);
	rig_meet(rig);
	for (size_t operation = 0; operation < known_operations(); operation++) {
		size_t step = step_of(rig, trial, operation);

		/* The first goes alone, since one element often has a path of its own. */
		for (size_t first = 0, count = 1; step && first < CELLS; first += count) {
			count = first ? least(step, CELLS - first) : 1;
			operate(rig, trial, operation, first, count);
		}
	}
	rig_meet(rig);
	for (size_t operation = 0; operation < known_operations(); operation++) {
		if (!step_of(rig, trial, operation))
			continue;
		check_row(rig, trial, operation);
		tried++;
	}
	rig_meet(rig);
	return tried;
}

static void try_all(struct rig *rig, enum verb verb, struct trial *trial)
{
	size_t tried = 0;

	trial->verb = verb;

	for (trial->datatype = 0; trial->datatype < known_datatypes(); trial->datatype++)
		if (!trial->odd || datatypes[trial->datatype].kind == REAL)
			tried += try_datatype(rig, trial);
	if (!tried)
		check_lacks("the provider allows no such atomics");
	if (check_on_weft()) {
		require(link_stat(rig, "sent.atomic.messages") >= 2 * tried);
		if (rig_is_direct(rig))
			require_equal(!link_stat(rig, "posts.atomic"), !!trial->shift);
		else
			require_equal(link_stat(rig, "received.atomic.bytes"),
				      link_stat(rig, "sent.atomic.bytes"));
		require_equal(rig_stat(rig, "sent.write.messages"), 0);
	}
}

#define FORM_CASE(function, verb, call)                                \
	TRANSFER_CASE(function, .caps = FI_ATOMIC)                     \
	{                                                              \
		try_all(rig, verb, &(struct trial){ .form = (call) }); \
	}

FORM_CASE(base_plain, ATOMIC, PLAIN)
FORM_CASE(base_vector, ATOMIC, VECTOR)
FORM_CASE(base_message, ATOMIC, MESSAGE)
FORM_CASE(base_inject, ATOMIC, INJECT)
FORM_CASE(fetch_plain, FETCH, PLAIN)
FORM_CASE(fetch_vector, FETCH, VECTOR)
FORM_CASE(fetch_message, FETCH, MESSAGE)
FORM_CASE(compare_plain, COMPARE, PLAIN)
FORM_CASE(compare_vector, COMPARE, VECTOR)
FORM_CASE(compare_message, COMPARE, MESSAGE)

TRANSFER_CASE(on_self, .caps = FI_ATOMIC, .ranks = 1)
{
	for (enum verb verb = ATOMIC; verb < VERBS; verb++)
		try_all(rig, verb, &(struct trial){ .form = PLAIN });
}

/* The page's formulas compare values, not bits. */
TRANSFER_CASE(negative_zero_and_nan, .caps = FI_ATOMIC)
{
	for (enum verb verb = FETCH; verb < VERBS; verb++)
		try_all(rig, verb, &(struct trial){ .form = PLAIN, .odd = true });
}

TRANSFER_CASE(unaligned_targets, .caps = FI_ATOMIC, .weft_only = true)
{
	for (enum verb verb = ATOMIC; verb < VERBS; verb++)
		try_all(rig, verb, &(struct trial){ .form = PLAIN, .shift = 3 });
}

/* A request for the peer's zeroed window, which then holds the operands, whatever the verb. */
static struct request *fill_request(struct rig *rig, enum verb verb, const struct window *window)
{
	return request_new(rig, verb, local_pattern(rig, window->len, verb), window->len,
			   window->peer);
}

static size_t largest(struct rig *rig, enum verb verb)
{
	size_t len = verb_limit(rig, verb, verb == COMPARE ? FI_CSWAP : FI_SUM);

	if (len > 64 * MIB)
		check_lacks("its largest atomic is too large to try");
	return len;
}

TRANSFER_CASE(largest_count, .caps = FI_ATOMIC)
{
	for (enum verb verb = ATOMIC; verb < VERBS; verb++) {
		struct window window = window_open(rig, largest(rig, verb), REMOTE_ACCESS);
		struct request *request = fill_request(rig, verb, &window);

		request_run(rig, request);
		eventually(rig, tool_pattern_check(window.bytes, window.len, verb) == window.len);
		rig_meet(rig);
		if (verb == ATOMIC)
			continue;
		request_run(rig, request);
		require_pattern(words(&request->result), window.len, verb);
	}
}

TRANSFER_CASE(one_more_than_the_largest_count, .caps = FI_ATOMIC)
{
	for (enum verb verb = ATOMIC; verb < VERBS; verb++) {
		struct window window = window_open(rig, largest(rig, verb) + WORD, REMOTE_ACCESS);
		struct request *request = fill_request(rig, verb, &window);

		for (request->form = PLAIN; request->form <= MESSAGE; request->form++)
			expect_equal(request_try(rig, request), -FI_EMSGSIZE);
		settle(rig);
		require(all_bytes_are(window.bytes, window.len, 0));
	}
}

TRANSFER_CASE(several_ranges, .caps = FI_ATOMIC)
{
	size_t count = least(rig->info->tx_attr->rma_iov_limit, 4);

	for (enum verb verb = ATOMIC; verb < VERBS; verb++) {
		size_t len = count * (count + 1) / 2 * WORD;
		struct window window = window_open(rig, 2 * len, REMOTE_ACCESS);
		char *operands = local_pattern(rig, len, verb), *wanted = rig_alloc(rig, 2 * len);
		struct request *request = request_new(rig, verb, operands, len, window.peer);

		if (rig_is_gni(rig))
			check_skip("gni takes one range at a time");
		if (count < 2 || len > verb_limit(rig, verb, request->operation))
			check_lacks("the provider takes one range at a time");
		request->range_count = count;
		for (size_t i = 0, done = 0; i < count; done += ++i * WORD) { /* Back to front. */
			size_t size = (i + 1) * WORD, at = 2 * (len - done - size);

			request->ranges[i] =
				(struct fi_rma_iov){ window.peer.addr + at, size, window.peer.key };
			memcpy(wanted + at, operands + done, size);
		}
		request_run(rig, request);
		eventually(rig, !memcmp(window.bytes, wanted, 2 * len));
		rig_meet(rig);
		if (verb == ATOMIC)
			continue;
		request_run(rig, request);
		require_pattern(words(&request->result), len, verb);
	}
}

TRANSFER_CASE(entries_have_exact_flags, .caps = FI_ATOMIC)
{
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);

	for (enum verb verb = ATOMIC; verb < VERBS; verb++) {
		struct request *request = request_word(rig, verb, 1, window.peer);

		for (request->form = PLAIN; request->form <= MESSAGE; request->form++) {
			request_run(rig, request);
			request_check_flags(request);
		}
	}
}

TRANSFER_CASE(inject_flag_frees_the_operands, .caps = FI_ATOMIC)
{
	for (enum verb verb = ATOMIC; verb < VERBS; verb++) {
		struct window window = window_open(rig, WORD, REMOTE_ACCESS);
		struct request *request = request_word(rig, verb, 5, window.peer);

		request->flags = FI_INJECT;
		request_post(rig, request);
		*words(&request->local) = 6;
		if (verb == COMPARE)
			*words(&request->compare) = 6;
		request_await(rig, request);
		eventually(rig, *(uint64_t *)window.bytes);
		expect_equal(*(uint64_t *)window.bytes, 5);
	}
}

TRANSFER_CASE(cq_data_follows_the_change, .caps = FI_ATOMIC, .weft_only = true)
{
	journal_watch(rig, NULL);
	for (enum verb verb = ATOMIC; verb < VERBS; verb++) {
		struct window window = window_open(rig, largest(rig, verb), REMOTE_ACCESS);
		struct request *request = fill_request(rig, verb, &window);

		request->flags = FI_REMOTE_CQ_DATA;
		request->data = UINT64_MAX - verb;
		request_post(rig, request);
		eventually(rig, journal.count);
		require_pattern(window.bytes, window.len, verb);
		expect_equal(journal.entries[0].data, request->data);
		expect_equal(journal.entries[0].flags & ~REMOTE_ACCESS,
			     FI_ATOMIC | FI_REMOTE_CQ_DATA);
		request_await(rig, request);
		expect_equal(journal.count--, 1);
	}
}

TRANSFER_CASE(wrong_buffers, .caps = FI_ATOMIC, .ranks = 1, .weft_only = true)
{
	struct window window = window_open(rig, 2 * WORD, REMOTE_ACCESS);
	struct request *model = fill_request(rig, COMPARE, &window), request;
	struct pieces *lists[] = { &request.local, &request.compare, &request.result };

	for (size_t i = 0; i < COUNT(lists); i++) {
		request = *model;
		lists[i]->iov[0].iov_len = WORD;
		expect_equal(request_try(rig, &request), -FI_EINVAL);
		*lists[i] = whole(NULL, 2 * WORD);
		expect_equal(request_try(rig, &request), -FI_EINVAL);
	}
	/* In bytes, this count wraps round to one word. */
	require_equal(fi_atomic(rig->ep, window.bytes, SIZE_MAX / WORD + 2, NULL, rig->peer, 0,
				window.peer.key, FI_UINT64, FI_SUM, NULL),
		      -FI_EMSGSIZE);
	settle(rig);
	require(all_bytes_are(window.bytes, window.len, 0));
}
