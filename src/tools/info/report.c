/* SPDX-License-Identifier: BSD-2-Clause */
/* Reporting the findings of the checks. */
#include <stdarg.h>
#include <stdio.h>

#include "src/tools/info/info.h"

const char *const level_names[] = { "ok", "note", "warning", "error" };

struct findings findings;

void finding(enum level level, const char *advice, const char *format, ...)
{
	char text[8192];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (level > findings.worst)
		findings.worst = level;
	if (findings.as_json) {
		json_open(NULL, '{');
		json_string("check", findings.running);
		json_string("level", level_names[level]);
		json_string("text", text);
		json_string("advice", advice);
		json_close('}');
		return;
	}
	printf("%-8s %s: %s\n", level_names[level], findings.running, text);
	if (advice)
		printf("%-8s %s\n", "", advice);
}
