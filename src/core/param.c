/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getparams(), and the settings that plugins and applications define. */
#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/core/registry.h"
#include "src/engine/process.h"
#include "util/base/log.h"
#include "util/mr/cache.h"

#define NAME_LEN_MAX 256

/* Definitions are only ever added, so the list can be read without a lock. */
struct definition {
	struct definition *next;
	struct weft_setting setting;
	char text[]; /* The name, then the help. */
};

static struct definition *_Atomic definitions;

static const enum weft_setting_type setting_types[] = {
	[FI_PARAM_STRING] = WEFT_SETTING_TEXT,
	[FI_PARAM_INT] = WEFT_SETTING_INT,
	[FI_PARAM_BOOL] = WEFT_SETTING_BOOL,
	[FI_PARAM_SIZE_T] = WEFT_SETTING_SIZE,
};

enum fi_param_type weft_param_type(enum weft_setting_type type)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(setting_types); i++)
		if (setting_types[i] == type)
			return (enum fi_param_type)i;
	return FI_PARAM_STRING;
}

static bool variable_name(const struct fi_provider *provider, const char *name, char *variable)
{
	bool core = !provider || !provider->name || !strcmp(provider->name, "core");

	if (!name || !*name ||
	    snprintf(variable, NAME_LEN_MAX, "FI_%s%s%s", core ? "" : provider->name,
		     core ? "" : "_", name) >= NAME_LEN_MAX)
		return false;
	for (; *variable; variable++)
		*variable = (char)toupper((unsigned char)*variable);
	return true;
}

static const struct weft_setting *find_defined(const char *variable)
{
	for (struct definition *at = definitions; at; at = at->next)
		if (!strcmp(at->setting.name, variable))
			return &at->setting;
	return NULL;
}

int weft_core_param_define(const struct fi_provider *provider, const char *name,
			   enum fi_param_type type, const char *help)
{
	struct definition *definition;
	char variable[NAME_LEN_MAX];
	size_t name_size;

	if (!variable_name(provider, name, variable) || !*help ||
	    (unsigned int)type >= WEFT_ARRAY_SIZE(setting_types))
		return -FI_EINVAL;
	if (find_defined(variable))
		return 0;
	name_size = strlen(variable) + 1;
	definition = malloc(sizeof(*definition) + name_size + strlen(help) + 1);
	if (!definition)
		return -FI_ENOMEM;
	definition->setting = (struct weft_setting){
		.name = memcpy(definition->text, variable, name_size),
		.help = memcpy(definition->text + name_size, help, strlen(help) + 1),
		.type = setting_types[type],
		.max = type == FI_PARAM_INT ? INT_MAX : SIZE_MAX,
	};
	definition->next = definitions;
	while (!atomic_compare_exchange_weak(&definitions, &definition->next, definition))
		;
	return 0;
}

/* Weft's own numbers are never negative, but those of other code may be. */
static bool read_negative(const char *text, long *number)
{
	char *end;

	*number = strtol(text, &end, 10);
	return *number < 0 && *number >= INT_MIN && !*end;
}

int weft_core_param_get(const struct fi_provider *provider, const char *name, void *value)
{
	const struct weft_setting *setting;
	char variable[NAME_LEN_MAX];
	const char *text;
	uint64_t number;
	long negative;

	if (!value || !variable_name(provider, name, variable))
		return -FI_EINVAL;
	setting = find_defined(variable);
	if (!setting)
		return -FI_ENOENT;
	text = weft_setting_text(setting);
	if (!text)
		return -FI_ENODATA;
	if (setting->type == WEFT_SETTING_TEXT) {
		*(const char **)value = text;
		return 0;
	}
	if (setting->type != WEFT_SETTING_BOOL && read_negative(text, &negative))
		number = (uint64_t)negative;
	else if (weft_setting_number(setting, &number))
		return -FI_EINVAL;
	if (setting->type == WEFT_SETTING_SIZE)
		*(size_t *)value = number;
	else
		*(int *)value = (int)number;
	return 0;
}

uint64_t weft_core_log_interval(void)
{
	uint64_t interval;

	weft_setting_number(&weft_log_interval_setting, &interval);
	return interval;
}

struct listing {
	struct fi_param *params; /* Always ends with an entry of zeros. */
	int count;
	bool failed;
};

static char *describe(const struct weft_setting *setting, bool ours)
{
	char *help = NULL;

	if (!ours || setting->type == WEFT_SETTING_TEXT ||
	    setting->type == WEFT_SETTING_BOOL_OR_AUTO)
		return strdup(setting->help);
	if (asprintf(&help, "%s (default: %" PRIu64 ")", setting->help, setting->fallback) < 0)
		return NULL;
	return help;
}

static void list_one(const struct weft_setting *setting, bool ours, void *arg)
{
	struct listing *listing = arg;
	struct fi_param *params =
		listing->failed ?
			NULL :
			reallocarray(listing->params, (size_t)listing->count + 2, sizeof(*params));
	const char *value = weft_setting_text(setting);
	struct fi_param param = { .name = params ? strdup(setting->name) : NULL };

	listing->failed = !param.name;
	if (!params)
		return;
	listing->params = params;
	if (value && setting == &weft_key_setting)
		value = "(hidden)";
	if (param.name) {
		param.type = weft_param_type(setting->type);
		param.help_string = describe(setting, ours);
		param.value = value ? strdup(value) : NULL;
		listing->failed = !param.help_string || (value && !param.value);
		params[listing->count++] = param;
	}
	params[listing->count] = (struct fi_param){ 0 };
}

static void visit_ours(const struct weft_setting *const *settings, weft_setting_visit *visit,
		       void *arg)
{
	for (; settings && *settings; settings++)
		visit(*settings, true, arg);
}

void weft_settings_visit(weft_setting_visit *visit, void *arg)
{
	visit(&weft_provider_setting, true, arg);
	visit(&weft_path_setting, true, arg);
	visit_ours(weft_log_settings, visit, arg);
	visit_ours(weft_engine_settings, visit, arg);
	visit(&weft_key_setting, true, arg);
	visit_ours(weft_cache_settings, visit, arg);
	for (const struct weft_provider *const *at = weft_builtins; *at; at++)
		visit_ours((*at)->settings, visit, arg);
	for (const struct weft_entry *at = weft_registry_own(); at; at = at->next)
		if (at->module && at->native)
			visit_ours(at->native->settings, visit, arg);
	for (struct definition *at = definitions; at; at = at->next)
		visit(&at->setting, false, arg);
}

int weft_core_getparams(struct fi_param **params, int *count)
{
	struct listing listing = { 0 };

	if (!params || !count)
		return -FI_EINVAL;
	/* Plugins and modules define their settings as they are loaded. */
	for (const struct weft_entry *at = weft_registry(NULL, NULL); at; at = at->next)
		weft_module_load(at);
	weft_settings_visit(list_one, &listing);
	if (listing.failed) {
		weft_core_freeparams(listing.params);
		return -FI_ENOMEM;
	}
	*params = listing.params;
	*count = listing.count;
	return 0;
}

void weft_core_freeparams(struct fi_param *params)
{
	for (struct fi_param *at = params; at && at->name; at++) {
		free((void *)at->name);
		free((void *)at->help_string);
		free((void *)at->value);
	}
	free(params);
}
