/* SPDX-License-Identifier: BSD-2-Clause */
/* Serving a provider to a host library, which has loaded it as a plugin. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include <weft/plugin.h>

#include "src/core/registry.h"
#include "src/engine/process.h"
#include "util/base/log.h"
#include "util/post/post.h"

#define ROOM_TO_GROW 512

static struct weft_plugin *plugin_of(struct fi_provider *entry)
{
	return weft_container_of(entry, struct weft_plugin, entry);
}

/* A host that was loaded privately, as Python does, is in no global scope. */
static void *host_symbol(const char *name)
{
	void *host = dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD);
	void *symbol = dlsym(host ? host : RTLD_DEFAULT, name);

	if (host)
		dlclose(host);
	return symbol;
}

static uint32_t host_version(void)
{
	uint32_t (*version)(void);

	*(void **)&version = host_symbol("fi_version");
	return version ? version() : 0;
}

/* The size of a host's structures. */
static enum weft_abi abi_of(uint32_t version)
{
	if (version >= FI_VERSION(2, 0))
		return version >= FI_VERSION(2, 5) ? WEFT_ABI_1_9 : WEFT_ABI_1_8;
	return version >= FI_VERSION(1, 20) ? WEFT_ABI_1_7 : WEFT_ABI_1_3;
}

static bool add_room(void *member, size_t size)
{
	void **part = member;
	char *roomy = calloc(1, size + ROOM_TO_GROW);

	if (!roomy)
		return false;
	memcpy(roomy, *part, size);
	free(*part);
	*part = roomy;
	return true;
}

/* A host that is newer than this library reads fields past the end of our structures. */
static int widen_answers(struct fi_info **answers)
{
	for (struct fi_info **at = answers; *at; at = &(*at)->next) {
		if (!add_room(at, sizeof(**at)) ||
		    !add_room(&(*at)->tx_attr, sizeof(struct fi_tx_attr)) ||
		    !add_room(&(*at)->rx_attr, sizeof(struct fi_rx_attr)) ||
		    !add_room(&(*at)->ep_attr, sizeof(struct fi_ep_attr)) ||
		    !add_room(&(*at)->domain_attr, WEFT_DOMAIN_ATTR_SIZE) ||
		    !add_room(&(*at)->fabric_attr, sizeof(struct fi_fabric_attr))) {
			weft_info_free(*answers);
			*answers = NULL;
			return -FI_ENOMEM;
		}
	}
	return 0;
}

static __typeof__(fi_log_enabled) *host_log_enabled;
static __typeof__(fi_log) *host_log;

/* The host keeps its filter in the entry, so the core and the links log as the newest plugin. */
static const struct fi_provider *entry_for(const struct fi_provider *logger)
{
	const struct fi_provider *best = NULL;

	for (struct weft_plugin *at = weft_kit_plugins; at; at = at->next)
		if (at->has_host && (!best || !strcmp(at->entry.name, logger->name)))
			best = &at->entry;
	return best;
}

static int ask_host_log(const struct fi_provider *logger, enum fi_log_level level,
			enum fi_log_subsys subsys, uint64_t flags)
{
	return host_log_enabled(entry_for(logger), level, subsys);
}

static void write_host_log(const struct fi_provider *logger, enum fi_log_level level,
			   enum fi_log_subsys subsys, const char *func, int line,
			   const char *message)
{
	host_log(entry_for(logger), level, subsys, func, line, "%s", message);
}

/* Log through the host, so that a logger which the application gave it gets Weft's lines too. */
static void log_through_host(void)
{
	static const struct fi_ops_log ops = { sizeof(ops), ask_host_log, NULL, write_host_log };

	if (host_symbol("weft_core_getinfo")) /* The drop-in logs through libweft. */
		return;
	*(void **)&host_log_enabled = host_symbol("fi_log_enabled");
	*(void **)&host_log = host_symbol("fi_log");
	if (host_log_enabled && host_log)
		weft_log_redirect(&ops);
}

/* For the host's fi_info -e, which can list only settings that start with the provider's name. */
static void show_settings(struct weft_plugin *plugin, const struct weft_setting *const *settings)
{
	size_t len = strlen(plugin->entry.name);
	__typeof__(fi_param_define) *define;

	*(void **)&define = host_symbol("fi_param_define");
	for (; define && settings && *settings; settings++) {
		const char *name = (*settings)->name;

		if (!strncmp(name, "FI_", 3) && !strncasecmp(name + 3, plugin->entry.name, len) &&
		    name[3 + len] == '_')
			define(&plugin->entry, name + 4 + len, weft_param_type((*settings)->type),
			       "%s", (*settings)->help);
	}
}

