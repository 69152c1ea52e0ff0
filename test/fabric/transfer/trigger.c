/* SPDX-License-Identifier: BSD-2-Clause */
/* Transfers that wait for a counter: triggered operations, and the domain's deferred work. */
#include <pthread.h>
#include <stdatomic.h>

#include "test/fabric/transfer/transfer.h"

#define ALL_CAPS (FI_TAGGED | ONE_SIDED | FI_TRIGGER)

struct work {
	struct fi_deferred_work deferred;
	struct arguments args;
	struct fi_op_cntr change;
};

static struct fid_cntr *sent, *received;

static void count_transfers(struct rig *rig)
{
	uint64_t one_sided = rig->check->caps & ONE_SIDED ? FI_READ | FI_WRITE : 0;

	sent = counter_bind(rig, FI_SEND | one_sided, FI_WAIT_UNSPEC);
	received = counter_bind(rig, FI_RECV, FI_WAIT_UNSPEC);
}

/* On Weft a counter drives all that it depends on. Elsewhere the CQ may have to be read, too. */
static void wait_for(struct rig *rig, struct fid_cntr *cntr, uint64_t count)
{
	if (check_on_weft())
		require_ok(fi_cntr_wait(cntr, count, -1));
	expect_counts(rig, cntr, count, 0);
}

static struct request *arm(struct request *request, struct fid_cntr *cntr, size_t threshold)
{
	struct fi_triggered_context2 context = { FI_TRIGGER_THRESHOLD, { { cntr, threshold } } };

	memcpy(&request->op.context, &context, sizeof(context));
	request->flags |= FI_TRIGGER;
	return request;
}

static struct work *work_new(struct rig *rig, struct request *request, struct fid_cntr *trigger,
			     uint64_t threshold, struct fid_cntr *completion)
{
	static const enum fi_op_type types[VERBS] = {
		FI_OP_SEND, FI_OP_TSEND,  FI_OP_RECV,	      FI_OP_TRECV,	   FI_OP_WRITE,
		FI_OP_READ, FI_OP_ATOMIC, FI_OP_FETCH_ATOMIC, FI_OP_COMPARE_ATOMIC
	};
	struct work *work = rig_alloc(rig, sizeof(*work));

	request->context = &work->deferred.context;
	journal_watch(rig, request->context);
	request_arguments(rig, request, &work->args);
	work->deferred = (struct fi_deferred_work){ .threshold = threshold,
						    .triggering_cntr = trigger,
						    .completion_cntr = completion,
						    .op_type = types[request->verb],
						    .op.msg = &work->args.msg };
	return work;
}

static struct work *change_new(struct rig *rig, enum fi_op_type type, struct fi_op_cntr change,
			       struct fid_cntr *trigger, uint64_t threshold)
{
	struct work *work = rig_alloc(rig, sizeof(*work));

	work->change = change;
	work->deferred = (struct fi_deferred_work){ .threshold = threshold,
						    .triggering_cntr = trigger,
						    .op_type = type,
						    .op.cntr = &work->change };
	return work;
}

static int control(struct rig *rig, int command, void *arg)
{
	int ret = fi_control(&rig->domain->fid, command, arg);

	if (ret == -FI_ENOSYS && !rig->check->weft_only)
		check_lacks("the provider has no such deferred work");
	return ret;
}

static struct work *queue(struct rig *rig, struct work *work)
{
	expect_equal(control(rig, FI_QUEUE_WORK, &work->deferred), 0);
	return work;
}

/* Work that adds @value to @cntr. */
static struct work *queue_add(struct rig *rig, struct fid_cntr *cntr, uint64_t value,
			      struct fid_cntr *trigger, uint64_t threshold)
{
	return queue(rig, change_new(rig, FI_OP_CNTR_ADD, (struct fi_op_cntr){ cntr, value },
				     trigger, threshold));
}

/* A transfer of one word, the other half that a message needs, and where the word will show. */
struct scene {
	struct request *request, *counterpart;
	const uint64_t *outcome;
};

