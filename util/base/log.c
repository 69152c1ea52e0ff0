/* SPDX-License-Identifier: BSD-2-Clause */
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "util/base/log.h"
#include "util/base/words.h"

#define LINE_MAX_LEN 1024

const struct weft_log weft_core_log = { "core", FI_LOG_CORE };

static const struct weft_setting level_setting = {
	.name = "FI_LOG_LEVEL",
	.help = "What to log: warn, trace, info or debug. Unset: nothing.",
};
static const struct weft_setting provider_setting = {
	.name = "FI_LOG_PROV",
	.help = "Log only these providers and links, or with a leading ^ all but these.",
};
static const struct weft_setting subsys_setting = {
	.name = "FI_LOG_SUBSYS",
	.help = "Log only these subsystems, or with a leading ^ all but these.",
};
const struct weft_setting weft_log_interval_setting = {
	.name = "FI_LOG_INTERVAL",
	.type = WEFT_SETTING_INT,
	.fallback = 2000,
	.max = INT_MAX,
	.help = "Milliseconds between the lines that a plugin logs at a limited rate.",
};
static const struct weft_setting location_setting = {
	.name = "FI_LOG_LOCATION",
	.help = "Where to log: stderr, stdout, a file to add to, or a directory for ofi_PID.log.",
};
static const struct weft_setting mode_setting = {
	.name = "FI_LOG_LOCATION_MODE",
	.help = "The permissions of a new log file, in octal. Unset: 0600.",
};
const struct weft_setting *const weft_log_settings[] = { &level_setting,
							 &provider_setting,
							 &subsys_setting,
							 &weft_log_interval_setting,
							 &location_setting,
							 &mode_setting,
							 NULL };

static const char *const levels[] = { WEFT_LOG_LEVELS }, *const subsystems[] = {
	WEFT_LOG_SUBSYSTEMS
};
static int highest_level = -1;
static const struct fi_ops_log *_Atomic sink;

static const char *subsys_name(const struct weft_log *log)
{
	return log->subsys < WEFT_ARRAY_SIZE(subsystems) ? subsystems[log->subsys] : "unknown";
}

/* FI_LOG_PROV has no such check: any code may log under a name of its own. */
static void check_subsystems(void)
{
	char buf[128];
	struct weft_text known = weft_text_start(buf, sizeof(buf));

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(subsystems); i++)
		weft_text_item(&known, 0, subsystems[i]);
	if (!weft_words_among(weft_setting_text(&subsys_setting), buf))
		weft_setting_reject(&subsys_setting, "a list of %s", buf);
}

static void read_level(void)
{
	const char *text = weft_setting_text(&level_setting);

	if (!text)
		return;
	check_subsystems();
	for (int level = FI_LOG_WARN; level <= FI_LOG_DEBUG && !strchr(text, '^'); level++)
		if (weft_words_allow(text, levels[level]))
			highest_level = level;
	if (highest_level >= 0)
		return;
	highest_level = FI_LOG_WARN;
	weft_setting_reject(&level_setting, "warn, trace, info or debug; using warn");
}

bool weft_log_enabled(const struct weft_log *log, enum fi_log_level level)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const struct fi_ops_log *ops = sink;

	if (ops && ops->enabled)
		return ops->enabled(&(struct fi_provider){ .name = log->provider }, level,
				    log->subsys, 0);
	pthread_once(&once, read_level);
	return (int)level <= highest_level &&
	       weft_words_allow(weft_setting_text(&provider_setting), log->provider) &&
	       weft_words_allow(weft_setting_text(&subsys_setting), subsys_name(log));
}

bool weft_log_redirect(const struct fi_ops_log *ops)
{
	const struct fi_ops_log *none = NULL;

	if (ops)
		return atomic_compare_exchange_strong(&sink, &none, ops);
	sink = NULL;
	return true;
}

/* NOLINTBEGIN(misc-no-recursion): a warning about these settings is logged, but only once. */
static mode_t file_mode(void)
{
	const char *text = weft_setting_text(&mode_setting);
	char *end = NULL;
	unsigned long mode = text ? strtoul(text, &end, 8) : 0600;

	if (!text || (mode <= 0777 && !end[strspn(end, WEFT_SPACES)]))
		return (mode_t)mode;
	weft_setting_reject(&mode_setting, "permissions in octal, up to 0777; using 0600");
	return 0600;
}