/* The host may be about to be unloaded. */
static void cleanup(void)
{
	if (host_log)
		weft_log_redirect(NULL);
}

struct fi_provider *weft_plugin_open(const struct weft_provider *provider,
				     weft_getinfo_entry *getinfo, weft_fabric_entry *fabric)
{
	struct weft_plugin *plugin;

	if (!provider || provider->size < WEFT_SIZE_THROUGH(struct weft_provider, endpoint) ||
	    !provider->name || !provider->offer || !provider->addr_format || !provider->endpoint) {
		weft_log_warn(&weft_core_log, "a plugin's weft_provider lacks its size, name, "
					      "offer, addr_format or endpoint");
		return NULL;
	}
	plugin = calloc(1, sizeof(*plugin));
	if (!plugin)
		return NULL;
	memcpy(&plugin->provider, provider, weft_min(provider->size, sizeof(*provider)));
	plugin->host_version = host_version();
	plugin->entry = (struct fi_provider){ .version = weft_provider_version(&plugin->provider),
					      .fi_version = WEFT_API_VERSION,
					      .name = provider->name,
					      .getinfo = getinfo,
					      .fabric = fabric,
					      .cleanup = cleanup };
	plugin->next = weft_kit_plugins;
	while (!atomic_compare_exchange_weak(&weft_kit_plugins, &plugin->next, plugin))
		;
	return &plugin->entry;
}

void weft_plugin_start(struct fi_provider *entry)
{
	struct weft_plugin *plugin = plugin_of(entry);

	if (weft_module_is_loading())
		return;
	plugin->has_host = true;
	log_through_host();
	show_settings(plugin, plugin->provider.settings);
	show_settings(plugin, weft_engine_settings);
}

/* Only the host knows if the whole fi_getinfo() fails. It likely does if this provider is named. */
static void log_refusal(const struct weft_provider *provider, const struct weft_request *request,
			const char *why)
{
	bool named = weft_setting_text(&weft_provider_setting) ||
		     (request->hints && request->hints->fabric_attr->prov_name);
	bool for_user = !(request->flags & WEFT_FOR_LAYER);

	weft_log_write(&weft_core_log, named && for_user ? FI_LOG_WARN : FI_LOG_INFO, __func__,
		       __LINE__, "fi_getinfo: %s: %s", provider->name, why);
}

int weft_plugin_getinfo(struct fi_provider *entry, uint32_t version, const char *node,
			const char *service, uint64_t flags, const struct fi_info *hints,
			struct fi_info **info)
{
	struct weft_request request = {
		.version = version, .node = node, .service = service, .flags = flags
	};
	struct weft_plugin *plugin = plugin_of(entry);
	char buf[WEFT_REASON_MAX];
	struct weft_text why = weft_text_start(buf, sizeof(buf));
	int ret;

	*info = NULL;
	/* A host would list its layers over a reliable-datagram provider ahead of the provider. */
	if (flags & WEFT_FOR_LAYER &&
	    (!hints || !hints->ep_attr || hints->ep_attr->type == FI_EP_UNSPEC ||
	     hints->ep_attr->type == FI_EP_RDM))
		return -FI_ENODATA;
	weft_check_spelling("weft");
	if (weft_settings_check(weft_engine_settings) || weft_check_restrictions(&why))
		return -FI_ENODATA;
	ret = weft_request_begin(&request, hints, abi_of(plugin->host_version));
	if (ret)
		return ret;
	request.open_objects_serve = weft_open_objects_serve;
	ret = weft_provider_getinfo(&plugin->provider, &request, info, &why);
	if (ret)
		log_refusal(&plugin->provider, &request, buf);
	weft_request_end(&request, *info);
	if (ret == -FI_EADDRNOTAVAIL)
		return -FI_ENODATA;
	return !ret && plugin->host_version > WEFT_API_VERSION ? widen_answers(info) : ret;
}

int weft_plugin_fabric(struct fi_provider *entry, struct fi_fabric_attr *attr,
		       struct fid_fabric **fabric, void *context)
{
	int ret = weft_fabric_open(&weft_transfer_ops, &plugin_of(entry)->provider, attr->name,
				   attr->api_version ? attr->api_version : FI_VERSION(1, 0), fabric,
				   context);

	if (!ret)
		weft_has_opened_fabric = true;
	return ret;
}
