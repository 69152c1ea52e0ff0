/* SPDX-License-Identifier: BSD-2-Clause */
#include <inttypes.h>
#include <stdio.h>

#include <rdma/fi_domain.h>

#include "util/base/log.h"
#include "util/info/names.h"

struct names {
	bool flags;
	const char *const *at; /* By value, or for flags by bit. */
	size_t count;
};

/* Values are spelt out, as no one set of headers has them all. */
#define TABLE(is_flags, ...)                                                    \
	{                                                                       \
		is_flags, (const char *const[]){ __VA_ARGS__ },                 \
			WEFT_ARRAY_SIZE(((const char *const[]){ __VA_ARGS__ })) \
	}
#define VALUES(...) TABLE(false, __VA_ARGS__)
#define BITS(...) TABLE(true, __VA_ARGS__)

#define OPERATION_BITS                                                                        \
	[1] = "FI_MSG", "FI_RMA", "FI_TAGGED", "FI_ATOMIC", "FI_MULTICAST",                   \
	"FI_COLLECTIVE", [8] = "FI_READ", "FI_WRITE", "FI_RECV", "FI_SEND", "FI_REMOTE_READ", \
	"FI_REMOTE_WRITE", [16] = "FI_MULTI_RECV", "FI_REMOTE_CQ_DATA", "FI_MORE", "FI_PEEK", \
	"FI_TRIGGER", "FI_FENCE"

