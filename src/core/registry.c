/* SPDX-License-Identifier: BSD-2-Clause */
/* The providers, in order, and opening a fabric on one. */
#include <pthread.h>
#include <string.h>

#include "src/core/registry.h"
#include "src/engine/process.h"
#include "util/base/log.h"
#include "util/base/words.h"
#include "util/post/post.h"

extern const struct weft_provider weft_weft_provider, weft_tcp_provider, weft_udp_provider,
	weft_shm_provider, weft_rxm_provider, weft_rxd_provider, weft_mrail_provider;

/* shm answers for any node, but reaches only the local one, so it must not come before tcp. */
const struct weft_provider *const weft_builtins[] = { &weft_weft_provider,  &weft_tcp_provider,
						      &weft_udp_provider,   &weft_shm_provider,
						      &weft_rxm_provider,   &weft_rxd_provider,
						      &weft_mrail_provider, NULL };

const struct weft_setting weft_provider_setting = {
	.name = "FI_PROVIDER",
	.help = "Offer only these providers, or with a leading ^ all but these.",
};

static struct weft_entry entries[WEFT_ARRAY_SIZE(weft_builtins) - 1];
static char builtin_names[128];
static _Thread_local bool is_loading; /* A plugin may call fi_getinfo() as it starts. */
atomic_bool weft_has_opened_fabric;

enum weft_use weft_core_use(void)
{
	if (weft_engine_has_connected)
		return WEFT_CONNECTED;
	return weft_has_opened_fabric ? WEFT_OPENED_FABRIC : WEFT_UNUSED;
}

const struct weft_entry *weft_module_find(const char *name)
{
	const struct weft_entry *entry = weft_registry_own();

	while (entry && (!entry->module || strcasecmp(entry->name, name) != 0))
		entry = entry->next;
	return entry;
}

static void list_builtins(void)
{
	struct weft_text names = weft_text_start(builtin_names, sizeof(builtin_names));

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(entries); i++) {
		entries[i].name = weft_builtins[i]->name;
		entries[i].native = weft_builtins[i];
		entries[i].next = weft_builtins[i + 1] ? &entries[i + 1] : NULL;
		weft_text_item(&names, 0, entries[i].name);
	}
	weft_modules_list(entries);
	weft_stack_on(entries, "verbs", true, true);
	weft_stack_on(entries, "tcp", true, false);
	weft_stack_on(entries, "udp", false, true);
}

static void load_plugins(void)
{
	is_loading = true;
	weft_plugins_load(entries, weft_module_load);
	for (struct weft_entry *entry = entries; entry; entry = entry->next)
		if (entry->plugin && !entry->fault && !weft_entry_is_layer(entry))
			weft_stack_on(entries, entry->name, true, true);
	is_loading = false;
}

struct weft_entry *weft_registry_own(void)
{
	static pthread_once_t listed = PTHREAD_ONCE_INIT;

	pthread_once(&listed, list_builtins);
	return entries;
}

struct weft_entry *weft_registry(const char *filter, const char *other_filter)
{
	static pthread_once_t loaded = PTHREAD_ONCE_INIT;
	struct weft_entry *first = weft_registry_own();

	if (!is_loading &&
	    (weft_plugins_may_replace() || !(weft_filter_is_within(filter, builtin_names) ||
					     weft_filter_is_within(other_filter, builtin_names))))
		pthread_once(&loaded, load_plugins);
	return first;
}

static int open_fabric(const struct weft_entry *entry, const struct fi_fabric_attr *wanted,
		       enum weft_abi abi, struct fid_fabric **fabric, void *context)
{
	struct fi_fabric_attr attr = { wanted->fabric, wanted->name, wanted->prov_name,
				       wanted->prov_version, FI_VERSION(1, 0) };
	int ret;

	if (abi >= WEFT_ABI_1_1 && wanted->api_version)
		attr.api_version = wanted->api_version;
	if (attr.api_version > WEFT_API_VERSION)
		return weft_refuse(&weft_core_log, FI_ENOSYS,
				   "api_version is newer than this library");
	if (entry->native)
		return weft_fabric_open(&weft_transfer_ops, entry->native, attr.name,
					attr.api_version, fabric, context);
	ret = entry->plugin->fabric(&attr, fabric, context);
	if (!ret && entry->plugin->fi_version >= FI_VERSION(1, 5))
		(*fabric)->api_version = attr.api_version;
	if (!ret) /* Whether a foreign plugin connects cannot be seen, so assume that it does. */
		weft_engine_has_connected = true;
	return ret;
}

int weft_core_fabric(const struct fi_fabric_attr *attr, enum weft_abi abi,
		     struct fid_fabric **fabric, void *context)
{
	const struct weft_entry *entry;
	struct weft_entry *first;
	int ret;

	if (!attr || !attr->prov_name || !fabric)
		return weft_refuse_null(&weft_core_log, "fi_fabric",
					"attr, its prov_name or fabric");
	first = weft_registry(attr->prov_name, NULL);
	entry = weft_registry_find(first, attr->prov_name);
	if (!entry && strchr(attr->prov_name, ';')) /* A plugin that is a layer over another. */
		entry = weft_registry_find(first, strrchr(attr->prov_name, ';') + 1);
	if (!entry)
		return weft_refuse(&weft_core_log, FI_ENODEV, "there is no provider \"%s\"",
				   attr->prov_name);
	ret = weft_module_load(entry);
	if (ret || entry->fault)
		return weft_refuse(&weft_core_log, ret ? -ret : FI_ENODEV, "%s: %s", entry->name,
				   ret ? weft_strerror(ret) : entry->fault);
	ret = open_fabric(entry, attr, abi, fabric, context);
	if (!ret)
		weft_has_opened_fabric = true;
	return ret;
}
