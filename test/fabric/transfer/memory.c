/* SPDX-License-Identifier: BSD-2-Clause */
/* Buffers and regions, registered as the provider's mr_mode demands. */
#include "test/fabric/transfer/transfer.h"

#define LOCAL_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE)

/* The local buffers that are registered. */
static struct local {
	struct local *next;
	struct fid_mr *mr;
	uintptr_t start, end;
} * locals;

void hint_long_injects(struct fi_info *hints)
{
	hint_mr_modes(hints);
	hints->tx_attr->inject_size = 16 * KIB;
}

void hint_mr_modes(struct fi_info *hints)
{
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED |
				      FI_MR_PROV_KEY | FI_MR_ENDPOINT | FI_MR_RMA_EVENT;
}

bool has_mr_mode(const struct rig *rig, int bits)
{
	int mode = rig->info->domain_attr->mr_mode;

	if (mode & MR_BASIC)
		mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	return mode & bits;
}

void region_close(struct rig *rig, struct fid_mr *mr)
{
	if (has_mr_mode(rig, FI_MR_ENDPOINT))
		check_lacks("a region cannot be closed while its endpoint is open");
	rig_drop(rig, mr);
}

uint64_t fresh_key(void)
{
	static uint64_t key = 100;

	return ++key;
}

void region_ready(struct rig *rig, struct fid_mr *mr, struct fid_cntr *cntr)
{
	rig_keep(rig, mr);
	if (cntr)
		require_offered(fi_mr_bind(mr, &cntr->fid, FI_REMOTE_WRITE));
	if (has_mr_mode(rig, FI_MR_ENDPOINT))
		require_ok(fi_mr_bind(mr, &rig->ep->fid, 0));
	if (has_mr_mode(rig, FI_MR_ENDPOINT | (cntr ? FI_MR_RMA_EVENT : 0)))
		require_ok(fi_mr_enable(mr));
}

struct fid_mr *region_open(struct rig *rig, void *bytes, size_t len, uint64_t access)
{
	struct fid_mr *mr;

	require_ok(fi_mr_reg(rig->domain, bytes, len, access, 0, fresh_key(), 0, &mr, NULL));
	region_ready(rig, mr, NULL);
	return mr;
}

uint64_t trade(struct rig *rig, uint64_t value)
{
	uint64_t answer = value;

	rig_meet(rig);
	for (int rank = 0; rank < rig->ranks; rank++)
		rig_tell(rig, rank, value);
	for (int rank = 0; rank < rig->ranks; rank++)
		require(rig_hear(rig, rank, rank == peer_rank(rig) ? &answer : NULL));
	return answer;
}

struct place region_trade(struct rig *rig, struct fid_mr *mr, const void *start)
{
	uint64_t addr = trade(rig, has_mr_mode(rig, FI_MR_VIRT_ADDR) ? (uintptr_t)start : 0);

	return (struct place){ addr, trade(rig, fi_mr_key(mr)) };
}

struct window window_over(struct rig *rig, void *bytes, size_t len, uint64_t access)
{
	struct fid_mr *mr = region_open(rig, bytes, len, access);

	return (struct window){ bytes, len, mr, region_trade(rig, mr, bytes) };
}

struct window window_open(struct rig *rig, size_t len, uint64_t access)
{
	return window_over(rig, rig_alloc(rig, len), len, access);
}

void *local_alloc(struct rig *rig, size_t len)
{
	void *buf = rig_alloc(rig, len);

	if (len && has_mr_mode(rig, FI_MR_LOCAL)) {
		struct local *local = rig_alloc(rig, sizeof(*local));

		*local = (struct local){ locals, region_open(rig, buf, len, LOCAL_ACCESS),
					 (uintptr_t)buf, (uintptr_t)buf + len };
		locals = local;
	}
	return buf;
}

void *local_pattern(struct rig *rig, size_t len, uint64_t seed)
{
	void *buf = local_alloc(rig, len);

	tool_pattern_fill(buf, len, seed);
	return buf;
}

void *local_desc(const void *buf)
{
	for (struct local *local = locals; local; local = local->next)
		if (local->start <= (uintptr_t)buf && (uintptr_t)buf < local->end)
			return fi_mr_desc(local->mr);
	return NULL;
}

bool all_bytes_are(const void *buf, size_t len, char value)
{
	const char *bytes = buf;

	return !len || (bytes[0] == value && !memcmp(bytes, bytes + 1, len - 1));
}

struct pieces pieces_alloc(struct rig *rig, size_t len, size_t unit, size_t count)
{
	struct pieces pieces = { .count = least(least(count, PIECES_MAX),
						len > unit ? len / unit : 1) };

	for (size_t i = 0, left = len / unit; i < pieces.count; i++) {
		size_t later = pieces.count - i - 1;
		size_t units = later ? 1 + (left - later - 1) / (2 + (i + count) % 3) : left;

		pieces.iov[i] = (struct iovec){ local_alloc(rig, units * unit), units * unit };
		left -= units;
	}
	return pieces;
}

size_t pieces_len(const struct pieces *pieces)
{
	size_t len = 0;

	for (size_t i = 0; i < pieces->count; i++)
		len += pieces->iov[i].iov_len;
	return len;
}

void pieces_fill(const struct pieces *pieces, const void *from)
{
	for (size_t i = 0, at = 0; i < pieces->count; at += pieces->iov[i++].iov_len)
		memcpy(pieces->iov[i].iov_base, (const char *)from + at, pieces->iov[i].iov_len);
}

void pieces_gather(const struct pieces *pieces, void *to)
{
	for (size_t i = 0, at = 0; i < pieces->count; at += pieces->iov[i++].iov_len)
		memcpy((char *)to + at, pieces->iov[i].iov_base, pieces->iov[i].iov_len);
}
