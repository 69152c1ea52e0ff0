/* SPDX-License-Identifier: BSD-2-Clause */
#include <rdma/fi_collective.h>

#include "util/post/post.h"

#define NO(member) WEFT_NOSYS(fi_ops_collective, member, collectives)

/* The API calls through this table unchecked, so even what is not offered needs one. */
static const struct fi_ops_collective collective_ops = {
	.size = sizeof(collective_ops),
	NO(barrier),
	NO(broadcast),
	NO(alltoall),
	NO(allreduce),
	NO(allgather),
	NO(reduce_scatter),
	NO(reduce),
	NO(scatter),
	NO(gather),
	NO(msg),
};

const struct fid_ep weft_transfer_ops = {
	.msg = (struct fi_ops_msg *)&weft_msg_ops,
	.tagged = (struct fi_ops_tagged *)&weft_tagged_ops,
	.rma = (struct fi_ops_rma *)&weft_rma_ops,
	.atomic = (struct fi_ops_atomic *)&weft_atomic_ops,
	.collective = (struct fi_ops_collective *)&collective_ops,
};
