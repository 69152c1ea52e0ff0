/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What ofi_rxm does, as its statistics show it, between endpoints of one process.
 * Usage: rxm PROVIDER CASE [yes|no], where the last says what the case is to find.
 */
#include <malloc.h>

#include "prov/rxm/rxm.h"
#include "src/tools/pattern.h"
#include "test/layers/figure.h"
#include "test/layers/plain.h"

#define NODES 7
#define MIB ((size_t)1 << 20)
#define LONG (32 * MIB) /* More than the kernel holds. */
#define KEY 1

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *eps[NODES];
static char names[NODES][64], cause[256];
static uint8_t here[LONG], there[LONG];
static size_t done;
static int error;
static bool expected;

static void poll_once(void)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t ret = fi_cq_read(cq, &entry, 1);

	done += ret != -FI_EAGAIN;
	if (ret != -FI_EAVAIL)
		return;
	require_equal(fi_cq_readerr(cq, &entry, 0), 1);
	error = entry.err;
	fi_cq_strerror(cq, entry.prov_errno, entry.err_data, cause, sizeof(cause));
}

/* Wait for so many completions. Return the last error among them. */
static int await(size_t count)
{
	int result;

	while (done < count)
		poll_once();
	result = error;
	done = 0;
	error = 0;
	return result;
}

static int64_t stat_of(size_t node, const char *name)
{
	struct figure figure = figure_read(eps[node], name);

	require(figure.found && figure.value <= INT64_MAX);
	return (int64_t)figure.value;
}

static void carry(size_t from, size_t to, size_t len)
{
	tool_pattern_fill(here, len, from + len);
	require_ok(fi_recv(eps[to], there, len, NULL, FI_ADDR_UNSPEC, NULL));
	require_ok(fi_send(eps[from], here, len, NULL, to, NULL));
	require_ok(await(2));
	require_equal(tool_pattern_check(there, len, from + len), len);
}

static void connections_are_lazy(void)
{
	carry(0, 1, 8);
	carry(1, 0, 8);
	for (size_t node = 0; node < NODES; node++) {
		require_equal(stat_of(node, "rxm.connections"), node < 2);
		require_equal(stat_of(node, "rxm.receives.posted") > 0, node < 2);
	}
}

/* Every pair calls both ways before any makes progress. */
static void crossing_connects_leave_one(void)
{
	enum { EACH = 3, ALL = EACH * (NODES - 1) };
	static uint8_t sent[NODES][EACH][2], got[NODES][ALL][2];

	for (uint8_t from = 0; from < NODES; from++) {
		for (size_t i = 0; i < ALL; i++) {
			uint8_t *message = sent[from][i % EACH];

			message[0] = from;
			message[1] = (uint8_t)(i % EACH);
			require_ok(fi_recv(eps[from], got[from][i], 2, NULL, FI_ADDR_UNSPEC, NULL));
			require_ok(fi_send(eps[from], message, 2, NULL,
					   (from + 1 + i / EACH) % NODES, NULL));
		}
	}
	require_ok(await((size_t)2 * NODES * ALL));
	for (size_t node = 0; node < NODES; node++) {
		uint8_t next[NODES] = { 0 };

		for (size_t i = 0; i < ALL; i++)
			require_equal(got[node][i][1], next[got[node][i][0]]++);
		for (size_t from = 0; from < NODES; from++)
			require_equal(next[from], from == node ? 0 : EACH);
		require_equal(stat_of(node, "rxm.connections"), NODES - 1);
	}
}

static struct fid_mr *open_region(void)
{
	struct fid_mr *mr;

	require_ok(fi_mr_reg(domain, there, LONG, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &mr,
			     NULL));
	return mr;
}

