/* SPDX-License-Identifier: BSD-2-Clause */
/* Address vectors: indices, removal, text addresses, and vectors that processes share. */
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

#include "test/fabric/check.h"

#define ALONE .ranks = 1, .untagged = true
#define UNINTRODUCED .untagged = true, .no_insert = true

static bool holds(struct fid_av *av, fi_addr_t addr, const char *name)
{
	char found[ADDR_ROOM] = { 0 };

	return !fi_av_lookup(av, addr, found, &(size_t){ sizeof(found) }) &&
	       !memcmp(found, name, sizeof(found));
}

static void require_sockaddr_in(const struct rig *rig)
{
	if (rig->info->addr_format != FI_SOCKADDR_IN)
		check_skip("its addresses are not IPv4 socket addresses");
}

CHECK_CASE(a_table_gives_the_lowest_free_index, ALONE, .no_endpoint = true,
	   .types = ON_RDM | ON_DGRAM)
{
	char names[6][ADDR_ROOM] = { { 0 } };
	fi_addr_t removed[] = { 1, 2 };

	for (size_t i = 0; i < COUNT(names); i++) {
		struct fid_ep *ep = rig_keep(rig, rig_new_endpoint(rig, rig->info, rig->cq));

		require_ok(fi_enable(ep));
		require_ok(fi_getname(&ep->fid, names[i], &(size_t){ ADDR_ROOM }));
	}
	for (size_t i = 0; i < 4; i++)
		require_equal(rig_insert_name(rig, rig->av, names[i]), i);
	require_ok(fi_av_remove(rig->av, removed, COUNT(removed), 0));
	require_equal(rig_insert_name(rig, rig->av, names[4]), 1);
	require_equal(rig_insert_name(rig, rig->av, names[5]), 2);
	require_equal(rig_insert_name(rig, rig->av, names[1]), 4);
	require(holds(rig->av, 1, names[4]) && holds(rig->av, 3, names[3]));
}

CHECK_CASE(a_map_carries_messages, UNINTRODUCED, .no_endpoint = true)
{
	rig_replace_av(rig, (struct fi_av_attr){ .type = FI_AV_MAP });
	rig_open_endpoint(rig, rig->info);
	rig_introduce(rig, &rig->ep->fid);
	require(holds(rig->av, rig->peer, rig->names[!rig->rank]));
	rig_ping_pong(rig, 100, 2);
}

CHECK_CASE(the_chosen_type_is_reported, ALONE)
{
	struct fi_av_attr attr = { .type = FI_AV_UNSPEC };
	struct fid_av *av;

	require_ok(fi_av_open(rig->domain, &attr, &av, NULL));
	require(attr.type == FI_AV_TABLE || attr.type == FI_AV_MAP);
	require_closed(av);
}

CHECK_CASE(lookup_and_straddr_report_their_sizes, ALONE, .types = ON_RDM | ON_DGRAM)
{
	char whole[ADDR_ROOM], cut[ADDR_ROOM] = { 0 };
	size_t whole_len = sizeof(whole), len = 3;

	fi_av_lookup(rig->av, rig->addrs[0], cut, &len);
	require_equal(len, rig->name_len);
	require(!memcmp(cut, rig->names[0], 2) && !cut[3]);
	require(fi_av_straddr(rig->av, rig->names[0], whole, &whole_len) == whole);
	require_equal(whole_len, strlen(whole) + 1);
	memset(cut, 0, sizeof(cut));
	len = 5;
	require(fi_av_straddr(rig->av, rig->names[0], cut, &len) == cut);
	require_equal(len, whole_len);
	require(!memcmp(cut, whole, 4) && !cut[5] && (!check_on_weft() || !cut[4]));
}

