/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getinfo() across the providers, and why each of them has no answer. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/core/registry.h"
#include "src/engine/process.h"
#include "src/link/link.h"
#include "util/base/log.h"
#include "util/base/words.h"
#include "util/ep/domain.h"

#define GETINFO_FLAGS \
	(FI_SOURCE | FI_NUMERICHOST | FI_PROV_ATTR_ONLY | WEFT_RESCAN | WEFT_HOST_FLAGS)

/* The API version that a layer asks of the provider under it. */
#define LOWER_API FI_VERSION(1, 17)

struct reason {
	struct reason *next;
	const char *who;
	char why[];
};

struct search {
	struct weft_request request;
	const char *filter, *hinted; /* Of providers: the setting's and the hints'. */
	struct fi_info *answers, **end;
	struct reason *reasons, **last_reason;
};

static int keep_reason(struct search *search, const char *who, const char *why)
{
	struct reason *reason = malloc(sizeof(*reason) + strlen(why) + 1);

	if (!reason)
		return -FI_ENOMEM;
	*reason = (struct reason){ .who = who };
	memcpy(reason->why, why, strlen(why) + 1);
	*search->last_reason = reason;
	search->last_reason = &reason->next;
	return 0;
}

static bool is_foreign_layer(const struct weft_entry *entry)
{
	return !entry->native && !entry->module && weft_entry_is_layer(entry);
}

static bool is_wanted(const struct search *search, const char *name, struct weft_text *why)
{
	if (!weft_filter_allows(search->filter, name))
		weft_text_add(why, "left out by %s", weft_provider_setting.name);
	else if (!weft_filter_allows(search->hinted, name))
		weft_text_add(why, "the hints ask for \"%s\"", search->hinted);
	else
		return true;
	return false;
}

static int ask_plugin(const struct weft_entry *entry, const struct weft_request *request,
		      struct fi_info **answers, struct weft_text *why)
{
	uint32_t most = entry->plugin->fi_version;
	int ret;

	if (request->version > most) {
		weft_text_add(why, "API: wanted %u.%u, offered %u.%u", FI_MAJOR(request->version),
			      FI_MINOR(request->version), FI_MAJOR(most), FI_MINOR(most));
		return -FI_ENODATA;
	}
	if (weft_must_encrypt()) {
		weft_text_add(why, WEFT_CANNOT_ENCRYPT);
		return -FI_ENODATA;
	}
	ret = entry->plugin->getinfo(request->version, request->node, request->service,
				     request->flags, request->hints, answers);
	if (!ret && *answers)
		return 0;
	*answers = NULL;
	weft_text_add(why, "%s answered \"%s\"; FI_LOG_LEVEL=info may show why", entry->file,
		      weft_strerror(ret ? ret : FI_ENODATA));
	return -FI_ENODATA; /* A plugin's error must not fail the whole search. */
}

/* A layer leaves in prov_name the name of what lies under it. */
static bool sign(struct fi_fabric_attr *attr, const struct weft_entry *entry, uint32_t version)
{
	bool layered = attr->prov_name && is_foreign_layer(entry);
	char *name;

	if (asprintf(&name, "%s%s%s", layered ? attr->prov_name : "", layered ? ";" : "",
		     entry->name) < 0)
		return false;
	free(attr->prov_name);
	attr->prov_name = name;
	attr->prov_version = entry->native ? weft_provider_version(entry->native) :
					     entry->plugin->version;
	attr->api_version = version;
	return true;
}

static int take_answers(struct search *search, const struct weft_entry *entry,
			struct fi_info *answers, struct weft_text *why)
{
	struct fi_info **start = search->end;
	int ret = 0;

	for (struct fi_info *info; (info = answers);) {
		answers = info->next;
		info->next = NULL;
		*why = weft_text_start(why->buf, why->size);
		if (!info->fabric_attr)
			weft_text_add(why, "its answer has no fabric_attr");
		else if (!sign(info->fabric_attr, entry, search->request.version))
			ret = -FI_ENOMEM;
		else if (is_wanted(search, info->fabric_attr->prov_name, why))
			*search->end = info;
		if (*search->end)
			search->end = &info->next;
		else
			weft_info_free(info);
	}
	return ret || *start ? ret : -FI_ENODATA;
}

static int ask(struct search *search, const struct weft_entry *entry, struct weft_text *why)
{
	struct weft_request *request = &search->request;
	struct fi_info *answers = NULL;
	int ret = weft_filter_allows(search->filter, entry->name) &&
				  weft_filter_allows(search->hinted, entry->name) ?
			  weft_module_load(entry) :
			  0;

	if (ret)
		return ret;
	if (entry->fault) {
		weft_text_add(why, "%s", entry->fault);
		return -FI_ENODATA;
	}
	/* The whole name of another library's layer is known only from its answers. */
	if (is_foreign_layer(entry) ? request->flags & WEFT_FOR_LAYER :
				      !is_wanted(search, entry->name, why))
		return -FI_ENODATA;
	request->open_objects_serve = weft_open_objects_serve;
	if (request->flags & FI_PROV_ATTR_ONLY)
		ret = (answers = weft_info_alloc()) ? 0 : -FI_ENOMEM;
	else if (entry->native)
		ret = weft_provider_getinfo(entry->native, request, &answers, why);
	else
		ret = ask_plugin(entry, request, &answers, why);
	return ret ? ret : take_answers(search, entry, answers, why);
}

