/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer is killed: how soon that is known, at which steps it may happen, and what comes after. */
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define DEATH_CASE(function, ...) TRANSFER_CASE(function, PORTABLE, .reliable = true, __VA_ARGS__)

/* An operation, which the provider may be slow to accept, or may refuse. */
struct attempt {
	struct request *request;
	ssize_t ret;
};

static struct attempt attempt_new(struct rig *rig, enum verb verb, size_t len, struct place place)
{
	void *buf = verb == READ || verb == RECV ? local_alloc(rig, len) :
						   local_pattern(rig, len, 1);
	struct request *request = request_new(rig, verb, buf, len, place);

	verb_limit(rig, verb, request->operation);
	request->flags = verb == SEND || verb == WRITE ? FI_DELIVERY_COMPLETE : 0;
	return (struct attempt){ request, -FI_EAGAIN };
}

/* Return whether it has ended. */
static bool advance(struct rig *rig, struct attempt *attempt)
{
	if (attempt->ret == -FI_EAGAIN)
		attempt->ret = request_try_once(rig, attempt->request);
	rig_poll(rig);
	return attempt->ret ? attempt->ret != -FI_EAGAIN : attempt->request->op.done;
}

/* Return whether it has failed. */
static bool await_end(struct rig *rig, struct attempt *attempt, double death)
{
	while (!advance(rig, attempt))
		if (tool_now() > death + PATIENCE * rig->slowness)
			check_fail(__FILE__, __LINE__, "%d s after the death it %s, %s", PATIENCE,
				   attempt->ret ? "still gets -FI_EAGAIN" : "has not ended",
				   request_last);
	if (tool_now() > death + rig->slowness)
		check_fail(__FILE__, __LINE__, "it ended %.1f s after the death, %s",
			   tool_now() - death, request_last);
	return attempt->ret || attempt->request->op.result.err;
}

/* Rank 1 makes no call after the warm-up, so nothing that is posted then can succeed. */
static void fail_in_time(struct rig *rig, enum verb verb, size_t len, bool pending)
{
	struct place place = verb >= WRITE ? window_open(rig, len, REMOTE_ACCESS).peer : NOWHERE;
	struct attempt attempt = attempt_new(rig, verb, len, place);
	double death;

	rig_warm_up(rig);
	rig_meet_quietly(rig);
	if (rig->rank) {
		require(rig_hear(rig, 0, NULL));
		check_die();
	}
	for (double end = tool_now() + QUIET_SECONDS; pending && tool_now() < end;)
		if (advance(rig, &attempt))
			(rig_is_direct(rig) ? check_skip :
					      check_lacks)("it ends with no call at the peer");
	rig_tell(rig, 1, 0);
	death = tool_now();
	require(!rig_hear(rig, 1, NULL));
	if (!pending)
		rig_idle(rig, 0.1);
	expect(await_end(rig, &attempt, death));
}

#define IN_TIME_CASE(function, needs, verb, len, pending)                               \
	DEATH_CASE(function, .caps = (needs),                                           \
		   .op_flags = (len) == WORD ? FI_DELIVERY_COMPLETE : 0, .seconds = 15, \
		   .no_thread = (pending))                                              \
	{                                                                               \
		fail_in_time(rig, verb, len, pending);                                  \
	}

IN_TIME_CASE(a_short_send_fails_within_a_second, 0, SEND, WORD, true)
IN_TIME_CASE(a_long_send_fails_within_a_second, 0, SEND, 16 * MIB, true)
IN_TIME_CASE(a_later_send_fails_within_a_second, 0, SEND, WORD, false)
IN_TIME_CASE(a_write_fails_within_a_second, FI_RMA, WRITE, RENDEZVOUS_SIZE, true)
IN_TIME_CASE(a_read_fails_within_a_second, FI_RMA, READ, RENDEZVOUS_SIZE, true)
IN_TIME_CASE(an_atomic_fails_within_a_second, FI_ATOMIC, FETCH, WORD, true)
IN_TIME_CASE(a_directed_receive_fails_within_a_second, FI_DIRECTED_RECV, RECV, WORD, true)