CHECK_CASE(inserted_twice_and_removed_once_is_usable, .types = ON_RDM, .weft_only = true)
{
	fi_addr_t unset[] = { 2, 1000000, FI_ADDR_NOTAVAIL };

	require_equal(rig_insert_name(rig, rig->av, rig->names[!rig->rank]), rig->peer);
	require_ok(fi_av_remove(rig->av, &rig->peer, 1, 0));
	for (size_t i = 0; i < COUNT(unset); i++)
		require_ok(fi_av_remove(rig->av, &unset[i], 1, 0));
	rig_warm_up(rig);
	require_ok(fi_av_remove(rig->av, &rig->peer, 1, 0));
	require_ok(fi_av_remove(rig->av, &rig->peer, 1, 0));
}

/* The first round removes the address before there is even a connection. */
CHECK_CASE(transfers_outlast_their_address, .caps = FI_DIRECTED_RECV, .weft_only = true)
{
	for (int round = 0; round < 3; round++) {
		struct op ops[COUNT(protocol_sizes)] = { 0 };
		char *bufs[COUNT(ops)];

		for (size_t i = 0; i < COUNT(ops); i++) {
			size_t len = protocol_sizes[i];

			bufs[i] = rig_pattern(rig, len, rig->rank ? 0 : len);
			post(rig, rig->rank ? fi_trecv(rig->ep, bufs[i], len, NULL, rig->peer, i, 0,
						       &ops[i]) :
					      fi_tsend(rig->ep, bufs[i], len, NULL, rig->peer, i,
						       &ops[i]));
		}
		if (round == 2)
			await(rig, &ops[0], 0);
		require_ok(fi_av_remove(rig->av, &rig->peer, 1, 0));
		for (size_t i = 0; i < COUNT(ops); i++) {
			await(rig, &ops[i], 0);
			require_pattern(bufs[i], protocol_sizes[i], protocol_sizes[i]);
		}
		rig_insert(rig, !rig->rank);
	}
}

/* Addresses that differ on every provider. They are only stored: nothing is sent to them. */
static fi_addr_t insert_number(struct rig *rig, struct fid_av *av, size_t number)
{
	const size_t ports = rig_is_local(rig) || rig_is_gni(rig) ? SIZE_MAX : 50000;
	char node[32], service[32];
	fi_addr_t addr;

	snprintf(node, sizeof(node), "127.1.0.%zu", 1 + number / ports);
	snprintf(service, sizeof(service), "%zu", 1 + number % ports);
	require_equal(fi_av_insertsvc(av, node, service, &addr, 0, NULL), 1);
	return addr;
}

CHECK_CASE(unused_addresses_cost_little, .no_thread = true, ALONE, .weft_only = true)
{
	const size_t count = 100000;
	size_t descriptors, heap;

	rig_poll(rig); /* A layer beside other links makes its descriptors when it first rests. */
	descriptors = rig_count_entries("/proc/self/fd");
	heap = rig_heap_bytes();
	for (size_t i = 0; i < count; i++)
		require_equal(insert_number(rig, rig->av, i), i + 1);
	rig_idle(rig, 0.01);
	require(rig_heap_bytes() - heap < 128 * count);
	require_equal(rig_count_entries("/proc/self/fd"), descriptors);
	require(rig->type == FI_EP_DGRAM || !rig_stat(rig, ".connections"));
}

#define MODEL_SIZE 300

struct model {
	char names[MODEL_SIZE][ADDR_ROOM];
	size_t holder[MODEL_SIZE]; /* By index: which name. */
	size_t inserts[MODEL_SIZE];
};

static void model_insert(struct rig *rig, struct fid_av *av, struct model *model)
{
	size_t number = rig_draw(rig, MODEL_SIZE), wanted = 0;

	while (wanted < MODEL_SIZE - 1 && model->inserts[wanted])
		wanted++;
	for (size_t i = 0; i < MODEL_SIZE; i++)
		wanted = model->inserts[i] && model->holder[i] == number ? i : wanted;
	require_equal(rig_insert_name(rig, av, model->names[number]), wanted);
	model->holder[wanted] = number;
	model->inserts[wanted]++;
}

