/* SPDX-License-Identifier: BSD-2-Clause */
/* The API calls through these tables unchecked, so even what is not offered needs one. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>

#include "util/ep.h"

#define RMA(member) WEFT_NOSYS(fi_ops_rma, member, rma)
#define ATOMIC(member) WEFT_NOSYS(fi_ops_atomic, member, atomics)
#define COLLECTIVE(member) WEFT_NOSYS(fi_ops_collective, member, collectives)

/* clang-format off */
static const struct fi_ops_rma rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	RMA(read), RMA(readv), RMA(readmsg), RMA(write), RMA(writev), RMA(writemsg), RMA(inject),
	RMA(writedata), RMA(injectdata),
};

static const struct fi_ops_atomic atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	ATOMIC(write), ATOMIC(writev), ATOMIC(writemsg), ATOMIC(inject), ATOMIC(readwrite),
	ATOMIC(readwritev), ATOMIC(readwritemsg), ATOMIC(compwrite), ATOMIC(compwritev),
	ATOMIC(compwritemsg), ATOMIC(writevalid), ATOMIC(readwritevalid), ATOMIC(compwritevalid),
};

static const struct fi_ops_collective collective_ops = {
	.size = sizeof(struct fi_ops_collective),
	COLLECTIVE(barrier), COLLECTIVE(broadcast), COLLECTIVE(alltoall), COLLECTIVE(allreduce),
	COLLECTIVE(allgather), COLLECTIVE(reduce_scatter), COLLECTIVE(reduce), COLLECTIVE(scatter),
	COLLECTIVE(gather), COLLECTIVE(msg),
};
/* clang-format on */

void weft_ep_set_absent_ops(struct fid_ep *fid)
{
	fid->rma = (struct fi_ops_rma *)&rma_ops;
	fid->atomic = (struct fi_ops_atomic *)&atomic_ops;
	fid->collective = (struct fi_ops_collective *)&collective_ops;
}
