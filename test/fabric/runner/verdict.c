/* SPDX-License-Identifier: BSD-2-Clause */
/* How a rank ends a case, and the notes that it leaves for the runner in shared memory. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "test/fabric/runner/runner.h"

struct rank_notes {
	_Alignas(64) const char *_Atomic file; /* Of its last check. The runner has that string. */
	atomic_int line;
	atomic_bool ended_itself;
};

/* Once one rank is gone the others may fail for that reason, so only the first is heard. */
static struct {
	atomic_bool taken, written;
	struct outcome first;
	struct rank_notes ranks[RANKS_MAX];
} * notes;

static int own_rank;

void verdict_reset(void)
{
	if (!notes)
		notes = mmap(NULL, sizeof(*notes), PROT_READ | PROT_WRITE,
			     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (notes == MAP_FAILED)
		tool_die("mmap: %s", strerror(errno));
	memset(notes, 0, sizeof(*notes));
}

void verdict_become_rank(int rank)
{
	own_rank = rank;
}

struct outcome verdict_first(void)
{
	return notes->written ? notes->first : (struct outcome){ .verdict = PASS };
}

bool verdict_explains_end(int rank)
{
	return notes->ranks[rank].ended_itself;
}

void verdict_add_place(int rank, struct outcome *outcome)
{
	const struct rank_notes *own = &notes->ranks[rank];
	size_t len = strlen(outcome->why);

	if (own->file)
		snprintf(outcome->why + len, sizeof(outcome->why) - len, "; rank %d got past %s:%d",
			 rank, basename(own->file), own->line);
}

static _Noreturn void conclude(const struct outcome *outcome)
{
	if (!atomic_exchange(&notes->taken, true)) {
		notes->first = *outcome;
		notes->written = true;
	}
	while (!notes->written) /* It may be another thread's, which an exit would cut short. */
		usleep(100);
	notes->ranks[own_rank].ended_itself = true;
	_exit(1);
}

#define APPEND_REASON(outcome, format)                                                       \
	do {                                                                                 \
		size_t used = strlen((outcome).why);                                         \
		va_list args;                                                                \
                                                                                             \
		va_start(args, format);                                                      \
		vsnprintf((outcome).why + used, sizeof((outcome).why) - used, format, args); \
		va_end(args);                                                                \
	} while (0)

void check_fail(const char *file, int line, const char *format, ...)
{
	struct outcome outcome = { .verdict = FAIL };

	snprintf(outcome.why, sizeof(outcome.why), "rank %d: %s:%d: ", own_rank, basename(file),
		 line);
	APPEND_REASON(outcome, format);
	conclude(&outcome);
}

void check_skip(const char *format, ...)
{
	struct outcome outcome = { .verdict = SKIP };

	APPEND_REASON(outcome, format);
	conclude(&outcome);
}

void check_lacks(const char *format, ...)
{
	struct outcome outcome = { 0 };

	APPEND_REASON(outcome, format); /* First, as the next call reuses fi_tostr()'s buffer. */
	outcome.verdict = check_on_weft() ? FAIL : SKIP;
	conclude(&outcome);
}

void check_die(void)
{
	notes->ranks[own_rank].ended_itself = true;
	raise(SIGKILL);
	abort();
}

void check_equal(const char *file, int line, const char *what, int64_t got, int64_t wanted)
{
	if (got != wanted)
		check_fail(file, line, "%s is %" PRId64 ", not %" PRId64, what, got, wanted);
	atomic_store_explicit(&notes->ranks[own_rank].file, file, memory_order_relaxed);
	atomic_store_explicit(&notes->ranks[own_rank].line, line, memory_order_relaxed);
}

void check_offered(const char *file, int line, const char *what, int64_t got)
{
	if (got == -FI_ENOSYS || got == -FI_EOPNOTSUPP || got == -FI_ENOPROTOOPT)
		check_lacks("the provider does not offer %s", what);
	check_equal(file, line, what, got, 0);
}

void check_pattern(const char *file, int line, const void *buf, size_t len, uint64_t seed)
{
	size_t good = tool_pattern_check(buf, len, seed);

	if (good != len)
		check_fail(file, line, "byte %zu of %zu is wrong", good, len);
}