static void model_remove(struct rig *rig, struct fid_av *av, struct model *model)
{
	fi_addr_t index = rig_draw(rig, MODEL_SIZE);
	bool used = model->inserts[index];

	require_equal(holds(av, index, model->names[model->holder[index]]), used);
	require_ok(fi_av_remove(av, &index, 1, 0));
	model->inserts[index] -= used;
}

CHECK_CASE(random_inserts_and_removals_match_an_array, ALONE, .weft_only = true)
{
	struct model *model = rig_alloc(rig, sizeof(*model));

	for (size_t i = 0; i < MODEL_SIZE; i++)
		require_ok(fi_av_lookup(rig->av, insert_number(rig, rig->av, i), model->names[i],
					&(size_t){ ADDR_ROOM }));
	for (int run = 0; run < 20; run++) {
		struct fid_av *av = rig_new_av(
			rig, (struct fi_av_attr){ .type = run % 2 ? FI_AV_MAP : FI_AV_TABLE });

		memset(model->inserts, 0, sizeof(model->inserts));
		for (int step = 0; step < 3000; step++)
			(rig_draw(rig, 5) < 2 ? model_insert : model_remove)(rig, av, model);
		require_closed(av);
	}
}

CHECK_CASE(bad_addresses_fail_one_by_one, .untagged = true, .no_insert = true)
{
	char *unaligned = (char *)rig_alloc(rig, 1 + 3 * rig->name_len) + 1;
	int errors[3] = { -1, 0, -1 };
	fi_addr_t addrs[3];

	if (rig->info->addr_format == FI_ADDR_STR)
		check_skip("its addresses are text");
	memcpy(unaligned, rig->names[0], rig->name_len);
	memcpy(unaligned + 2 * rig->name_len, rig->names[1], rig->name_len);
	require_equal(fi_av_insert(rig->av, unaligned, 3, addrs, FI_SYNC_ERR, errors), 2);
	require(addrs[0] == 0 && addrs[1] == FI_ADDR_NOTAVAIL && addrs[2] == 1);
	require(!errors[0] && errors[1] && !errors[2]);
	if (!check_on_weft())
		return;
	require_equal(errors[1], FI_EINVAL);
	require_equal(fi_av_insert(rig->av, NULL, 1, NULL, 0, NULL), -FI_EINVAL);
	require_equal(fi_av_insert(rig->av, unaligned, 1, NULL, FI_AV_USER_ID, NULL), -FI_EINVAL);
	require_equal(fi_av_insert(rig->av, unaligned, 1, NULL, FI_HMEM, NULL), -FI_EBADFLAGS);
}

CHECK_CASE(padding_and_versions_in_an_address, ALONE, .weft_only = true)
{
	char *name = rig->names[0];

	if (rig->info->addr_format == FI_SOCKADDR_IN) {
		name[offsetof(struct sockaddr_in, sin_zero)] = 1;
		require_equal(rig_insert_name(rig, rig->av, name), rig->addrs[0]);
		name[0] = AF_INET6;
		require_equal(fi_av_insert(rig->av, name, 1, NULL, 0, NULL), 0);
	} else if (rig->info->addr_format == FI_ADDR_STR) {
		name[1]++;
		require_equal(fi_av_insert(rig->av, name, 1, NULL, 0, NULL), 0);
	} else if (!strcmp(rig->provider, "weft")) {
		name[1]++;
		rig_watch_log();
		require_equal(fi_av_insert(rig->av, name, 1, NULL, 0, NULL), 0);
		require_logged("another version");
	} else {
		require_sockaddr_in(rig);
	}
}

