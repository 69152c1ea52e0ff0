/* SPDX-License-Identifier: BSD-2-Clause */
#include <inttypes.h>
#include <stdio.h>

#include "test/unit/unit.h"
#include "util/base/hash.h"
#include "util/base/log.h"

static uint64_t random_state, running_seed;
static long passes_left, failures_left;
static bool any_failed;
static char log_text[16384];

void unit_assert_contains(const char *text, const char *part, const char *file, int line)
{
	if (!text || !strstr(text, part))
		print_error("\"%s\" is not in \"%s\"\n", part, text ? text : "(null)");
	_assert_true(text && strstr(text, part), part, file, line);
}

static void report_seed(void)
{
	if (running_seed)
		fprintf(stderr, "To replay the failure: WEFT_TEST_SEED=%" PRIu64 "\n",
			running_seed);
	running_seed = 0;
}

uint64_t unit_first_seed(void)
{
	const char *text = getenv("WEFT_TEST_SEED");

	report_seed();
	return text ? strtoull(text, NULL, 10) : 1;
}

bool unit_use_seed(uint64_t seed, uint64_t last)
{
	running_seed = seed < last ? seed : 0;
	random_state = weft_hash_word(seed);
	return seed < last;
}

size_t draw(size_t bound)
{
	return weft_hash_word(weft_hash_word(++random_state)) % bound;
}

void fail_allocations(long skip, long count)
{
	passes_left = skip;
	failures_left = count;
	any_failed = false;
}

bool allocation_failed(void)
{
	failures_left = 0;
	return any_failed;
}

static bool may_allocate(void)
{
	if (!failures_left || passes_left-- > 0)
		return true;
	failures_left--;
	any_failed = true;
	errno = ENOMEM;
	return false;
}

/* The linker sends the library's calls here, under names of its choosing. */
#define WRAP(type, name, parameters, arguments)                         \
	type __real_##name parameters;                                  \
	type __wrap_##name parameters;                                  \
	type __wrap_##name parameters                                   \
	{                                                               \
		return may_allocate() ? __real_##name arguments : NULL; \
	}

/* NOLINTBEGIN */
/* clang-format off */
WRAP(void *, malloc, (size_t size), (size))
WRAP(void *, calloc, (size_t count, size_t size), (count, size))
WRAP(void *, reallocarray, (void *old, size_t count, size_t size), (old, count, size))
WRAP(char *, strdup, (const char *text), (text))
/* clang-format on */
/* NOLINTEND */

static int log_enabled(const struct fi_provider *provider, enum fi_log_level level,
		       enum fi_log_subsys subsys, uint64_t flags)
{
	return level == FI_LOG_WARN;
}

static void log_line(const struct fi_provider *provider, enum fi_log_level level,
		     enum fi_log_subsys subsys, const char *func, int line, const char *message)
{
	size_t used = strlen(log_text);

	snprintf(log_text + used, sizeof(log_text) - used, "%s", message);
}

const char *take_log(int *lines)
{
	static char taken[sizeof(log_text)];

	weft_log_warn(&weft_core_log, "%s", ""); /* So that the next line is never a repeat. */
	memcpy(taken, log_text, sizeof(taken));
	log_text[0] = '\0';
	if (lines)
		*lines = 0;
	for (const char *at = taken; lines && *at; at++)
		*lines += at[0] != '\n' && at[1] == '\n';
	return taken;
}

__attribute__((constructor)) static void prepare(void)
{
	static const struct fi_ops_log ops = { sizeof(ops), log_enabled, NULL, log_line };

	weft_log_redirect(&ops);
	setenv("FI_TCP_IFACE", "lo", 1);
	setenv("SYSFS_PATH", "/nonexistent", 1);    /* So that no RDMA device is found. */
	setenv("FI_WEFT_PROGRESS_THREAD", "no", 1); /* Tests look into objects with no lock. */
	unsetenv("FI_PROVIDER");
	atexit(report_seed);
}

struct fi_info *hints_for(const char *provider)
{
	struct fi_info *hints = weft_info_alloc();

	assert_non_null(hints);
	hints->fabric_attr->prov_name = provider ? strdup(provider) : NULL;
	return hints;
}

int getinfo(uint32_t version, const struct fi_info *hints, struct fi_info **info)
{
	return weft_core_getinfo(version, NULL, NULL, 0, hints, WEFT_ABI_NEWEST, info);
}

struct fixture fixture_open(const char *provider, uint32_t version, enum fi_threading threading)
{
	struct fi_info *hints = hints_for(provider);
	struct fixture fixture;

	hints->domain_attr->threading = threading;
	assert_ok(getinfo(version, hints, &fixture.info));
	weft_info_free(hints);
	assert_ok(weft_core_fabric(fixture.info->fabric_attr, WEFT_ABI_NEWEST, &fixture.fabric,
				   NULL));
	assert_ok(fi_domain(fixture.fabric, fixture.info, &fixture.domain, NULL));
	return fixture;
}

void fixture_close(struct fixture *fixture)
{
	assert_ok(fi_close(&fixture->domain->fid));
	assert_ok(fi_close(&fixture->fabric->fid));
	weft_info_free(fixture->info);
}

void crowd_open(struct crowd *crowd, const char *provider, size_t count)
{
	struct fid_domain *domain;

	assert_true(count <= CROWD_MAX);
	crowd->count = count;
	crowd->fixture = fixture_open(provider, FI_VERSION(1, 17), FI_THREAD_DOMAIN);
	domain = crowd->fixture.domain;
	assert_ok(fi_av_open(domain, &(struct fi_av_attr){ 0 }, &crowd->av, NULL));
	assert_ok(fi_cq_open(domain, &(struct fi_cq_attr){ 0 }, &crowd->cq, NULL));
	for (size_t i = 0; i < count; i++) {
		union weft_addr name;

		assert_ok(fi_endpoint(domain, crowd->fixture.info, &crowd->eps[i], NULL));
		assert_ok(fi_ep_bind(crowd->eps[i], &crowd->av->fid, 0));
		assert_ok(fi_ep_bind(crowd->eps[i], &crowd->cq->fid, FI_SEND | FI_RECV));
		assert_ok(fi_enable(crowd->eps[i]));
		assert_ok(fi_getname(&crowd->eps[i]->fid, &name, &(size_t){ sizeof(name) }));
		assert_int_equal(fi_av_insert(crowd->av, &name, 1, NULL, 0, NULL), 1);
		crowd->name = i ? crowd->name : name;
	}
}

void crowd_close(struct crowd *crowd)
{
	for (size_t i = 0; i < crowd->count; i++)
		assert_ok(fi_close(&crowd->eps[i]->fid));
	assert_ok(fi_close(&crowd->cq->fid));
	assert_ok(fi_close(&crowd->av->fid));
	fixture_close(&crowd->fixture);
}

void crowd_complete(struct crowd *crowd, size_t count)
{
	for (uint64_t deadline = weft_now() + 20 * WEFT_SEC; count;) {
		ssize_t ret = fi_cq_read(crowd->cq, &(struct fi_cq_entry){ 0 }, 1);

		assert_true((ret == 1 || ret == -FI_EAGAIN) && weft_now() < deadline);
		count -= ret == 1;
	}
}

int fixture_setup(void **state)
{
	static struct fixture fixture;

	fixture = fixture_open("shm", FI_VERSION(1, 17), FI_THREAD_SAFE);
	*state = &fixture;
	take_log(NULL);
	return 0;
}

int fixture_teardown(void **state)
{
	allocation_failed();
	fixture_close(*state);
	return 0;
}
