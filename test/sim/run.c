/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Who runs next. A node with nothing to read goes to sleep by fi_trywait(), and runs again only
 * when its descriptor says so. So idle time is free, and a lost wake-up is a hang.
 */
#include "test/sim/sim.h"

#define POLLS_MAX 200000
#define PATIENCE (3 * TIMEOUT)

static void read_error(struct node *node)
{
	struct fi_cq_err_entry entry = { .err_data = model.cause,
					 .err_data_size = sizeof(model.cause) };

	require(fi_cq_readerr(node->cq, &entry, 0) == 1,
		"an error was announced, and is not there");
	model.cause[weft_min(entry.err_data_size, sizeof(model.cause) - 1)] = '\0';
	if (entry.err == FI_EOVERRUN && node->process.has_run_out)
		node_kill(node);
	else
		op_on_entry(node, &entry, FI_ADDR_NOTAVAIL);
}

static void poll_node(struct node *node)
{
	struct fi_cq_tagged_entry entries[8];
	fi_addr_t sources[WEFT_ARRAY_SIZE(entries)];
	struct fid *cq = &node->cq->fid;
	uint64_t began = model.moment;
	ssize_t count;

	require(++model.polls < POLLS_MAX, "host %zu spins", host_at(node));
	node_enter(node);
	count = fi_cq_readfrom(node->cq, entries, 1 + draw(WEFT_ARRAY_SIZE(entries)), sources);
	if (count == -FI_EAGAIN)
		node->progressed = began;
	if (node->pause)
		node->stopped_until = clock_now + node->pause;
	if (count == -FI_EAVAIL)
		read_error(node);
	else if (count == -FI_EAGAIN)
		node->is_asleep = chance(80) && !fi_trywait(node->fabric, &cq, 1);
	else
		require(count > 0, "fi_cq_readfrom: %s", weft_strerror((int)count));
	for (ssize_t i = 0; i < count; i++) {
		struct fi_cq_err_entry entry = { 0 };

		memcpy(&entry, &entries[i], sizeof(entries[i]));
		op_on_entry(node, &entry, sources[i]);
	}
}

/* A node's application, or its progress thread. */
struct turn {
	struct node *node;
	bool is_thread;
};

static uint64_t turn_due(struct turn turn)
{
	const struct node *node = turn.node;

	if (node->process.is_suspended)
		return NEVER;
	if (turn.is_thread)
		return weft_max(node->is_computing ? 0 : node->stopped_until,
				thread_due(&node->process));
	return weft_max(node->stopped_until, node->is_asleep ? descriptor_due(node->wait_fd) : 0);
}

static void take_turn(struct turn turn)
{
	struct node *node = turn.node;

	node->process.is_preemptible = true;
	if (turn.is_thread) {
		require(++model.polls < POLLS_MAX, "the thread of host %zu spins", host_at(node));
		totals->turns++;
		thread_take_turn(&node->process);
	} else {
		poll_node(node);
	}
	node->process.is_preemptible = false;
	if (model.is_shm && is_alive(node))
		shm_states_note(node);
}

/* A progress thread may leave work for a millisecond, as a head start for the application. */
static void require_rightly_asleep(void)
{
	for (size_t host = 0; host < model.host_count; host++) {
		const struct node *node = model.hosts[host];

		if (is_alive(node) && node->stopped_until <= clock_now &&
		    thread_due(&node->process) > clock_now + WEFT_MSEC)
			shm_require_no_work(node);
	}
}

bool run_step(uint64_t limit)
{
	uint64_t next = weft_min(limit, clock_next());
	struct turn ready[2 * HOSTS_MAX];
	size_t count = 0;

	for (size_t host = 0; host < model.host_count; host++) {
		struct node *node = model.hosts[host];

		if (!is_alive(node))
			continue;
		for (int is_thread = 0; is_thread < 2; is_thread++) {
			struct turn turn = { node, is_thread };
			uint64_t due = turn_due(turn);

			if (due <= clock_now)
				ready[count++] = turn;
			next = weft_min(next, due);
		}
	}
	if (count)
		take_turn(ready[draw(count)]);
	else if (model.is_shm)
		require_rightly_asleep();
	current = NULL;
	clock_advance(count ? clock_now + draw(10 * WEFT_USEC) : next);
	return count;
}

void run_for(uint64_t time)
{
	for (uint64_t end = clock_now + time; clock_now < end;)
		run_step(end);
}

void run_until(struct op *(*awaited)(void), const char *complaint)
{
	uint64_t start = clock_now;

	for (struct op *op; (op = awaited());) {
		uint64_t deadline = weft_max(start, model.last_end) + PATIENCE;

		for (uint64_t moment = model.moment; moment == model.moment; run_step(deadline))
			require(clock_now < deadline, "%s: %s", complaint, op_describe(op));
	}
}
