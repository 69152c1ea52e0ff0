/* SPDX-License-Identifier: BSD-2-Clause */
/* Event queues: the user's own events, and those of asynchronous inserts. */
#include "test/fabric/check.h"
#include "util/info/compat.h"

#define ALONE .ranks = 1, .untagged = true

static void write_number(struct fid_eq *eq, uint32_t kind, uint64_t number)
{
	struct fi_eq_entry entry = { &eq->fid, eq, number };

	require_equal(fi_eq_write(eq, kind, &entry, sizeof(entry), 0), sizeof(entry));
}

static struct fi_eq_entry read_entry(struct fid_eq *eq, uint32_t wanted, uint64_t flags)
{
	struct fi_eq_entry entry;
	uint32_t kind;

	require_equal(fi_eq_sread(eq, &kind, &entry, sizeof(entry), -1, flags), sizeof(entry));
	require_equal(kind, wanted);
	return entry;
}

static void require_empty(struct fid_eq *eq)
{
	struct fi_eq_err_entry entry = { 0 };

	require_equal(fi_eq_read(eq, &(uint32_t){ 0 }, &entry, sizeof(entry), 0), -FI_EAGAIN);
	require_equal(fi_eq_readerr(eq, &entry, 0), -FI_EAGAIN);
}

static struct fid_eq *open_eq(struct rig *rig)
{
	return rig_keep(rig, rig_new_eq(rig, FI_WAIT_UNSPEC, FI_WRITE));
}

CHECK_CASE(user_events_come_back_in_order, ALONE, .types = ON_RDM | ON_DGRAM)
{
	struct fid_eq *eq = open_eq(rig);

	require_empty(eq);
	for (uint32_t i = 0; i < 16; i++)
		write_number(eq, 1000 + i, i);
	for (uint32_t i = 0; i < 16; i++) {
		struct fi_eq_entry peeked = read_entry(eq, 1000 + i, FI_PEEK);

		require(peeked.fid == &eq->fid && peeked.context == eq && peeked.data == i);
		require_equal(read_entry(eq, 1000 + i, 0).data, i);
	}
	require_empty(eq);
	write_number(eq, FI_NOTIFY, 0); /* What is left is lost with the queue. */
}

CHECK_CASE(a_user_event_keeps_its_length, ALONE)
{
	struct fid_eq *eq = open_eq(rig);
	char *buf = rig_alloc(rig, KIB);
	uint32_t kind;

	for (size_t len = sizeof(struct fi_eq_entry); len < KIB; len += 101) {
		require_equal(fi_eq_write(eq, 1000, rig_pattern(rig, len, len), len, 0), len);
		require_equal(fi_eq_read(eq, &kind, buf, KIB, 0), len);
		require_pattern(buf, len, len);
	}
}

CHECK_CASE(nothing_is_lost_to_a_size_or_a_short_buffer, ALONE, .weft_only = true)
{
	struct fi_eq_attr attr = { .size = 2, .flags = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC };
	struct fid_eq *eq;
	char byte;

	require_ok(fi_eq_open(rig->fabric, &attr, &eq, NULL));
	for (uint64_t i = 0; i < 1000; i++)
		write_number(eq, FI_NOTIFY, i);
	require_equal(fi_eq_read(eq, &(uint32_t){ 0 }, &byte, 1, 0), -FI_ETOOSMALL);
	for (uint64_t i = 0; i < 1000; i++)
		require_equal(read_entry(eq, FI_NOTIFY, 0).data, i);
	require_closed(eq);
}

CHECK_CASE(a_bound_queue_stays_open, ALONE, .no_endpoint = true, .weft_only = true)
{
	struct fid_eq *eq = open_eq(rig);

	require_ok(
		fi_av_bind(rig_keep(rig, rig_new_av(rig, (struct fi_av_attr){ 0 })), &eq->fid, 0));
	require_equal(fi_close(&eq->fid), -FI_EBUSY);
}

static struct fid_av *open_asynchronous(struct rig *rig, struct fid_eq *eq)
{
	struct fid_av *av = rig_new_av(rig, (struct fi_av_attr){ .flags = FI_EVENT });

	require_equal(fi_av_insert(av, rig->names[rig->rank], 1, NULL, 0, NULL), -FI_ENOEQ);
	require_ok(fi_av_bind(av, &eq->fid, 0));
	return av;
}

