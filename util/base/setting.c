/* SPDX-License-Identifier: BSD-2-Clause */
#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/base/log.h"
#include "util/base/setting.h"

#define SPACES " \t\r\n"

const char *weft_setting_text(const struct weft_setting *setting)
{
	const char *text = getenv(setting->name);

	return text && text[strspn(text, SPACES)] ? text : NULL;
}

bool weft_setting_is_one_of(const char *text, const char *list)
{
	size_t len;

	text += strspn(text, SPACES);
	len = strcspn(text, SPACES);
	return len && !text[len + strspn(text + len, SPACES)] && !strpbrk(text, ",^") &&
	       weft_words_among(text, list);
}

static bool parse_number(const char *text, bool with_unit, uint64_t *value)
{
	static const char *const units[] = { "b", "k kb kib", "m mb mib", "g gb gib" };
	char *end;

	text += strspn(text, SPACES);
	if (!isdigit((unsigned char)*text))
		return false;
	errno = 0;
	*value = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
	if (errno)
		return false;
	for (unsigned int i = 0; with_unit && i < WEFT_ARRAY_SIZE(units); i++)
		if (weft_setting_is_one_of(end, units[i]))
			return !__builtin_mul_overflow(*value, UINT64_C(1) << (10 * i), value);
	return !end[strspn(end, SPACES)];
}

bool weft_setting_parse(enum weft_setting_type type, const char *text, uint64_t *value)
{
	if (type != WEFT_SETTING_BOOL)
		return parse_number(text, type == WEFT_SETTING_SIZE, value);
	*value = weft_setting_is_one_of(text, "1 y yes t true on enable enabled");
	return *value || weft_setting_is_one_of(text, "0 n no f false off disable disabled");
}

int weft_setting_number(const struct weft_setting *setting, uint64_t *value)
{
	const char *text = weft_setting_text(setting);
	bool is_bool = setting->type == WEFT_SETTING_BOOL;

	if (text && weft_setting_parse(setting->type, text, value) &&
	    (is_bool || (*value >= setting->min && *value <= setting->max)))
		return 0;
	*value = setting->fallback;
	if (!text)
		return 0;
	if (is_bool)
		return weft_setting_reject(setting, "1, yes, true, on, 0, no, false or off");
	return weft_setting_reject(setting, "%s from %" PRIu64 " to %" PRIu64,
				   setting->type == WEFT_SETTING_SIZE ?
					   "a size in bytes (or with K, M or G)" :
					   "a whole number",
				   setting->min, setting->max);
}

int weft_settings_check(const struct weft_setting *const *settings)
{
	uint64_t value;
	int ret = 0;

	for (; settings && *settings; settings++)
		if ((*settings)->type != WEFT_SETTING_TEXT &&
		    weft_setting_number(*settings, &value))
			ret = -FI_EINVAL;
	return ret;
}

static bool said_before(const char *message)
{
	static _Atomic uint64_t said[32];
	static atomic_uint count;
	uint64_t hash = weft_hash_bytes(message, strlen(message), 0);

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(said); i++)
		if (said[i] == hash)
			return true;
	said[count++ % WEFT_ARRAY_SIZE(said)] = hash;
	return false;
}

void weft_setting_warn(const char *message)
{
	if (!said_before(message))
		weft_log_emit(&weft_core_log, FI_LOG_WARN, __func__, __LINE__, message);
}

int weft_setting_reject(const struct weft_setting *setting, const char *accepts, ...)
{
	const char *text = weft_setting_text(setting);
	char message[768];
	va_list args;
	int len = snprintf(message, sizeof(message), "%.100s=\"%.200s\" is not valid: it accepts ",
			   setting->name, text ? text : "");

	va_start(args, accepts);
	vsnprintf(message + len, sizeof(message) - (size_t)len, accepts, args);
	va_end(args);
	weft_setting_warn(message);
	return -FI_EINVAL;
}