/* clang-format off */
static const struct names tables[WEFT_TYPE_COUNT] = {
	[FI_TYPE_CAPS] = BITS(OPERATION_BITS, [41] = "FI_AV_USER_ID", [43] = "FI_PEER",
		"FI_XPU_TRIGGER", "FI_TAGGED_DIRECTED_RECV", "FI_TAGGED_MULTI_RECV", "FI_HMEM",
		"FI_EXACT_DIRECTED_RECV", "FI_RMA_PMEM", "FI_SOURCE_ERR", "FI_LOCAL_COMM",
		"FI_REMOTE_COMM", "FI_SHARED_AV", [56] = "FI_RMA_EVENT", "FI_SOURCE",
		"FI_NAMED_RX_CTX", "FI_DIRECTED_RECV"),
	[FI_TYPE_OP_FLAGS] = BITS(OPERATION_BITS, [24] = "FI_COMPLETION", "FI_INJECT",
		"FI_INJECT_COMPLETE", "FI_TRANSMIT_COMPLETE", "FI_DELIVERY_COMPLETE", "FI_AFFINITY",
		"FI_COMMIT_COMPLETE", "FI_MATCH_COMPLETE", [58] = "FI_DISCARD", "FI_CLAIM"),
	[FI_TYPE_CQ_EVENT_FLAGS] = BITS(OPERATION_BITS, [59] = "FI_CLAIM"),
	[FI_TYPE_MSG_ORDER] = BITS("FI_ORDER_RAR", "FI_ORDER_RAW", "FI_ORDER_RAS", "FI_ORDER_WAR",
		"FI_ORDER_WAW", "FI_ORDER_WAS", "FI_ORDER_SAR", "FI_ORDER_SAW", "FI_ORDER_SAS",
		[32] = "FI_ORDER_RMA_RAR", "FI_ORDER_RMA_RAW", "FI_ORDER_RMA_WAR",
		"FI_ORDER_RMA_WAW", "FI_ORDER_ATOMIC_RAR", "FI_ORDER_ATOMIC_RAW",
		"FI_ORDER_ATOMIC_WAR", "FI_ORDER_ATOMIC_WAW"),
	[FI_TYPE_MODE] = BITS([51] = "FI_BUFFERED_RECV", "FI_CONTEXT2", "FI_RESTRICTED_COMP",
		"FI_NOTIFY_FLAGS_ONLY", "FI_LOCAL_MR", "FI_RX_CQ_DATA", "FI_ASYNC_IOV",
		"FI_MSG_PREFIX", "FI_CONTEXT"),
	[FI_TYPE_MR_MODE] = BITS("FI_MR_BASIC", "FI_MR_SCALABLE", "FI_MR_LOCAL", "FI_MR_RAW",
		"FI_MR_VIRT_ADDR", "FI_MR_ALLOCATED", "FI_MR_PROV_KEY", "FI_MR_MMU_NOTIFY",
		"FI_MR_RMA_EVENT", "FI_MR_ENDPOINT", "FI_MR_HMEM", "FI_MR_COLLECTIVE"),
	/* FI_ORDER_STRICT is bits 0 to 8 together. */
	[WEFT_TYPE_COMP_ORDER] = BITS("FI_ORDER_STRICT", "", "", "", "", "", "", "", "",
		[16] = "FI_ORDER_DATA"),
	[FI_TYPE_EP_TYPE] = VALUES("FI_EP_UNSPEC", "FI_EP_MSG", "FI_EP_DGRAM", "FI_EP_RDM",
		"FI_EP_SOCK_STREAM", "FI_EP_SOCK_DGRAM"),
	[FI_TYPE_ADDR_FORMAT] = VALUES("FI_FORMAT_UNSPEC", "FI_SOCKADDR", "FI_SOCKADDR_IN",
		"FI_SOCKADDR_IN6", "FI_SOCKADDR_IB", "FI_ADDR_PSMX", "FI_ADDR_GNI", "FI_ADDR_BGQ",
		"FI_ADDR_MLX", "FI_ADDR_STR", "FI_ADDR_PSMX2", "FI_ADDR_IB_UD", "FI_ADDR_EFA",
		"FI_ADDR_PSMX3", "FI_ADDR_OPX", "FI_ADDR_CXI", "FI_ADDR_UCX", "FI_SOCKADDR_IP"),
	[FI_TYPE_THREADING] = VALUES("FI_THREAD_UNSPEC", "FI_THREAD_SAFE", "FI_THREAD_FID",
		"FI_THREAD_DOMAIN", "FI_THREAD_COMPLETION", "FI_THREAD_ENDPOINT"),
	[FI_TYPE_PROGRESS] = VALUES("FI_PROGRESS_UNSPEC", "FI_PROGRESS_AUTO", "FI_PROGRESS_MANUAL",
		"FI_PROGRESS_CONTROL_UNIFIED"),
	[FI_TYPE_PROTOCOL] = VALUES("FI_PROTO_UNSPEC", "FI_PROTO_RDMA_CM_IB_RC", "FI_PROTO_IWARP",
		"FI_PROTO_IB_UD", "FI_PROTO_PSMX", "FI_PROTO_UDP", "FI_PROTO_SOCK_TCP",
		"FI_PROTO_MXM", "FI_PROTO_IWARP_RDM", "FI_PROTO_IB_RDM", "FI_PROTO_GNI",
		"FI_PROTO_RXM", "FI_PROTO_RXD", "FI_PROTO_MLX", "FI_PROTO_NETWORKDIRECT",
		"FI_PROTO_PSMX2", "FI_PROTO_SHM", "FI_PROTO_MRAIL", "FI_PROTO_RSTREAM",
		"FI_PROTO_RDMA_CM_IB_XRC", "FI_PROTO_EFA", "FI_PROTO_PSMX3", "FI_PROTO_RXM_TCP",
		"FI_PROTO_OPX", "FI_PROTO_CXI", "FI_PROTO_XNET", [27] = "FI_PROTO_UCX",
		"FI_PROTO_SM2", "FI_PROTO_CXI_RNR", "FI_PROTO_LPP", "FI_PROTO_LNX"),
	[FI_TYPE_AV_TYPE] = VALUES("FI_AV_UNSPEC", "FI_AV_MAP", "FI_AV_TABLE"),
	[FI_TYPE_ATOMIC_TYPE] = VALUES("FI_INT8", "FI_UINT8", "FI_INT16", "FI_UINT16", "FI_INT32",
		"FI_UINT32", "FI_INT64", "FI_UINT64", "FI_FLOAT", "FI_DOUBLE", "FI_FLOAT_COMPLEX",
		"FI_DOUBLE_COMPLEX", "FI_LONG_DOUBLE", "FI_LONG_DOUBLE_COMPLEX", "FI_INT128",
		"FI_UINT128", "FI_FLOAT16", "FI_BFLOAT16", "FI_FLOAT8_E4M3", "FI_FLOAT8_E5M2"),
	[FI_TYPE_ATOMIC_OP] = VALUES("FI_MIN", "FI_MAX", "FI_SUM", "FI_PROD", "FI_LOR", "FI_LAND",
		"FI_BOR", "FI_BAND", "FI_LXOR", "FI_BXOR", "FI_ATOMIC_READ", "FI_ATOMIC_WRITE",
		"FI_CSWAP", "FI_CSWAP_NE", "FI_CSWAP_LE", "FI_CSWAP_LT", "FI_CSWAP_GE",
		"FI_CSWAP_GT", "FI_MSWAP", "FI_DIFF"),
	[FI_TYPE_EQ_EVENT] = VALUES("FI_NOTIFY", "FI_CONNREQ", "FI_CONNECTED", "FI_SHUTDOWN",
		"FI_MR_COMPLETE", "FI_AV_COMPLETE", "FI_JOIN_COMPLETE"),
	[FI_TYPE_OP_TYPE] = VALUES("FI_OP_RECV", "FI_OP_SEND", "FI_OP_TRECV", "FI_OP_TSEND",
		"FI_OP_READ", "FI_OP_WRITE", "FI_OP_ATOMIC", "FI_OP_FETCH_ATOMIC",
		"FI_OP_COMPARE_ATOMIC", "FI_OP_CNTR_SET", "FI_OP_CNTR_ADD"),
	[FI_TYPE_COLLECTIVE_OP] = VALUES("FI_BARRIER", "FI_BROADCAST", "FI_ALLTOALL",
		"FI_ALLREDUCE", "FI_ALLGATHER", "FI_REDUCE_SCATTER", "FI_REDUCE", "FI_SCATTER",
		"FI_GATHER"),
	[FI_TYPE_HMEM_IFACE] = VALUES("FI_HMEM_SYSTEM", "FI_HMEM_CUDA", "FI_HMEM_ROCR",
		"FI_HMEM_ZE", "FI_HMEM_NEURON", "FI_HMEM_SYNAPSEAI"),
	[FI_TYPE_CQ_FORMAT] = VALUES("FI_CQ_FORMAT_UNSPEC", "FI_CQ_FORMAT_CONTEXT",
		"FI_CQ_FORMAT_MSG", "FI_CQ_FORMAT_DATA", "FI_CQ_FORMAT_TAGGED"),
	[FI_TYPE_LOG_LEVEL] = VALUES(WEFT_LOG_LEVELS),
	[FI_TYPE_LOG_SUBSYS] = VALUES(WEFT_LOG_SUBSYSTEMS),
	[WEFT_TYPE_CQ_WAIT_COND] = VALUES("FI_CQ_COND_NONE", "FI_CQ_COND_THRESHOLD"),
	[WEFT_TYPE_WAIT_OBJ] = VALUES("FI_WAIT_NONE", "FI_WAIT_UNSPEC", "FI_WAIT_SET", "FI_WAIT_FD",
		"FI_WAIT_MUTEX_COND", "FI_WAIT_YIELD", "FI_WAIT_POLLFD"),
	[WEFT_TYPE_RESOURCE_MGMT] = VALUES("FI_RM_UNSPEC", "FI_RM_DISABLED", "FI_RM_ENABLED"),
	[WEFT_TYPE_CLASS] = VALUES("FI_CLASS_UNSPEC", "FI_CLASS_FABRIC", "FI_CLASS_DOMAIN",
		"FI_CLASS_EP", "FI_CLASS_SEP", "FI_CLASS_RX_CTX", "FI_CLASS_SRX_CTX",
		"FI_CLASS_TX_CTX", "FI_CLASS_STX_CTX", "FI_CLASS_PEP", "FI_CLASS_INTERFACE",
		"FI_CLASS_AV", "FI_CLASS_MR", "FI_CLASS_EQ", "FI_CLASS_CQ", "FI_CLASS_CNTR",
		"FI_CLASS_WAIT", "FI_CLASS_POLL", "FI_CLASS_CONNREQ", "FI_CLASS_MC", "FI_CLASS_NIC"),
	[WEFT_TYPE_CNTR_EVENTS] = VALUES("FI_CNTR_EVENTS_COMP", "FI_CNTR_EVENTS_BYTES"),
	[WEFT_TYPE_LINK_STATE] = VALUES("FI_LINK_UNKNOWN", "FI_LINK_DOWN", "FI_LINK_UP"),
};
/* clang-format on */

