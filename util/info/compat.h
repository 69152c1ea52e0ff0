/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What differs between OFI headers 1.17 and 2.6. Weft is built on any of these headers and serves
 * callers of all, so it spells out the values that some of them lack or warn about.
 */
#ifndef WEFT_UTIL_COMPAT_H
#define WEFT_UTIL_COMPAT_H

#include <rdma/fi_endpoint.h>

#include <weft/base.h>

#define WEFT_API_VERSION FI_VERSION(2, 6)
#define WEFT_HEADER_VERSION FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)
#define WEFT_PROVIDER_VERSION FI_VERSION(WEFT_VERSION_MAJOR, WEFT_VERSION_MINOR)

#define WEFT_MR_BASIC 1
#define WEFT_MR_SCALABLE 2
#define WEFT_RESCAN (1ULL << 35)
#define WEFT_FIREWALL_ADDR (1ULL << 42)
#define WEFT_EFIREWALLADDR 271
#define WEFT_SOCKADDR_IP (FI_ADDR_CXI + 2)
#define WEFT_REG_MR (1ULL << 59)
#define WEFT_DIFF (FI_MSWAP + 1)

enum {
	WEFT_FLOAT16 = FI_UINT128 + 1,
	WEFT_BFLOAT16,
	WEFT_FLOAT8_E4M3,
	WEFT_FLOAT8_E5M2,
};

enum {
	WEFT_OPT_SHARED_MEMORY_PERMITTED = FI_OPT_XPU_TRIGGER + 2,
	WEFT_OPT_MAX_MSG_SIZE,
	WEFT_OPT_MAX_TAGGED_SIZE,
	WEFT_OPT_MAX_RMA_SIZE,
	WEFT_OPT_MAX_ATOMIC_SIZE,
	WEFT_OPT_INJECT_MSG_SIZE,
	WEFT_OPT_INJECT_TAGGED_SIZE,
	WEFT_OPT_INJECT_RMA_SIZE,
	WEFT_OPT_INJECT_ATOMIC_SIZE,
	WEFT_OPT_FIREWALL_ADDR,
};

/* The size of a structure when @member was its last. */
#define WEFT_SIZE_THROUGH(type, member)                                                   \
	((offsetof(type, member) + sizeof(((type *)NULL)->member) + _Alignof(type) - 1) & \
	 ~(_Alignof(type) - 1))

/* The members of struct fi_domain_attr that came after 1.17. */
struct weft_domain_attr_tail {
	size_t max_ep_auth_key;
	uint32_t max_group_id;
	uint64_t max_cntr_value;
	uint64_t max_err_cntr_value;
};

#define WEFT_DOMAIN_ATTR_1_17 WEFT_SIZE_THROUGH(struct fi_domain_attr, tclass)
#define WEFT_DOMAIN_ATTR_SIZE (WEFT_DOMAIN_ATTR_1_17 + sizeof(struct weft_domain_attr_tail))

_Static_assert(sizeof(struct fi_domain_attr) <= WEFT_DOMAIN_ATTR_SIZE,
	       "these OFI headers are newer than the API that Weft implements");

/* Only for attributes that Weft allocated. */
static inline struct weft_domain_attr_tail *weft_domain_attr_tail(struct fi_domain_attr *attr)
{
	return (void *)((char *)attr + WEFT_DOMAIN_ATTR_1_17);
}

/* From API 1.20, the source address follows the 1.17 members of struct fi_cq_err_entry. */
#define WEFT_CQ_ERR_SOURCE_OFFSET WEFT_SIZE_THROUGH(struct fi_cq_err_entry, err_data_size)

#endif
