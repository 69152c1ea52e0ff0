/* SPDX-License-Identifier: BSD-2-Clause */
/* A wrong call returns its error, makes no completion, and leaves the endpoint usable. */
#include "test/fabric/check.h"

CHECK_CASE(wrong_sends, .weft_only = true)
{
	size_t limit = rig->info->tx_attr->iov_limit, inject_size = rig->info->tx_attr->inject_size;
	struct iovec *iov = rig_alloc(rig, (limit + 1) * sizeof(*iov));
	char *buf = rig_alloc(rig, inject_size + 1);
	struct fid_ep *ep = rig->ep;

	rig_warm_up(rig);
	if (rig->av) {
		require_equal(fi_tsend(ep, buf, 1, NULL, 77, 0, NULL), -FI_EINVAL);
		require_equal(fi_tinject(ep, buf, 1, FI_ADDR_UNSPEC, 0), -FI_EINVAL);
	}
	require_equal(fi_tsend(ep, NULL, 1, NULL, rig->peer, 0, NULL), -FI_EINVAL);
	require_equal(fi_tinject(ep, NULL, 1, rig->peer, 0), -FI_EINVAL);
	require_equal(fi_tinject(ep, buf, inject_size + 1, rig->peer, 0), -FI_EMSGSIZE);
	require_equal(fi_tsend(ep, buf, SIZE_MAX, NULL, rig->peer, 0, NULL), -FI_EMSGSIZE);
	require_equal(rig_tsendmsg(rig, buf, inject_size + 1, 0, NULL, FI_INJECT), -FI_EMSGSIZE);
	require_equal(fi_tsendv(ep, iov, NULL, limit + 1, rig->peer, 0, NULL), -FI_EINVAL);
	require_equal(fi_tsendv(ep, NULL, NULL, 1, rig->peer, 0, NULL), -FI_EINVAL);
	require_equal(fi_tsendmsg(ep, NULL, 0), -FI_EINVAL);
	require_equal(rig_tsendmsg(rig, buf, 1, 0, NULL, UINT64_C(1) << 60), -FI_EBADFLAGS);
	require_equal(rig_tsendmsg(rig, buf, 1, 0, NULL, FI_COMMIT_COMPLETE), -FI_EBADFLAGS);
	rig_warm_up(rig);
	require_equal(rig_stat(rig, "unexpected.messages"), 0);
}

CHECK_CASE(wrong_receives, .rdm_caps = FI_DIRECTED_RECV, .weft_only = true)
{
	struct iovec huge[] = { { rig, SIZE_MAX }, { rig, 2 } };
	struct fid_ep *ep = rig->ep;
	struct op op = { 0 };
	char byte;

	rig_warm_up(rig);
	if (rig->av)
		require_equal(fi_trecv(ep, &byte, 1, NULL, 77, 0, 0, NULL), -FI_EINVAL);
	require_equal(fi_trecv(ep, NULL, 1, NULL, rig->peer, 0, 0, NULL), -FI_EINVAL);
	require_equal(fi_trecvv(ep, huge, NULL, 2, rig->peer, 0, 0, NULL), -FI_EINVAL);
	require_equal(fi_trecvmsg(ep, NULL, 0), -FI_EINVAL);
	require_equal(rig_trecvmsg(rig, &byte, 1, 0, &op, FI_MULTI_RECV), -FI_EBADFLAGS);
	require_equal(fi_recvmsg(ep, &(struct fi_msg){ 0 }, FI_PEEK), -FI_EBADFLAGS);
	require_equal(rig_trecvmsg(rig, &byte, 1, 0, &op, FI_DISCARD), -FI_EBADFLAGS);
	require_equal(rig_trecvmsg(rig, &byte, 1, 0, &op, FI_CLAIM), -FI_EINVAL);
	require_equal(rig_trecvmsg(rig, &byte, 1, 0, NULL, FI_PEEK | FI_CLAIM), -FI_EINVAL);
	require_ok(fi_cancel(&ep->fid, &op));
	rig_warm_up(rig);
	require(!op.done);
}

CHECK_CASE(removed_address_is_refused, .weft_only = true, .types = ON_RDM)
{
	rig_warm_up(rig);
	require_ok(fi_av_remove(rig->av, &rig->peer, 1, 0));
	require_equal(fi_tinject(rig->ep, "x", 1, rig->peer, 0), -FI_EINVAL);
	rig_insert(rig, !rig->rank);
	rig_warm_up(rig);
}

CHECK_CASE(early_closes_change_nothing, .untagged = true)
{
	require_equal(fi_close(&rig->cq->fid), -FI_EBUSY);
	require_equal(fi_close(rig->av ? &rig->av->fid : &rig->eq->fid), -FI_EBUSY);
	require_equal(fi_close(&rig->domain->fid), -FI_EBUSY);
	if (check_on_kit())
		require_equal(fi_close(&rig->fabric->fid), -FI_EBUSY);
	rig_warm_up(rig);
}

CHECK_CASE(getname_reports_its_size, .ranks = 1)
{
	char name[ADDR_ROOM] = { 0 };
	size_t len = 0;

	require_equal(fi_getname(&rig->ep->fid, NULL, &len), -FI_ETOOSMALL);
	require_equal(len, rig->name_len);
	len = 3;
	require_equal(fi_getname(&rig->ep->fid, name, &len), -FI_ETOOSMALL);
	require(!memcmp(name, rig->names[0], 2) && !name[3] && len == rig->name_len);
	/* Text that is cut short may end in a NUL. */
	require(name[2] == rig->names[0][2] || rig->info->addr_format == FI_ADDR_STR);
}

CHECK_CASE(wrong_registrations, .ranks = 1, .hint = hint_own_keys, .weft_only = true)
{
	const uint64_t key = UINT64_MAX - 1;
	struct fid_domain *domain;
	struct fid_mr *mr, *other;
	char buf[8] = "";

	require_ok(fi_domain(rig->fabric, rig->info, &domain, NULL));
	require_ok(fi_mr_reg(domain, buf, 8, FI_REMOTE_READ, 0, key, 0, &mr, buf));
	require_equal(fi_mr_key(mr), key);
	require_equal(fi_mr_reg(domain, buf, 8, FI_REMOTE_WRITE, 0, key, 0, &other, NULL),
		      -FI_ENOKEY);
	require_ok(
		fi_mr_reg(domain, buf, 8, FI_SEND, 0, key, 0, &other, NULL)); /* It needs no key. */
	require_closed(other);
	require_equal(fi_mr_reg(domain, buf, SIZE_MAX, FI_SEND, 0, 1, 0, &other, NULL), -FI_EINVAL);
	require_equal(fi_mr_reg(domain, buf, 8, FI_SEND, 1, 1, 0, &other, NULL), -FI_EINVAL);
	require_equal(fi_mr_reg(domain, buf, 8, FI_SEND, 0, 1, FI_RMA_PMEM, &other, NULL),
		      -FI_EBADFLAGS);
	require_equal(fi_close(&domain->fid), -FI_EBUSY);
	require_closed(mr);
	require_ok(fi_mr_reg(domain, NULL, UINTPTR_MAX, FI_REMOTE_READ, 0, key, 0, &mr, NULL));
	require_closed(mr);
	require_closed(domain);
}