/* A module that cannot be used is still returned, so that it can say why. */
static const struct weft_entry *find_lower(const char *name)
{
	const struct weft_entry *entry = weft_registry_find(weft_registry_own(), name);

	if (!entry || weft_plugins_may_replace())
		entry = weft_registry_find(weft_registry(name, NULL), name);
	return entry ? entry : weft_module_find(name);
}

static int ask_lower(const char *name, struct weft_request request, struct fi_info **answers,
		     struct weft_text *why)
{
	const struct weft_entry *entry = name ? find_lower(name) : NULL;
	struct search search = { .request = request };
	int ret;

	if (!entry) {
		weft_text_add(why, "there is no such provider");
		return -FI_ENODATA;
	}
	search.end = &search.answers;
	search.request.flags |= WEFT_FOR_LAYER;
	search.request.version = entry->plugin ?
					 (uint32_t)weft_min(entry->plugin->fi_version, LOWER_API) :
					 LOWER_API;
	ret = ask(&search, entry, why);
	if (ret)
		weft_info_free(search.answers);
	*answers = ret ? NULL : search.answers;
	return ret;
}

/* The module that an entry is, or is stacked on. Else NULL. */
static const struct weft_entry *module_under(const struct weft_entry *entry)
{
	char base[NAME_MAX + 1];

	if (!entry->layer)
		return entry->module ? entry : NULL;
	snprintf(base, sizeof(base), "%.*s", (int)strcspn(entry->name, ";"), entry->name);
	entry = find_lower(base);
	return entry && entry->module ? entry : NULL;
}

static bool leaves_a_builtin(const char *filter)
{
	for (const struct weft_entry *at = weft_registry_own(); at; at = at->next)
		if (weft_filter_allows(filter, at->name) && !module_under(at))
			return true;
	return false;
}

static bool is_offered(const struct weft_entry *entry, const char *filter)
{
	const struct weft_entry *module = module_under(entry);

	if (weft_entry_is_hidden(entry, false, entry->by_name ? filter : NULL, NULL))
		return false;
	if (module)
		weft_module_load(module);
	return !entry->fault && !(module && module->fault);
}

/* The hints may have spared the loading of the very plugin that the filter names. */
static void check_filter(const char *filter)
{
	const struct weft_entry *first = weft_registry(filter, NULL);
	char buf[512];
	struct weft_text names = weft_text_start(buf, sizeof(buf));

	for (const struct weft_entry *entry = first; entry; entry = entry->next)
		if ((weft_filter_allows(filter, entry->name) || is_foreign_layer(entry)) &&
		    is_offered(entry, filter))
			return;
	for (const struct weft_entry *entry = first; entry; entry = entry->next)
		if (is_offered(entry, filter))
			weft_text_item(&names, 0, entry->name);
	for (const struct weft_entry *entry = first; entry; entry = entry->next)
		if (entry->module && entry->fault && strcasestr(filter, entry->name))
			weft_text_add(&names, " (%s: %s)", entry->name, entry->fault);
	weft_setting_reject(&weft_provider_setting, "a list that leaves one of %s", buf);
}

static int check_restrictions(struct search *search)
{
	char buf[WEFT_REASON_MAX];
	struct weft_text why = weft_text_start(buf, sizeof(buf));

	if (weft_check_exclusions(search->filter))
		weft_text_add(&why, "%s is not valid", weft_provider_setting.name);
	else if (!weft_check_restrictions(&why))
		return 0;
	return keep_reason(search, "core", buf) ? -FI_ENOMEM : -FI_ENODATA;
}

/*
 * Tell whether a provider's refusal must leave the search with no answer at all. That is so if its
 * settings are malformed or exclude the query's address: another provider would ignore them.
 */
static bool forbids_fallback(const struct search *search, const struct weft_entry *entry, int ret)
{
	const struct fi_info *hints = search->request.hints;

	if (ret == -FI_EADDRNOTAVAIL)
		return !search->answers && !(hints && hints->ep_attr->type == FI_EP_DGRAM);
	return ret == -FI_EINVAL && !entry->plugin;
}

