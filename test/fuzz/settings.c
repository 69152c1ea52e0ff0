/* SPDX-License-Identifier: BSD-2-Clause */
/* Settings: any text in any of them, and names that are none. */
#include <stdio.h>
#include <unistd.h>

#include "src/core/registry.h"
#include "test/fuzz/fuzz.h"
#include "util/mr/cache.h"

#define CHANGES_MAX 4

static const struct weft_setting *settings[64];
static size_t setting_count;
static bool has_wrong_name;
static const char *const others_names[] = { "text", "int", "bool", "size" };

/* Those that name files are left alone. */
static void enlist(const struct weft_setting *setting, bool ours, void *arg)
{
	require(setting_count < WEFT_ARRAY_SIZE(settings));
	if (setting != &weft_path_setting && strcmp(setting->name, "FI_LOG_LOCATION") != 0)
		settings[setting_count++] = setting;
}

static void list_settings(void)
{
	for (size_t type = 0; type < WEFT_ARRAY_SIZE(others_names); type++)
		require(!weft_core_param_define(NULL, others_names[type], (enum fi_param_type)type,
						"Other code's."));
	weft_settings_visit(enlist, NULL);
}

/* A number that is taken lies in its range, and reads the same when it is printed. */
static void check_number(const struct weft_setting *setting)
{
	uint64_t value, again;
	char text[24];

	if (setting->type == WEFT_SETTING_TEXT || !weft_setting_text(setting) ||
	    weft_setting_number(setting, &value))
		return;
	if (setting->type == WEFT_SETTING_BOOL_OR_ALL ||
	    setting->type == WEFT_SETTING_BOOL_OR_AUTO) {
		require(value <= 2);
		return;
	}
	require(setting->type == WEFT_SETTING_BOOL ?
			value <= 1 :
			value >= setting->min && value <= setting->max);
	snprintf(text, sizeof(text), "%llu", (unsigned long long)value);
	require(weft_setting_parse(setting->type, text, &again) && again == value);
	fuzz_depths_reached += setting->type == WEFT_SETTING_BOOL && value;
}

/* By a hash, so that a new setting leaves most inputs their meaning. */
static const char *name_for(uint8_t choice)
{
	const char *best = NULL;
	uint64_t least = UINT64_MAX;

	for (size_t i = 0; i < setting_count; i++) {
		const char *name = settings[i]->name;
		uint64_t hash = weft_hash_bytes(name, strlen(name), choice);

		best = hash <= least ? name : best;
		least = weft_min(hash, least);
	}
	return best;
}

static char *take_variable(const char *prefix, const char *name)
{
	char *value = take_text(), *variable;

	require(asprintf(&variable, "%s%.*s=%s", prefix, (int)strcspn(name, "="), name, value) > 0);
	free(value);
	return variable;
}

/* It would take half of every fuzzer's time, so it runs only when there is a wrong name. */
WRAP(void, weft_check_spelling, (const char *provider)) /* NOLINT */
{
	if (has_wrong_name)
		__real_weft_check_spelling(provider);
}

static void use_settings(void)
{
	static const char *const providers[] = { NULL,	"weft",	     "tcp",	    "udp",
						 "shm", "ofi_mrail", "tcp;ofi_rxm", "udp;ofi_rxd" };
	struct fi_fabric_attr fabric = { .prov_name = (char *)take_one_of(providers) };
	struct fi_info hints = { .fabric_attr = &fabric }, *answers;
	struct fi_param *params;
	uint64_t value;
	int count;

	if (!weft_core_getinfo(FUZZ_API, NULL, NULL, 0, &hints, WEFT_ABI_NEWEST, &answers))
		weft_info_free(answers);
	weft_settings_check(weft_cache_settings);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(others_names); i++)
		weft_core_param_get(NULL, others_names[i], &value);
	if (take_below(8) == 1 && !weft_core_getparams(&params, &count))
		weft_core_freeparams(params);
}

/* setenv() would keep every value for good, so this makes an environment. The first name counts. */
void fuzz_settings(void)
{
	char **original = environ, *variables[64] = { 0 };
	size_t count = 0, used;

	has_wrong_name = false;
	if (!setting_count)
		list_settings();
	do {
		uint8_t choice = take_byte();
		char *name = choice < 250 ? NULL : take_text();

		has_wrong_name |= !!name;
		variables[count++] = name ? take_variable("FI_WEFT_", name) :
					    take_variable("", name_for(choice));
		free(name);
	} while (count < CHANGES_MAX && take_byte() % 2);
	used = count;
	for (char **at = original; *at && used + 1 < WEFT_ARRAY_SIZE(variables); at++)
		if (!strncmp(*at, "FI_", strlen("FI_")) ||
		    !strncmp(*at, "SYSFS_", strlen("SYSFS_")))
			variables[used++] = *at;
	environ = variables;
	for (size_t i = 0; i < setting_count; i++)
		check_number(settings[i]);
	use_settings();
	environ = original;
	while (count)
		free(variables[--count]);
}
