/* SPDX-License-Identifier: BSD-2-Clause */
/* The settings: their list, and the doctor's check of them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "src/tools/info/info.h"

static const char *const type_names[] = {
	[FI_PARAM_STRING] = "String",
	[FI_PARAM_INT] = "Integer",
	[FI_PARAM_BOOL] = "Boolean",
	[FI_PARAM_SIZE_T] = "size_t",
};

/* The list ends with an entry that has no name. */
static struct fi_param *list_settings(void)
{
	struct fi_param *params = NULL;
	int count;

	return must(weft_core_getparams(&params, &count) ? NULL : params);
}

static void show_setting(const struct fi_param *param, bool json)
{
	if (json) {
		json_open(NULL, '{');
		json_string("name", param->name);
		json_string("type", type_names[param->type]);
		json_string("help", param->help_string);
		json_string("value", param->value);
		json_close('}');
		return;
	}
	printf("# %s: %s\n# %s\n", param->name, type_names[param->type], param->help_string);
	if (param->value)
		printf("%s=%s\n", param->name, param->value);
	putchar('\n');
}

enum status show_settings(const struct options *options)
{
	struct fi_param *params = list_settings();
	bool shown = false;

	if (options->json) {
		json_open(NULL, '{');
		json_open("settings", '[');
	}
	for (const struct fi_param *param = params; param->name; param++) {
		if (!strcasestr(param->name, options->containing))
			continue;
		show_setting(param, options->json);
		shown = true;
	}
	if (options->json) {
		json_close(']');
		json_close('}');
	} else if (!shown) {
		fprintf(stderr, "weft-info: no setting's name contains \"%s\"\n",
			options->containing);
	}
	weft_core_freeparams(params);
	return shown ? STATUS_OK : STATUS_FAILED;
}

static char complaints_buf[8192];
static struct weft_text complaints = { complaints_buf, sizeof(complaints_buf), 0 };

/* A malformed value withdraws providers, except one for the log. A wrong name changes nothing. */
static void complain(const char *complaint)
{
	bool breaks = strstr(complaint, " is not valid") &&
		      strncmp(complaint, "FI_LOG_", strlen("FI_LOG_")) != 0;

	weft_text_add(&complaints, "%s\n", complaint);
	finding(breaks ? LEVEL_ERROR : LEVEL_WARNING,
		"Correct or unset it. weft-info -e lists the settings.", "%s", complaint);
}

static bool is_accounted_for(const char *name, const struct fi_param *param)
{
	while (param->name && strcmp(param->name, name) != 0)
		param++;
	return param->name || strstr(complaints.buf, name);
}

/* The library passes over a name that it lacks, so long as the list leaves some provider. */
static void check_provider_names(void)
{
	const char *filter = weft_setting_text(&(struct weft_setting){ .name = "FI_PROVIDER" });
	char *list, *rest;

	if (!filter || strchr(filter, '^') || strstr(complaints.buf, "FI_PROVIDER="))
		return;
	rest = list = must(strdup(filter));
	for (char *name; (name = strsep(&rest, ", \t"));) {
		struct fi_info hints = { .fabric_attr =
						 &(struct fi_fabric_attr){ .prov_name = name } };
		struct fi_info *found = NULL;

		if (*name && !strchr(name, ';') &&
		    weft_core_getinfo(FI_VERSION(1, 5), NULL, NULL, FI_PROV_ATTR_ONLY, &hints,
				      WEFT_ABI_1_0, &found))
			finding(LEVEL_WARNING,
				"Correct the name, or put its plugin on FI_PROVIDER_PATH.",
				"FI_PROVIDER names \"%s\", which is not offered here", name);
		weft_info_free(found);
	}
	free(list);
}

void check_settings(void)
{
	struct fi_param *params;

	weft_core_check_settings(complain);
	if (!complaints.used)
		finding(LEVEL_OK, NULL, "every value is well formed");
	check_provider_names();
	params = list_settings();
	for (char **variable = environ; *variable; variable++) {
		char name[101];

		snprintf(name, sizeof(name), "%.*s", (int)strcspn(*variable, "="), *variable);
		if (!strncmp(name, "FI_", strlen("FI_")) && !is_accounted_for(name, params))
			finding(LEVEL_NOTE,
				"Check its spelling against weft-info -e, unless it is meant for another libfabric.",
				"%s is set, but neither Weft nor a plugin has that setting", name);
	}
	weft_core_freeparams(params);
}
