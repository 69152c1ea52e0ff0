/* SPDX-License-Identifier: BSD-2-Clause */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>

#include "util/base/words.h"

static bool parse_number(const char *text, bool with_unit, uint64_t *value)
{
	static const char *const units[] = { "b", "k kb kib", "m mb mib", "g gb gib" };
	char *end;

	text += strspn(text, WEFT_SPACES);
	if (!isdigit((unsigned char)*text))
		return false;
	errno = 0;
	*value = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
	if (errno)
		return false;
	for (unsigned int i = 0; with_unit && i < WEFT_ARRAY_SIZE(units); i++)
		if (weft_setting_is_one_of(end, units[i]))
			return !__builtin_mul_overflow(*value, UINT64_C(1) << (10 * i), value);
	return !end[strspn(end, WEFT_SPACES)];
}

/* The word that a boolean of this type may be too, or NULL. */
static const char *third_word(enum weft_setting_type type)
{
	return type == WEFT_SETTING_BOOL_OR_ALL	 ? "all" :
	       type == WEFT_SETTING_BOOL_OR_AUTO ? "auto" :
						   NULL;
}

static bool is_number(enum weft_setting_type type)
{
	return type != WEFT_SETTING_BOOL && !third_word(type);
}

bool weft_setting_parse(enum weft_setting_type type, const char *text, uint64_t *value)
{
	if (is_number(type))
		return parse_number(text, type == WEFT_SETTING_SIZE, value);
	*value = weft_setting_is_one_of(text, "1 y yes t true on enable enabled");
	if (third_word(type) && weft_setting_is_one_of(text, third_word(type)))
		*value = 2;
	return *value || weft_setting_is_one_of(text, "0 n no f false off disable disabled");
}

int weft_setting_number(const struct weft_setting *setting, uint64_t *value)
{
	const char *text = weft_setting_text(setting), *third = third_word(setting->type);
	bool is_bool = !is_number(setting->type);

	if (text && weft_setting_parse(setting->type, text, value) &&
	    (is_bool || (*value >= setting->min && *value <= setting->max)))
		return 0;
	*value = setting->fallback;
	if (!text)
		return 0;
	if (is_bool)
		return weft_setting_reject(setting, "%s%s1, yes, true, on, 0, no, false or off",
					   third ? third : "", third ? ", " : "");
	return weft_setting_reject(setting, "%s from %" PRIu64 " to %" PRIu64,
				   setting->type == WEFT_SETTING_SIZE ?
					   "a size in bytes (or with K, M or G)" :
					   "a whole number",
				   setting->min, setting->max);
}

int weft_settings_explain(const struct weft_setting *const *settings, struct weft_text *why)
{
	size_t start = why->used;
	uint64_t value;
	int ret = 0;

	for (; settings && *settings; settings++) {
		if ((*settings)->type == WEFT_SETTING_TEXT ||
		    !weft_setting_number(*settings, &value))
			continue;
		weft_text_item(why, start, (*settings)->name);
		weft_text_add(why, " is not valid");
		ret = -FI_EINVAL;
	}
	return ret;
}

int weft_settings_check(const struct weft_setting *const *settings)
{
	return weft_settings_explain(settings, &WEFT_TEXT_DISCARD);
}
