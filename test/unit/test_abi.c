/* SPDX-License-Identifier: BSD-2-Clause */
/* The drop-in, through the dynamic linker, as programs of each age see it. */
#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>

#include <rdma/fi_ext.h>

#include "test/unit/unit.h"

#define PAGE 65536

static void *library;

static void *symbol(const char *name, int minor)
{
	char version[16];
	void *address;

	snprintf(version, sizeof(version), "FABRIC_1.%d", minor);
	address = dlvsym(library, name, version);
	if (!address)
		fail_msg("%s@%s is missing", name, version);
	return address;
}

#define CALL(name, minor) ((__typeof__(&(name)))symbol(#name, minor))

static void every_symbol_has_every_version(void **state)
{
	static const struct {
		const char *name, *minors;
	} symbols[] = {
		{ "fi_getinfo", "0123789" }, { "fi_freeinfo", "0123789" },
		{ "fi_dupinfo", "0123789" }, { "fi_fabric", "01" },
		{ "fi_version", "0" },	     { "fi_strerror", "0" },
		{ "fi_tostr", "0" },	     { "fi_log", "0" },
		{ "fi_log_enabled", "0" },   { "fi_param_define", "0" },
		{ "fi_param_get", "0" },     { "fi_getparams", "0" },
		{ "fi_freeparams", "0" },    { "fi_tostr_r", "4" },
		{ "fi_open", "5" },	     { "fi_log_ready", "6" },
		{ "fi_fabric2", "8" },
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(symbols); i++) {
		assert_non_null(dlsym(library, symbols[i].name));
		for (const char *minor = symbols[i].minors; *minor; minor++)
			symbol(symbols[i].name, *minor - '0');
	}
	assert_int_equal(CALL(fi_version, 0)(), FI_VERSION(2, 6));
	assert_contains(CALL(fi_tostr, 0)("", FI_TYPE_VERSION), "Weft");
}

/* Zeroed memory, with a page after it that cannot be read. */
static void *at_edge(size_t size)
{
	char *pages = mmap(NULL, (size_t)2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_ok(mprotect(pages, PAGE, PROT_READ | PROT_WRITE));
	return pages + PAGE - size;
}

static void old_structures_are_not_read_past_their_end(void **state)
{
	static const struct {
		int minor;
		size_t info, tx, ep, domain, fabric;
	} abis[] = { { 0, 112, 72, 80, 120, 28 }, { 1, 112, 72, 96, 184, 32 },
		     { 2, 120, 72, 96, 184, 32 }, { 3, 120, 80, 96, 192, 32 },
		     { 7, 120, 80, 96, 200, 32 }, { 8, 120, 80, 96, 208, 32 },
		     { 9, 120, 80, 96, 224, 32 } };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(abis); i++) {
		struct fi_info *hints = at_edge(abis[i].info), *info, *copy;
		int minor = abis[i].minor;
		struct fid_fabric *fabric;

		hints->tx_attr = at_edge(abis[i].tx);
		hints->ep_attr = at_edge(abis[i].ep);
		hints->domain_attr = at_edge(abis[i].domain);
		hints->fabric_attr = at_edge(32);
		if (abis[i].fabric < 32) /* There, api_version is padding. */
			hints->fabric_attr->api_version = UINT32_MAX;
		hints->fabric_attr->prov_name = "shm";
		assert_ok(CALL(fi_getinfo, minor)(FI_VERSION(2, 6), NULL, NULL, 0, hints, &info));
		assert_ok(CALL(fi_fabric, minor > 0)(hints->fabric_attr, &fabric, NULL));
		assert_ok(fi_close(&fabric->fid));
		copy = CALL(fi_dupinfo, minor)(hints);
		assert_string_equal(copy->fabric_attr->prov_name, "shm");
		assert_null(copy->rx_attr);
		assert_int_equal(weft_domain_attr_tail(copy->domain_attr)->max_err_cntr_value, 0);
		CALL(fi_freeinfo, minor)(copy);
		CALL(fi_freeinfo, minor)(info);
	}
}

static void new_members_are_read_through_new_symbols(void **state)
{
	struct fi_info *hints = CALL(fi_dupinfo, 9)(NULL), *info;

	weft_domain_attr_tail(hints->domain_attr)->max_ep_auth_key = 2;
	assert_returns(CALL(fi_getinfo, 7)(FI_VERSION(1, 20), NULL, NULL, 0, hints, &info),
		       -FI_ENODATA);
	assert_ok(CALL(fi_getinfo, 3)(FI_VERSION(1, 20), NULL, NULL, 0, hints, &info));
	CALL(fi_freeinfo, 3)(info);
	CALL(fi_freeinfo, 9)(hints);
}