static struct scene scene_open(struct rig *rig, enum verb verb)
{
	static const enum verb counterparts[] = { RECV, TRECV, SEND, TSEND };
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);
	struct scene scene = { request_word(rig, verb, 0, window.peer), NULL,
			       (uint64_t *)window.bytes };

	if (verb < WRITE) {
		scene.counterpart =
			request_word(rig, counterparts[verb], verb < RECV ? 0 : 7, NOWHERE);
		scene.outcome = words(&request_post(rig, scene.counterpart)->local);
	}
	if (verb == READ)
		*(uint64_t *)window.bytes = 7;
	if (verb == RECV || verb == TRECV || verb == READ)
		scene.outcome = words(&scene.request->local);
	return scene;
}

/* Nothing moves below the threshold of 2, and the buffer is read only once it has been reached. */
static void scene_play(struct rig *rig, const struct scene *scene, struct fid_cntr *trigger)
{
	require_ok(fi_cntr_add(trigger, 1));
	settle(rig);
	expect_equal(*scene->outcome, 0);
	expect(!scene->request->op.done);
	if (scene->outcome != words(&scene->request->local))
		*words(&scene->request->local) = 7;
	rig_meet(rig);
	require_ok(fi_cntr_add(trigger, 1));
	eventually(rig, *scene->outcome);
	expect_equal(*scene->outcome, 7);
	if (scene->counterpart)
		request_await(rig, scene->counterpart);
}

static void trigger_each_verb(struct rig *rig)
{
	for (enum verb verb = 0; verb < VERBS; verb++) {
		struct fid_cntr *trigger = counter_open(rig, FI_WAIT_NONE);
		struct scene scene = scene_open(rig, verb);

		request_post(rig, arm(scene.request, trigger, 2));
		scene_play(rig, &scene, trigger);
		request_await(rig, scene.request);
	}
	expect_counts(rig, sent, VERBS, 0);
	expect_counts(rig, received, WRITE, 0);
}

TRANSFER_CASE(each_operation_waits, .caps = ALL_CAPS, .prepare = count_transfers)
{
	trigger_each_verb(rig);
}

TRANSFER_CASE(each_operation_waits_to_self, .caps = ALL_CAPS, .prepare = count_transfers,
	      .ranks = 1)
{
	trigger_each_verb(rig);
}

/* fi_trigger(3) defers every transfer on such an endpoint, whether or not its call takes flags. */
static void trigger_by_default(struct rig *rig, bool on_alias)
{
	struct fid_ep *own = rig->ep, *triggerable = own;

	rig_warm_up(rig);
	for (size_t i = 0; i < 2 * (size_t)VERBS; i++) {
		struct fid_cntr *trigger = counter_open(rig, FI_WAIT_NONE);
		struct scene scene = scene_open(rig, i / 2);
		uint64_t direction = verb_flags(i / 2) & FI_RECV ? FI_RECV : FI_TRANSMIT;
		uint64_t flags = direction | FI_TRIGGER;

		require_offered(on_alias ? fi_ep_alias(own, &triggerable, flags) :
					   fi_control(&own->fid, FI_SETOPSFLAG, &flags));
		arm(scene.request, trigger, 2)->flags = 0;
		scene.request->form = i % 2 ? MESSAGE : PLAIN;
		rig->ep = triggerable;
		request_post(rig, scene.request);
		rig->ep = own;
		if (direction == FI_TRANSMIT) /* An inject has no context to name a counter. */
			require_equal(fi_inject(triggerable, "x", 1, rig->peer), -FI_EINVAL);
		require_ok(on_alias ? fi_close(&triggerable->fid) :
				      fi_control(&own->fid, FI_SETOPSFLAG, &direction));
		scene_play(rig, &scene, trigger);
		request_await(rig, scene.request);
	}
}