CHECK_CASE(an_asynchronous_insert_ends_in_an_event, .untagged = true, .types = ON_RDM)
{
	struct fid_eq *eq = rig_new_eq(rig, FI_WAIT_UNSPEC, 0);
	struct fi_eq_entry entry;
	struct fid_av *av = open_asynchronous(rig, eq);

	rig_close_endpoint(rig);
	require_closed(rig->av);
	rig->av = av;
	rig->eq = eq;
	rig_open_endpoint(rig, rig->info);
	rig_swap_names(rig, &rig->ep->fid);
	require_ok(fi_av_insert(av, rig->names[!rig->rank], 1, &rig->peer, 0, &entry));
	entry = read_entry(eq, FI_AV_COMPLETE, 0);
	require(entry.fid == &av->fid && entry.context == &entry && entry.data == 1);
	require_equal(rig->peer, 0);
	require_empty(eq);
	rig_meet(rig);
	rig_ping_pong(rig, 8, 2);
}

/* Of three addresses, those in @bad are zeros or question marks, and so in no format. */
static void insert_some_bad(struct rig *rig, struct fid_av *av, fi_addr_t *addrs, unsigned int bad)
{
	char *names = rig_alloc(rig, 3 * rig->name_len);

	for (size_t i = 0; i < 3; i++) {
		if (!(bad >> i & 1))
			memcpy(names + i * rig->name_len, rig->names[0], rig->name_len);
		else if (rig->info->addr_format == FI_ADDR_STR)
			memset(names + i * rig->name_len, '?', rig->name_len - 1);
	}
	require_ok(fi_av_insert(av, names, 3, addrs, 0, addrs));
}

CHECK_CASE(failed_inserts_are_errors_before_the_event, ALONE)
{
	struct fid_eq *eq = open_eq(rig);
	struct fid_av *av = rig_keep(rig, open_asynchronous(rig, eq));
	fi_addr_t addrs[3];
	char text[256];

	for (unsigned int bad = 5; bad <= 7; bad += 2) {
		insert_some_bad(rig, av, addrs, bad);
		for (unsigned int left = bad; left;) {
			struct fi_eq_err_entry error = { 0 };

			require_equal(fi_eq_sread(eq, &(uint32_t){ 0 }, text, sizeof(text), -1, 0),
				      -FI_EAVAIL);
			require(fi_eq_readerr(eq, &error, 0) > 0);
			require(error.fid == &av->fid && error.context == addrs && error.err > 0);
			require(error.data < 3 && (left >> error.data & 1));
			require(fi_eq_strerror(eq, error.prov_errno, error.err_data, text,
					       sizeof(text)));
			left &= ~(1U << error.data);
		}
		require_equal(read_entry(eq, FI_AV_COMPLETE, 0).data, bad == 5);
		require(addrs[0] == FI_ADDR_NOTAVAIL && addrs[2] == FI_ADDR_NOTAVAIL);
		require_equal(addrs[1], bad == 5 ? 0 : FI_ADDR_NOTAVAIL);
		require_empty(eq);
	}
}

CHECK_CASE(closing_an_object_removes_its_events, ALONE, .weft_only = true)
{
	struct fid_eq *eq = rig->eq = rig_new_eq(rig, FI_WAIT_UNSPEC, FI_WRITE);
	struct fid_av *av = open_asynchronous(rig, eq);
	struct fid_domain *domain;
	struct fid_mr *mr;
	fi_addr_t addrs[3];

	require_ok(fi_domain(rig->fabric, rig->info, &domain, NULL));
	require_ok(fi_domain_bind(domain, &eq->fid, WEFT_REG_MR));
	require_ok(fi_mr_reg(domain, addrs, sizeof(addrs), FI_SEND, 0, 1, 0, &mr, NULL));
	require(read_entry(eq, FI_MR_COMPLETE, FI_PEEK).fid == &mr->fid);
	write_number(eq, FI_NOTIFY, 1);
	insert_some_bad(rig, av, addrs, 2);
	write_number(eq, FI_NOTIFY, 2);
	require_closed(mr);
	require_closed(av);
	require_equal(read_entry(eq, FI_NOTIFY, 0).data, 1);
	require_equal(read_entry(eq, FI_NOTIFY, 0).data, 2);
	require_empty(eq);
	require_closed(domain);
}