bool weft_name_is_flags(int type)
{
	return type >= 0 && type < WEFT_TYPE_COUNT && tables[type].flags;
}

const char *weft_name_of(int type, uint64_t value)
{
	if (type < 0 || type >= WEFT_TYPE_COUNT || value >= tables[type].count)
		return NULL;
	return tables[type].at[value];
}

static void add_flags(struct weft_text *text, int type, uint64_t flags)
{
	size_t start = text->used;
	uint64_t unnamed = 0;
	char number[24];

	for (unsigned int bit = 0; bit < 64; bit++) {
		const char *name = weft_name_of(type, bit);

		if (!name)
			unnamed |= flags & UINT64_C(1) << bit;
		else if (flags >> bit & 1 && *name)
			weft_text_item(text, start, name);
	}
	if (unnamed) {
		snprintf(number, sizeof(number), "0x%" PRIx64, unnamed);
		weft_text_item(text, start, number);
	}
}

void weft_name_add(struct weft_text *text, int type, uint64_t value)
{
	const char *name = weft_name_of(type, value);

	if (weft_name_is_flags(type))
		add_flags(text, type, value);
	else if (name)
		weft_text_add(text, "%s", name);
	else if (type == WEFT_TYPE_DECIMAL)
		weft_text_add(text, "%" PRIu64, value);
	else if (type == WEFT_TYPE_HEX)
		weft_text_add(text, "0x%" PRIx64, value);
	else if (type == FI_TYPE_VERSION)
		weft_text_add(text, "%" PRIu64 ".%" PRIu64, FI_MAJOR(value), FI_MINOR(value));
	else if (value >> 31 == 1)
		weft_text_add(text, "Provider specific");
	else
		weft_text_add(text, "Unknown (%" PRIu64 ")", value);
}

const char *weft_name_format(char *buf, size_t size, int type, uint64_t value)
{
	struct weft_text text = weft_text_start(buf, size);

	weft_name_add(&text, type, value);
	return buf;
}