static int ask_all(struct search *search)
{
	const struct weft_entry *first = weft_registry(search->filter, search->hinted);
	int refusal = check_restrictions(search);

	weft_check_spelling("weft");
	weft_check_unsupported();
	if (refusal)
		return refusal;
	if (!leaves_a_builtin(search->filter))
		check_filter(search->filter);
	for (const struct weft_entry *entry = first; entry; entry = entry->next) {
		char buf[WEFT_REASON_MAX];
		struct weft_text why = weft_text_start(buf, sizeof(buf));
		int ret = entry->native || entry->module ?
				  weft_settings_explain(weft_engine_settings, &why) :
				  0;

		if (weft_entry_is_hidden(entry, search->request.flags & FI_PROV_ATTR_ONLY,
					 search->filter, search->hinted) ||
		    (entry->native && weft_entry_is_layer(entry) &&
		     search->request.flags & WEFT_FOR_LAYER))
			continue;
		if (!ret)
			ret = ask(search, entry, &why);
		if (ret && keep_reason(search, entry->name, buf))
			ret = -FI_ENOMEM;
		/* A list without the best provider would be a silent fallback. */
		if (ret == -FI_ENOMEM || ret == -FI_EMFILE)
			return weft_refuse(&weft_core_log, -ret, "fi_getinfo: %s",
					   weft_strerror(ret));
		if (forbids_fallback(search, entry, ret))
			refusal = -FI_ENODATA;
	}
	for (const struct weft_entry *entry = first; entry; entry = entry->next)
		if (entry->module && entry->native)
			weft_check_spelling(entry->name);
	return search->answers ? refusal : -FI_ENODATA;
}

static int search_with(struct weft_request request, struct fi_info **info, weft_reason_visit *visit,
		       void *arg)
{
	struct search search = { .request = request };
	int ret;

	search.end = &search.answers;
	search.last_reason = &search.reasons;
	/* For a layer's query, FI_PROVIDER applies to the layer's answers, and not to these. */
	search.filter = request.flags & WEFT_FOR_LAYER || request.is_unfiltered ?
				NULL :
				weft_setting_text(&weft_provider_setting);
	search.hinted = request.hints ? request.hints->fabric_attr->prov_name : NULL;
	ret = ask_all(&search);
	if (ret)
		weft_info_free(search.answers);
	else
		*info = search.answers;
	for (struct reason *reason; (reason = search.reasons); free(reason)) {
		search.reasons = reason->next;
		if (visit)
			visit(reason->who, reason->why, arg);
		else if (ret == -FI_ENODATA)
			weft_log_write(&weft_core_log,
				       request.flags & WEFT_FOR_LAYER ? FI_LOG_INFO : FI_LOG_WARN,
				       __func__, __LINE__, "no provider matches: %s: %s",
				       reason->who, reason->why);
	}
	return ret;
}

static int getinfo(struct weft_request request, const struct fi_info *hints, enum weft_abi abi,
		   struct fi_info **info, weft_reason_visit *visit, void *arg)
{
	uint32_t version = request.version;
	int ret;

	if (!info)
		return weft_refuse_null(&weft_core_log, "fi_getinfo", "info");
	*info = NULL;
	if (version > WEFT_API_VERSION)
		return weft_refuse(&weft_core_log, FI_ENOSYS,
				   "API %u.%u is newer than this library", FI_MAJOR(version),
				   FI_MINOR(version));
	if (weft_check_flags(&weft_core_log, "fi_getinfo", request.flags, GETINFO_FLAGS))
		return -FI_EBADFLAGS;
	ret = weft_request_begin(&request, hints, abi);
	if (ret)
		return ret;
	ret = search_with(request, info, visit, arg);
	weft_request_end(&request, *info);
	return ret;
}

int weft_core_explain(uint32_t version, const char *node, const char *service, uint64_t flags,
		      const struct fi_info *hints, enum weft_abi abi, struct fi_info **info,
		      weft_reason_visit *visit, void *arg)
{
	struct weft_request request = {
		.version = version, .node = node, .service = service, .flags = flags
	};

	return getinfo(request, hints, abi, info, visit, arg);
}

int weft_core_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		      const struct fi_info *hints, enum weft_abi abi, struct fi_info **info)
{
	return weft_core_getinfo_for(NULL, version, node, service, flags, hints, abi, info);
}

int weft_core_getinfo_for(const void *caller, uint32_t version, const char *node,
			  const char *service, uint64_t flags, const struct fi_info *hints,
			  enum weft_abi abi, struct fi_info **info)
{
	struct weft_request request = { .version = version,
					.node = node,
					.service = service,
					.flags = flags,
					.caller = caller };

	return getinfo(request, hints, abi, info, NULL, NULL);
}

int weft_getinfo_unfiltered(const struct fi_info *hints, struct fi_info **info)
{
	struct weft_request request = { .version = FI_VERSION(1, 17), .is_unfiltered = true };

	return getinfo(request, hints, WEFT_ABI_NEWEST, info, NULL, NULL);
}

static const struct weft_provider *find_provider(const char *name)
{
	const struct weft_entry *module;

	for (const struct weft_provider *const *at = weft_builtins; *at; at++)
		if (!strcasecmp((*at)->name, name))
			return *at;
	module = weft_module_find(name);
	return module && !weft_module_load(module) ? module->native : NULL;
}

const struct weft_registry_ops weft_registry_ops = { find_provider, ask_lower, weft_core_fabric };