TRANSFER_CASE(an_alias_triggers_every_call, .caps = ALL_CAPS, .weft_only = true)
{
	trigger_by_default(rig, true);
}

TRANSFER_CASE(a_default_flag_triggers_every_call, .caps = ALL_CAPS, .weft_only = true)
{
	trigger_by_default(rig, false);
}

TRANSFER_CASE(threshold_already_met, .caps = FI_TRIGGER)
{
	struct fid_cntr *trigger = counter_open(rig, FI_WAIT_NONE);

	require_ok(fi_cntr_set(trigger, 3));
	for (size_t threshold = 0; threshold <= 3; threshold += 3) {
		struct request *receive = request_post(rig, request_word(rig, RECV, 0, NOWHERE));

		request_await(rig, request_post(rig, arm(request_word(rig, SEND, 7, NOWHERE),
							 trigger, threshold)));
		request_await(rig, receive);
		require_equal(*words(&receive->local), 7);
	}
}

TRANSFER_CASE(inject_flag_frees_the_buffer_at_once, .caps = ONE_SIDED | FI_TRIGGER,
	      .weft_only = true)
{
	static const enum verb verbs[] = { SEND, WRITE, ATOMIC, COMPARE };

	for (size_t i = 0; i < COUNT(verbs); i++) {
		struct fid_cntr *trigger = counter_open(rig, FI_WAIT_NONE);
		struct scene scene = scene_open(rig, verbs[i]);

		*words(&scene.request->local) = 7;
		scene.request->flags = FI_INJECT;
		request_post(rig, arm(scene.request, trigger, 1));
		*words(&scene.request->local) = 8;
		if (verbs[i] == COMPARE)
			*words(&scene.request->compare) = 8;
		require_ok(fi_cntr_add(trigger, 1));
		request_await(rig, scene.request);
		eventually(rig, *scene.outcome);
		expect_equal(*scene.outcome, 7);
	}
}

/* By threshold, and then as they were posted, even when one step passes them all. */
static void send_in_order(struct rig *rig, bool deferred)
{
	static const size_t thresholds[] = { 5, 2, 9, 2, 1, 5, 2, 7 };
	static const uint64_t order[] = { 4, 1, 3, 6, 0, 5, 7, 2 };
	struct fid_cntr *trigger = counter_open(rig, FI_WAIT_NONE);
	struct fid_cntr *done = counter_open(rig, FI_WAIT_NONE);
	struct request *sends[COUNT(order)], *receive = request_word(rig, RECV, 0, NOWHERE);

	for (size_t i = 0; i < COUNT(order); i++) {
		sends[i] = request_word(rig, SEND, i, NOWHERE);
		if (deferred)
			queue(rig, work_new(rig, sends[i], trigger, thresholds[i], done));
		else
			request_post(rig, arm(sends[i], trigger, thresholds[i]));
	}
	require_ok(fi_cntr_set(trigger, 100));
	for (size_t i = 0; i < COUNT(order); i++) {
		request_run(rig, receive);
		require_equal(*words(&receive->local), order[i]);
	}
	for (size_t i = 0; !deferred && i < COUNT(order); i++)
		request_await(rig, sends[i]);
	expect_counts(rig, done, deferred ? COUNT(order) : 0, 0);
}

TRANSFER_CASE(operations_start_in_order, .caps = FI_TRIGGER)
{
	send_in_order(rig, false);
}

TRANSFER_CASE(work_starts_in_order, .caps = FI_TRIGGER)
{
	send_in_order(rig, true);
}

/* Rank 1 sends each message back when it has come, while it only waits for the last to leave. */
TRANSFER_CASE(a_receive_triggers_its_echo, .caps = FI_TRIGGER, .prepare = count_transfers)
{
	for (size_t i = 0; i < COUNT(protocol_sizes); i++) {
		size_t len = protocol_sizes[i];
		char *in = local_alloc(rig, len),
		     *out = rig->rank ? in : local_pattern(rig, len, i);
		struct request *send = request_new(rig, SEND, out, len, NOWHERE);

		request_post(rig, request_new(rig, RECV, in, len, NOWHERE));
		request_post(rig, rig->rank ? arm(send, received, i + 1) : send);
		if (rig->rank)
			continue;
		wait_for(rig, received, i + 1);
		require_pattern(in, len, i);
	}
	wait_for(rig, sent, COUNT(protocol_sizes));
}

