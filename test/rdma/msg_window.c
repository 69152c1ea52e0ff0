/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory windows. Rank 1 owns them, and rank 0 reaches through them. */
#include "test/rdma/msg.h"

#define LEN (3 * PAGE)
#define PAGE ((size_t)4096)
#define OFFSET (PAGE - 1) /* Added to a base in the wrong byte order, its carry goes astray. */

struct pane {
	struct weft_verbs_ops *verbs;
	struct weft_verbs_window *window;
	struct weft_verbs_descriptor descriptor;
	struct fid_mr *mr; /* With no key of its own. */
	char *bytes;
};

static void open_window(struct rig *rig, struct pane *pane)
{
	pane->verbs = extension(rig->ep);
	if (!limits_of(rig->ep).has_windows) {
		require_equal(pane->verbs->open_window(rig->ep, &pane->window, NULL),
			      -FI_EOPNOTSUPP);
		check_skip("the device has no memory windows");
	}
	require_ok(pane->verbs->open_window(rig->ep, &pane->window, op_new(rig)));
}

static struct pane pane_open(struct rig *rig)
{
	struct pane pane = { .bytes = rig_pattern(rig, LEN, 1) };

	open_window(rig, &pane);
	require_ok(fi_mr_reg(rig->domain, pane.bytes, LEN, FI_RECV, 0, 0, 0, &pane.mr, NULL));
	rig_keep(rig, pane.mr);
	return pane;
}

static ssize_t try_bind(struct fid_ep *ep, struct pane *pane, uint64_t access, struct op *op)
{
	return pane->verbs->bind(ep, pane->window, pane->mr, pane->bytes + 1, LEN - 1, access, 0,
				 op, &pane->descriptor);
}

/* The descriptor is sent behind the bind, before that has completed. */
static void lend(struct rig *rig, struct pane *pane, uint64_t access)
{
	struct op *op = op_new(rig);

	if (!rig->rank) {
		require_equal(rig_recv(rig, &pane->descriptor, sizeof(pane->descriptor), 0), 20);
		return;
	}
	require_ok(try_bind(rig->ep, pane, access, op));
	rig_send(rig, &pane->descriptor, sizeof(pane->descriptor), 0);
	require(op->done && !op->result.err && op->result.flags == FI_SEND);
}

static void invalidate(struct rig *rig, struct pane *pane)
{
	struct op *op = op_new(rig);

	if (rig->rank) {
		require_ok(pane->verbs->invalidate(rig->ep, pane->window, 0, op));
		await(rig, op, 0);
	}
	rig_meet(rig);
}

static uint64_t key_of(const struct pane *pane)
{
	return weft_verbs_number(pane->descriptor.token, sizeof(pane->descriptor.token));
}

/* Return the error code of an access to one word, and for a read check it. */
static int reach(struct rig *rig, const struct pane *pane, enum verb verb)
{
	struct request *request = request_word(rig, verb, 0, NOWHERE);
	int err;

	require_ok(weft_verbs_locate(&pane->descriptor, OFFSET, WORD, request->ranges));
	if (verb == WRITE)
		memset(words(&request->local), 9, WORD);
	err = rig_wait(rig, &request_post(rig, request)->op);
	require(err || verb == WRITE || !memcmp(words(&request->local), pane->bytes + PAGE, WORD));
	return err;
}

static void require_dead(struct rig *rig, const struct pane *pane)
{
	if (!rig->rank)
		require_equal(reach(rig, pane, WRITE), FI_EACCES);
	rig_expect(rig, FI_SHUTDOWN, &rig->ep->fid);
	require_pattern(pane->bytes, LEN, 1);
}

VERBS_CASE(a_descriptor_is_big_endian_and_bounds_its_offsets, .ranks = 1, .no_endpoint = true)
{
	const struct weft_verbs_descriptor window = { { 0, 0, 0, 1, 0, 0, 0xff, 0xff },
						      { 0, 0, 0, 1, 0, 0, 0, 0 },
						      { 1, 2, 3, 4 } };
	const uint64_t length = UINT64_C(1) << 32;
	struct fi_rma_iov range = { 0 };

	require_ok(weft_verbs_locate(&window, 1, length - 1, &range));
	require(range.addr == 0x100010000 && range.len == length - 1 && range.key == 0x01020304);
	require_ok(weft_verbs_locate(&window, length, 0, &range));
	require_equal(weft_verbs_locate(&window, 1, length, &range), -FI_EINVAL);
	require_equal(weft_verbs_locate(&window, length + 1, 0, &range), -FI_EINVAL);
	require_equal(weft_verbs_locate(&window, 2, SIZE_MAX, &range), -FI_EINVAL);
}

VERBS_CASE(windows_overlap_and_are_bound_again)
{
	struct pane pane = pane_open(rig), second = pane;
	uint64_t first_key;

	open_window(rig, &second);
	lend(rig, &pane, FI_REMOTE_READ);
	lend(rig, &second, FI_REMOTE_READ);
	first_key = key_of(&pane);
	require(rig->rank || (!reach(rig, &pane, READ) && !reach(rig, &second, READ)));
	rig_meet(rig);
	invalidate(rig, &pane);
	require(rig->rank || !reach(rig, &second, READ));
	lend(rig, &pane, REMOTE_ACCESS);
	require(key_of(&pane) != first_key);
	require(rig->rank || !reach(rig, &pane, WRITE));
	rig_meet(rig);
	require(!rig->rank || all_bytes_are(pane.bytes + PAGE, WORD, 9));
	memset(pane.bytes + PAGE, 9, WORD);
	if (rig->rank) { /* All in one batch, with no wait for the device. */
		require_ok(pane.verbs->start_batch(rig->ep));
		require_ok(pane.verbs->invalidate(rig->ep, pane.window, 0, op_new(rig)));
		require_ok(try_bind(rig->ep, &pane, FI_REMOTE_WRITE, op_new(rig)));
		require_ok(pane.verbs->invalidate(rig->ep, pane.window, 0, op_new(rig)));
	}
	lend(rig, &pane, FI_REMOTE_READ);
	require(rig->rank || !reach(rig, &pane, READ));
	rig_meet(rig);
	require_ok(pane.verbs->close_window(rig->ep, second.window));
	require_ok(pane.verbs->close_window(rig->ep, pane.window));
}

