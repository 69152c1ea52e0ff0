/* SPDX-License-Identifier: BSD-2-Clause */
/* Watching several queues and counters at once: wait sets, poll sets, and fi_trywait(). */
#include "test/fabric/check.h"

/* The rig's CQ is the third member. */
struct members {
	struct fid_cntr *counter;
	struct fid_eq *eq;
};

/* Give each member something in turn, and take it away again. @has_news tells what a waiter sees.
 */
static void stir_each(struct rig *rig, const struct members *members,
		      bool (*has_news)(struct rig *rig, const struct members *members, int timeout))
{
	struct fi_eq_entry entry = { 0 };

	for (int turn = 0; turn < 6; turn++) {
		struct op op = { 0 };

		while (has_news(rig, members,
				5)) /* Waking for nothing is allowed, but not for ever. */
			rig_poll(rig);
		if (turn % 3 == 0) {
			require_ok(rig_trecvmsg(rig, NULL, 0, 0, &op, 0));
			require_ok(fi_cancel(&rig->ep->fid, &op));
		} else if (turn % 3 == 1) {
			require_ok(fi_cntr_add(members->counter, 1));
		} else {
			require(fi_eq_write(members->eq, FI_NOTIFY, &entry, sizeof(entry), 0) > 0);
		}
		require(has_news(rig, members, 2000));
		if (turn % 3 == 0)
			await(rig, &op, FI_ECANCELED);
		else if (turn % 3 == 1)
			require_equal(fi_cntr_read(members->counter), turn / 3 + 1);
		else
			require(fi_eq_read(members->eq, &(uint32_t){ 0 }, &entry, sizeof(entry),
					   0) > 0);
	}
}

static struct members open_members(struct rig *rig, enum fi_wait_obj wait_obj)
{
	struct members members = { rig_keep(rig, rig_new_counter(rig, wait_obj, NULL)), NULL };

	members.eq = rig_keep(rig, rig_new_eq(rig, wait_obj, FI_WRITE));
	return members;
}

static bool set_has_news(struct rig *rig, const struct members *members, int timeout)
{
	int ret = fi_wait(rig->wait_set, timeout);

	require(!ret || ret == -FI_ETIMEDOUT || (ret < 0 && !check_on_weft()));
	return !ret;
}

static void wait_on_a_set(struct rig *rig)
{
	struct fi_wait_attr attr = { .wait_obj = (enum fi_wait_obj)rig->check->variant };
	struct members members;

	require_wait_obj(fi_wait_open(rig->fabric, &attr, &rig->wait_set), attr.wait_obj);
	require_closed(rig->cq);
	rig->cq = rig_new_cq(rig, FI_WAIT_SET);
	rig_open_endpoint(rig, rig->info);
	members = open_members(rig, FI_WAIT_SET);
	stir_each(rig, &members, set_has_news);
	require_equal(fi_close(&rig->wait_set->fid), -FI_EBUSY);
}

#define SET_CASE(name, wait_obj)                                                   \
	CHECK_CASE(each_member_wakes_a_##name##_set, .ranks = 1, .untagged = true, \
		   .no_endpoint = true, .variant = (wait_obj))                     \
	{                                                                          \
		wait_on_a_set(rig);                                                \
	}

SET_CASE(plain, FI_WAIT_UNSPEC)
SET_CASE(fd, FI_WAIT_FD)
SET_CASE(pollfd, FI_WAIT_POLLFD)
SET_CASE(yielding, FI_WAIT_YIELD)

static bool trywait_has_news(struct rig *rig, const struct members *members, int timeout)
{
	struct fid *fids[] = { &rig->cq->fid, &members->counter->fid, &members->eq->fid };
	int ret = fi_trywait(rig->fabric, fids, COUNT(fids));

	if (ret == -FI_EAGAIN)
		return true;
	check_offered(__FILE__, __LINE__, "fi_trywait()", ret);
	for (size_t i = 0; i < COUNT(fids); i++)
		ret += rig_poll_descriptors(fids[i], FI_WAIT_FD, timeout / 3);
	return ret;
}

CHECK_CASE(trywait_looks_at_each_object, .ranks = 1, .untagged = true, .wait_obj = FI_WAIT_FD)
{
	struct members members = open_members(rig, FI_WAIT_FD);

	stir_each(rig, &members, trywait_has_news);
}

