/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A provider as a plugin. Put WEFT_PLUGIN(&my_provider) at the top level of one source file, link
 * with libweft into a shared object whose name ends in "fi.so", and name its directory in
 * FI_PROVIDER_PATH. Weft's drop-in and libfabric 1.17 or later then load the same file.
 */
#ifndef WEFT_PLUGIN_H
#define WEFT_PLUGIN_H

#include <rdma/providers/fi_prov.h>

#include <weft/provider.h>

/** WEFT_PLUGIN() - Define fi_prov_ini(). @provider points to a table, whose members must last. */
#define WEFT_PLUGIN(provider)                                                                      \
	static struct fi_provider *weft_this_plugin;                                               \
	static int weft_this_getinfo(uint32_t version, const char *node, const char *service,      \
				     uint64_t flags, const struct fi_info *hints,                  \
				     struct fi_info **info)                                        \
	{                                                                                          \
		return weft_plugin_getinfo(weft_this_plugin, version, node, service, flags, hints, \
					   info);                                                  \
	}                                                                                          \
	static int weft_this_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric,       \
				    void *context)                                                 \
	{                                                                                          \
		return weft_plugin_fabric(weft_this_plugin, attr, fabric, context);                \
	}                                                                                          \
	WEFT_API struct fi_provider *fi_prov_ini(void);                                            \
	struct fi_provider *fi_prov_ini(void)                                                      \
	{                                                                                          \
		if (!weft_this_plugin)                                                             \
			weft_this_plugin =                                                         \
				weft_plugin_open(provider, weft_this_getinfo, weft_this_fabric);   \
		if (weft_this_plugin)                                                              \
			weft_plugin_start(weft_this_plugin);                                       \
		return weft_this_plugin;                                                           \
	}

/* The rest of this header is for WEFT_PLUGIN() alone. */

typedef int weft_getinfo_entry(uint32_t version, const char *node, const char *service,
			       uint64_t flags, const struct fi_info *hints, struct fi_info **info);
typedef int weft_fabric_entry(struct fi_fabric_attr *attr, struct fid_fabric **fabric,
			      void *context);

/**
 * weft_plugin_open() - Make the fi_provider that a host library is given. It is never freed.
 *
 * Context: any thread.
 * Return: NULL, logged, without memory or if the table lacks its size, name or an operation.
 */
WEFT_API struct fi_provider *weft_plugin_open(const struct weft_provider *provider,
					      weft_getinfo_entry *getinfo,
					      weft_fabric_entry *fabric);

/**
 * weft_plugin_start() - Give the host library the settings, and send the log to that library. A
 * plugin may outlive its host, so call this at each load.
 *
 * Context: within fi_prov_ini(). It cannot fail.
 */
WEFT_API void weft_plugin_start(struct fi_provider *plugin);

/** weft_plugin_getinfo() - Answer a host's fi_getinfo(), with its results. Context: any thread. */
WEFT_API int weft_plugin_getinfo(struct fi_provider *plugin, uint32_t version, const char *node,
				 const char *service, uint64_t flags, const struct fi_info *hints,
				 struct fi_info **info);

/** weft_plugin_fabric() - Answer a host's fi_fabric(), with its results. Context: any thread. */
WEFT_API int weft_plugin_fabric(struct fi_provider *plugin, struct fi_fabric_attr *attr,
				struct fid_fabric **fabric, void *context);

#endif