VERBS_CASE(a_window_has_only_its_rights)
{
	struct pane pane = pane_open(rig);

	lend(rig, &pane, FI_REMOTE_READ);
	rig_meet(rig); /* Or the connection could end before the lender's send has completed. */
	require_dead(rig, &pane);
}

VERBS_CASE(an_invalidated_key_is_fatal)
{
	struct pane pane = pane_open(rig);

	lend(rig, &pane, REMOTE_ACCESS);
	invalidate(rig, &pane);
	require_dead(rig, &pane);
}

VERBS_CASE(a_closed_windows_key_is_fatal)
{
	struct pane pane = pane_open(rig);

	lend(rig, &pane, REMOTE_ACCESS);
	require_ok(pane.verbs->close_window(rig->ep, pane.window));
	rig_meet(rig);
	require_dead(rig, &pane);
}

VERBS_CASE(a_send_closes_the_peers_window)
{
	struct pane pane = pane_open(rig);
	struct op *notice = op_new(rig);
	struct request *receive;

	require_ok(pane.verbs->open_window(rig->ep, &pane.window, notice));
	lend(rig, &pane, REMOTE_ACCESS);
	if (rig->rank) {
		request_await(rig, receive = expect_word(rig));
		require(notice->done && notice->sequence + 1 == receive->op.sequence);
		require_equal(notice->result.flags, WEFT_VERBS_INVALIDATED);
		require_equal(notice->result.data, key_of(&pane));
		require_equal(pane.verbs->invalidate(rig->ep, pane.window, 0, NULL), -FI_EINVAL);
		region_close(rig, pane.mr);
	} else {
		require_ok(send_extras(rig, WEFT_VERBS_INVALIDATE, key_of(&pane)));
	}
	rig_meet(rig);
	require_dead(rig, &pane);
}

/* The owner has won the race, so it hears of no second invalidation. */
VERBS_CASE(a_window_is_invalidated_once)
{
	struct pane pane = pane_open(rig);
	struct request *receive = rig->rank ? expect_word(rig) : NULL;

	lend(rig, &pane, REMOTE_ACCESS);
	invalidate(rig, &pane);
	if (!receive) /* The device need not tell the sender. */
		send_extras(rig, WEFT_VERBS_INVALIDATE, key_of(&pane));
	else
		require(rig_wait(rig, &receive->op) > 0);
	require_equal(rig->completions, rig->rank ? 4 : 2);
}

VERBS_CASE(a_window_closes_before_its_bind_is_reported)
{
	struct pane pane = pane_open(rig);
	struct op *op = op_new(rig);

	require_ok(try_bind(rig->ep, &pane, REMOTE_ACCESS, op));
	require_ok(pane.verbs->close_window(rig->ep, pane.window));
	rig_drop(rig, pane.mr);
	rig_wait(rig, op); /* Whether it fails depends on how far the device had come. */
	require_equal(rig->completions, 1);
}

VERBS_CASE(wrong_requests_are_refused)
{
	struct pane pane = pane_open(rig), wrong = pane;
	struct fid_ep *other = rig_join(rig, rig->cq, NULL, &rig->peer);
	struct weft_verbs_ops *verbs = pane.verbs;
	struct op *op = op_new(rig), *again = op_new(rig);

	require_equal(verbs->invalidate(rig->ep, pane.window, 0, NULL), -FI_EINVAL);
	require_equal(try_bind(rig->ep, &pane, 0, NULL), -FI_EINVAL);
	require_equal(try_bind(rig->ep, &pane, FI_SEND, NULL), -FI_EINVAL);
	wrong.bytes++;
	require_equal(try_bind(rig->ep, &wrong, FI_REMOTE_READ, NULL), -FI_EINVAL);
	wrong = pane;
	wrong.mr = region_open(rig, pane.bytes, LEN, FI_SEND);
	require_equal(try_bind(rig->ep, &wrong, FI_REMOTE_WRITE, NULL), -FI_EINVAL);
	require_equal(verbs->invalidate(rig->ep, NULL, 0, NULL), -FI_EINVAL);
	require_equal(verbs->flush(NULL), -FI_EINVAL);

	require_ok(try_bind(rig->ep, &pane, REMOTE_ACCESS, op));
	await(rig, op, 0);
	require_equal(try_bind(rig->ep, &pane, REMOTE_ACCESS, NULL), -FI_EINVAL);
	require_equal(try_bind(other, &pane, REMOTE_ACCESS, NULL), -FI_EINVAL);
	require_equal(verbs->invalidate(other, pane.window, 0, NULL), -FI_EINVAL);
	require_equal(fi_close(&pane.mr->fid), -FI_EBUSY);
	rig_meet(rig);

	/* The end of a connection frees its windows for another. */
	require_ok(fi_shutdown(rig->ep, 0));
	require_ok(try_bind(other, &pane, REMOTE_ACCESS, again));
	await(rig, again, 0);
	rig_meet(rig);
	require_ok(verbs->close_window(other, pane.window));
	region_close(rig, pane.mr);
}
