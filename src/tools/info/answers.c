/* SPDX-License-Identifier: BSD-2-Clause */
/* The answers of fi_getinfo(), and the reasons of the providers that have none. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weft/log.h>

#include "src/tools/info/info.h"
#include "util/base/words.h"

/* Text is kept until it is known that nothing matched. JSON is written at once. */
struct reasons {
	const struct options *options;
	const char *provider; /* The provider that is asked for, if any. */
	bool provider_exists;
	FILE *text;
};

struct fi_info *open_hints(void)
{
	struct fi_info *hints = must(weft_info_alloc());

	hints->mode = UINT64_MAX;
	hints->domain_attr->mode = UINT64_MAX;
	hints->domain_attr->mr_mode = ~(WEFT_MR_BASIC | WEFT_MR_SCALABLE);
	return hints;
}

static void add_reason(const char *who, const char *why, void *arg)
{
	struct reasons *reasons = arg;

	reasons->provider_exists |= weft_filter_allows(reasons->provider, who);
	if (!reasons->options->json) {
		fprintf(reasons->text, "    %s: %s\n", who, why);
		return;
	}
	json_open(NULL, '{');
	json_string("provider", who);
	json_string("reason", why);
	json_close('}');
}

static int ask(const struct options *options, struct fi_info **answers, char **why_not)
{
	bool listing = options->task == TASK_PROVIDERS;
	const struct fi_info *hints = options->hints;
	struct reasons reasons = { .options = options,
				   .provider = hints ? hints->fabric_attr->prov_name : NULL };
	size_t len;
	int ret;

	reasons.text = must(open_memstream(why_not, &len));
	ret = weft_core_explain(options->api, options->node, options->service,
				listing ? FI_PROV_ATTR_ONLY : options->flags, hints,
				WEFT_ABI_NEWEST, answers, add_reason, &reasons);
	if (ret == -FI_ENODATA && !reasons.provider_exists && reasons.provider &&
	    *reasons.provider != '^')
		add_reason(reasons.provider,
			   "no such provider is built in, or is a plugin on FI_PROVIDER_PATH",
			   &reasons);
	fclose(reasons.text);
	return ret;
}

/* The result lasts until the next call. */
static const char *in_full(const struct fi_info *info)
{
	static char buf[16384];

	return weft_core_tostr(buf, sizeof(buf), info, FI_TYPE_INFO);
}

static void json_fields(const struct weft_field *field, const void *structure)
{
	for (; field->name; field++) {
		uint64_t value = weft_field_get(field, structure);
		char buf[1024], *names = buf;

		weft_name_format(buf, sizeof(buf), field->type, value);
		if (field->type == WEFT_TYPE_DECIMAL) {
			json_number(field->name, value);
		} else if (!weft_name_is_flags(field->type)) {
			json_string(field->name, buf);
		} else {
			json_open(field->name, '[');
			for (const char *name; (name = strsep(&names, ", "));)
				if (*name)
					json_string(NULL, name);
			json_close(']');
		}
	}
}

static void json_attr(const char *key, const struct weft_field *fields, const void *attr)
{
	json_open(key, '{');
	if (attr && fields == weft_domain_fields)
		json_string("name", ((const struct fi_domain_attr *)attr)->name);
	if (attr)
		json_fields(fields, attr);
	json_close('}');
}

/* Only fi_tostr() knows every format, and it prints an address only as part of an fi_info. */
static void json_address(const char *key, uint32_t format, void *addr, size_t len)
{
	struct fi_info holder = { .addr_format = format, .src_addr = addr, .src_addrlen = len };
	const char *start = strstr(in_full(&holder), "src_addr: ") + strlen("src_addr: ");
	char *text = must(strndup(start, (size_t)(strstr(start, "\n    dest_addr: ") - start)));

	json_string(key, addr ? text : NULL);
	free(text);
}

