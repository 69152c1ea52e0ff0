/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A server that listens on every address calls itself 127.0.0.1, and its client knows it as
 * 127.0.0.2. The server sends first, so its messages come on a connection under its own name.
 */
#include "test/fabric/ends.h"

#define ALIASED .caps = FI_DIRECTED_RECV | FI_SOURCE, .ranks = 1, .weft_only = true, .seconds = 10
#define PORT "5000"
#define MARK 1000 /* A tag for the messages that show that earlier ones have come. */

struct pair {
	struct end server, client;
	fi_addr_t alias, to_client;
};

static struct pair open_pair(struct rig *rig, struct fid_ep *srx)
{
	struct pair pair;

	if (strstr(rig->provider, "ofi_mrail") || strstr(rig->provider, "verbs") ||
	    rig_is_local(rig) || rig_is_gni(rig))
		check_skip("an endpoint of this provider need not have two addresses");
	enter_own_network();
	pair.server = open_end(rig, NULL, PORT, FI_SOURCE);
	pair.client = open_end_on(rig, "127.0.0.2", PORT, 0, srx);
	pair.alias = rig_insert_name(rig, rig->av, pair.client.info->dest_addr);
	pair.to_client = rig_insert_name(rig, rig->av, pair.client.name);
	return pair;
}

static void close_pair(struct pair *pair)
{
	close_end(&pair->client);
	close_end(&pair->server);
}

static struct op *send_to(struct rig *rig, struct end *from, fi_addr_t to, size_t len, uint64_t tag)
{
	struct op *op = rig_alloc(rig, sizeof(*op));

	post(rig, fi_tsend(from->ep, rig_pattern(rig, len, tag), len, NULL, to, tag, op));
	return op;
}

struct receive {
	struct op op;
	char buf[];
};

/* It takes any tag below MARK. */
static struct receive *receive_from(struct rig *rig, struct fid_ep *ep, fi_addr_t from, size_t len)
{
	struct receive *receive = rig_alloc(rig, sizeof(*receive) + len);

	post(rig, fi_trecv(ep, receive->buf, len, NULL, from, 0, 0xff, &receive->op));
	return receive;
}

static void require_message(struct rig *rig, struct receive *receive, uint64_t tag,
			    fi_addr_t source)
{
	await(rig, &receive->op, 0);
	require_equal(receive->op.result.tag, tag);
	require_equal(receive->op.source, source);
	require_pattern(receive->buf, receive->op.result.len, tag);
}

/* Return the source that a message from @from shows. By then all its earlier ones have come. */
static fi_addr_t source_of_next(struct rig *rig, struct end *from, fi_addr_t to, struct fid_ep *at)
{
	struct op *send = send_to(rig, from, to, 0, MARK), recv = { 0 };

	post(rig, fi_trecv(at, NULL, 0, NULL, FI_ADDR_UNSPEC, MARK, 0, &recv));
	await(rig, &recv, 0);
	await(rig, send, 0);
	return recv.source;
}

static fi_addr_t source_of_server(struct rig *rig, struct pair *pair)
{
	return source_of_next(rig, &pair->server, pair->to_client, pair->client.ep);
}

static void introduce(struct rig *rig, struct pair *pair)
{
	struct op *send = send_to(rig, &pair->server, pair->to_client, 8, 1);

	source_of_server(rig, pair);
	require_message(rig, receive_from(rig, pair->client.ep, pair->alias, 8), 1, pair->alias);
	await(rig, send, 0);
}

/* There are enough for the matcher to index them, and some are long. Half are still to be sent. */
CHECK_CASE(waiting_messages_match_in_order, ALIASED)
{
	struct pair pair = open_pair(rig, NULL);
	struct receive *receives[48];
	struct op *sends[COUNT(receives)];

	for (size_t i = 0; i < COUNT(sends) / 2; i++)
		sends[i] = send_to(rig, &pair.server, pair.to_client, i % 8 == 3 ? MIB : i, i);
	require_equal(source_of_server(rig, &pair), FI_ADDR_NOTAVAIL);
	for (size_t i = 0; i < COUNT(receives); i++)
		receives[i] = receive_from(rig, pair.client.ep, pair.alias, i % 8 == 3 ? MIB : i);
	for (size_t i = COUNT(sends) / 2; i < COUNT(sends); i++)
		sends[i] = send_to(rig, &pair.server, pair.to_client, i % 8 == 3 ? MIB : i, i);
	for (size_t i = 0; i < COUNT(receives); i++) {
		require_message(rig, receives[i], i, pair.alias);
		await(rig, sends[i], 0);
	}
	close_pair(&pair);
}

