/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_LOG_H
#define WEFT_UTIL_LOG_H

#include <rdma/fi_ext.h>

#include <weft/log.h>
#include <weft/setting.h>

/* In the order of enum fi_log_level and enum fi_log_subsys. */
#define WEFT_LOG_LEVELS "warn", "trace", "info", "debug"
#define WEFT_LOG_SUBSYSTEMS \
	"core", "fabric", "domain", "ep_ctrl", "ep_data", "av", "cq", "eq", "mr", "cntr"

extern const struct weft_log weft_core_log;
extern const struct weft_setting *const weft_log_settings[];
extern const struct weft_setting weft_log_interval_setting;

/* Write a finished line, whatever the level. */
void weft_log_emit(const struct weft_log *log, enum fi_log_level level, const char *func, int line,
		   const char *message);

/* Write a line about a setting, at any log level, once. */
void weft_setting_warn(const char *message);

/* Send lines to the application's logger, or with NULL stop. Return false if a logger is set. */
bool weft_log_redirect(const struct fi_ops_log *ops);

#endif
