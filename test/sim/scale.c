/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One endpoint that answers very many, each a whole endpoint of its own. Only the server's calls
 * are timed, by the processor time of this thread. They include the simulated network's share.
 */
#include <stdio.h>

#include "test/sim/sim.h"

#define GROUP PEERS_MIN /* Clients that are active at one time. */
#define MESSAGES_MIN 20000
#define TRIES_MAX 10000

struct client {
	struct node node;
	uint64_t question, answer;
};

static struct node server;
static struct client *clients;
static uint64_t questions[GROUP], server_time;

static void open_node(struct node *node, size_t host)
{
	process_start(&node->process, host);
	node->process.is_untracked = true;
	node_enter(node);
	require(!node_open(node, FI_WAIT_NONE, FI_THREAD_DOMAIN), "an endpoint does not open");
}

static void close_node(struct node *node)
{
	node_enter(node);
	node_close_objects(node);
	process_exit(&node->process);
}

static void insert(struct node *node, size_t host)
{
	union weft_addr name = address_of(host, 0, PORT);

	node_enter(node);
	require(fi_av_insert(node->av, &name, 1, NULL, 0, NULL) == 1, "an insert has failed");
}

static void await_question(uint64_t *question)
{
	require(!fi_trecv(server.ep, question, sizeof(*question), NULL, FI_ADDR_UNSPEC, 0, 0,
			  question),
		"a receive is refused");
}

/* The answer is the question, to the address that it came from. */
static void serve(void)
{
	struct fi_cq_tagged_entry entries[16];
	fi_addr_t sources[WEFT_ARRAY_SIZE(entries)];
	uint64_t start = real_time(CLOCK_THREAD_CPUTIME_ID);
	ssize_t count;

	node_enter(&server);
	while ((count = fi_cq_readfrom(server.cq, entries, WEFT_ARRAY_SIZE(entries), sources)) >
	       0) {
		for (ssize_t i = 0; i < count; i++) {
			require(!fi_tinject(server.ep, entries[i].op_context, sizeof(uint64_t),
					    sources[i], 0),
				"an answer is refused");
			await_question(entries[i].op_context);
		}
	}
	require(count == -FI_EAGAIN, "the server has an error");
	server_time += real_time(CLOCK_THREAD_CPUTIME_ID) - start;
}

static void ask(struct client *client)
{
	struct fid_ep *ep = client->node.ep;

	node_enter(&client->node);
	client->question = 1 + draw(UINT32_MAX);
	require(!fi_trecv(ep, &client->answer, sizeof(uint64_t), NULL, 0, 0, 0, NULL) &&
			!fi_tsend(ep, &client->question, sizeof(uint64_t), NULL, 0, 0, NULL),
		"a question is refused");
}

static bool has_answer(struct client *client)
{
	struct fi_cq_tagged_entry entries[2];
	ssize_t count;

	node_enter(&client->node);
	count = fi_cq_read(client->node.cq, entries, WEFT_ARRAY_SIZE(entries));
	require(count > 0 || count == -FI_EAGAIN, "a client has an error");
	return client->answer == client->question && count < 0;
}

/* Have @count clients ask in groups, out of the first @among. Return the server's time for each. */
static double exchange(size_t first, size_t count, size_t among)
{
	server_time = 0;
	for (size_t at = first; at < first + count; at += GROUP) {
		size_t answered = 0;

		for (size_t i = 0; i < GROUP; i++)
			ask(&clients[(at + i) % among]);
		for (size_t tries = 0; answered < GROUP; tries++) {
			require(tries < TRIES_MAX, "a client has no answer");
			clock_advance(clock_now + 200 * WEFT_USEC);
			serve();
			answered = 0;
			for (size_t i = 0; i < GROUP; i++)
				answered += has_answer(&clients[(at + i) % among]);
		}
	}
	return (double)server_time / (double)count;
}

static void pass_time(uint64_t len)
{
	clock_advance(clock_now + TIMEOUT);
}

void scale_run(const char *provider, size_t peers)
{
	size_t open = 0, idle;

	model_start(1, provider, strstr(provider, "mrail") ? 2 : 0);
	clock_nap = pass_time;
	network.is_polled = true;
	network.receives = 2;
	peers -= peers % GROUP;
	clients = sim_alloc(peers * sizeof(*clients));
	open_node(&server, 0);
	idle = server.process.bytes;
	for (size_t i = 0; i < GROUP; i++)
		await_question(&questions[i]);
	printf("%s: the server's nanoseconds for each question and its answer\n"
	       "%8s %14s %14s %14s %14s\n",
	       provider, "peers", "first contact", "all in turn", "100 of them", "bytes a peer");
	for (size_t count = GROUP; open < peers; count = weft_min(10 * count, peers)) {
		size_t first = open;
		double contact, in_turn;

		for (; open < count; open++) {
			open_node(&clients[open].node, 1 + open);
			insert(&clients[open].node, 0);
			insert(&server, 1 + open);
		}
		contact = exchange(first, count - first, count);
		in_turn = exchange(0, weft_max(count, MESSAGES_MIN), count);
		printf("%8zu %14.0f %14.0f %14.0f %14zu\n", count, contact, in_turn,
		       exchange(0, MESSAGES_MIN, GROUP), (server.process.bytes - idle) / count);
		fflush(stdout);
	}
	close_node(&server);
	while (open--)
		close_node(&clients[open].node);
	sim_free(clients);
	model_end();
}
