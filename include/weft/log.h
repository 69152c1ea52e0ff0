/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Logging, as FI_LOG_LEVEL, FI_LOG_PROV and FI_LOG_SUBSYS select. A line that repeats the one
 * before is dropped.
 *
 * Context: any thread, with any lock held. errno is kept, and nothing here can fail.
 */
#ifndef WEFT_LOG_H
#define WEFT_LOG_H

#include <rdma/fi_errno.h>
#include <rdma/providers/fi_log.h>

#include <weft/base.h>

/* The provider and the subsystem that a line is logged under. */
struct weft_log {
	const char *provider;
	enum fi_log_subsys subsys;
};

/** weft_log_enabled() - Tell whether a line at @level would be written. */
WEFT_API bool weft_log_enabled(const struct weft_log *log, enum fi_log_level level);

/** weft_log_write() - Write one line, if it is enabled. The format has no newline. */
WEFT_API WEFT_COLD WEFT_PRINTF(5) void weft_log_write(const struct weft_log *log,
						      enum fi_log_level level, const char *func,
						      int line, const char *format, ...);

/** weft_log_system() - Warn that @call failed with errno. Return: -errno, never 0. */
WEFT_API WEFT_COLD int weft_log_system(const struct weft_log *log, const char *func, int line,
				       const char *call);

/** weft_strerror() - Describe a fabric error code of either sign, in static text. */
WEFT_API const char *weft_strerror(int err);

/** weft_error_advice() - Return what to add to weft_strerror() for the user, which may be "". */
static inline const char *weft_error_advice(int err)
{
	return err == FI_EMFILE || err == -FI_EMFILE ? " (raise the hard limit of ulimit -n)" : "";
}

#define weft_log_warn(log, ...) weft_log_write(log, FI_LOG_WARN, __func__, __LINE__, __VA_ARGS__)
#define weft_log_info(log, ...) weft_log_write(log, FI_LOG_INFO, __func__, __LINE__, __VA_ARGS__)
#define weft_log_debug(log, ...) weft_log_write(log, FI_LOG_DEBUG, __func__, __LINE__, __VA_ARGS__)

/** weft_log_negative() - Return an error, and let the compiler know that it is negative. */
static inline int weft_log_negative(int ret)
{
	return ret < 0 ? ret : -FI_EOTHER;
}

/* Warn that @call failed with errno, and evaluate to -errno. */
#define weft_log_errno(log, call) weft_log_negative(weft_log_system(log, __func__, __LINE__, call))

/* Warn of the cause, and evaluate to -@err. Use it once, where the cause is known. */
#define weft_refuse(log, err, ...) (weft_log_warn(log, __VA_ARGS__), -(err))

#endif
