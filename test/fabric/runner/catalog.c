/* SPDX-License-Identifier: BSD-2-Clause */
/* The cases that there are, the providers that there are, and which go together. */
#include <dlfcn.h>
#include <stdio.h>

#include "test/fabric/runner/runner.h"

#define TARGETS_MAX 96
/* These have a meaning only where there is an address vector. */
#define CONNECTIONLESS_CAPS \
	(FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_NAMED_RX_CTX | FI_SHARED_AV)
#define DATAGRAM_CAPS (FI_MSG | FI_SOURCE | FI_SOURCE_ERR | FI_SHARED_AV)

static struct check_case *cases, **cases_end = &cases;
static struct target targets[TARGETS_MAX + 1];

void check_register(struct check_case *check, const char *file, const char *function)
{
	const char *group = basename(file);

	snprintf(check->name, sizeof(check->name), "%.*s/%s", (int)strcspn(group, "."), group,
		 function);
	check->ranks = check->ranks ? check->ranks : 2;
	check->seconds = check->seconds ? check->seconds : 30;
	*cases_end = check;
	cases_end = &check->next;
}

const struct check_case *catalog_first(void)
{
	return cases;
}

const struct check_case *catalog_find(const char *name)
{
	const struct check_case *check = cases;

	while (check && strcmp(check->name, name) != 0)
		check = check->next;
	return check;
}

static struct fi_info *new_hints(void)
{
	struct fi_info *hints = fi_allocinfo();

	if (!hints)
		tool_die("out of memory");
	return hints;
}

bool catalog_applies(const struct check_case *check, enum fi_ep_type type)
{
	struct fi_info *hints;
	uint64_t caps;
	bool has_contexts;

	if (check->types)
		return check->types & 1U << type;
	if (type == FI_EP_RDM)
		return true;
	hints = new_hints();
	hints->caps = check->caps;
	if (check->hint)
		check->hint(hints);
	caps = hints->caps;
	has_contexts = hints->ep_attr->tx_ctx_cnt > 1 || hints->ep_attr->rx_ctx_cnt > 1;
	fi_freeinfo(hints);
	if (type == FI_EP_DGRAM)
		return check->untagged && !check->reliable && !has_contexts &&
		       !(caps & ~DATAGRAM_CAPS);
	return check->ranks == 2 && !check->no_insert && !(caps & CONNECTIONLESS_CAPS);
}

const char *catalog_type_name(enum fi_ep_type type)
{
	static const char *const names[] = {
		[FI_EP_MSG] = "msg", [FI_EP_DGRAM] = "dgram", [FI_EP_RDM] = "rdm"
	};

	return (size_t)type < COUNT(names) ? names[type] : NULL;
}

static void add_target(const char *provider, enum fi_ep_type type)
{
	struct target *target = targets;

	for (; target->type; target++)
		if (target->type == type && !strcmp(target->provider, provider))
			return;
	if (target == targets + TARGETS_MAX)
		tool_die("at most %d providers and types can be tested at once", TARGETS_MAX);
	snprintf(target->provider, sizeof(target->provider), "%s", provider);
	target->type = type;
}

/* Every mode is offered, so that no provider hides for want of one. */
static struct fi_info *find_infos(const char *name, uint64_t caps)
{
	struct fi_info *hints = new_hints(), *infos = NULL;

	hints->caps = caps;
	hints->mode = UINT64_MAX;
	hints->domain_attr->mode = UINT64_MAX;
	hints->domain_attr->mr_mode = EVERY_MR_MODE;
	hints->fabric_attr->prov_name = name ? strdup(name) : NULL;
	fi_getinfo(TOOL_API_VERSION, NULL, NULL, 0, hints, &infos);
	fi_freeinfo(hints);
	return infos;
}

/* The file that holds the provider's fabric operations tells, whichever library has loaded it. */
bool catalog_is_wefts(const char *provider)
{
	struct fi_info *infos = find_infos(provider, 0), *info = infos;
	struct fid_fabric *fabric;
	bool is_wefts = false;
	Dl_info object;

	while (info && strcasecmp(info->fabric_attr->prov_name, provider) != 0)
		info = info->next;
	if (info && !fi_fabric(info->fabric_attr, &fabric, NULL)) {
		is_wefts = dladdr(fabric->ops, &object) && strstr(object.dli_fname, "/libweft.so");
		fi_close(&fabric->fid);
	}
	fi_freeinfo(infos);
	return is_wefts;
}

bool catalog_connects_with_tags(const char *provider)
{
	struct fi_info *infos = find_infos(provider, FI_TAGGED), *info = infos;
	bool found;

	while (info && (info->ep_attr->type != FI_EP_MSG ||
			strcasecmp(info->fabric_attr->prov_name, provider) != 0))
		info = info->next;
	found = info;
	fi_freeinfo(infos);
	return found;
}

/*
 * Add the types of one provider, or of all. Finding none is an error: a mistyped name must not turn
 * into a row of skips.
 */
static void find_targets(const struct options *options, const char *name)
{
	struct fi_info *infos = find_infos(name, options->connect ? FI_REMOTE_COMM : 0);
	bool found = false;

	for (struct fi_info *info = infos; info; info = info->next) {
		const char *provider = info->fabric_attr->prov_name;
		enum fi_ep_type type = info->ep_attr->type;

		if (!catalog_type_name(type) || !(options->types & 1U << type) ||
		    (name && strcasecmp(name, provider) != 0))
			continue;
		if (options->require_weft && !catalog_is_wefts(provider))
			tool_die("the provider %s of %s is not Weft's", provider,
				 tool_library_path());
		add_target(provider, type);
		found = true;
	}
	if (!found)
		tool_die("%s offers no provider%s%s%s%s", tool_library_path(),
			 name ? " named " : "", name ? name : "",
			 options->types == ON_ANY_TYPE ? "" : " with such endpoints",
			 options->connect ? " that reaches other hosts" : "");
	fi_freeinfo(infos);
}

const struct target *catalog_targets(const struct options *options)
{
	for (char **name = options->providers; *name; name++)
		find_targets(options, *name);
	if (!*options->providers)
		find_targets(options, NULL);
	return targets;
}