static void long_data_is_copied(void)
{
	struct fid_mr *mr = open_region();

	carry(0, 1, 1000);
	carry(0, 1, MIB);
	require_equal(stat_of(1, "rxm.copied.bytes"), expected * MIB);
	tool_pattern_fill(here, MIB, 1);
	require_ok(fi_write(eps[0], here, MIB, NULL, 1, 5, KEY, NULL));
	require_ok(await(1));
	require_equal(tool_pattern_check(there + 5, MIB, 1), MIB);
	require_equal(stat_of(0, "rxm.copied.bytes"), expected * MIB);
	require_ok(fi_read(eps[0], here + MIB, MIB, NULL, 1, 5, KEY, NULL));
	require_ok(await(1));
	require_equal(tool_pattern_check(here + MIB, MIB, 1), MIB);
	require_equal(stat_of(0, "rxm.copied.bytes"), expected * 2 * MIB);
	/* What is streamed passes through the buffers, 16 KiB at a time. */
	require_equal(stat_of(0, "rxm.messages") + stat_of(1, "rxm.messages") < 64, expected);
	require_ok(fi_close(&mr->fid));
}

static void closing_a_region_stops_a_copy(void)
{
	for (int writes = 0; writes < 2; writes++) {
		struct fid_mr *mr = open_region();
		uint8_t *to = writes ? there : here;

		memset(to, 0, LONG);
		memset(writes ? here : there, 1, LONG);
		require_ok(writes ? fi_write(eps[0], here, LONG, NULL, 1, 0, KEY, NULL) :
				    fi_read(eps[0], here, LONG, NULL, 1, 0, KEY, NULL));
		while (!*to)
			poll_once();
		require_ok(fi_close(&mr->fid));
		memset(there, 2, LONG);
		require_equal(await(1), FI_ENOKEY);
		require(!memchr(here, 2, LONG) && !memchr(there, 1, LONG));
		require(stat_of(0, "rxm.messages") + stat_of(1, "rxm.messages") < 64 || writes);
		carry(0, 1, 8);
		require_equal(stat_of(0, "rxm.connections"), 1);
	}
}

static void receives_are_shared(void)
{
	carry(1, 0, 8);
	require(stat_of(0, "rxm.receives.posted"));
	require_equal(stat_of(0, "rxm.receives.shared"),
		      expected * stat_of(0, "rxm.receives.posted"));
	for (size_t node = 2; node < NODES; node++) /* This is more than strict's context holds. */
		carry(node, 0, 8);
}

static void buffers_grow_with_use(void)
{
	const size_t count = 500;

	for (int i = 0; i < 20; i++)
		carry(i % 2, !(i % 2), 8);
	require(stat_of(1, "rxm.receives.posted") <= RXM_CREDIT_MIN);
	for (size_t i = 0; i < count; i++) {
		require_ok(fi_recv(eps[1], there, 8192, NULL, FI_ADDR_UNSPEC, NULL));
		require_ok(fi_send(eps[0], here, 8192, NULL, 1, NULL));
	}
	require_ok(await(2 * count));
	carry(1, 0, 8);
	require(stat_of(1, "rxm.receives.posted") > RXM_CREDIT_MIN);
	require(stat_of(1, "rxm.receives.posted") <= RXM_CREDIT_MAX);
}

static void an_endpoint_starts_small(void)
{
	size_t each;

	for (size_t node = 1; node < NODES; node++)
		carry(node, node - 1, 8);
	each = (mallinfo2().uordblks + mallinfo2().hblkhd) / NODES;
	printf("%zu KiB each\n", each >> 10);
	require(each > RXM_PAYLOAD_MAX && each < 4 * MIB);
}

/*
 * Node 0 makes no call meanwhile, so the others close with less and less credit. A slow close does
 * drive node 0, which may then drop credit for a peer that has gone. So node 0 only accepts.
 */
static void closing_drops_no_inject(void)
{
	for (size_t node = 1; node < NODES; node++)
		carry(node, 0, 8);
	for (size_t node = 1; node < NODES; node++) {
		for (size_t i = 0; i <= node; i++)
			fi_inject(eps[node], here, 8, 0);
		require_ok(fi_close(&eps[node]->fid));
		eps[node] = NULL;
	}
}

static void closing_drops_no_goodbye(void)
{
	carry(1, 0, 8);
	require_ok(fi_close(&eps[1]->fid));
	eps[1] = NULL;
}

