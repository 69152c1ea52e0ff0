/* SPDX-License-Identifier: BSD-2-Clause */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "util/base/base.h"

#define NONE SIZE_MAX

/* The files of a cgroup, in one version of that interface. */
struct cgroup_files {
	const char *root, *limits[2], *usage, *reclaimable;
};

static const struct cgroup_files version_1 = { "/sys/fs/cgroup/memory",
					       { "memory.limit_in_bytes" },
					       "memory.usage_in_bytes",
					       "total_inactive_file " };
static const struct cgroup_files version_2 = {
	"/sys/fs/cgroup", { "memory.max", "memory.high" }, "memory.current", "inactive_file "
};

/* Read the number after @key at the start of a line, times @unit. Without one, return @missing. */
static size_t read_number(const char *dir, const char *name, const char *key, size_t unit,
			  size_t missing)
{
	char path[PATH_MAX + 32], line[256], *end;
	size_t value = missing;
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", dir, name);
	file = weft_with_descriptors(fopen(path, "re"), NULL);
	if (!file)
		return missing;
	while (fgets(line, sizeof(line), file)) {
		if (strncmp(line, key, strlen(key)) != 0)
			continue;
		value = strtoull(line + strlen(key), &end, 10) * unit;
		value = end == line + strlen(key) ? missing : value;
		break;
	}
	fclose(file);
	return value;
}

static size_t left_of(size_t limit, size_t used)
{
	return limit - weft_min(limit, used);
}

/* Each ancestor's limit holds too. A container sees only the nearest cgroups, at the root. */
static size_t left_in_cgroup(const struct cgroup_files *files, const char *group)
{
	size_t left = NONE;
	char dir[PATH_MAX];

	snprintf(dir, sizeof(dir), "%s%.*s", files->root, (int)strcspn(group, "\n"), group);
	for (; strlen(dir) >= strlen(files->root); *strrchr(dir, '/') = '\0') {
		size_t limit = NONE, used;

		for (size_t i = 0; i < WEFT_ARRAY_SIZE(files->limits) && files->limits[i]; i++)
			limit = weft_min(limit, read_number(dir, files->limits[i], "", 1, NONE));
		if (limit == NONE)
			continue;
		used = left_of(read_number(dir, files->usage, "", 1, 0),
			       read_number(dir, "memory.stat", files->reclaimable, 1, 0));
		left = weft_min(left, left_of(limit, used));
	}
	return left;
}

static size_t left_in_cgroups(void)
{
	FILE *file = weft_with_descriptors(fopen("/proc/self/cgroup", "re"), NULL);
	size_t left = NONE;
	char line[PATH_MAX];

	if (!file)
		return NONE;
	while (fgets(line, sizeof(line), file)) {
		const char *old = strstr(line, ":memory:");

		if (old)
			left = weft_min(left, left_in_cgroup(&version_1, old + strlen(":memory:")));
		else if (!strncmp(line, "0::", 3))
			left = weft_min(left, left_in_cgroup(&version_2, line + 3));
	}
	fclose(file);
	return left;
}

static size_t left_under_limit(int resource, const char *key)
{
	struct rlimit limit;

	if (getrlimit(resource, &limit) || limit.rlim_cur == RLIM_INFINITY)
		return NONE;
	return left_of(limit.rlim_cur, read_number("/proc/self", "status", key, 1024, 0));
}

size_t weft_memory_available(void)
{
	size_t free_now = (size_t)get_avphys_pages() * (size_t)getpagesize(), left;

	left = read_number("/proc", "meminfo", "MemAvailable:", 1024, free_now);
	left = weft_min(left, left_under_limit(RLIMIT_AS, "VmSize:"));
	left = weft_min(left, left_under_limit(RLIMIT_DATA, "VmData:"));
	return weft_min(left, left_in_cgroups());
}
