/* SPDX-License-Identifier: BSD-2-Clause */
/* Registration: each call, each way to address a region, and each kind of key. */
#include "test/fabric/transfer/transfer.h"
#include "util/info/compat.h"

#define LEN (300 * KIB)
#define MANY 2000

/* Write all of the peer's region but its first byte, and read that back. */
static void exercise(struct rig *rig, const struct pieces *exposed, struct place peer)
{
	size_t len = pieces_len(exposed) - 1;
	char *flat = rig_alloc(rig, len + 1), *in = local_alloc(rig, len);
	char *out = local_pattern(rig, len, (uint64_t)rig->rank);

	request_run(rig, request_new(rig, WRITE, out, len, beyond(peer, 1)));
	rig_meet(rig);
	eventually(rig, (pieces_gather(exposed, flat),
			 tool_pattern_check(flat + 1, len, (uint64_t)peer_rank(rig)) == len));
	require_equal(flat[0], 0);
	rig_meet(rig);
	request_run(rig, request_new(rig, READ, in, len, beyond(peer, 1)));
	require_pattern(in, len, (uint64_t)rig->rank);
	rig_meet(rig);
}

static void exercise_region(struct rig *rig, struct fid_mr *mr, const struct pieces *exposed)
{
	region_ready(rig, mr, NULL);
	exercise(rig, exposed, region_trade(rig, mr, exposed->iov[0].iov_base));
}

static int try_key(struct rig *rig, const struct pieces *exposed, uint64_t key, struct fid_mr **mr)
{
	return fi_mr_reg(rig->domain, words(exposed), pieces_len(exposed), REMOTE_ACCESS, 0, key, 0,
			 mr, NULL);
}

static struct pieces fresh_memory(struct rig *rig)
{
	return whole(rig_alloc(rig, LEN), LEN);
}

static void hint_no_modes(struct fi_info *hints)
{
	hints->domain_attr->mr_mode = 0;
}

/* Nothing is traded: offsets and well-known keys need no exchange. */
HINTED_CASE(offsets_and_user_keys, hint_no_modes, .caps = FI_RMA)
{
	size_t size = least(rig->info->domain_attr->mr_key_size, WORD);
	uint64_t top = UINT64_C(1) << (8 * size - 1);
	const uint64_t keys[] = { 0, 1, top, top | 1, top | (top - 2) };
	struct pieces exposed[COUNT(keys)];

	for (size_t i = 0; i < COUNT(keys); i++) {
		struct fid_mr *mr;

		exposed[i] = fresh_memory(rig);
		require_ok(try_key(rig, &exposed[i], keys[i], &mr));
		region_ready(rig, mr, NULL);
		require_equal(fi_mr_key(mr), keys[i]);
	}
	rig_meet(rig);
	for (size_t i = 0; i < COUNT(keys); i++)
		exercise(rig, &exposed[i], (struct place){ 0, keys[i] });
	require(!check_on_weft() || size == WORD);
}

HINTED_CASE(a_key_has_one_owner_at_a_time, hint_no_modes, .caps = FI_RMA)
{
	struct pieces first = fresh_memory(rig), second = fresh_memory(rig);
	struct fid_mr *mr, *rival;

	require_ok(try_key(rig, &first, 7, &mr));
	require_equal(try_key(rig, &second, 7, &rival), -FI_ENOKEY);
	exercise_region(rig, mr, &first);
	region_close(rig, mr);
	memset(words(&first), 0, LEN);
	require_ok(try_key(rig, &second, 7, &mr));
	exercise_region(rig, mr, &second);
	require(all_bytes_are(words(&first), LEN, 0));
}

/* With provider keys, asking for one key twice is no conflict. */
static void exercise_two_regions(struct rig *rig)
{
	struct pieces exposed[] = { fresh_memory(rig), fresh_memory(rig) };
	struct fid_mr *mrs[2];

	for (size_t i = 0; i < 2; i++)
		require_ok(try_key(rig, &exposed[i], has_mr_mode(rig, FI_MR_PROV_KEY) ? 7 : i,
				   &mrs[i]));
	for (size_t i = 0; i < 2; i++)
		exercise_region(rig, mrs[i], &exposed[i]);
}

static void hint_basic(struct fi_info *hints)
{
	hints->domain_attr->mr_mode = MR_BASIC;
}

HINTED_CASE(basic_mode, hint_basic, .caps = FI_RMA)
{
	require_equal(rig->info->domain_attr->mr_mode, MR_BASIC);
	exercise_two_regions(rig);
}

