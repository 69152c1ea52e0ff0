/* SPDX-License-Identifier: BSD-2-Clause */
/* For weft-check's cases on what is particular to the FI_EP_MSG of Weft's verbs provider. */
#ifndef WEFT_CHECK_VERBS_MSG_H
#define WEFT_CHECK_VERBS_MSG_H

#include <weft/verbs.h>

#include "test/fabric/transfer/transfer.h"

#define VERBS_CASE(function, ...)                                                       \
	TRANSFER_CASE(function, .provider = "verbs", .kit_only = true, .types = ON_MSG, \
		      .caps = FI_RMA | FI_FENCE, __VA_ARGS__)

static inline struct weft_verbs_ops *extension(struct fid_ep *ep)
{
	struct weft_verbs_ops *ops = NULL;

	require_ok(fi_open_ops(&ep->fid, WEFT_VERBS_OPS, 0, (void **)&ops, NULL));
	return ops;
}

static inline struct weft_verbs_limits limits_of(struct fid_ep *ep)
{
	struct weft_verbs_limits limits = { .size = sizeof(limits) };

	require_ok(extension(ep)->query(ep, &limits));
	return limits;
}

static inline bool is_iwarp(const struct rig *rig)
{
	return rig->info->ep_attr->protocol == FI_PROTO_IWARP;
}

static inline struct op *op_new(struct rig *rig)
{
	return rig_alloc(rig, sizeof(struct op));
}

/* Post a receive of one word. */
static inline struct request *expect_word(struct rig *rig)
{
	return request_post(rig, request_word(rig, RECV, 0, NOWHERE));
}

/* Send one word through the extension, and wait for the error code. */
static inline int send_extras(struct rig *rig, unsigned int extras, uint64_t key)
{
	struct op *op = op_new(rig);
	struct fi_msg msg = { &(struct iovec){ &key, WORD }, NULL, 1, 0, op, 0 };

	rig_await_receive(rig);
	post(rig, extension(rig->ep)->sendmsg(rig->ep, &msg, FI_COMPLETION, extras, key));
	return rig_wait(rig, op);
}

static inline void require_cause(const struct op *op, const char *part)
{
	if (!strstr(op->cause, part))
		check_fail(__FILE__, __LINE__, "the cause lacks \"%s\": %s", part, op->cause);
}

#endif