static void reach_by_text(struct rig *rig, const char *node, const char *service)
{
	int ret = fi_av_insertsvc(rig->av, node, service, &rig->peer, 0, NULL);

	check_offered(__FILE__, __LINE__, "fi_av_insertsvc()", ret < 0 ? ret : 0);
	require_equal(ret, 1);
	require(holds(rig->av, rig->peer, rig->names[!rig->rank]));
	rig_meet(rig);
	rig_ping_pong(rig, 100, 2);
}

CHECK_CASE(insertsvc_takes_a_host_and_a_port, UNINTRODUCED)
{
	char node[NI_MAXHOST], service[NI_MAXSERV];
	struct sockaddr_in peer;

	require_sockaddr_in(rig);
	memcpy(&peer, rig->names[!rig->rank], sizeof(peer));
	require_ok(getnameinfo((struct sockaddr *)&peer, sizeof(peer), node, sizeof(node), service,
			       sizeof(service), NI_NUMERICHOST | NI_NUMERICSERV));
	reach_by_text(rig, node, service);
}

CHECK_CASE(insertsvc_takes_a_printed_address, UNINTRODUCED)
{
	char text[ADDR_ROOM];

	fi_av_straddr(rig->av, rig->names[!rig->rank], text, &(size_t){ sizeof(text) });
	reach_by_text(rig, text, NULL);
}

static void hint_text(struct fi_info *hints)
{
	hints->addr_format = FI_ADDR_STR;
}

CHECK_CASE(text_addresses_carry_messages, .untagged = true, .hint = hint_text)
{
	require_equal(rig->info->addr_format, FI_ADDR_STR);
	rig_swap_names(rig, &rig->ep->fid);
	require(strstr(rig->names[rig->rank], "://"));
	require_equal(rig->name_len, strlen(rig->names[rig->rank]) + 1);
	rig_ping_pong(rig, 100, 2);
}

CHECK_CASE(text_addresses_are_inserted_as_pointers, UNINTRODUCED, .hint = hint_text)
{
	const char *texts[] = { rig->names[0], rig->names[1], "no such address", NULL };
	fi_addr_t addrs[2];

	require_equal(fi_av_insert(rig->av, texts, 2, rig->addrs, 0, NULL), 2);
	for (int rank = 0; rank < 2; rank++)
		require(holds(rig->av, rig->addrs[rank], texts[rank]));
	if (check_on_weft())
		require_equal(fi_av_insert(rig->av, texts + 2, 2, addrs, 0, NULL), 0);
}

CHECK_CASE(text_addresses_are_inserted_end_to_end, UNINTRODUCED, .hint = hint_text,
	   .weft_only = true)
{
	char *texts = rig_alloc(rig, 2 * ADDR_ROOM);

	snprintf(texts, 2 * ADDR_ROOM, "%s%c%s", rig->names[0], '\0', rig->names[1]);
	require_equal(fi_av_insert(rig->av, texts, 2, rig->addrs, 0, NULL), 2);
	for (int rank = 0; rank < 2; rank++)
		require(holds(rig->av, rig->addrs[rank], rig->names[rank]));
}

#define SHARING .caps = FI_SHARED_AV, .untagged = true, .no_endpoint = true, .one_host = true

/* A name that no other run has. */
static struct fi_av_attr shared_attr(struct rig *rig)
{
	uint64_t id = (uint64_t)getpid() << 32 ^ (uint64_t)(tool_now() * 1e6);
	char *name = rig_alloc(rig, 64);

	for (int rank = 1; !rig->rank && rank < rig->ranks; rank++)
		rig_tell(rig, rank, id);
	require(rig_hear(rig, 0, &id));
	snprintf(name, 64, "weft-check-%llx", (unsigned long long)id);
	return (struct fi_av_attr){ .type = FI_AV_TABLE, .count = 16, .name = name };
}

static bool can_be_read(struct rig *rig, struct fi_av_attr attr)
{
	struct fid_av *av;

	attr.flags = FI_READ;
	if (fi_av_open(rig->domain, &attr, &av, NULL))
		return false;
	require_closed(av);
	return true;
}

