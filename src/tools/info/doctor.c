/* SPDX-License-Identifier: BSD-2-Clause */
/* Run the checks, and report their findings. */
#include <stdio.h>

#include "src/tools/info/info.h"

static const struct {
	const char *name;
	void (*run)(void);
} checks[] = {
	{ "settings", check_settings }, /* First, since each complaint is made only once. */
	{ "plugins", check_plugins },
	{ "endpoint", check_endpoint },
	{ "interface", check_interface },
	{ "copy", check_copy },
	{ "containers", check_containers },
	{ "descriptors", check_descriptors },
	{ "locked-memory", check_locked_memory },
	{ "encryption", check_encryption },
	{ "verbs", check_verbs },
	{ "cache", check_cache },
	{ "library", check_library },
};

enum status run_doctor(const struct options *options)
{
	findings.as_json = options->json;
	if (findings.as_json) {
		json_open(NULL, '{');
		json_open("findings", '[');
	}
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(checks); i++) {
		findings.running = checks[i].name;
		checks[i].run();
		fflush(stdout); /* A plugin may crash the next check. */
	}
	if (findings.as_json) {
		json_close(']');
		json_string("level", level_names[findings.worst]);
		json_close('}');
	}
	if (findings.worst == LEVEL_ERROR)
		return STATUS_FAILED;
	return findings.worst == LEVEL_WARNING ? STATUS_WARNED : STATUS_OK;
}
