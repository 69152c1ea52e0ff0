/* SPDX-License-Identifier: BSD-2-Clause */
/* Unreliable datagrams: one may be lost or doubled, but what arrives is whole. */
#include "test/fabric/check.h"

CHECK_CASE(datagrams_arrive_whole, .types = ON_DGRAM, .untagged = true)
{
	size_t most = rig->info->ep_attr->max_msg_size < KIB ? rig->info->ep_attr->max_msg_size :
							       KIB;
	char *buf = rig_alloc(rig, most);

	for (size_t len = 1; len <= most; len *= 4) {
		if (rig->rank) {
			size_t got;

			do { /* A shorter one is a repeat of an earlier round. */
				got = rig_recv(rig, buf, most, 0);
				require_pattern(buf, got, got);
			} while (got < len);
			require_equal(got, len);
		}
		for (tool_pattern_fill(buf, len, len); !rig->rank && !rig_has_news(rig, 1);) {
			struct op *op = rig_alloc(rig, sizeof(*op));

			require_ok(rig_tsendmsg(rig, buf, len, 0, op, 0));
			await(rig, op, 0);
			rig_idle(rig, 0.02);
		}
		rig_meet(rig);
	}
}