TRANSFER_CASE(reading_the_event_queue_fires_triggers, .caps = FI_TRIGGER, .types = ON_MSG,
	      .prepare = count_transfers, .weft_only = true)
{
	struct request *receive = request_post(rig, request_word(rig, RECV, 0, NOWHERE));
	struct request *send = request_word(rig, SEND, 7, NOWHERE);
	struct event event;

	if (rig->rank)
		request_post(rig, arm(send, received, 1));
	rig_meet_quietly(rig);
	if (!rig->rank) {
		request_post(rig, send);
		eventually(rig, receive->op.done);
	}
	while (rig->rank && !rig_has_news(rig, 0))
		require(!rig_next_event(rig, &event, 1));
	rig_meet(rig);
	request_await(rig, send);
	request_await(rig, receive);
	require_equal(*words(&receive->local), 7);
}

TRANSFER_CASE(waiting_operations_are_cancelled, .caps = ALL_CAPS, .weft_only = true)
{
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);
	struct fid_cntr *trigger = counter_open(rig, FI_WAIT_NONE);

	for (enum verb verb = 0; verb < VERBS; verb++) {
		struct request *request = request_word(rig, verb, 7, window.peer);

		request_post(rig, arm(request, trigger, 1));
		require_equal(fi_close(&trigger->fid), -FI_EBUSY);
		require_ok(fi_cancel(&rig->ep->fid, &request->op));
		await(rig, &request->op, FI_ECANCELED);
		expect_equal(request->op.result.flags, verb_flags(verb));
	}
	require_ok(fi_cntr_add(trigger, 1));
	settle(rig);
	require(all_bytes_are(window.bytes, WORD, 0));
	require_equal(rig_stat(rig, "unexpected.messages"), 0);
	rig_drop(rig, trigger);
}

TRANSFER_CASE(a_shared_context_without_a_cq_reports_a_cancel, .caps = FI_TRIGGER, .ranks = 1,
	      .no_endpoint = true, .weft_only = true)
{
	struct request *receive = request_word(rig, RECV, 0, NOWHERE);
	struct arguments args;
	struct fid_ep *srx;

	require_ok(fi_srx_context(rig->domain, rig->info->rx_attr, &srx, NULL));
	rig->info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	rig_join(rig, rig->cq, rig_keep(rig, srx), &rig->peer);
	request_arguments(rig, arm(receive, counter_open(rig, FI_WAIT_NONE), 1), &args);
	require_ok(fi_recvmsg(srx, &args.msg.msg, receive->flags));
	require_ok(fi_cancel(&srx->fid, &receive->op));
	eventually(rig, receive->op.done);
	await(rig, &receive->op, FI_ECANCELED);
}

TRANSFER_CASE(closing_an_endpoint_drops_what_waits, .caps = FI_TRIGGER, .weft_only = true)
{
	struct fid_cntr *trigger = counter_open(rig, FI_WAIT_NONE);
	struct fid_cntr *done = counter_open(rig, FI_WAIT_NONE);

	request_post(rig, arm(request_word(rig, SEND, 7, NOWHERE), trigger, 1));
	queue(rig, work_new(rig, request_word(rig, SEND, 7, NOWHERE), trigger, 1, done));
	rig_meet(rig);
	rig_close_endpoint(rig);
	require_ok(fi_cntr_add(trigger, 1));
	rig_idle(rig, QUIET_SECONDS);
	require_equal(fi_cntr_read(done), 0);
	require_equal(rig->completions + journal.count, 0);
}