/* No thread can complete a receive for which nothing was sent. */
DEATH_CASE(with_threads_a_receive_fails_within_a_second, .caps = FI_DIRECTED_RECV, .seconds = 15)
{
	fail_in_time(rig, RECV, WORD, true);
}

static void require_one_shutdown(struct rig *rig)
{
	struct event event;

	rig_expect(rig, FI_SHUTDOWN, &rig->ep->fid);
	rig_poll(rig);
	require(!rig_next_event(rig, &event, 0));
}

static size_t size_of(const struct rig *rig)
{
	return rig->check->variant == FETCH ? WORD : RENDEZVOUS_SIZE;
}

static bool all_had_ended;

/* Each does to the other what the variant says. They take turns from first contact on. */
static void die_after_turns(struct rig *rig, size_t turns)
{
	enum verb verb = (enum verb)rig->check->variant;
	struct attempt attempts[2] = { 0 };
	struct window window = { 0 };
	size_t count = verb == SEND ? 2 : 1;
	double death;

	life_join(rig);
	if (verb != SEND)
		window = window_over(rig, rig_pattern(rig, size_of(rig), 1), size_of(rig),
				     REMOTE_ACCESS);
	for (size_t i = 0; i < count; i++)
		attempts[i] = attempt_new(rig, i ? RECV : verb, size_of(rig), window.peer);
	rig_meet_quietly(rig);
	all_had_ended = false;
	for (size_t turn = 0; turn < turns; turn++) {
		if (turn % 2 != (size_t)rig->rank) {
			require(rig_hear(rig, !rig->rank, NULL));
			continue;
		}
		all_had_ended = advance(rig, &attempts[turn / 2 % count]) &&
				attempts[0].request->op.done &&
				attempts[count - 1].request->op.done;
		rig_tell(rig, !rig->rank, 0);
	}
	if (rig->rank)
		return;
	death = tool_now();
	life_await_end(rig);
	for (size_t i = 0; i < count; i++) {
		const struct request *request = attempts[i].request;
		bool failed = await_end(rig, &attempts[i], death);

		expect(!failed || !all_had_ended);
		if (!failed && (request->verb == READ || request->verb == RECV))
			require_pattern(words(&request->local), size_of(rig), 1);
		if (i + 1 == count)
			break;
		/* Take what this life has sent, or it would be found in the next. */
		if (attempts[1].ret == -FI_EAGAIN)
			advance(rig, &attempts[1]);
		if (attempts[1].ret)
			break;
		/* Unless it has matched, it would stay posted. */
		if (!attempts[1].request->op.done)
			fi_cancel(&rig->ep->fid, &attempts[1].request->op);
	}
	if (rig->type == FI_EP_MSG)
		require_one_shutdown(rig);
}

static void die_at_each_step(struct rig *rig)
{
	for (uint64_t turns = 0, over = false; !over; turns += 1 + turns / 12) {
		life_run(rig, die_after_turns, turns);
		over = all_had_ended;
		rig_tell(rig, 1, over);
		require(rig_hear(rig, 0, &over));
	}
}

/* ThreadSanitizer lets no child of a process with threads start one. */
#define ANY_STEP_CASE(function, needs, verb)                                          \
	DEATH_CASE(function, .caps = (needs), .variant = (verb), .no_endpoint = true, \
		   .no_thread = THREAD_SANITIZED)                                     \
	{                                                                             \
		die_at_each_step(rig);                                                \
	}

ANY_STEP_CASE(at_any_step_of_a_send, 0, SEND)
ANY_STEP_CASE(at_any_step_of_a_write, FI_RMA, WRITE)
ANY_STEP_CASE(at_any_step_of_a_read, FI_RMA, READ)
ANY_STEP_CASE(at_any_step_of_an_atomic, FI_ATOMIC, FETCH)

enum { QUESTION, ANSWER, LEFT_OVER };

static char first_name[ADDR_ROOM];
static uint64_t first_name_len;

static void take_first_name(struct rig *rig)
{
	if (!rig->rank)
		return;
	/* fi_shm(7) has a name with its own prefix made unique, so that would not come again. */
	if (!first_name_len && rig->info->addr_format == FI_ADDR_STR)
		first_name_len = (uint64_t)sprintf(first_name, "fi_ns://weft-check-%d", getpid()) +
				 1;
	if (!first_name_len)
		return;
	free(rig->info->src_addr);
	rig->info->src_addr = malloc(ADDR_ROOM);
	require(rig->info->src_addr);
	memcpy(rig->info->src_addr, first_name, ADDR_ROOM);
	rig->info->src_addrlen = first_name_len;
}

