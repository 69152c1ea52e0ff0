/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Settings from the environment, which are read anew at each call.
 *
 * Context: any thread, with any lock held, while no other thread changes the environment.
 */
#ifndef WEFT_SETTING_H
#define WEFT_SETTING_H

#include <weft/base.h>

enum weft_setting_type {
	WEFT_SETTING_TEXT,
	WEFT_SETTING_BOOL,	   /* 1, yes, true, on and their opposites, in any case. */
	WEFT_SETTING_INT,	   /* A whole number. */
	WEFT_SETTING_SIZE,	   /* Bytes, with an optional K, M or G: powers of 1024. */
	WEFT_SETTING_BOOL_OR_ALL,  /* A boolean, or "all", which is read as 2. */
	WEFT_SETTING_BOOL_OR_AUTO, /* The same with "auto". */
};

struct weft_setting {
	const char *name; /* The whole name of the variable. */
	enum weft_setting_type type;
	uint64_t fallback, min, max; /* For numbers; a boolean has only a fallback. */
	const char *help;
};

/* The values of FI_WEFT_ENCRYPT. */
enum weft_encrypt { WEFT_ENCRYPT_NO, WEFT_ENCRYPT_YES, WEFT_ENCRYPT_AUTO };

/** weft_setting_text() - Return the value as typed, or NULL if it is unset or blank. */
WEFT_API const char *weft_setting_text(const struct weft_setting *setting);

/** weft_setting_parse() - Tell whether @text is a boolean, a number or a size, and read it. */
WEFT_API bool weft_setting_parse(enum weft_setting_type type, const char *text, uint64_t *value);

/**
 * weft_setting_number() - Read a boolean, a number or a size.
 *
 * Return: 0, or -FI_EINVAL after weft_setting_reject(); @value is the fallback then.
 */
WEFT_API int weft_setting_number(const struct weft_setting *setting, uint64_t *value);

/** weft_settings_check() - Read each number in a NULL-ended list. Return: 0 or -FI_EINVAL. */
WEFT_API int weft_settings_check(const struct weft_setting *const *settings);

/** weft_host_timeout() - Return FI_WEFT_TIMEOUT_MS in nanoseconds, or its default if malformed. */
WEFT_API uint64_t weft_host_timeout(void);

/**
 * weft_setting_reject() - Tell the user that a value is wrong, and what the setting accepts.
 *
 * The user typed this variable for Weft to read, so the line is written at any log level, once.
 * Return: -FI_EINVAL.
 */
WEFT_API WEFT_PRINTF(2) int weft_setting_reject(const struct weft_setting *setting,
						const char *accepts, ...);

/**
 * weft_words_allow() - Apply a filter such as "a,b" (only these) or "^a,b" (all but these).
 *
 * Words are parted by commas or spaces, and case is ignored. A NULL or empty filter allows every
 * @name.
 */
WEFT_API bool weft_words_allow(const char *filter, const char *name);

/** weft_words_are_clear() - Tell whether a filter is neither "a,^b", which allows b, nor "^". */
WEFT_API bool weft_words_are_clear(const char *filter);

/** weft_words_among() - Tell whether every word of a filter, or of NULL, is one of @known. */
WEFT_API bool weft_words_among(const char *list, const char *known);

#endif