static void allow_provider_keys(struct fi_info *hints)
{
	hints->domain_attr->mr_mode = FI_MR_PROV_KEY;
}

HINTED_CASE(keys_are_random_if_the_hints_allow_it, allow_provider_keys, .caps = FI_RMA,
	    .weft_only = true)
{
	struct pieces exposed = fresh_memory(rig);
	uint64_t ones = 0, zeros = 0;

	require(has_mr_mode(rig, FI_MR_PROV_KEY));
	for (uint64_t i = 0; i < 64; i++) {
		struct fid_mr *mr;

		require_ok(try_key(rig, &exposed, i, &mr));
		ones |= fi_mr_key(mr);
		zeros |= ~fi_mr_key(mr);
		require_closed(mr);
	}
	require_equal(ones & zeros, UINT64_MAX);
	exercise_two_regions(rig);
}

static void use_virtual_addresses(struct rig *rig)
{
	rig->info->domain_attr->mr_mode |= FI_MR_VIRT_ADDR;
}

static void use_provider_keys(struct rig *rig)
{
	rig->info->domain_attr->mr_mode |= FI_MR_PROV_KEY;
}

TRANSFER_CASE(virtual_addresses, .caps = FI_RMA, .adjust = use_virtual_addresses, .weft_only = true)
{
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);
	const uint64_t outside[] = { 0, window.peer.addr - 1, window.peer.addr + 1 };

	exercise_two_regions(rig);
	for (size_t i = 0; i < COUNT(outside); i++) {
		struct place place = { outside[i], window.peer.key };

		await(rig, &request_post(rig, request_word(rig, WRITE, ~0UL, place))->op,
		      FI_EFAULT);
	}
	rig_meet(rig);
	require(all_bytes_are(window.bytes, WORD, 0));
}

TRANSFER_CASE(provider_keys, .caps = FI_RMA, .adjust = use_provider_keys, .weft_only = true)
{
	struct window closed = window_open(rig, WORD, REMOTE_ACCESS);

	region_close(rig, closed.mr);
	exercise_two_regions(rig);
	await(rig, &request_post(rig, request_word(rig, READ, 0, closed.peer))->op, FI_ENOKEY);
}

TRANSFER_CASE(raw_keys, .caps = FI_RMA)
{
	struct pieces exposed = fresh_memory(rig);
	struct fid_mr *mr = region_open(rig, words(&exposed), LEN, REMOTE_ACCESS);
	uint64_t raw[32] = { 0 }, base, key;
	size_t size = sizeof(raw), needed = 0;

	require_offered(fi_mr_raw_attr(mr, &base, (uint8_t *)raw, &size, 0));
	require_equal(fi_mr_raw_attr(mr, &base, (uint8_t *)raw, &needed, 0), -FI_ETOOSMALL);
	require_equal(needed, size);
	base = trade(rig, base);
	size = trade(rig, size);
	for (size_t i = 0; i < COUNT(raw); i++)
		raw[i] = trade(rig, raw[i]);
	require_ok(fi_mr_map_raw(rig->domain, base, (uint8_t *)raw, size, &key, 0));
	exercise(rig, &exposed, (struct place){ region_trade(rig, mr, words(&exposed)).addr, key });
	require_ok(fi_mr_unmap_key(rig->domain, key));
}

TRANSFER_CASE(vector_is_one_region, .caps = FI_RMA)
{
	const size_t lengths[] = { 20, 5000, 3 * MIB };

	for (size_t i = 0; i < COUNT(lengths); i++) {
		struct pieces exposed =
			pieces_alloc(rig, lengths[i], 1, rig->info->domain_attr->mr_iov_limit);
		struct fid_mr *mr;

		require_ok(fi_mr_regv(rig->domain, exposed.iov, exposed.count, REMOTE_ACCESS, 0,
				      fresh_key(), 0, &mr, NULL));
		exercise_region(rig, mr, &exposed);
	}
}