static void json_answer(const struct fi_info *info)
{
	const struct fi_fabric_attr *fabric = info->fabric_attr;

	json_open(NULL, '{');
	json_open("fabric_attr", '{');
	json_string("prov_name", fabric->prov_name);
	json_string("name", fabric->name);
	json_string("prov_version", weft_name(FI_TYPE_VERSION, fabric->prov_version));
	json_string("api_version", weft_name(FI_TYPE_VERSION, fabric->api_version));
	json_close('}');
	json_fields(weft_info_fields, info);
	json_address("src_addr", info->addr_format, info->src_addr, info->src_addrlen);
	json_address("dest_addr", info->addr_format, info->dest_addr, info->dest_addrlen);
	json_attr("tx_attr", weft_tx_fields, info->tx_attr);
	json_attr("rx_attr", weft_rx_fields, info->rx_attr);
	json_attr("ep_attr", weft_ep_fields, info->ep_attr);
	json_attr("domain_attr", weft_domain_fields, info->domain_attr);
	json_close('}');
}

static void show_provider(const struct fi_fabric_attr *attr, bool json)
{
	const char *version = weft_name(FI_TYPE_VERSION, attr->prov_version);

	if (!json) {
		printf("%s:\n    version: %s\n", attr->prov_name, version);
		return;
	}
	json_open(NULL, '{');
	json_string("name", attr->prov_name);
	json_string("version", version);
	json_close('}');
}

/* A plugin may leave out any of the attributes. */
static void show_summary(const struct fi_info *info)
{
	const char *fabric = info->fabric_attr->name;
	const char *domain = info->domain_attr ? info->domain_attr->name : NULL;

	printf("provider: %s\n    fabric: %s\n    domain: %s\n    version: %s\n",
	       info->fabric_attr->prov_name, fabric ? fabric : "(null)", domain ? domain : "(null)",
	       weft_name(FI_TYPE_VERSION, info->fabric_attr->prov_version));
	if (info->ep_attr)
		printf("    type: %s\n    protocol: %s\n",
		       weft_name(FI_TYPE_EP_TYPE, info->ep_attr->type),
		       weft_name(FI_TYPE_PROTOCOL, info->ep_attr->protocol));
}

/* Return false if the options leave the answer out. */
static bool show(const struct options *options, const struct fi_info *info)
{
	if (options->task == TASK_PROVIDERS)
		show_provider(info->fabric_attr, options->json);
	else if (!strstr(in_full(info), options->containing))
		return false;
	else if (options->json)
		json_answer(info);
	else if (options->verbose)
		printf("---\n%s", in_full(info));
	else
		show_summary(info);
	return true;
}

static void json_warning(const char *complaint)
{
	json_string(NULL, complaint);
}

enum status show_answers(const struct options *options)
{
	bool listing = options->task == TASK_PROVIDERS, shown = false, has_gni = false;
	struct fi_info *answers = NULL;
	const char *error = NULL;
	char *why_not;
	int ret;

	if (options->json) {
		json_open(NULL, '{');
		json_open("warnings", '[');
		weft_core_check_settings(json_warning);
		json_close(']');
		json_open("reasons", '[');
	}
	ret = ask(options, &answers, &why_not);
	if (options->json) {
		json_close(']');
		json_open(listing ? "providers" : "answers", '[');
	}
	for (const struct fi_info *info = answers; info; info = info->next) {
		shown |= show(options, info);
		has_gni |= !strcmp(info->fabric_attr->prov_name, "gni");
	}
	if (ret)
		error = ret == -FI_ENODATA ? "nothing matches" : weft_strerror(ret);
	else if (!shown)
		error = "no answer contains the text of --info";
	if (options->json) {
		json_close(']');
		json_string("error", error);
		json_close('}');
	} else if (error || (listing && !options->hints && *why_not)) {
		fflush(stdout);
		fprintf(stderr, "weft-info: %s\n%s", error ? error : "these are not offered",
			why_not);
	}
	fflush(stdout);
	if (has_gni)
		fputs("weft-info: gni has run only on a model of Aries, and never on an Aries\n",
		      stderr);
	free(why_not);
	weft_info_free(answers);
	return error ? STATUS_FAILED : STATUS_OK;
}
