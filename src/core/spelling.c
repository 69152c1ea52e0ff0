/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A misspelt setting would change nothing, and nothing else would say so. If the setting was to
 * restrict providers or networks, Weft would use the ones that the user meant to exclude.
 */
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "src/core/registry.h"
#include "util/base/log.h"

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

static const char *const restrictions[] = {
	"FI_PROVIDER",	  "FI_WEFT_LINKS",	   "FI_TCP_IFACE",	     "FI_UDP_IFACE",
	"FI_VERBS_IFACE", "FI_TCP_PORT_LOW_RANGE", "FI_TCP_PORT_HIGH_RANGE", "FI_OFI_MRAIL_ADDR"
};

/* Tell whether the letters of @part come in that order in @whole. */
static bool is_within(const char *part, const char *whole)
{
	for (; *part && *whole; whole++)
		part += toupper((unsigned char)*part) == toupper((unsigned char)*whole);
	return !*part;
}

static bool swaps_two_letters(const char *typed, const char *real)
{
	for (; *real && toupper((unsigned char)*typed) == *real; real++)
		typed++;
	return *real && real[1] && toupper((unsigned char)typed[0]) == real[1] &&
	       toupper((unsigned char)typed[1]) == real[0] && !strcasecmp(typed + 2, real + 2);
}

/* Another provider may have a setting of the same kind, such as FI_EFA_IFACE, which is no slip. */
static bool resembles(const char *typed, const char *real)
{
	size_t stem = weft_min(strcspn(real + 3, "_") + 4, strlen(real));
	bool is_same_owner = !strncasecmp(typed, real, stem);

	if (distance(typed, real, SIZE_MAX) <= (is_same_owner ? 2 : 1) ||
	    swaps_two_letters(typed, real))
		return true;
	if (strlen(typed) >= strlen("FI_PROV") && is_within(typed, real))
		return true;
	return (is_same_owner || !strncasecmp(typed, "FI_WEFT_", strlen("FI_WEFT_"))) &&
	       is_within(real, typed);
}

/* Return the restricting setting that @variable was meant to be, or NULL if that one is set too. */
static const char *restriction_meant(const char *variable, struct guess *guess)
{
	size_t len = strcspn(variable, "="), least = SIZE_MAX;
	const char *meant = NULL;

	*guess = (struct guess){ .prefix_len = strlen("FI_"), .distance = SIZE_MAX };
	memcpy(guess->typed, variable, weft_min(len, NAME_LEN_MAX));
	if (strncasecmp(variable, "FI_", guess->prefix_len) != 0 ||
	    !weft_setting_text(&(struct weft_setting){ .name = guess->typed }))
		return NULL;
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(restrictions); i++) {
		size_t edits = distance(guess->typed, restrictions[i], guess->prefix_len);

		if (edits < least && resembles(guess->typed, restrictions[i])) {
			least = edits;
			meant = restrictions[i];
		}
	}
	if (!meant || weft_setting_text(&(struct weft_setting){ .name = meant }))
		return NULL;
	weft_settings_visit(consider, guess);
	return guess->exact || guess->distance < least ? NULL : meant;
}

int weft_check_restrictions(struct weft_text *why)
{
	for (char **variable = environ; variable && *variable; variable++) {
		struct guess guess;
		const char *meant = restriction_meant(*variable, &guess);

		if (!meant)
			continue;
		weft_text_add(
			why,
			"%s is not valid: there is no such setting, so nothing is offered: did you mean %s?",
			guess.typed, meant);
		weft_setting_warn(why->buf);
		return -FI_EINVAL;
	}
	return 0;
}

void weft_check_spelling(const char *provider)
{
	char prefix[NAME_LEN_MAX];

	snprintf(prefix, sizeof(prefix), "FI_%s_", provider);
	for (char **variable = environ; variable && *variable; variable++) {
		struct guess guess;
		char message[4 * NAME_LEN_MAX];

		if (strncasecmp(*variable, prefix, strlen(prefix)) != 0 ||
		    restriction_meant(*variable, &guess))
			continue;
		guess = (struct guess){ .prefix_len = strlen(prefix), .distance = SIZE_MAX };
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

void weft_check_unsupported(void)
{
	static const struct {
		struct weft_setting setting;
		const char *why;
	} unsupported[] = {
		{ { .name = "FI_HOOK" },
		  "Weft has no hooks. FI_WEFT_STATS=1 counts traffic, and "
		  "FI_LOG_LEVEL=debug traces each operation" },
		{ { .name = "FI_OFFLOAD_COLL_PROVIDER" }, "Weft offers no collectives" },
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(unsupported); i++) {
		char message[4 * NAME_LEN_MAX];

		if (!weft_setting_text(&unsupported[i].setting))
			continue;
		snprintf(message, sizeof(message), "%s is ignored: %s", unsupported[i].setting.name,
			 unsupported[i].why);
		weft_setting_warn(message);
	}
}