/* As many ranges as may be, each over a region of as many pieces as may be. */
TRANSFER_CASE(ranges_of_vectors, .caps = FI_RMA, .weft_only = true)
{
	const size_t lengths[] = { 20, 5000, MIB }, count = rig->info->tx_attr->rma_iov_limit;

	for (size_t i = 0; i < COUNT(lengths); i++) {
		size_t len = lengths[i];
		char *out = local_pattern(rig, count * len, i), *flat = rig_alloc(rig, count * len);
		struct request *request = request_new(rig, WRITE, out, count * len, NOWHERE);
		struct pieces exposed[PIECES_MAX];

		for (request->range_count = 0; request->range_count < count;
		     request->range_count++) {
			struct pieces *pieces = &exposed[request->range_count];
			struct fid_mr *mr;

			*pieces = pieces_alloc(rig, len, 1, rig->info->domain_attr->mr_iov_limit);
			require_ok(fi_mr_regv(rig->domain, pieces->iov, pieces->count,
					      REMOTE_ACCESS, 0, fresh_key(), 0, &mr, NULL));
			region_ready(rig, mr, NULL);
			request->ranges[request->range_count] =
				(struct fi_rma_iov){ 0, len, region_trade(rig, mr, NULL).key };
		}
		request_run(rig, request);
		request->verb = READ;
		memset(out, 0, count * len);
		request_run(rig, request);
		require_pattern(out, count * len, i);
		rig_meet(rig);
		for (size_t k = 0; k < count; k++)
			pieces_gather(&exposed[k], flat + k * len);
		require_pattern(flat, count * len, i);
	}
}

/* The seam falls inside the second word. */
TRANSFER_CASE(atomics_cross_the_pieces_of_a_region, .caps = FI_ATOMIC, .weft_only = true)
{
	struct pieces exposed = { 2, { { rig_alloc(rig, 11), 11 }, { rig_alloc(rig, 13), 13 } } };
	uint64_t *operands = local_pattern(rig, 3 * WORD, 1), sums[3];
	struct request *fetch;
	struct fid_mr *mr;

	if (rig_is_gni(rig))
		check_skip("on gni, a region is one piece");
	require_ok(fi_mr_regv(rig->domain, exposed.iov, 2, REMOTE_ACCESS, 0, 1, 0, &mr, NULL));
	region_ready(rig, mr, NULL);
	fetch = request_new(rig, FETCH, operands, 3 * WORD, region_trade(rig, mr, NULL));
	request_run(rig, fetch);
	request_run(rig, fetch);
	require_pattern(words(&fetch->result), 3 * WORD, 1);
	rig_meet(rig);
	pieces_gather(&exposed, sums);
	for (size_t i = 0; i < 3; i++)
		require_equal(sums[i], 2 * operands[i]);
}

TRANSFER_CASE(attributes, .caps = FI_RMA)
{
	struct pieces exposed = pieces_alloc(rig, LEN, 1, rig->info->domain_attr->mr_iov_limit);
	struct fi_mr_attr attr = { .mr_iov = exposed.iov,
				   .iov_count = exposed.count,
				   .access = REMOTE_ACCESS,
				   .requested_key = fresh_key(),
				   .context = rig };
	struct fid_mr *mr;

	require_ok(fi_mr_regattr(rig->domain, &attr, 0, &mr));
	require(mr->fid.context == rig);
	require(has_mr_mode(rig, FI_MR_PROV_KEY) || fi_mr_key(mr) == attr.requested_key);
	exercise_region(rig, mr, &exposed);
}

/* As MPI's dynamic windows do. The memory is allocated after the registration. */
HINTED_CASE(whole_address_space, hint_no_modes, .caps = FI_RMA)
{
	struct fid_mr *mr = region_open(rig, NULL, SIZE_MAX, REMOTE_ACCESS);
	char on_stack[100] = { 0 };
	struct pieces exposed[] = { fresh_memory(rig), whole(on_stack, sizeof(on_stack)) };
	struct place origin = region_trade(rig, mr, NULL);

	for (size_t i = 0; i < COUNT(exposed); i++)
		exercise(rig, &exposed[i],
			 beyond(origin, trade(rig, (uintptr_t)words(&exposed[i]))));
}

TRANSFER_CASE(many_regions_overlap, .caps = FI_RMA)
{
	static struct window windows[MANY];
	uint64_t *exposed = rig_alloc(rig, (MANY + 1) * WORD);
	size_t limit = rig->info->domain_attr->mr_cnt,
	       count = limit ? least(MANY, limit / 4) : MANY;

	for (size_t i = 0; i < count; i++)
		windows[i].mr = region_open(rig, exposed + i, 2 * WORD, REMOTE_ACCESS);
	for (size_t i = 0; i < count; i += 2)
		region_close(rig, windows[i].mr);
	for (size_t i = 1; i < count; i += 50)
		request_run(rig, request_word(rig, WRITE, i,
					      region_trade(rig, windows[i].mr, exposed + i)));
	rig_meet(rig);
	for (size_t i = 0; i < count; i++)
		eventually(rig, exposed[i] == (i % 50 == 1 ? i : 0));
}

