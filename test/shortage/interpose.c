/* SPDX-License-Identifier: BSD-2-Clause */
/* libc's functions, as the library finds them in this program. libc's own allocations come here
 * too. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/epoll.h>

#include "test/shortage/shortage.h"

#define SPELL_SECONDS 0.003
#define SPIN 2000 /* Failed calls, with no chance to sleep between them. */
#define DESCRIPTORS_MAX 256

#ifdef __SANITIZE_ADDRESS__
#define ALLOCATOR "__interceptor_"
#else
#define ALLOCATOR "__libc_"
#endif

/* The sanitizer allocates before it is ready to check anything. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))
#define EXPORTED __attribute__((visibility("default"))) UNCHECKED
#define CALLER __builtin_return_address(0)

static _Thread_local const char *step_name;
static unsigned int step, occurrences, failures;
static size_t first_of_step;
static enum resource lacking;
static double struck_at;
static atomic_long blocks, mappings;

void fault_step(const char *name)
{
	step_name = name;
	step++;
	first_of_step = trial->call_count;
}

void fault_relent(bool if_old)
{
	if (!if_old || tool_now() > struck_at + SPELL_SECONDS)
		lacking = NO_RESOURCE;
}

bool fault_is_lasting(void)
{
	return lacking;
}

struct holdings fault_holdings(void)
{
	struct holdings holdings = { blocks, mappings, 0 };

	step_name = NULL;
	for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
		holdings.descriptors += fcntl(fd, F_GETFD) >= 0;
	return holdings;
}

static void record(struct call call)
{
	for (size_t i = first_of_step; i < trial->call_count; i++)
		call.occurrence += trial->calls[i].function == call.function &&
				   trial->calls[i].caller == call.caller;
	if (trial->call_count == CALLS_MAX)
		trial_fail("the scenario makes more than %d calls", CALLS_MAX);
	trial->calls[trial->call_count++] = call;
}

static UNCHECKED bool fails(const struct function *function, const void *caller)
{
	const struct call *target;

	if (!step_name)
		return false;
	target = &trial->target;
	if (!target->function) {
		record((struct call){ function, caller, step_name, step, 0 });
		return false;
	}
	if (step == target->step && function == target->function && caller == target->caller &&
	    occurrences++ == target->occurrence) {
		trial->struck = true;
		struck_at = tool_now();
		lacking = trial->lasting ? function->resource : NO_RESOURCE;
	} else if (!lacking || function->resource != lacking) {
		return false;
	}
	if (++failures == SPIN) {
		step_name = NULL;
		trial_fail("it spins on %s()", function->name);
	}
	errno = function->err;
	return true;
}

void *real_malloc(size_t size) __asm__(ALLOCATOR "malloc");
void *real_calloc(size_t count, size_t size) __asm__(ALLOCATOR "calloc");
void *real_realloc(void *old, size_t size) __asm__(ALLOCATOR "realloc");
void *real_memalign(size_t alignment, size_t size) __asm__(ALLOCATOR "memalign");
void real_free(void *block) __asm__(ALLOCATOR "free");

static UNCHECKED void *counted(void *block)
{
	blocks += !!block;
	return block;
}

static UNCHECKED void *resize(void *old, size_t size)
{
	return old ? real_realloc(old, size ? size : 1) : counted(real_malloc(size));
}

static UNCHECKED void *copy_text(const char *text, size_t len)
{
	char *copy = counted(real_calloc(1, len + 1));

	return copy ? memcpy(copy, text, len) : NULL;
}

#define ALLOCATION(name, parameters, result)                                       \
	EXPORTED void *own_##name parameters __asm__(#name);                       \
	void *own_##name parameters                                                \
	{                                                                          \
		static const struct function function = { #name, ENOMEM, MEMORY }; \
                                                                                   \
		return fails(&function, CALLER) ? NULL : (result);                 \
	}

ALLOCATION(malloc, (size_t size), counted(real_malloc(size)))
ALLOCATION(calloc, (size_t count, size_t size), counted(real_calloc(count, size)))
ALLOCATION(aligned_alloc, (size_t alignment, size_t size), counted(real_memalign(alignment, size)))
ALLOCATION(realloc, (void *old, size_t size), resize(old, size))
ALLOCATION(reallocarray, (void *old, size_t count, size_t size), resize(old, count *size))
ALLOCATION(strdup, (const char *text), copy_text(text, strlen(text)))
ALLOCATION(strndup, (const char *text, size_t len), copy_text(text, strnlen(text, len)))

EXPORTED void own_free(void *block) __asm__("free");
void own_free(void *block)
{
	blocks -= !!block;
	real_free(block);
}

/* Every argument and result of these travels in a register, so one type does for all. */
#define PARAMETERS long a, long b, long c, long d, long e, long f
typedef long any_function(PARAMETERS);

