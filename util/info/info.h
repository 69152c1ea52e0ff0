/* SPDX-License-Identifier: BSD-2-Clause */
/* util/info: fi_info, from a provider's offers and the hints to the answers of fi_getinfo(). */
#ifndef WEFT_UTIL_INFO_H
#define WEFT_UTIL_INFO_H

#include <sys/uio.h>

#include <weft/provider.h>

#include "util/base/text.h"
#include "util/info/compat.h"

/* These orders make later operations wait for a long read, so hints get them only by asking. */
#define WEFT_ORDERS_AFTER_READ \
	(FI_ORDER_RAR | FI_ORDER_WAR | FI_ORDER_SAR | FI_ORDER_RMA_RAR | FI_ORDER_RMA_WAR)

/*
 * Bits for an endpoint's tx_attr->mode, which count only if it has no others. See src/core/mpi.c.
 * With LOCAL_SENDS the application needs FI_DELIVERY_COMPLETE only for RMA and atomics, so that
 * default does not hold for fi_send(). With FINAL_SENDS, fi_cancel() leaves its sends alone.
 */
#define WEFT_MODE_LOCAL_SENDS (UINT64_C(1) << 62)
#define WEFT_MODE_FINAL_SENDS (UINT64_C(1) << 61)

#define WEFT_COMPLETION_LEVELS \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)

/* For a count that only memory limits. */
#define WEFT_PLENTY 65536

/*
 * What an offer allowed before it was trimmed to the hints. A call may use a flag that the hints
 * did not ask for, but none that the provider cannot honour.
 */
struct weft_offered {
	uint64_t caps, tx_refused, rx_refused;
	uint64_t send_waived; /* The default flags that fi_send() leaves out. */
	bool has_final_sends;
};

/*
 * The symbol version FABRIC_1.x through which a caller came, which gives the size of its
 * structures. Only these versions changed a size.
 */
enum weft_abi {
	WEFT_ABI_1_0 = 0,
	WEFT_ABI_1_1 = 1,
	WEFT_ABI_1_2 = 2,
	WEFT_ABI_1_3 = 3,
	WEFT_ABI_1_7 = 7,
	WEFT_ABI_1_8 = 8,
	WEFT_ABI_1_9 = 9,
	WEFT_ABI_NEWEST = WEFT_ABI_1_9,
};

/* Copy one entry into structures of the newest size, or return NULL. NULL attributes stay NULL. */
WEFT_API struct fi_info *weft_core_info_copy(const struct fi_info *info, enum weft_abi abi);
WEFT_API void weft_core_info_free(struct fi_info *list, enum weft_abi abi);

/* Copy @hints, with zeroed attributes in place of any that are missing. NULL on failure. */
struct fi_info *weft_info_copy_hints(const struct fi_info *hints, enum weft_abi abi);

/* offer.c. Return NULL, or static text that says why the layer cannot work with @offer. */
const char *weft_offer_fault(const struct weft_provider *provider, const struct fi_info *offer);
struct weft_offered weft_offered_by(const struct fi_info *offer);

/* The three functions below take hints from weft_info_copy_hints(), or NULL. */

/* Tell whether @offer can honour @hints. If not, @why gets the field and both its values. */
bool weft_info_match(const struct fi_info *offer, const struct fi_info *hints, uint32_t version,
		     struct weft_text *why);
/* Score an offer that fails. The offers with the highest score have the reason worth giving. */
int weft_info_nearness(const struct fi_info *offer, const struct fi_info *hints);
/* Turn an offer that matches into the answer to @hints. */
void weft_info_fit(struct fi_info *offer, const struct fi_info *hints, uint32_t version);

