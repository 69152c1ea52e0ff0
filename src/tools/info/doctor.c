/* SPDX-License-Identifier: BSD-2-Clause */
/* Run the checks, and report their findings. */
#include <stdarg.h>
#include <stdio.h>

#include "src/tools/info/info.h"

static const struct {
	const char *name;
	void (*run)(void);
} checks[] = {
	{ "settings", check_settings }, /* First, while nothing has been said about them. */
	{ "plugins", check_plugins },
	{ "endpoint", check_endpoint },
	{ "interface", check_interface },
	{ "copy", check_copy },
	{ "descriptors", check_descriptors },
	{ "locked-memory", check_locked_memory },
	{ "verbs", check_verbs },
	{ "cache", check_cache },
	{ "library", check_library },
};

static const char *const level_names[] = { "ok", "note", "warning", "error" };

static const char *running;
static enum level worst;
static bool as_json;

void finding(enum level level, const char *advice, const char *format, ...)
{
	char text[8192];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (level > worst)
		worst = level;
	if (as_json) {
		json_open(NULL, '{');
		json_string("check", running);
		json_string("level", level_names[level]);
		json_string("text", text);
		json_string("advice", advice);
		json_close('}');
		return;
	}
	printf("%-8s %s: %s\n", level_names[level], running, text);
	if (advice)
		printf("%-8s %s\n", "", advice);
}

enum status run_doctor(const struct options *options)
{
	as_json = options->json;
	if (as_json) {
		json_open(NULL, '{');
		json_open("findings", '[');
	}
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(checks); i++) {
		running = checks[i].name;
		checks[i].run();
		fflush(stdout); /* A plugin may crash the next. */
	}
	if (as_json) {
		json_close(']');
		json_string("level", level_names[worst]);
		json_close('}');
	}
	if (worst == LEVEL_ERROR)
		return STATUS_FAILED;
	return worst == LEVEL_WARNING ? STATUS_WARNED : STATUS_OK;
}