/* Node 0 connects to the next node before it has read the last event of the one before. */
static void a_stale_event_spares_the_next_connection(void)
{
	carry(0, 1, 8);
	for (size_t node = 1; node + 1 < NODES; node++) {
		require_ok(fi_send(eps[0], here, MIB, NULL, node, NULL)); /* The close fails it. */
		require_ok(fi_close(&eps[node]->fid));
		eps[node] = NULL;
		require(await(1));
		carry(0, node + 1, 8);
	}
}

static int await_event(struct plain *plain)
{
	int type;

	while ((type = plain_poll(plain)) == -FI_EAGAIN)
		poll_once();
	return type;
}

/* The refusal names the version that is spoken here. */
static void strangers_are_refused(void)
{
	static const struct rxm_greeting later = { .magic = RXM_MAGIC,
						   .version = RXM_VERSION + 1,
						   .id = 1 };
	static struct plain plain;

	plain_open(&plain, "tcp");
	for (size_t len = 0; len <= sizeof(later); len += sizeof(later)) {
		struct rxm_greeting answer = { 0 };
		struct fi_eq_err_entry entry = { .err_data = &answer,
						 .err_data_size = sizeof(answer) };

		require_ok(fi_connect(plain_endpoint(&plain, plain.info), names[0], &later, len));
		require_equal(await_event(&plain), -FI_EAVAIL);
		require(fi_eq_readerr(plain.eq, &entry, 0) > 0);
		require_equal(entry.err, FI_ECONNREFUSED);
		require(answer.magic == RXM_MAGIC && answer.version == RXM_VERSION);
	}
	require_equal(fi_av_insert(av, plain.name, 1, NULL, 0, NULL), 1);
	for (int accepts = 0; accepts < 2; accepts++) {
		require_ok(fi_send(eps[0], here, 8, NULL, NODES, NULL));
		require_equal(await_event(&plain), FI_CONNREQ);
		require_ok(accepts ? fi_accept(plain_endpoint(&plain, plain.event.info), NULL, 0) :
				     fi_reject(plain.pep, plain.event.info->handle, &later,
					       sizeof(later)));
		require_equal(await(1), EPROTONOSUPPORT);
		require(strstr(cause, "it is not ofi_rxm, or has another version"));
	}
	require_equal(stat_of(0, "rxm.connections"), 0);
	carry(1, 0, 8);
}

static void open_nodes(const char *provider)
{
	info = find_info(provider, FI_MSG | FI_RMA);
	require_ok(fi_fabric(info->fabric_attr, &fabric, NULL));
	require_ok(fi_domain(fabric, info, &domain, NULL));
	require_ok(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
	require_ok(fi_cq_open(domain, &(struct fi_cq_attr){ 0 }, &cq, NULL));
	for (size_t node = 0; node < NODES; node++) {
		require_ok(fi_endpoint(domain, info, &eps[node], NULL));
		require_ok(fi_ep_bind(eps[node], &av->fid, 0));
		require_ok(fi_ep_bind(eps[node], &cq->fid, FI_TRANSMIT | FI_RECV));
		require_ok(fi_enable(eps[node]));
		require_ok(fi_getname(&eps[node]->fid, names[node], &(size_t){ sizeof(*names) }));
		require_equal(fi_av_insert(av, names[node], 1, NULL, 0, NULL), 1);
	}
}

#define CASE(function)              \
	{                           \
#function, function \
	}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		CASE(connections_are_lazy),	CASE(crossing_connects_leave_one),
		CASE(long_data_is_copied),	CASE(closing_a_region_stops_a_copy),
		CASE(receives_are_shared),	CASE(buffers_grow_with_use),
		CASE(an_endpoint_starts_small), CASE(strangers_are_refused),
		CASE(closing_drops_no_inject),	CASE(a_stale_event_spares_the_next_connection),
		CASE(closing_drops_no_goodbye)
	};
	size_t i = 0;

	require(argc >= 3);
	while (strcmp(cases[i].name, argv[2]) != 0)
		require(++i < WEFT_ARRAY_SIZE(cases));
	expected = argc > 3 && !strcmp(argv[3], "yes");
	open_nodes(argv[1]);
	cases[i].run();
	for (size_t node = 0; node < NODES; node++)
		require(!eps[node] || !fi_close(&eps[node]->fid));
	return 0;
}