CHECK_CASE(one_process_inserts_for_all, SHARING)
{
	struct fi_av_attr attr = shared_attr(rig);

	attr.flags = rig->rank ? FI_READ : 0;
	for (int turn = 0; turn < 2; turn++) {
		if (rig->rank == turn)
			rig_replace_av(rig, attr);
		rig_meet(rig);
	}
	rig_open_endpoint(rig, rig->info);
	rig_swap_names(rig, &rig->ep->fid);
	for (int rank = 0; !rig->rank && rank < 2; rank++)
		require_equal(rig_insert(rig, rank), rank);
	rig_meet(rig);
	rig->peer = !rig->rank;
	require(holds(rig->av, rig->peer, rig->names[!rig->rank]));
	rig_ping_pong(rig, 100, 2);
	if (rig->rank && check_on_weft()) {
		require(fi_av_insertsvc(rig->av, "127.1.0.1", "1", NULL, 0, NULL) <= 0);
		require(fi_av_remove(rig->av, &rig->peer, 1, 0) < 0);
	}
}

CHECK_CASE(only_a_vector_that_exists_can_be_read, SHARING, .ranks = 1)
{
	require(!can_be_read(rig, shared_attr(rig)));
}

/* Both create it at once, and then insert the same addresses from opposite ends. */
CHECK_CASE(writers_of_a_shared_vector_agree, SHARING, .weft_only = true)
{
	enum { ADDRESSES = 2000 };
	fi_addr_t own[ADDRESSES], theirs;

	rig_replace_av(rig, shared_attr(rig));
	rig_meet(rig);
	for (size_t i = 0; i < ADDRESSES; i++) {
		size_t number = rig->rank ? ADDRESSES - 1 - i : i;

		own[number] = insert_number(rig, rig->av, number);
		require(own[number] < ADDRESSES);
	}
	for (size_t i = 0; i < ADDRESSES; i++) {
		rig_tell(rig, !rig->rank, own[i]);
		require(rig_hear(rig, !rig->rank, &theirs));
		require_equal(theirs, own[i]);
	}
}

/* Rank 0 sends to index 0, which rank 1 then hands from itself to rank 2. */
CHECK_CASE(a_shared_index_follows_its_new_holder, SHARING, .ranks = 3, .weft_only = true)
{
	rig_replace_av(rig, shared_attr(rig));
	rig_open_endpoint(rig, rig->info);
	rig_swap_names(rig, &rig->ep->fid);
	for (int holder = 1; holder < 3; holder++) {
		if (rig->rank == 1 && holder == 2)
			require_ok(fi_av_remove(rig->av, &rig->addrs[1], 1, 0));
		if (rig->rank == 1)
			require_equal(rig_insert(rig, holder), 0);
		rig_meet(rig);
		rig->peer = 0;
		for (int i = 0; i < 3; i++) {
			if (!rig->rank)
				rig_send(rig, NULL, 0, 0);
			else if (rig->rank == holder)
				rig_recv(rig, NULL, 0, 0);
		}
		rig_meet(rig);
	}
}

/* Rank 1 makes it and is killed, then rank 2, which had it open too. Rank 0 looks on. */
CHECK_CASE(a_shared_vector_ends_with_its_last_user, SHARING, .ranks = 3, .weft_only = true)
{
	struct fi_av_attr attr = shared_attr(rig);

	if (rig->rank) {
		rig_replace_av(rig, attr);
		insert_number(rig, rig->av, (size_t)rig->rank);
	}
	rig_meet(rig);
	if (rig->rank == 1)
		check_die();
	require(!rig_hear(rig, 1, NULL));
	require(rig->rank || can_be_read(rig, attr));
	rig_meet(rig);
	if (rig->rank)
		check_die();
	while (can_be_read(rig, attr))
		usleep(1000);
	rig_replace_av(rig, attr);
	require_equal(insert_number(rig, rig->av, 7), 0);
}