/* query.c: the arguments of fi_getinfo(). The hints are from weft_info_copy_hints(), or NULL. */
struct weft_request {
	uint32_t version;
	const char *node, *service;
	uint64_t flags;
	const struct fi_info *hints;
	const void *caller;    /* In the code that called fi_getinfo(), or NULL. */
	uint64_t tx_mode;      /* The WEFT_MODE_ bits for the answers. */
	int mr_mode_with_keys; /* Bits that an answer gains if it has FI_MR_PROV_KEY. */
	bool is_unfiltered;    /* FI_PROVIDER does not apply. */
	/* For FI_ADDR_STR hints: answer in the provider's own format, and if set only in this. */
	bool native;
	uint32_t native_format;
	struct weft_offered *offered; /* Optional, and zeroed: describes the first answer. */
	/* Needed if the hints name an open fabric or domain: see weft_open_objects_serve(). */
	bool (*open_objects_serve)(const struct weft_provider *provider,
				   const struct fi_info *answer, const struct fi_info *hints);
};

static inline uint32_t weft_provider_version(const struct weft_provider *provider)
{
	return provider->version ? provider->version : WEFT_PROVIDER_VERSION;
}

/*
 * Answer fi_getinfo() for one provider; prov_name is left to the caller.
 * Return 0, or a negative error with its reason in @why.
 */
int weft_provider_getinfo(const struct weft_provider *provider, const struct weft_request *request,
			  struct fi_info **answers, struct weft_text *why);

/* notation.c: the application writes addresses in the provider's format, or as FI_ADDR_STR. */

/* Tell whether the application's addresses are text, given its hints or fi_info, or NULL. */
static inline bool weft_info_is_text(const struct weft_provider *provider,
				     const struct fi_info *info)
{
	uint32_t format = info ? info->addr_format : FI_FORMAT_UNSPEC;

	return format == FI_FORMAT_UNSPEC ? provider->has_text_addresses : format == FI_ADDR_STR;
}

/* Room for an address as text, or a node or a service, from a caller. */
#define WEFT_NAME_MAX 1024

struct weft_notation {
	const struct weft_addr_format *format;
	bool is_text;
};

/* Find the address of a node and a service. Return 0, or an error with the reason in @query. */
int weft_notation_resolve(struct weft_notation notation, struct weft_query *query,
			  union weft_addr *addr);

/* Read an address from at most @len bytes. Return 0, or an error and its reason in @query. */
int weft_notation_read(struct weft_notation notation, const void *bytes, size_t len,
		       struct weft_query *query, union weft_addr *addr);

/* Write as much of an address as fits in @room, and return its whole length. */
size_t weft_notation_write(struct weft_notation notation, const union weft_addr *addr, void *buf,
			   size_t room);

/* Give @info copies of @src and @dest, each in the provider's format or NULL. 0 or -FI_ENOMEM. */
int weft_notation_locate(struct weft_notation notation, struct fi_info *info, const void *src,
			 const void *dest);

/* auth.c: authorization keys as the API passes them. The provider checks the keys of peers. */

/* Give each answer a copy of the hinted keys, and no other. Return 0 or -FI_ENOMEM. */
int weft_auth_echo(struct fi_info *answers, const struct fi_info *hints, uint32_t version);

/* Check the keys of a confirmed @info. @domain_info may be NULL. Return NULL, or what is wrong. */
const char *weft_auth_confirm(struct fi_info *info, const struct fi_info *domain_info);

/* The key of an endpoint: its own, or else its domain's. It is borrowed, and may be empty. */
struct iovec weft_auth_key(const struct fi_info *info, const struct fi_info *domain_info);

bool weft_auth_same(struct iovec a, struct iovec b);

/* encrypt.c */
#define WEFT_CANNOT_ENCRYPT "it cannot encrypt, and FI_WEFT_ENCRYPT is yes"
extern const struct weft_setting weft_encrypt_setting;
bool weft_must_encrypt(void);
/* Return 0, or -FI_ENODATA with the reason in @query if the offers would go unencrypted. */
int weft_check_encryption(const struct weft_provider *provider, const struct fi_info *offers,
			  struct weft_query *query);

#endif
