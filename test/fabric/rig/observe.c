/* SPDX-License-Identifier: BSD-2-Clause */
/* What a case can see beside the API's answers: statistics, the log, and the process. */
#include <dirent.h>
#include <malloc.h>
#include <stdio.h>

#include <rdma/fi_ext.h>
#include <weft/stats.h>

#include "test/fabric/check.h"

struct sum {
	const char *ending;
	uint64_t value;
	bool found;
};

static void add_if_named(const char *name, uint64_t value, void *arg)
{
	struct sum *sum = arg;
	size_t len = strlen(name), ending_len = strlen(sum->ending);

	if (len >= ending_len && !strcmp(name + len - ending_len, sum->ending)) {
		sum->value += value;
		sum->found = true;
	}
}

uint64_t rig_stat(struct rig *rig, const char *ending)
{
	struct sum sum = { .ending = ending };
	struct weft_stats_ops *stats;

	require_ok(fi_open_ops(&rig->ep->fid, WEFT_STATS_OPS, 0, (void **)&stats, NULL));
	stats->read(rig->ep, add_if_named, &sum);
	if (!sum.found)
		check_fail(__FILE__, __LINE__, "no statistic's name ends in %s", ending);
	return sum.value;
}

static char log_text[16384];
static int log_lines;

static int log_wanted(const struct fi_provider *provider, enum fi_log_level level,
		      enum fi_log_subsys subsys, uint64_t flags)
{
	return level == FI_LOG_WARN;
}

static void log_line(const struct fi_provider *provider, enum fi_log_level level,
		     enum fi_log_subsys subsys, const char *func, int line, const char *message)
{
	size_t used = strlen(log_text);

	snprintf(log_text + used, sizeof(log_text) - used, "%s", message);
	log_lines++;
}

void rig_watch_log(void)
{
	static struct fi_ops_log ops = { sizeof(ops), log_wanted, NULL, log_line };
	static struct fid_logging logger = { .ops = &ops };

	require_ok(fi_import_log(TOOL_API_VERSION, 0, &logger));
}

void check_logged(const char *file, int line, const char *part)
{
	if (log_lines != 1 || !strstr(log_text, part))
		check_fail(file, line, "the log has %d lines, not one with \"%s\": %.*s", log_lines,
			   part, (int)strcspn(log_text, "\n"), log_text);
	log_text[0] = '\0';
	log_lines = 0;
}

void check_said(const char *file, int line, const char *part)
{
	if (!strstr(log_text, part))
		check_fail(file, line, "the log has no line with \"%s\"", part);
}

/* The upgrade that FI_WEFT_UPGRADE=1 gives the provider, or NULL. */
static const char *upgraded_link(const struct rig *rig)
{
	const char *setting = getenv("FI_WEFT_UPGRADE"), *links = getenv("FI_WEFT_LINKS");
	bool is_on_ip = !strcmp(rig->provider, "tcp") || !strcmp(rig->provider, "tcp;ofi_rxm") ||
			!strcmp(rig->provider, "udp;ofi_rxd");

	if (!setting || strcmp(setting, "1") != 0 || rig->type != FI_EP_RDM ||
	    (!is_on_ip && strcmp(rig->provider, "verbs;ofi_rxm") != 0))
		return NULL;
	if (!rig->apart && !(links && !strcmp(links, "tcp")))
		return "shm";
	return is_on_ip ? "tcp" : NULL;
}

const char *rig_link(const struct rig *rig)
{
	const char *layer = NULL;

	if (upgraded_link(rig))
		return upgraded_link(rig);
	for (const char *at = rig->provider; (at = strstr(at, "ofi_"));)
		layer = at += strlen("ofi_");
	if (layer)
		return layer;
	if (strcmp(rig->provider, "weft") != 0)
		return rig->provider;
	return rig->apart ? "tcp" : "shm";
}

bool rig_is_local(const struct rig *rig)
{
	return !(rig->info->caps & FI_REMOTE_COMM);
}

bool rig_needs_acks(const struct rig *rig)
{
	return strstr(rig->provider, "ofi_rxd");
}

bool rig_needs_credit(const struct rig *rig)
{
	return (strstr(rig->provider, "ofi_") && !rig_needs_acks(rig)) || rig_is_gni(rig);
}

bool rig_is_bare(const struct rig *rig)
{
	uint32_t protocol = rig->info->ep_attr->protocol;

	return protocol == FI_PROTO_RDMA_CM_IB_RC || protocol == FI_PROTO_IWARP;
}

bool rig_is_gni(const struct rig *rig)
{
	return !strcasecmp(rig->provider, "gni");
}

bool rig_is_direct(const struct rig *rig)
{
	return rig_is_gni(rig) &&
	       !(~rig->info->domain_attr->mr_mode & (FI_MR_PROV_KEY | FI_MR_ALLOCATED));
}

bool rig_copies_by_device(const struct rig *rig)
{
	return !strcmp(rig->provider, "verbs;ofi_rxm");
}

size_t rig_heap_bytes(void)
{
	return mallinfo2().uordblks + mallinfo2().hblkhd;
}

size_t rig_count_entries(const char *directory)
{
	DIR *dir = opendir(directory);
	size_t count = 0;

	require(dir);
	while (readdir(dir))
		count++;
	closedir(dir);
	return count;
}

const char *rig_thread_status(int id, const char *key)
{
	static char line[256];
	bool found = false;
	FILE *file;

	snprintf(line, sizeof(line), "/proc/self/task/%d/status", id);
	file = fopen(line, "r");
	if (!file) /* The thread has ended. */
		return "";
	while (!found && fgets(line, sizeof(line), file))
		found = !strncmp(line, key, strlen(key));
	fclose(file);
	return found ? line + strlen(key) + 1 : "";
}
