/* SPDX-License-Identifier: BSD-2-Clause */
/* A misspelt setting would change nothing, and nothing else would say so. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "src/core/registry.h"
#include "util/setting.h"

#define NAME_LEN_MAX 100

struct guess {
	char typed[NAME_LEN_MAX + 1];
	size_t prefix_len;
	const char *nearest;
	size_t distance;
	bool exact;
};

/* The edits that make @real of @typed, whatever its case. A name that was cut short is near. */
static size_t distance(const char *typed, const char *real, size_t prefix_len)
{
	size_t len = strlen(typed), row[NAME_LEN_MAX + 1];

	if (len > prefix_len && !strncasecmp(typed, real, len))
		return !!real[len];
	for (size_t i = 0; i <= len; i++)
		row[i] = i;
	for (; *real; real++) {
		size_t diagonal = row[0]++;

		for (size_t i = 1; i <= len; i++) {
			size_t changed = diagonal + (toupper((unsigned char)typed[i - 1]) != *real);

			diagonal = row[i];
			row[i] = weft_min(changed, weft_min(row[i], row[i - 1]) + 1);
		}
	}
	return row[len];
}

static void consider(const struct weft_setting *setting, bool ours, void *arg)
{
	struct guess *guess = arg;
	size_t edits = distance(guess->typed, setting->name, guess->prefix_len);

	guess->exact |= !strcmp(guess->typed, setting->name);
	if (edits < guess->distance) {
		guess->distance = edits;
		guess->nearest = setting->name;
	}
}

void weft_check_spelling(const char *provider)
{
	char prefix[NAME_LEN_MAX];

	snprintf(prefix, sizeof(prefix), "FI_%s_", provider);
	for (char **variable = environ; variable && *variable; variable++) {
		struct guess guess = { .prefix_len = strlen(prefix), .distance = SIZE_MAX };
		char message[4 * NAME_LEN_MAX];

		if (strncasecmp(*variable, prefix, guess.prefix_len) != 0)
			continue;
		memcpy(guess.typed, *variable, weft_min(strcspn(*variable, "="), NAME_LEN_MAX));
		weft_settings_visit(consider, &guess);
		if (guess.exact)
			continue;
		snprintf(message, sizeof(message),
			 "%s is not a setting, and is ignored: did you mean %s?", guess.typed,
			 guess.nearest);
		weft_setting_warn(message);
	}
}
