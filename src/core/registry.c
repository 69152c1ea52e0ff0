/* SPDX-License-Identifier: BSD-2-Clause */
/* The providers, in order, and discovery across them. */
#include <string.h>

#include "src/core/core.h"
#include "src/core/registry.h"
#include "src/engine/process.h"
#include "util/domain.h"
#include "util/log.h"
#include "util/query.h"

#define GETINFO_FLAGS (FI_SOURCE | FI_NUMERICHOST | FI_PROV_ATTR_ONLY | WEFT_RESCAN)

extern const struct weft_provider weft_weft_provider, weft_tcp_provider, weft_shm_provider;

/* shm answers for any node, but reaches only this one, so it must not come before tcp. */
const struct weft_provider *const weft_providers[] = { &weft_weft_provider, &weft_tcp_provider,
						       &weft_shm_provider, NULL };

static const struct weft_setting provider_setting = {
	.name = "FI_PROVIDER",
	.help = "Offer only these providers, or with a leading ^ all but these.",
};
const struct weft_setting *const weft_registry_settings[] = { &provider_setting, NULL };

static atomic_bool has_opened;

enum weft_use weft_core_use(void)
{
	if (weft_engine_has_connected)
		return WEFT_CONNECTED;
	return has_opened ? WEFT_OPENED_FABRIC : WEFT_UNUSED;
}

const struct weft_provider *weft_provider_find(const char *name)
{
	for (const struct weft_provider *const *at = weft_providers; *at; at++)
		if (!strcasecmp((*at)->name, name))
			return *at;
	return NULL;
}

static int check_filter(const char *filter)
{
	char buf[256];
	struct weft_text names = weft_text_start(buf, sizeof(buf));

	for (const struct weft_provider *const *at = weft_providers; *at; at++) {
		if (weft_words_allow(filter, (*at)->name))
			return 0;
		weft_text_item(&names, 0, (*at)->name);
	}
	return weft_setting_reject(&provider_setting, "a list that leaves one of %s", buf);
}

static int name_only(struct fi_info **answer)
{
	*answer = weft_info_alloc();
	if (!*answer)
		return -FI_ENOMEM;
	(*answer)->fabric_attr->prov_version = WEFT_PROVIDER_VERSION;
	return 0;
}

/* Append one provider's answers at *@end, and move that on. */
static int ask(const struct weft_provider *provider, const struct weft_request *request,
	       struct fi_info ***end, struct weft_text *why)
{
	const char *hinted = request->hints ? request->hints->fabric_attr->prov_name : NULL;
	int ret = -FI_ENODATA;

	weft_text_add(why, "; %s: ", provider->name);
	if (!weft_words_allow(weft_setting_text(&provider_setting), provider->name))
		weft_text_add(why, "left out by %s", provider_setting.name);
	else if (!weft_words_allow(hinted, provider->name))
		weft_text_add(why, "the hints ask for \"%s\"", hinted);
	else if (request->flags & FI_PROV_ATTR_ONLY)
		ret = name_only(*end);
	else
		ret = weft_provider_getinfo(provider, request, *end, why);
	for (; **end; *end = &(**end)->next) {
		(**end)->fabric_attr->prov_name = strdup(provider->name);
		if (!(**end)->fabric_attr->prov_name)
			ret = -FI_ENOMEM;
	}
	return ret;
}

static int ask_all(const struct weft_request *request, struct fi_info **answers)
{
	char buf[1024];
	struct weft_text why = weft_text_start(buf, sizeof(buf));
	struct fi_info **end = answers;

	if (check_filter(weft_setting_text(&provider_setting)) ||
	    weft_settings_check(weft_engine_settings))
		return -FI_ENODATA;
	for (const struct weft_provider *const *at = weft_providers; *at; at++) {
		int ret = ask(*at, request, &end, &why);

		/* A list without the best provider would be a silent fallback. */
		if (ret == -FI_ENOMEM || ret == -FI_EMFILE) {
			weft_info_free(*answers);
			*answers = NULL;
			return weft_refuse(&weft_core_log, -ret, "fi_getinfo: %s",
					   weft_strerror(ret));
		}
	}
	return *answers ? 0 : weft_refuse(&weft_core_log, FI_ENODATA, "no provider matches%s", buf);
}

int weft_core_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		      const struct fi_info *hints, enum weft_abi abi, struct fi_info **info)
{
	struct weft_request request = {
		.version = version, .node = node, .service = service, .flags = flags
	};
	struct fi_info *whole;
	int ret;

	if (!info)
		return weft_refuse_null(&weft_core_log, "fi_getinfo", "info");
	*info = NULL;
	if (version > WEFT_API_VERSION)
		return weft_refuse(&weft_core_log, FI_ENOSYS,
				   "API %u.%u is newer than this library", FI_MAJOR(version),
				   FI_MINOR(version));
	if (weft_check_flags(&weft_core_log, "fi_getinfo", flags, GETINFO_FLAGS))
		return -FI_EBADFLAGS;
	whole = hints ? weft_info_copy_hints(hints, abi) : NULL;
	if (hints && !whole)
		return -FI_ENOMEM;
	request.hints = whole;
	ret = ask_all(&request, info);
	weft_info_free(whole);
	return ret;
}

int weft_core_fabric(const struct fi_fabric_attr *attr, enum weft_abi abi,
		     struct fid_fabric **fabric, void *context)
{
	const struct weft_provider *provider;
	uint32_t version;
	int ret;

	if (!attr || !attr->prov_name || !fabric)
		return weft_refuse_null(&weft_core_log, "fi_fabric",
					"attr, its prov_name or fabric");
	provider = weft_provider_find(attr->prov_name);
	if (!provider)
		return weft_refuse(&weft_core_log, FI_ENODEV, "there is no provider \"%s\"",
				   attr->prov_name);
	version = abi >= WEFT_ABI_1_1 && attr->api_version ? attr->api_version : FI_VERSION(1, 0);
	if (version > WEFT_API_VERSION)
		return weft_refuse(&weft_core_log, FI_ENOSYS,
				   "api_version is newer than this library");
	ret = weft_fabric_open(provider, attr->name, version, fabric, context);
	if (!ret)
		has_opened = true;
	return ret;
}
