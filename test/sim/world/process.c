/* SPDX-License-Identifier: BSD-2-Clause */
/* Processes, their environment, and the random numbers that decide everything. */
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "test/sim/world/world.h"

#define START (1000 * WEFT_SEC)
#define TEXT_MAX 128
#define PIDS_MAX 64

struct process *current;
bool tracing;
struct machine machine;
void (*process_preempt)(void);
static struct process *by_pid[PIDS_MAX];
static pid_t last_pid;
static uint64_t random_state;
static size_t living, variable_count;
static struct {
	const char *name;
	char value[TEXT_MAX];
} variables[16];

static __attribute__((format(printf, 1, 0))) void write_line(const char *format, va_list args)
{
	printf("%10.6f ", (double)(clock_now - START) / 1e9);
	vprintf(format, args);
	putchar('\n');
	fflush(stdout);
}

void fail(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	write_line(format, args);
	va_end(args);
	_exit(1);
}

void trace_line(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	write_line(format, args);
	va_end(args);
}

static uint64_t draw_word(void)
{
	return weft_hash_word(weft_hash_word(random_state += UINT64_C(0x9e3779b97f4a7c15)));
}

size_t draw(size_t bound)
{
	return (size_t)((__uint128_t)draw_word() * bound >> 64);
}

bool chance(size_t percent)
{
	return percent && draw(100) < percent;
}

size_t draw_scale(size_t least, size_t most)
{
	size_t span = most - least + 1;

	return least + draw((span >> draw(64 - (size_t)__builtin_clzll(span))));
}

WRAP(ssize_t, getrandom, void *buf, size_t len, unsigned int flags)
{
	for (size_t at = 0; at < len; at += sizeof(uint64_t))
		memcpy((char *)buf + at, &(uint64_t){ draw_word() },
		       weft_min(len - at, sizeof(uint64_t)));
	return (ssize_t)len;
}

void set_variable(const char *name, const char *format, ...)
{
	size_t i = 0;
	va_list args;

	while (i < variable_count && strcmp(variables[i].name, name) != 0)
		i++;
	require(i < WEFT_ARRAY_SIZE(variables), "too many variables");
	variable_count += i == variable_count;
	variables[i].name = name;
	va_start(args, format);
	vsnprintf(variables[i].value, TEXT_MAX, format, args);
	va_end(args);
}

WRAP(char *, getenv, const char *name)
{
	for (size_t i = 0; i < variable_count; i++)
		if (!strcmp(variables[i].name, name))
			return variables[i].value;
	return NULL;
}

void world_start(uint64_t seed)
{
	random_state = weft_hash_word(weft_hash_word(seed));
	clock_now = START;
	variable_count = 0;
	machine = (struct machine){
		.file_size_max = SIZE_MAX, .cpus = 1, .backlog = 4096, .datagrams_unread_max = 256
	};
	last_pid = 0;
	network_start();
}

void world_end(void)
{
	require(!living, "a process is left");
	network_end();
	sockets_free();
	require(clock_next() == NEVER, "a timer is left");
}

void process_start(struct process *process, size_t host)
{
	*process = (struct process){ .host = host };
	weft_list_init(&process->resources);
	weft_list_init(&process->mappings);
	if (last_pid + 1 < PIDS_MAX)
		by_pid[process->pid = ++last_pid] = process;
	living++;
}

pid_t pid_of(const struct process *process)
{
	return share_namespace(machine.second_pids, process, current) ? process->pid : 0;
}

struct process *process_by_pid(pid_t pid)
{
	return by_pid[pid];
}

void process_may_be_preempted(void)
{
	struct process *process = current;

	if (!process->is_preemptible || !chance(machine.preemption))
		return;
	trace("host %zu is preempted", process->host);
	process->is_suspended = true;
	current = NULL;
	process_preempt();
	current = process;
	process->is_suspended = false;
	trace("host %zu goes on", process->host);
}

void process_hold(struct resource *resource, const char *name, void (*reclaim)(struct resource *))
{
	resource->name = name;
	resource->reclaim = reclaim;
	weft_list_append(&current->resources, &resource->node);
}

static struct resource *newest_resource(struct process *process)
{
	return weft_container_of(process->resources.prev, struct resource, node);
}

void process_kill(struct process *process)
{
	while (!weft_list_empty(&process->resources))
		newest_resource(process)->reclaim(newest_resource(process));
	by_pid[process->pid] = NULL;
	living--;
}

void process_exit(struct process *process)
{
	require(weft_list_empty(&process->resources), "host %zu has leaked %s", process->host,
		newest_resource(process)->name);
	by_pid[process->pid] = NULL;
	living--;
}

/* Each endpoint stands for a process of its own, so no close drives another. */
void __wrap_linger_enlist(void *engine);
void __wrap_linger_unlist(void *engine);

void __wrap_linger_enlist(void *engine)
{
}

void __wrap_linger_unlist(void *engine)
{
}

/* No weft-top is simulated. */
void __wrap_inspect_listen(void *inspect);

void __wrap_inspect_listen(void *inspect)
{
}
