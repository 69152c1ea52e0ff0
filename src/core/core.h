/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * src/core: discovery, loading of providers, and settings. This header has what libweft does for
 * its two fronts, the drop-in and the plugin. Each function stands for the fi_* call of the same
 * name. The symbols are private to one build, since fronts and library are installed together.
 */
#ifndef WEFT_CORE_CORE_H
#define WEFT_CORE_CORE_H

#include <rdma/fi_endpoint.h>
#include <rdma/providers/fi_prov.h>

#include "util/info/info.h"
#include "util/info/net.h"

WEFT_API int weft_core_getinfo(uint32_t version, const char *node, const char *service,
			       uint64_t flags, const struct fi_info *hints, enum weft_abi abi,
			       struct fi_info **info);
/* The same for the application, whose call will return to the code at @caller. */
WEFT_API int weft_core_getinfo_for(const void *caller, uint32_t version, const char *node,
				   const char *service, uint64_t flags, const struct fi_info *hints,
				   enum weft_abi abi, struct fi_info **info);
/* @who is a provider, or the path of a file that was skipped. Both are borrowed for the call. */
typedef void weft_reason_visit(const char *who, const char *why, void *arg);
/* weft_core_getinfo(), but visit the reason of each provider that has no answer, and log none. */
WEFT_API int weft_core_explain(uint32_t version, const char *node, const char *service,
			       uint64_t flags, const struct fi_info *hints, enum weft_abi abi,
			       struct fi_info **info, weft_reason_visit *visit, void *arg);
WEFT_API int weft_core_fabric(const struct fi_fabric_attr *attr, enum weft_abi abi,
			      struct fid_fabric **fabric, void *context);
WEFT_API int weft_core_open(uint32_t version, const char *name, uint64_t flags, struct fid **fid,
			    void *context);
WEFT_API char *weft_core_tostr(char *buf, size_t len, const void *data, int type);

WEFT_API int weft_core_param_define(const struct fi_provider *provider, const char *name,
				    enum fi_param_type type, const char *help);
WEFT_API int weft_core_param_get(const struct fi_provider *provider, const char *name, void *value);
WEFT_API int weft_core_getparams(struct fi_param **params, int *count);
WEFT_API void weft_core_freeparams(struct fi_param *params);

/* The milliseconds for which fi_log_ready() says no. */
WEFT_API uint64_t weft_core_log_interval(void);

/* How far this process has used Weft. */
enum weft_use { WEFT_UNUSED, WEFT_OPENED_FABRIC, WEFT_CONNECTED };
WEFT_API enum weft_use weft_core_use(void);

/* Return a dlopen() handle of the MPI that this process has loaded, and its @path; or NULL. */
WEFT_API void *weft_core_open_mpi_library(const char **path);

/* own_endpoint.c: an FI_EP_RDM endpoint for messages, by which Weft's own parts talk. */
struct weft_own_wish {
	const char *provider;
	uint32_t addr_format;
	const char *key;       /* Or NULL for that of FI_WEFT_AUTH_KEY. */
	const char *extension; /* INQUIRY_OPS or UNLISTED_OPS. */
};

struct weft_own_endpoint {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	void *ops; /* Of the extension. */
};

/* Return 0, or an error with @own zeroed. A zeroed one may be closed. */
WEFT_API int weft_core_own_open(const struct weft_own_wish *wish, struct weft_own_endpoint *own);
WEFT_API void weft_core_own_close(struct weft_own_endpoint *own);

/* The rest is what weft-info asks of the library beyond the API. */

/*
 * Visit each complaint about the settings, whichever provider were used, and print none. A process
 * makes each complaint once, so this must be the first call. One thread only.
 */
WEFT_API void weft_core_check_settings(void (*visit)(const char *complaint));

/*
 * List the addresses as weft_iface_list() does. @chosen gets the one that tcp would use, or NULL.
 * Return 0 or a negative error.
 */
WEFT_API int weft_core_interfaces(struct weft_iface **list, size_t *count,
				  const struct weft_iface **chosen);

enum weft_verbs_state { WEFT_VERBS_LOADED, WEFT_VERBS_NO_DEVICE, WEFT_VERBS_BROKEN };
/* Load the verbs module if it can be. @why gets NULL, or the reason why not. */
WEFT_API enum weft_verbs_state weft_core_verbs(const char **why);

/* Load the TLS module. Return whether that worked, with OpenSSL's version or the fault in @text. */
WEFT_API bool weft_core_tls(char *text, size_t size);

/* Return why a registration cache would keep nothing here, or NULL. */
WEFT_API const char *weft_core_cache_why_off(void);

#endif