#define INTERPOSE(name, err, resource, body)                                          \
	EXPORTED long own_##name(PARAMETERS) __asm__(#name);                          \
	long own_##name(PARAMETERS)                                                   \
	{                                                                             \
		static const struct function function = { #name, (err), (resource) }; \
		static any_function *real;                                            \
                                                                                      \
		if (!real)                                                            \
			real = (any_function *)dlsym(RTLD_NEXT, #name);               \
		body                                                                  \
	}
#define FAILS fails(&function, CALLER)
#define REAL real(a, b, c, d, e, f)

#define SYSTEM_CALL(name, err, resource) INTERPOSE(name, err, resource, return FAILS ? -1 : REAL;)
/* The kernel does these whatever it then reports. */
#define CERTAIN_CALL(name, err) \
	INTERPOSE(name, err, NO_RESOURCE, long ret = REAL; return FAILS ? -1 : ret;)

/* A mapping may be given up in parts, so its bytes are counted. An attached segment counts 1. */
static long mapped(long result, long change)
{
	mappings += result == -1 ? 0 : change;
	return result;
}

static long closed(long result, long fd)
{
	if ((int)result && errno == EBADF && step_name)
		trial_fail("it closes descriptor %d, which is not open", (int)fd);
	return result;
}

/* clang-format off */
SYSTEM_CALL(accept4, EMFILE, DESCRIPTORS)
SYSTEM_CALL(dup3, EMFILE, DESCRIPTORS)
SYSTEM_CALL(epoll_create1, EMFILE, DESCRIPTORS)
SYSTEM_CALL(eventfd, EMFILE, DESCRIPTORS)
SYSTEM_CALL(getifaddrs, EMFILE, DESCRIPTORS)
SYSTEM_CALL(memfd_create, EMFILE, DESCRIPTORS)
SYSTEM_CALL(open, EMFILE, DESCRIPTORS)
SYSTEM_CALL(socket, EMFILE, DESCRIPTORS)
SYSTEM_CALL(timerfd_create, EMFILE, DESCRIPTORS)
INTERPOSE(fopen, EMFILE, DESCRIPTORS, return FAILS ? 0 : REAL;)
INTERPOSE(if_nametoindex, EMFILE, DESCRIPTORS, return FAILS ? 0 : REAL;)
INTERPOSE(opendir, EMFILE, DESCRIPTORS, return FAILS ? 0 : REAL;)

SYSTEM_CALL(send, ENOBUFS, BUFFERS)
SYSTEM_CALL(sendmmsg, ENOBUFS, BUFFERS)
SYSTEM_CALL(sendmsg, ENOBUFS, BUFFERS)
SYSTEM_CALL(sendto, ENOBUFS, BUFFERS)

SYSTEM_CALL(access, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(bind, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(connect, ENOBUFS, NO_RESOURCE)
SYSTEM_CALL(epoll_wait, EINTR, NO_RESOURCE)
SYSTEM_CALL(fcntl, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(fstat, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(ftruncate, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(getpeername, ENOBUFS, NO_RESOURCE)
SYSTEM_CALL(getrandom, EAGAIN, NO_RESOURCE)
SYSTEM_CALL(getrlimit, EPERM, NO_RESOURCE)
SYSTEM_CALL(getsockname, ENOBUFS, NO_RESOURCE)
SYSTEM_CALL(getsockopt, ENOBUFS, NO_RESOURCE)
SYSTEM_CALL(ioctl, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(listen, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(madvise, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(msync, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(munlock, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(nanosleep, EINTR, NO_RESOURCE)
SYSTEM_CALL(poll, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(ppoll, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(prctl, EPERM, NO_RESOURCE)
SYSTEM_CALL(pread, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(process_vm_readv, ENOMEM, MEMORY)
SYSTEM_CALL(process_vm_writev, ENOMEM, MEMORY)
SYSTEM_CALL(read, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(recv, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(recvfrom, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(recvmmsg, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(recvmsg, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(sched_getscheduler, EPERM, NO_RESOURCE)
SYSTEM_CALL(setrlimit, EPERM, NO_RESOURCE)
SYSTEM_CALL(setsockopt, ENOBUFS, NO_RESOURCE)
SYSTEM_CALL(shmctl, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(shmget, ENOSPC, NO_RESOURCE)
SYSTEM_CALL(stat, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(timerfd_settime, ENOMEM, NO_RESOURCE)
SYSTEM_CALL(write, ENOSPC, NO_RESOURCE)
INTERPOSE(pthread_create, EAGAIN, NO_RESOURCE, return FAILS ? EAGAIN : REAL;)
INTERPOSE(mmap, ENOMEM, MEMORY, return FAILS ? -1 : mapped(REAL, b);)
INTERPOSE(mremap, ENOMEM, MEMORY, return FAILS ? -1 : mapped(REAL, c - b);)
SYSTEM_CALL(mprotect, ENOMEM, MEMORY)
INTERPOSE(shmat, ENOMEM, MEMORY, return FAILS ? -1 : mapped(REAL, 1);)
INTERPOSE(epoll_ctl, ENOSPC, WATCHES, return (int)b == EPOLL_CTL_ADD && FAILS ? -1 : REAL;)

CERTAIN_CALL(eventfd_read, EAGAIN)
CERTAIN_CALL(eventfd_write, EAGAIN)
CERTAIN_CALL(shutdown, ENOTCONN)
INTERPOSE(close, EINTR, NO_RESOURCE, long ret = closed(REAL, a); return FAILS ? -1 : ret;)
INTERPOSE(munmap, ENOMEM, NO_RESOURCE, long ret = mapped((int)REAL, -b); return FAILS ? -1 : ret;)
INTERPOSE(shmdt, ENOMEM, NO_RESOURCE, long ret = mapped((int)REAL, -1); return FAILS ? -1 : ret;)
/* clang-format on */