static void defer_each_verb(struct rig *rig, uint64_t flags)
{
	struct fid_cntr *done = counter_open(rig, FI_WAIT_NONE);

	for (enum verb verb = 0; verb < VERBS; verb++) {
		struct fid_cntr *trigger = counter_open(rig, FI_WAIT_NONE);
		struct scene scene = scene_open(rig, verb);

		scene.request->flags = flags;
		queue(rig, work_new(rig, scene.request, trigger, 2, done));
		scene_play(rig, &scene, trigger);
		expect_counts(rig, done, verb + 1, 0);
		if (!flags)
			continue;
		eventually(rig, journal.count > verb);
		expect(journal.entries[verb].op_context == scene.request->context);
		expect_equal(journal.entries[verb].flags, verb_flags(verb));
	}
	settle(rig);
	require_equal(journal.count, flags ? VERBS : 0);
	/* The four counterparts are ordinary operations. */
	expect_counts(rig, sent, flags ? VERBS : 2, 0);
	expect_counts(rig, received, flags ? 4 : 2, 0);
}

TRANSFER_CASE(each_work_waits, .caps = ALL_CAPS, .prepare = count_transfers)
{
	defer_each_verb(rig, 0);
}

TRANSFER_CASE(work_may_ask_for_completions, .caps = ALL_CAPS, .prepare = count_transfers)
{
	defer_each_verb(rig, FI_COMPLETION);
}

TRANSFER_CASE(work_sets_and_adds, .caps = FI_TRIGGER, .ranks = 1)
{
	struct fid_cntr *trigger = counter_open(rig, FI_WAIT_NONE);
	struct fid_cntr *cntr = counter_open(rig, FI_WAIT_NONE);

	queue_add(rig, cntr, 1, trigger, 0);
	expect_counts(rig, cntr, 1, 0);
	queue_add(rig, cntr, 5, trigger, 2);
	queue(rig, change_new(rig, FI_OP_CNTR_SET, (struct fi_op_cntr){ cntr, 40 }, trigger, 1));
	settle(rig);
	expect_counts(rig, cntr, 1, 0);
	require_ok(fi_cntr_add(trigger, 2));
	expect_counts(rig, cntr, 45, 0);
}

TRANSFER_CASE(errors_count_towards_work, .caps = FI_TRIGGER, .ranks = 1)
{
	struct fid_cntr *trigger = counter_open(rig, FI_WAIT_NONE);
	struct fid_cntr *cntr = counter_open(rig, FI_WAIT_NONE);

	queue_add(rig, cntr, 1, trigger, 2);
	require_ok(fi_cntr_add(trigger, 1));
	require_ok(fi_cntr_adderr(trigger, 1));
	expect_counts(rig, cntr, 1, 0);
}

/* Each link starts the next. Started from within one another, they would overflow the stack. */
TRANSFER_CASE(long_chain_of_work, .caps = FI_TRIGGER, .ranks = 1, .seconds = 10)
{
	struct fid_cntr *cntrs[] = { counter_open(rig, FI_WAIT_NONE),
				     counter_open(rig, FI_WAIT_NONE) };
	const size_t laps = 25000;
	struct work *works = rig_alloc(rig, 2 * laps * sizeof(*works));
	struct work *model = change_new(rig, FI_OP_CNTR_ADD, (struct fi_op_cntr){ 0 }, NULL, 0);

	for (size_t i = 0; i < 2 * laps; i++) {
		works[i].change = (struct fi_op_cntr){ cntrs[!(i % 2)], 1 };
		works[i].deferred = model->deferred;
		works[i].deferred.triggering_cntr = cntrs[i % 2];
		works[i].deferred.threshold = i / 2 + 1;
		works[i].deferred.op.cntr = &works[i].change;
		queue(rig, &works[i]);
	}
	require_ok(fi_cntr_add(cntrs[0], 1));
	expect_counts(rig, cntrs[0], laps + 1, 0);
	expect_counts(rig, cntrs[1], laps, 0);
}