/* Return a descriptor, or -1 after a warning, which comes here too but is written only once. */
static int open_location(const char *location)
{
	int flags = O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
	mode_t mode = file_mode();
	int fd = weft_with_descriptors(open(location, flags, mode), -1);
	char path[PATH_MAX + 32];

	if (fd < 0 && errno == EISDIR) {
		snprintf(path, sizeof(path), "%s/ofi_%d.log", location, getpid());
		fd = weft_with_descriptors(open(path, flags | O_NOFOLLOW, mode), -1);
	}
	if (fd < 0)
		weft_setting_reject(
			&location_setting,
			"stderr, stdout, or a path that can be written (%s); using stderr",
			strerror(errno));
	return fd;
}

/*
 * One write, so that the lines of several processes do not mix. A file is opened for each line, so
 * an empty log makes no file, and no descriptor is held that the application may close or inherit.
 */
static void write_line(const char *line, size_t len)
{
	const char *location = getauxval(AT_SECURE) ? NULL : weft_setting_text(&location_setting);
	bool to_stdout = location && weft_setting_is_one_of(location, "stdout");
	int file = -1;

	if (location && !weft_setting_is_one_of(location, "stdout stderr"))
		file = open_location(location);
	(void)!write(file >= 0 ? file : to_stdout ? STDOUT_FILENO : STDERR_FILENO, line, len);
	if (file >= 0)
		close(file);
}

void weft_log_emit(const struct weft_log *log, enum fi_log_level level, const char *func, int line,
		   const char *message)
{
	const struct fi_ops_log *ops = sink;
	bool redirected = ops && ops->log;
	char buf[LINE_MAX_LEN];
	struct weft_text text = weft_text_start(buf, sizeof(buf) - 1);

	if (!redirected)
		weft_text_add(&text, "weft:%d:%s:%s:<%s> ", getpid(), log->provider,
			      subsys_name(log),
			      level < WEFT_ARRAY_SIZE(levels) ? levels[level] : "unknown");
	weft_text_add(&text, "%s", message);
	if (!text.used || buf[text.used - 1] != '\n')
		buf[text.used++] = '\n';
	buf[text.used] = '\0';
	if (redirected)
		ops->log(&(struct fi_provider){ .name = log->provider }, level, log->subsys, func,
			 line, buf);
	else
		write_line(buf, text.used);
}

void weft_log_write(const struct weft_log *log, enum fi_log_level level, const char *func, int line,
		    const char *format, ...)
{
	static _Atomic uint64_t previous;
	char message[LINE_MAX_LEN];
	int saved_errno = errno;
	uint64_t hash;
	va_list args;

	if (weft_log_enabled(log, level)) {
		va_start(args, format);
		vsnprintf(message, sizeof(message), format, args);
		va_end(args);
		hash = weft_hash_bytes(message, strlen(message), (uintptr_t)log);
		if (atomic_exchange(&previous, hash) != hash)
			weft_log_emit(log, level, func, line, message);
	}
	errno = saved_errno;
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
/* NOLINTEND(misc-no-recursion) */

int weft_log_system(const struct weft_log *log, const char *func, int line, const char *call)
{
	int err = errno ? errno : FI_EOTHER;

	weft_log_write(log, FI_LOG_WARN, func, line, "%s: %s%s", call, weft_strerror(err),
		       weft_error_advice(err));
	return -err;
}

const char *weft_strerror(int err)
{
	/* In the order of the codes, from FI_EOTHER. */
	static const char *const texts[] = {
		"Unspecified error",
		"Buffer is too small",
		"Operation not allowed in the current state",
		"An error entry is waiting",
		"Flags not supported",
		"No event queue is bound",
		"Invalid resource domain",
		"No completion queue is bound",
		"Checksum error",
		"Message was truncated",
		"Required key not available",
		"No address vector is bound",
		"Queue was overrun",
		"Receiver has no buffer ready",
		"Out of memory registrations",
		"Address is behind a firewall",
	};
	unsigned int code = err < 0 ? -(unsigned int)err : (unsigned int)err;

	if (code < FI_ERRNO_OFFSET)
		return strerror((int)code);
	code -= FI_ERRNO_OFFSET;
	return texts[code < WEFT_ARRAY_SIZE(texts) ? code : 0];
}