CHECK_CASE(a_pollfd_list_reports_its_size, .ranks = 1, .wait_obj = FI_WAIT_POLLFD)
{
	struct fi_wait_pollfd first = { 0 }, again = { 0 };
	enum fi_wait_obj wait_obj;

	require_offered(fi_control(&rig->cq->fid, FI_GETWAITOBJ, &wait_obj));
	require_equal(wait_obj, FI_WAIT_POLLFD);
	require_equal(fi_control(&rig->cq->fid, FI_GETWAIT, &first), -FI_ETOOSMALL);
	require_equal(fi_control(&rig->cq->fid, FI_GETWAIT, &again), -FI_ETOOSMALL);
	require(first.nfds > 0 && again.nfds == first.nfds);
	require_equal(again.change_index, first.change_index);
}

static struct fid_poll *open_poll_set(struct rig *rig)
{
	struct fid_poll *set;

	require_offered(fi_poll_open(rig->domain, &(struct fi_poll_attr){ 0 }, &set));
	return set;
}

static bool poll_names(struct fid_poll *set, const void *context)
{
	void *contexts[8];
	int count = fi_poll(set, contexts, COUNT(contexts));

	require(count >= 0 && count <= (int)COUNT(contexts));
	while (count && contexts[count - 1] != context)
		count--;
	return count;
}

/* Rank 1 makes no other call until the data is there, so fi_poll() must drive the transfer. */
static void receive_by_polling(struct rig *rig, struct fid *member)
{
	struct fid_poll *set = open_poll_set(rig);

	require_ok(fi_poll_add(set, member, 0));
	for (size_t i = 0; i < COUNT(protocol_sizes); i++) {
		size_t len = rig_fit(rig, protocol_sizes[i]);
		char *buf = rig_pattern(rig, len, rig->rank ? 0 : len);
		struct op op = { 0 };

		if (!rig->rank) {
			rig_send(rig, buf, len, 0);
			continue;
		}
		require_ok(rig_trecvmsg(rig, buf, len, 0, &op, 0));
		while (!poll_names(set, member->context) ||
		       tool_pattern_check(buf, len, len) != len)
			;
		await(rig, &op, 0);
	}
	require_ok(fi_poll_del(set, member, 0));
	require_closed(set);
}

CHECK_CASE(a_poll_set_drives_a_cq, .untagged = true)
{
	receive_by_polling(rig, &rig->cq->fid);
}

static struct fid_cntr *receives;

static void count_receives(struct rig *rig)
{
	receives = rig_keep(rig, rig_new_counter(rig, FI_WAIT_NONE, &receives));
	require_offered(fi_ep_bind(rig->ep, &receives->fid, FI_RECV));
}

CHECK_CASE(a_poll_set_drives_a_counter, .untagged = true, .prepare = count_receives)
{
	receive_by_polling(rig, &receives->fid);
}

CHECK_CASE(a_poll_set_names_all_that_have_news, .ranks = 1, .untagged = true,
	   .prepare = count_receives)
{
	struct fid_poll *set = open_poll_set(rig);
	void *contexts[3] = { 0 };
	struct op op = { 0 };

	require_ok(fi_poll_add(set, &rig->cq->fid, 0));
	require_ok(fi_poll_add(set, &receives->fid, 0));
	require(!check_on_weft() || !fi_poll(set, contexts, 2));
	rig->peer = rig->addrs[0];
	require_ok(rig_trecvmsg(rig, NULL, 0, 0, &op, 0));
	post(rig, fi_inject(rig->ep, NULL, 0, rig->peer));
	while (!poll_names(set, &receives))
		;
	while (!poll_names(set, rig))
		;
	require(poll_names(set, rig)); /* A queue is named for as long as it is not empty. */
	require_equal(fi_poll(set, contexts, 1), 1);
	require(contexts[0] && !contexts[1]);
	require(!check_on_weft() || !poll_names(set, &receives));
	require_ok(fi_poll_del(set, &rig->cq->fid, 0));
	require(!poll_names(set, rig));
	await(rig, &op, 0);
	require_ok(fi_poll_del(set, &receives->fid, 0));
	require_closed(set);
}

CHECK_CASE(wrong_members_are_refused, .ranks = 1, .weft_only = true)
{
	struct fid_poll *set = open_poll_set(rig);
	struct fid_cq *cq = rig_new_cq(rig, FI_WAIT_NONE);

	require_equal(fi_poll_add(set, &rig->ep->fid, 0), -FI_EINVAL);
	require_equal(fi_poll_add(set, NULL, 0), -FI_EINVAL);
	require_ok(fi_poll_add(set, &cq->fid, 0));
	require_equal(fi_close(&cq->fid), -FI_EBUSY);
	require_ok(fi_poll_del(set, &cq->fid, 0));
	require_closed(cq);
	require_closed(set);
}