/* Read the peer's data, write it back further on, and say so: all behind one wait. */
TRANSFER_CASE(chain_of_transfers, .caps = FI_RMA | FI_TRIGGER)
{
	const size_t len = MIB;
	struct window window = window_open(rig, 2 * len, REMOTE_ACCESS);
	struct fid_cntr *steps = counter_open(rig, FI_WAIT_UNSPEC);
	char *buf = local_alloc(rig, len);
	struct request *chain[] = { request_new(rig, READ, buf, len, window.peer),
				    request_new(rig, WRITE, buf, len, beyond(window.peer, len)),
				    request_word(rig, SEND, 0, NOWHERE),
				    request_word(rig, RECV, 0, NOWHERE) };

	tool_pattern_fill(window.bytes, len, (uint64_t)rig->rank);
	chain[1]->flags = FI_DELIVERY_COMPLETE;
	for (size_t i = 0; i < COUNT(chain); i++)
		queue(rig, work_new(rig, chain[i], steps, least(i + 1, 3), steps));
	rig_meet(rig);
	require_ok(fi_cntr_add(steps, 1));
	wait_for(rig, steps, 1 + COUNT(chain));
	require_pattern(window.bytes + len, len, (uint64_t)rig->rank);
}

TRANSFER_CASE(failed_work_is_reported, .caps = FI_RMA | FI_TRIGGER, .weft_only = true)
{
	struct window window = window_open(rig, WORD, FI_REMOTE_READ);
	struct fid_cntr *done = counter_open(rig, FI_WAIT_NONE);
	struct fid_cntr *after = counter_open(rig, FI_WAIT_NONE);

	queue_add(rig, after, 1, done, 1);
	queue(rig, work_new(rig, request_word(rig, WRITE, 7, window.peer), after, 0, done));
	expect_counts(rig, done, 0, 1);
	expect_counts(rig, after, 1, 0);
	eventually(rig, journal.count);
	require_equal(journal.entries[0].err, FI_EACCES);
}

TRANSFER_CASE(work_is_cancelled, .caps = FI_TRIGGER, .ranks = 1)
{
	struct fid_cntr *trigger = counter_open(rig, FI_WAIT_NONE);
	struct fid_cntr *cntr = counter_open(rig, FI_WAIT_NONE);
	struct work *works[3];

	for (size_t i = 0; i < COUNT(works); i++)
		works[i] = queue_add(rig, cntr, 1U << i, trigger, 1);
	require_ok(control(rig, FI_CANCEL_WORK, &works[1]->deferred));
	require_ok(fi_cntr_add(trigger, 1));
	settle(rig);
	expect_counts(rig, cntr, 5, 0);
	for (size_t i = 0; check_on_weft() && i < COUNT(works); i++)
		require_equal(control(rig, FI_CANCEL_WORK, &works[i]->deferred), -FI_ENOENT);
}

static void flush(struct rig *rig, bool all)
{
	struct fid_cntr *triggers[] = { counter_open(rig, FI_WAIT_NONE),
					counter_open(rig, FI_WAIT_NONE) };
	struct fid_cntr *cntr = counter_open(rig, FI_WAIT_NONE);
	struct fi_deferred_work first = { .triggering_cntr = triggers[0] };

	for (size_t i = 0; i < 4; i++)
		queue_add(rig, cntr, 1U << i, triggers[i % 2], 1 + i);
	require_ok(control(rig, FI_FLUSH_WORK, all ? NULL : &first));
	for (size_t i = 0; i < 2; i++)
		require_ok(fi_cntr_add(triggers[i], 10));
	settle(rig);
	expect_counts(rig, cntr, all ? 0 : 2 + 8, 0);
}

TRANSFER_CASE(all_work_is_flushed, .caps = FI_TRIGGER, .ranks = 1)
{
	flush(rig, true);
}