static struct fid_eq *registration_eq;

/* The domain holds the queue, so this has a domain of its own, to close first. */
static struct fid_domain *open_asynchronous_domain(struct rig *rig)
{
	struct fid_domain *domain;
	int ret;

	require_ok(fi_eq_open(rig->fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC },
			      &registration_eq, NULL));
	rig_keep(rig, registration_eq);
	require_ok(fi_domain(rig->fabric, rig->info, &domain, NULL));
	rig_keep(rig, domain);
	ret = fi_domain_bind(domain, &registration_eq->fid, WEFT_REG_MR);
	if (ret)
		check_lacks("the provider registers only synchronously");
	require_ok(ret);
	return domain;
}

TRANSFER_CASE(asynchronous_registration, .caps = FI_RMA, .ranks = 1)
{
	struct fid_domain *domain = open_asynchronous_domain(rig);
	struct fi_eq_entry entry;
	uint32_t event;

	for (uint64_t key = 1; key < 4; key++) {
		char *bytes = rig_alloc(rig, LEN);
		struct fid_mr *mr;

		require_ok(fi_mr_reg(domain, bytes, LEN, REMOTE_ACCESS, 0, key, 0, &mr, bytes));
		require_equal(fi_eq_sread(registration_eq, &event, &entry, sizeof(entry), 5000, 0),
			      sizeof(entry));
		require_equal(event, FI_MR_COMPLETE);
		require(entry.fid == &mr->fid && entry.context == bytes);
		require(has_mr_mode(rig, FI_MR_PROV_KEY) || fi_mr_key(mr) == key);
		rig_keep(rig, mr);
	}
	require_equal(fi_eq_read(registration_eq, &event, &entry, sizeof(entry), 0), -FI_EAGAIN);
}

HINTED_CASE(refused_and_closed_regions_leave_no_event, hint_own_keys, .caps = FI_RMA, .ranks = 1,
	    .weft_only = true)
{
	struct fid_domain *domain = open_asynchronous_domain(rig);
	struct fid_mr *mr, *rival;
	struct fi_eq_entry entry;
	uint32_t event;

	require_ok(fi_mr_reg(domain, &entry, 1, REMOTE_ACCESS, 0, 1, 0, &mr, NULL));
	require_equal(fi_mr_reg(domain, &entry, 1, REMOTE_ACCESS, 0, 1, 0, &rival, NULL),
		      -FI_ENOKEY);
	require_equal(fi_close(&domain->fid), -FI_EBUSY);
	require_ok(fi_close(&mr->fid));
	require_equal(fi_eq_read(registration_eq, &event, &entry, sizeof(entry), 0), -FI_EAGAIN);
}

HINTED_CASE(wrong_registrations, hint_own_keys, .caps = FI_RMA, .ranks = 1, .weft_only = true)
{
	size_t limit = rig->info->domain_attr->mr_iov_limit;
	struct pieces exposed = fresh_memory(rig), many = pieces_alloc(rig, 99, 1, limit + 1);
	struct fid_domain *domain = rig->domain;
	void *buf = words(&exposed);
	struct fid_mr *mr;

	require_equal(fi_mr_regv(domain, many.iov, limit + 1, REMOTE_ACCESS, 0, 1, 0, &mr, NULL),
		      -FI_EINVAL);
	require_equal(fi_mr_regv(domain, NULL, 1, REMOTE_ACCESS, 0, 1, 0, &mr, NULL), -FI_EINVAL);
	require_equal(fi_mr_regattr(domain, NULL, 0, &mr), -FI_EINVAL);
	require_equal(fi_mr_reg(domain, buf, 1, REMOTE_ACCESS, 1, 1, 0, &mr, NULL), -FI_EINVAL);
	require_equal(fi_mr_reg(domain, buf, 1, FI_HMEM, 0, 1, 0, &mr, NULL), -FI_EINVAL);
	require_equal(fi_mr_reg(domain, buf, 1, REMOTE_ACCESS, 0, 1, FI_RMA_PMEM, &mr, NULL),
		      -FI_EBADFLAGS);
	require_equal(try_key(rig, &exposed, FI_KEY_NOTAVAIL, &mr), -FI_EKEYREJECTED);
	require_ok(try_key(rig, &exposed, 1, &mr));
	require_equal(fi_mr_bind(mr, &rig->cq->fid, FI_REMOTE_WRITE), -FI_EINVAL);
	exercise_region(rig, mr, &exposed);
}
