/* SPDX-License-Identifier: BSD-2-Clause */
/* The drop-in libfabric.so.1: every fi_* symbol, at every version, as a call into libweft. */
#include <stdarg.h>
#include <stdio.h>

#include <weft/log.h>

#include "src/core/core.h"

#define TOSTR_SIZE 8192

/*
 * A program that is linked with this library must get the version that fits its structures, so the
 * default (@@) follows the headers of this build.
 */
#if WEFT_HEADER_VERSION >= FI_VERSION(2, 5)
#define HEADER_MINOR "9"
#elif WEFT_HEADER_VERSION >= FI_VERSION(2, 0)
#define HEADER_MINOR "8"
#elif WEFT_HEADER_VERSION >= FI_VERSION(1, 20)
#define HEADER_MINOR "7"
#else
#define HEADER_MINOR "3"
#endif

/* Begin the definition of fi_NAME at FABRIC_1.MINOR, its default if MINOR is @default_minor. */
#define VERSIONED(type, name, minor, default_minor, parameters)                        \
	__asm__(".if " #minor " == " default_minor "\n"                                \
		".symver abi_" #name "_" #minor ",fi_" #name "@@FABRIC_1." #minor "\n" \
		".else\n"                                                              \
		".symver abi_" #name "_" #minor ",fi_" #name "@FABRIC_1." #minor "\n"  \
		".endif");                                                             \
	WEFT_API type abi_##name##_##minor parameters;                                 \
	type abi_##name##_##minor parameters

#define TRIO(minor)                                                                               \
	VERSIONED(int, getinfo, minor, HEADER_MINOR,                                              \
		  (uint32_t version, const char *node, const char *service, uint64_t flags,       \
		   const struct fi_info *hints, struct fi_info **info))                           \
	{                                                                                         \
		return weft_core_getinfo_for(__builtin_return_address(0), version, node, service, \
					     flags, hints, WEFT_ABI_1_##minor, info);             \
	}                                                                                         \
	VERSIONED(void, freeinfo, minor, HEADER_MINOR, (struct fi_info * info))                   \
	{                                                                                         \
		weft_core_info_free(info, WEFT_ABI_1_##minor);                                    \
	}                                                                                         \
	VERSIONED(void *, dupinfo, minor, HEADER_MINOR, (const struct fi_info *info))             \
	{                                                                                         \
		return info ? weft_core_info_copy(info, WEFT_ABI_1_##minor) : weft_info_alloc();  \
	}

#define FABRIC(minor)                                                                         \
	VERSIONED(int, fabric, minor, "1",                                                    \
		  (struct fi_fabric_attr * attr, struct fid_fabric * *fabric, void *context)) \
	{                                                                                     \
		return weft_core_fabric(attr, WEFT_ABI_1_##minor, fabric, context);           \
	}

/* clang-format off */
TRIO(0)
TRIO(1)
TRIO(2)
TRIO(3)
TRIO(7)
TRIO(8)
TRIO(9)
FABRIC(0)
FABRIC(1)

VERSIONED(int, fabric2, 8, "8",
	  (struct fi_info *info, struct fid_fabric **fabric, uint64_t flags, void *context))
/* clang-format on */
{
	if (flags)
		return -FI_EBADFLAGS;
	return weft_core_fabric(info ? info->fabric_attr : NULL, WEFT_ABI_1_8, fabric, context);
}

/* The functions below have one version each, which libfabric.map gives. */

WEFT_API uint32_t fi_version(void)
{
	return WEFT_API_VERSION;
}

WEFT_API const char *fi_strerror(int errnum)
{
	return weft_strerror(errnum);
}

WEFT_API char *fi_tostr_r(char *buf, size_t len, const void *data, enum fi_type datatype)
{
	return weft_core_tostr(buf, len, data, (int)datatype);
}

/* As fi_fabric(3) says, this is not thread-safe, and each call overwrites the last result. */
WEFT_API char *fi_tostr(const void *data, enum fi_type datatype)
{
	static char buf[TOSTR_SIZE];

	return weft_core_tostr(buf, sizeof(buf), data, (int)datatype);
}

WEFT_API int fi_open(uint32_t version, const char *name, void *attr, size_t attr_len,
		     uint64_t flags, struct fid **fid, void *context)
{
	return weft_core_open(version, name, flags, fid, context);
}

static struct weft_log log_of(const struct fi_provider *prov, enum fi_log_subsys subsys)
{
	return (struct weft_log){ prov && prov->name ? prov->name : "core", subsys };
}

WEFT_API int fi_log_enabled(const struct fi_provider *prov, enum fi_log_level level,
			    enum fi_log_subsys subsys)
{
	struct weft_log log = log_of(prov, subsys);

	return weft_log_enabled(&log, level);
}

WEFT_API int fi_log_ready(const struct fi_provider *prov, enum fi_log_level level,
			  enum fi_log_subsys subsys, uint64_t *showtime)
{
	uint64_t now = weft_now() / WEFT_MSEC;

	if (!fi_log_enabled(prov, level, subsys) || now < *showtime)
		return 0;
	*showtime = now + weft_core_log_interval();
	return 1;
}

WEFT_API void fi_log(const struct fi_provider *prov, enum fi_log_level level,
		     enum fi_log_subsys subsys, const char *func, int line, const char *fmt, ...)
{
	struct weft_log log = log_of(prov, subsys);
	char message[1024];
	va_list args;

	va_start(args, fmt);
	vsnprintf(message, sizeof(message), fmt, args);
	va_end(args);
	weft_log_write(&log, level, func, line, "%s", message);
}

WEFT_API WEFT_PRINTF(4) int fi_param_define(const struct fi_provider *provider,
					    const char *param_name, enum fi_param_type type,
					    const char *help_string_fmt, ...)
{
	char help[2048] = "";
	va_list args;

	va_start(args, help_string_fmt);
	if (help_string_fmt)
		vsnprintf(help, sizeof(help), help_string_fmt, args);
	va_end(args);
	return weft_core_param_define(provider, param_name, type, help);
}

WEFT_API int fi_param_get(struct fi_provider *provider, const char *param_name, void *value)
{
	return weft_core_param_get(provider, param_name, value);
}

WEFT_API int fi_getparams(struct fi_param **params, int *count)
{
	return weft_core_getparams(params, count);
}

WEFT_API void fi_freeparams(struct fi_param *params)
{
	weft_core_freeparams(params);
}