CHECK_CASE(both_connect_at_once, ALIASED)
{
	struct pair pair = open_pair(rig, NULL);
	struct op *send = send_to(rig, &pair.server, pair.to_client, 8, 1);

	require_message(rig, receive_from(rig, pair.client.ep, pair.alias, 8), 1, pair.alias);
	await(rig, send, 0);
	require_equal(source_of_next(rig, &pair.client, pair.alias, pair.server.ep),
		      pair.to_client);
	close_pair(&pair);
}

CHECK_CASE(a_peek_finds_the_message, ALIASED)
{
	struct pair pair = open_pair(rig, NULL);
	struct op *send = send_to(rig, &pair.server, pair.to_client, 8, 1), peek;

	source_of_server(rig, &pair);
	do {
		peek = (struct op){ 0 };
		post(rig, fi_trecvmsg(pair.client.ep,
				      &(struct fi_msg_tagged){
					      .addr = pair.alias, .tag = 1, .context = &peek },
				      FI_PEEK | FI_COMPLETION));
	} while (rig_wait(rig, &peek) == FI_ENOMSG);
	require_ok(peek.result.err);
	require_equal(peek.source, pair.alias);
	await(rig, send, 0);
	close_pair(&pair);
}

CHECK_CASE(the_source_follows_inserts_and_removals, ALIASED)
{
	struct pair pair = open_pair(rig, NULL);
	struct receive *receive;
	fi_addr_t name;

	introduce(rig, &pair);
	require_equal(source_of_server(rig, &pair), pair.alias);
	require_ok(fi_av_remove(rig->av, &pair.alias, 1, 0));
	require_equal(source_of_server(rig, &pair), FI_ADDR_NOTAVAIL);
	name = rig_insert_name(rig, rig->av, pair.server.name);
	pair.alias = rig_insert_name(rig, rig->av, pair.client.info->dest_addr);
	receive = receive_from(rig, pair.client.ep, pair.alias, 8);
	await(rig, send_to(rig, &pair.server, pair.to_client, 8, 2), 0);
	require_message(rig, receive, 2, name);
	require_ok(fi_av_remove(rig->av, &name, 1, 0));
	require_equal(source_of_server(rig, &pair), pair.alias);
	close_pair(&pair);
}

/* The receive stays posted after the goodbye, and nothing dials the alias until the server calls.
 */
CHECK_CASE(a_server_restarts, ALIASED)
{
	struct pair pair = open_pair(rig, NULL);

	introduce(rig, &pair);
	for (uint64_t tag = 2; tag < 5; tag++) {
		struct receive *receive = receive_from(rig, pair.client.ep, pair.alias, 8);

		close_end(&pair.server);
		rig_idle(rig, 0.02);
		pair.server = open_end(rig, NULL, PORT, FI_SOURCE);
		await(rig, send_to(rig, &pair.server, pair.to_client, 8, tag), 0);
		require_message(rig, receive, tag, pair.alias);
	}
	close_pair(&pair);
}

CHECK_CASE(another_server_is_not_taken_for_it, ALIASED)
{
	struct pair pair = open_pair(rig, NULL);
	struct end other = open_end(rig, NULL, "5001", FI_SOURCE);
	struct op *send = send_to(rig, &other, pair.to_client, 8, 2);

	source_of_next(rig, &other, pair.to_client, pair.client.ep);
	introduce(rig, &pair);
	require_message(rig, receive_from(rig, pair.client.ep, FI_ADDR_UNSPEC, 8), 2,
			FI_ADDR_NOTAVAIL);
	await(rig, send, 0);
	close_end(&other);
	close_pair(&pair);
}

/* The first endpoint dials the alias, and the messages come to the second. */
CHECK_CASE(on_a_shared_receive_context, ALIASED)
{
	struct fid_ep *srx;
	struct pair pair;
	struct end second;
	struct op *send;
	fi_addr_t to;

	require_offered(fi_srx_context(rig->domain, rig->info->rx_attr, &srx, NULL));
	rig_keep(rig, srx);
	pair = open_pair(rig, srx);
	second = open_end_on(rig, "127.0.0.2", PORT, 0, srx);
	to = rig_insert_name(rig, rig->av, second.name);
	send = send_to(rig, &pair.server, to, MIB, 1);
	source_of_next(rig, &pair.server, to, srx);
	require_message(rig, receive_from(rig, srx, pair.alias, MIB), 1, pair.alias);
	await(rig, send, 0);
	for (int closes = 0; closes < 2; closes++) {
		struct receive *receive = receive_from(rig, srx, pair.alias, 8);

		if (closes)
			close_end(&pair.client);
		await(rig, send_to(rig, &pair.server, to, 8, 2), 0);
		require_message(rig, receive, 2, pair.alias);
	}
	close_end(&second);
	close_end(&pair.server);
}