static void serve_one_life(struct rig *rig, size_t number)
{
	uint64_t asked = 0;

	rig_recv(rig, &asked, WORD, QUESTION);
	require_equal(asked, number);
	rig_send(rig, &asked, WORD, ANSWER);
	rig_meet(rig);
	rig_meet_quietly(rig);
	require(rig_hear(rig, 0, NULL));
}

/* One question is left to each life that it never reads. Only then does the client make a call. */
static void ask_one_life(struct rig *rig, size_t number)
{
	uint64_t *asked = rig_alloc(rig, WORD), answer = 0;
	struct op *unread = rig_alloc(rig, sizeof(*unread));

	*asked = number;
	for (int failures = 0;; failures++) { /* The first may go before the death is noticed. */
		struct op op = { 0 };

		if (!rig_tsendmsg(rig, asked, WORD, QUESTION, &op, FI_DELIVERY_COMPLETE) &&
		    !rig_wait(rig, &op))
			break;
		require(number && failures < (check_on_weft() ? 1 : 100));
		rig_idle(rig, QUIET_SECONDS);
	}
	rig_recv(rig, &answer, WORD, ANSWER);
	require_equal(answer, number);
	rig_meet(rig);
	rig_meet_quietly(rig);
	require_ok(rig_tsendmsg(rig, asked, WORD, QUESTION, unread, FI_DELIVERY_COMPLETE));
	rig_poll(rig);
	rig_tell(rig, 1, 0);
	life_await_end(rig);
}

static void hold_the_address(struct rig *rig, size_t number)
{
	take_first_name(rig);
	if (!rig->ep)
		rig_open_endpoint(rig, rig->info);
	rig_swap_names(rig, &rig->ep->fid);
	if (rig->rank && number && memcmp(rig->names[1], first_name, first_name_len) != 0)
		check_lacks("the provider does not give an endpoint the name that it asks for");
	if (rig->rank || !number)
		rig_insert(rig, !rig->rank);
	rig_meet_quietly(rig);
	(rig->rank ? serve_one_life : ask_one_life)(rig, number);
}

/* Only rank 0 has seen the name that the process in rank 1's place had. */
static void pass_on_name(struct rig *rig)
{
	if (!rig->rank)
		require(tool_send(rig->sides[1], rig->names[1], ADDR_ROOM));
	rig_tell(rig, 1, rig->name_len);
	require(!rig->rank || (tool_recv(rig->sides[0], first_name, ADDR_ROOM) &&
			       rig_hear(rig, 0, &first_name_len)));
	if (rig->rank && rig->info->addr_format == FI_ADDR_STR)
		first_name_len = strlen(first_name) + 1;
}

CHECK_CASE(a_successor_is_reached_and_inherits_nothing, .types = ON_RDM, .no_endpoint = true,
	   .op_flags = FI_DELIVERY_COMPLETE, .seconds = 15, PORTABLE)
{
	for (size_t number = 0; number < 4; number++) {
		life_run(rig, hold_the_address, number);
		pass_on_name(rig);
	}
}

/* The send is under way when its sender dies. It must not be taken for the successor's. */
static void leave_half_a_message(struct rig *rig, size_t number)
{
	size_t len = 16 * MIB;
	char *buf = rig_pattern(rig, len, rig->rank ? number : SIZE_MAX);
	struct op op = { 0 };

	take_first_name(rig);
	if (!rig->ep)
		rig_open_endpoint(rig, rig->info);
	rig_swap_names(rig, &rig->ep->fid);
	if (rig->rank || !number)
		rig_insert(rig, !rig->rank);
	rig_meet_quietly(rig);
	if (rig->rank) {
		require_ok(rig_tsendmsg(rig, buf, len, LEFT_OVER, &op, 0));
		if (number)
			await(rig, &op, 0);
		rig_meet(rig);
		return;
	}
	rig_await_arrival(rig, LEFT_OVER);
	if (number) {
		require_ok(rig_trecvmsg(rig, buf, len, LEFT_OVER, &op, 0));
		require(rig_wait(rig, &op));
		require_equal(rig_recv(rig, buf, len, LEFT_OVER), len);
		require_pattern(buf, len, number);
	}
	rig_meet(rig);
	life_await_end(rig);
}