static void tostr_names_values_and_never_overruns(void **state)
{
	struct fi_info *info = CALL(fi_dupinfo, 3)(NULL);
	uint64_t caps = FI_MSG | FI_TAGGED | UINT64_C(1) << 63;

	assert_string_equal(CALL(fi_tostr, 0)(&caps, FI_TYPE_CAPS),
			    "FI_MSG, FI_TAGGED, 0x8000000000000000");
	assert_string_equal(CALL(fi_tostr, 0)(&(int){ FI_EP_RDM }, FI_TYPE_EP_TYPE), "FI_EP_RDM");
	assert_string_equal(CALL(fi_tostr, 0)(&(int){ FI_MR_LOCAL }, FI_TYPE_MR_MODE),
			    "FI_MR_LOCAL");
	assert_string_equal(CALL(fi_tostr, 0)(&(int){ FI_MSWAP }, FI_TYPE_ATOMIC_OP), "FI_MSWAP");
	assert_string_equal(CALL(fi_tostr, 0)(&(int){ FI_PROTO_XNET }, FI_TYPE_PROTOCOL),
			    "FI_PROTO_XNET");
	assert_contains(CALL(fi_tostr, 0)(info, FI_TYPE_INFO),
			"    fi_tx_attr:\n        caps: [  ]\n");
	assert_null(CALL(fi_tostr, 0)(NULL, FI_TYPE_INFO));
	for (size_t len = 1; len < 300; len += 37)
		assert_int_equal(strlen(CALL(fi_tostr_r, 4)(at_edge(len), len, info, FI_TYPE_INFO)),
				 len - 1);
	for (int type = 0; type < 40; type++)
		assert_non_null(CALL(fi_tostr, 0)(at_edge(256), (enum fi_type)type));
	CALL(fi_freeinfo, 3)(info);
}

static void other_code_can_define_settings(void **state)
{
	struct fi_provider provider = { .name = "mine" };
	struct fi_param *params;
	int value, count;

	assert_returns(CALL(fi_param_get, 0)(&provider, "knob", &value), -FI_ENOENT);
	assert_ok(CALL(fi_param_define, 0)(&provider, "knob", FI_PARAM_INT, "up to %d", 11));
	assert_returns(CALL(fi_param_get, 0)(&provider, "knob", &value), -FI_ENODATA);
	setenv("FI_MINE_KNOB", "-3", 1);
	assert_ok(CALL(fi_param_get, 0)(&provider, "knob", &value));
	assert_int_equal(value, -3);
	assert_ok(CALL(fi_getparams, 0)(&params, &count));
	assert_string_equal(params[0].name, "FI_PROVIDER");
	assert_string_equal(params[count - 1].help_string, "up to 11");
	assert_string_equal(params[count - 1].value, "-3");
	CALL(fi_freeparams, 0)(params);
}

static char last_line[256];

static int always(const struct fi_provider *provider, enum fi_log_level level,
		  enum fi_log_subsys subsys, uint64_t flags)
{
	return 1;
}

static void keep_line(const struct fi_provider *provider, enum fi_log_level level,
		      enum fi_log_subsys subsys, const char *func, int line, const char *message)
{
	snprintf(last_line, sizeof(last_line), "%s: %s", provider->name, message);
}

static void an_application_can_take_the_log(void **state)
{
	struct fi_ops_log ops = { sizeof(ops), always, NULL, keep_line };
	struct fid_logging logger = { .fid.fclass = FI_CLASS_LOG, .ops = &ops };
	struct fid *service;

	assert_returns(CALL(fi_open, 5)(FI_VERSION(1, 13), "mr_cache", NULL, 0, 0, &service, NULL),
		       -FI_ENOSYS);
	assert_ok(CALL(fi_open, 5)(FI_VERSION(1, 17), "logging", NULL, 0, 0, &service, NULL));
	assert_ok(fi_import_fid(service, &logger.fid, 0));
	assert_ok(fi_close(service));
	CALL(fi_log, 0)
	(&(struct fi_provider){ .name = "mine" }, FI_LOG_INFO, FI_LOG_CQ, "f", 1, "%d\n", 7);
	assert_string_equal(last_line, "mine: 7\n");
	assert_ok(fi_close(&logger.fid));
	assert_false(CALL(fi_log_enabled, 0)(NULL, FI_LOG_INFO, FI_LOG_CQ));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_symbol_has_every_version),
		cmocka_unit_test(old_structures_are_not_read_past_their_end),
		cmocka_unit_test(new_members_are_read_through_new_symbols),
		cmocka_unit_test(tostr_names_values_and_never_overruns),
		cmocka_unit_test(other_code_can_define_settings),
		cmocka_unit_test(an_application_can_take_the_log),
	};

	unsetenv("FI_LOG_LEVEL");
	/* Loaded first, so that the drop-in does not find an installed one. */
	library = dlopen(BUILT_LIBRARIES "/libweft.so.0", RTLD_NOW);
	library = library ? dlopen(BUILT_LIBRARIES "/libfabric.so.1", RTLD_NOW) : NULL;
	if (!library) {
		fprintf(stderr, "%s\n", dlerror());
		return 1;
	}
	return cmocka_run_group_tests_name("abi", tests, NULL, NULL);
}