/* The page does not say how the counter is named. Weft takes it from a struct fi_deferred_work. */
TRANSFER_CASE(one_counters_work_is_flushed, .caps = FI_TRIGGER, .ranks = 1, .weft_only = true)
{
	flush(rig, false);
}

static atomic_bool enough;

static void *keep_flushing(void *rig)
{
	while (!enough)
		require_ok(control(rig, FI_FLUSH_WORK, NULL));
	return NULL;
}

/* One of the two gets each piece of work, which lets go of its counter once. */
TRANSFER_CASE(work_is_cancelled_while_another_thread_flushes, .caps = FI_TRIGGER, .ranks = 1,
	      .threaded = true, .weft_only = true)
{
	struct fid_cntr *trigger = counter_open(rig, FI_WAIT_NONE);
	struct work *work = work_new(rig, request_word(rig, RECV, 0, NOWHERE), trigger, 1, NULL);
	pthread_t thread;

	require_ok(pthread_create(&thread, NULL, keep_flushing, rig));
	for (double end = tool_now() + 0.3; tool_now() < end; journal.count = 0) {
		queue(rig, work);
		fi_cancel(&rig->ep->fid, &work->deferred.context);
		if (fi_cq_read(rig->cq, NULL, 0) == -FI_EAVAIL)
			rig_poll(rig);
		require(!journal.count || journal.entries[0].err == FI_ECANCELED);
	}
	enough = true;
	require_ok(pthread_join(thread, NULL));
	rig_drop(rig, trigger);
}

TRANSFER_CASE(work_cannot_claim, .caps = FI_TAGGED | FI_TRIGGER, .ranks = 1, .weft_only = true)
{
	static const uint64_t flags[] = { FI_PEEK | FI_CLAIM, FI_CLAIM };
	struct fid_cntr *trigger = counter_open(rig, FI_WAIT_NONE);
	struct request *receive = request_word(rig, TRECV, 0, NOWHERE);

	rig_watch_log();
	for (size_t i = 0; i < COUNT(flags); i++) {
		struct work *work;

		receive->flags = flags[i];
		work = work_new(rig, receive, trigger, 1, NULL);
		require_equal(control(rig, FI_QUEUE_WORK, &work->deferred), -FI_ENOSYS);
	}
	require_logged("FI_CLAIM");
	rig_drop(rig, trigger);
}

TRANSFER_CASE(wrong_calls, .caps = FI_TRIGGER, .ranks = 1, .weft_only = true)
{
	struct fid_cntr *cntr = counter_open(rig, FI_WAIT_NONE);
	struct request *send = request_word(rig, SEND, 7, NOWHERE);
	struct work *add = change_new(rig, FI_OP_CNTR_ADD, (struct fi_op_cntr){ cntr, 1 }, cntr, 0);
	struct fi_deferred_work wrong[] = { add->deferred, add->deferred, add->deferred,
					    add->deferred };

	wrong[0].triggering_cntr = NULL;
	wrong[1].completion_cntr = cntr;
	wrong[2].op.cntr = NULL;
	wrong[3].op_type = (enum fi_op_type)77;
	for (size_t i = 0; i < COUNT(wrong); i++)
		require_equal(control(rig, FI_QUEUE_WORK, &wrong[i]),
			      i < 3 ? -FI_EINVAL : -FI_ENOSYS);
	require_equal(control(rig, FI_QUEUE_WORK, NULL), -FI_EINVAL);
	require_equal(request_try(rig, arm(send, NULL, 0)), -FI_EINVAL);
	require_equal(fi_sendmsg(rig->ep, &(struct fi_msg){ .addr = rig->peer }, FI_TRIGGER),
		      -FI_EINVAL);
	arm(send, cntr, 0);
	memcpy(&send->op.context, &(enum fi_trigger_event){ FI_TRIGGER_XPU },
	       sizeof(enum fi_trigger_event));
	require(request_try(rig, send) < 0);
	settle(rig);
	expect_counts(rig, cntr, 0, 0);
	require(!send->op.done);
}