CHECK_CASE(an_old_offer_is_not_the_successors, .types = ON_RDM, .no_endpoint = true,
	   .weft_only = true)
{
	life_run(rig, leave_half_a_message, 0);
	pass_on_name(rig);
	life_run(rig, leave_half_a_message, 1);
}

#define FILES_MAX 8

static char (*shared_files)[PATH_MAX];

static void note_shared_files(struct rig *rig, size_t number)
{
	char line[PATH_MAX];
	FILE *maps;

	life_join(rig);
	rig_warm_up(rig);
	if (!rig->rank) {
		life_await_end(rig);
		rig_close_endpoint(rig);
		return;
	}
	maps = fopen("/proc/self/maps", "re");
	require(maps);
	for (size_t count = 0; count < FILES_MAX && fgets(line, sizeof(line), maps);)
		if (strstr(line, " rw-s ") && strchr(line, '/'))
			snprintf(shared_files[count++], PATH_MAX, "%.*s",
				 (int)strcspn(strchr(line, '/'), "\n"), strchr(line, '/'));
	fclose(maps);
}

/* The peer closes as usual, and its own files go with that. */
DEATH_CASE(no_file_is_left_behind, .no_endpoint = true, .types = ON_RDM, .one_host = true)
{
	struct stat status;

	shared_files = mmap(NULL, FILES_MAX * sizeof(*shared_files), PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	require(shared_files != MAP_FAILED);
	if (rig_is_gni(rig))
		check_skip("the model of Aries has files of its own");
	life_run(rig, note_shared_files, 0);
	rig_meet_quietly(rig);
	for (size_t i = 0; i < FILES_MAX; i++)
		if (!stat(shared_files[i], &status) && S_ISREG(status.st_mode))
			check_fail(__FILE__, __LINE__, "%s is still there", shared_files[i]);
}

CHECK_CASE(a_silent_send_reports_it_too, .bind_flags = FI_SELECTIVE_COMPLETION, PORTABLE,
	   .seconds = 15)
{
	struct op op = { 0 };

	rig_warm_up(rig);
	rig_meet_quietly(rig);
	if (rig->rank) {
		require(rig_hear(rig, 0, NULL));
		check_die();
	}
	post(rig, fi_tsend(rig->ep, rig_alloc(rig, 64 * MIB), 64 * MIB, NULL, rig->peer, 1, &op));
	rig_tell(rig, 1, 0);
	eventually(rig, op.done);
	require(op.result.err > 0);
	require_equal(op.result.flags & (FI_SEND | FI_RECV | FI_TAGGED), FI_SEND | FI_TAGGED);
}

/* Each send is done at once, so each read finds an entry. */
static void send_until_it_fails(struct rig *rig, struct fid_cntr *counter)
{
	bool failed = false;
	double death;

	rig_warm_up(rig);
	if (rig->rank)
		check_die();
	require(!rig_hear(rig, 1, NULL));
	death = tool_now();
	for (uint64_t sent = 1; !failed; sent++) {
		struct op op = { 0 };

		failed = rig_tsendmsg(rig, NULL, 0, 1, &op, FI_COMPLETION) ||
			 (counter ? fi_cntr_wait(counter, sent + 2, -1) : rig_wait(rig, &op));
		if (tool_now() > death + rig->slowness)
			check_fail(__FILE__, __LINE__, "sends still succeed a second after it");
		usleep(20000);
	}
}

CHECK_CASE(a_loop_that_reads_one_completion_learns_of_it, .weft_only = true)
{
	send_until_it_fails(rig, NULL);
}

static struct fid_cntr *send_counter;

static void count_sends(struct rig *rig)
{
	send_counter = counter_bind(rig, FI_SEND, FI_WAIT_UNSPEC);
}

CHECK_CASE(a_loop_that_waits_on_a_counter_learns_of_it, .weft_only = true, .prepare = count_sends)
{
	send_until_it_fails(rig, send_counter);
}
