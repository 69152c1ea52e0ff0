/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a provider tells the util layer. From this table the layer makes the fabric, the domain and
 * every object in them, and matches hints. The provider supplies endpoints and offers. An offer is
 * an fi_info with the most that the provider can do, before hints trim it.
 *
 * Context: any thread may make the calls here, which take no lock.
 */
#ifndef WEFT_PROVIDER_H
#define WEFT_PROVIDER_H

#include <rdma/fi_atomic.h>

#include <weft/av.h>
#include <weft/setting.h>

struct weft_ep;
struct weft_link_ops;

/* One call of fi_getinfo(), as a provider needs it. */
struct weft_query {
	const char *node, *service; /* Either may be NULL. */
	uint64_t flags;		    /* FI_NUMERICHOST; FI_SOURCE if node and service are local. */
	const void *src, *dest;	    /* The hinted addresses that apply, or NULL. Unaligned. */
	size_t src_len, dest_len;
	const char *lower; /* For a layered provider: the provider under it. */
	char why[256];	   /* Why there is no offer; see weft_query_decline(). */
};

/*
 * For a provider whose device does RMA by itself. The layer then keeps no keys, and a connected
 * endpoint or a shared context has queues as short as its fi_info asks. Any thread may call, with
 * no lock held. Errors are negative FI_E* codes, logged by the provider.
 */
struct weft_domain_ops {
	size_t size; /* sizeof(struct weft_domain_ops). Only atomic_count is optional. */
	/* Make the state that weft_ep_domain() returns. It is closed after the domain's objects. */
	int (*open)(const struct fi_info *info, void **state);
	void (*close)(void *state);
	/* Give a region its descriptor and its key. The offer's mr_iov_limit must be 1. */
	int (*open_region)(void *state, void *base, size_t len, uint64_t access, void **desc,
			   uint64_t *key);
	/* The key must be dead on return. After an error the region stays open. */
	int (*close_region)(void *state, void *desc);
	/*
	 * Return the most elements that a valid atomic operation may have, or 0 if it is not
	 * offered. @form is 0, FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC.
	 */
	size_t (*atomic_count)(void *state, enum fi_datatype datatype, enum fi_op op,
			       uint64_t form);
};

struct weft_provider {
	size_t size; /* sizeof(struct weft_provider) */
	const char *name;
	const struct weft_setting *const *settings; /* Ends with NULL. Optional. */
	const struct weft_link_ops *link;	    /* The link that others may build on, if any. */

	/*
	 * List the offers for the query's addresses, best first, each with the most that it can do:
	 * op_flags holds every flag allowed as a default, and mode and mr_mode what it needs. The
	 * util layer drops and trims offers to suit the hints. Any thread may call. An offer that
	 * follows a match, and differs by needing fewer modes, is dropped too. Return 0 or a
	 * negative error. Either way the caller frees *offers, which starts as NULL.
	 */
	int (*offer)(struct weft_query *query, struct fi_info **offers);
	/* The address format of a domain that is opened from one of the provider's offers. */
	const struct weft_addr_format *(*addr_format)(const struct fi_info *info);
	/* Supply @ep's operations with weft_ep_attach(). Return 0 or a negative error, logged. */
	int (*endpoint)(struct weft_ep *ep);

	uint32_t version;  /* FI_VERSION(major, minor), for prov_version. Optional. */
	const char *lower; /* Set by Weft, in its copy of a layer for each lower provider. */
	const struct weft_domain_ops *domain; /* Optional. */
	bool has_text_addresses; /* Applications get FI_ADDR_STR unasked. It needs resolve. */
	/* It honours FI_WEFT_ENCRYPT. Else "yes" withdraws it if it reaches other hosts. */
	bool encrypts;
	/* Inserts may have FI_FIREWALL_ADDR, as on the engine with links that answer a caller. */
	bool has_firewall_addr;
};

/** weft_query_decline() - Record why there is no offer. Return: -FI_ENODATA. */
WEFT_API WEFT_PRINTF(2) int weft_query_decline(struct weft_query *query, const char *format, ...);

/**
 * weft_query_check_addresses() - Check that the hinted addresses have @format.
 *
 * Return: 0, or -FI_ENODATA with the reason in the query.
 */
WEFT_API int weft_query_check_addresses(struct weft_query *query,
					const struct weft_addr_format *format);

/** weft_info_alloc() - Make a zeroed fi_info with all its attributes, or return NULL. */
WEFT_API struct fi_info *weft_info_alloc(void);

/** weft_info_free() - Free a list of fi_info, which may be empty. */
WEFT_API void weft_info_free(struct fi_info *list);

/**
 * weft_info_locate() - Give a new offer its names, and copies of its addresses.
 *
 * @src and @dest are @len bytes long, or NULL.
 * Return: 0 or -FI_ENOMEM. Either way weft_info_free() releases what was set.
 */
WEFT_API int weft_info_locate(struct fi_info *info, const char *fabric, const char *domain,
			      const void *src, const void *dest, size_t len);

/**
 * weft_info_describe() - Fill a new offer with what the util layer can do for any provider.
 *
 * The offer gets FI_EP_DGRAM with untagged messages in no order, of up to @max_msg_size bytes, all
 * of which may be injected; sources; and every queue, counter, vector and region. Change what
 * differs. The layer refuses the calls and flags that an offer leaves out. Cannot fail.
 */
WEFT_API void weft_info_describe(struct fi_info *info, size_t max_msg_size);

/**
 * weft_local_offer() - Make the one offer of a provider that reaches only this host.
 *
 * @name names the fabric and domain, and @describe fills in the attributes. The query's node and
 * service go to @format's resolve. If resolve declines, and the service is NULL or "0", the
 * endpoint is left to choose its address.
 * Return: as a provider's offer operation, with the reason in the query.
 */
WEFT_API int weft_local_offer(struct weft_query *query, const char *name,
			      const struct weft_addr_format *format,
			      void (*describe)(struct fi_info *info), struct fi_info **offers);

/**
 * weft_provider_find() - Find one of Weft's own providers, whatever FI_PROVIDER says.
 *
 * A module, such as "verbs", is loaded by the first call for it, which other threads wait for.
 * Return: NULL if there is none, or if it is a module that lacks its device, file or libraries.
 */
WEFT_API const struct weft_provider *weft_provider_find(const char *name);

#endif
