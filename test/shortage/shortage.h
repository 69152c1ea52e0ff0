/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Running out. A rehearsal lists the allocations and system calls that a scenario makes, and then
 * each of them fails in a process of its own.
 */
#ifndef WEFT_TEST_SHORTAGE_H
#define WEFT_TEST_SHORTAGE_H

#include <rdma/fi_errno.h>

#include "src/tools/tool.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CALLS_MAX 65536

/* What can stay short for a while. All calls that need it then fail. */
enum resource { NO_RESOURCE, MEMORY, DESCRIPTORS, WATCHES, BUFFERS };

struct function {
	const char *name;
	int err;
	enum resource resource;
};

/* A call, named so that another run can find it. */
struct call {
	const struct function *function;
	const void *caller;
	const char *step_name;
	unsigned int step, occurrence;
};

struct holdings {
	long blocks, mappings, descriptors;
};

/* It is shared with the parent. */
struct trial {
	struct call target; /* With no function, this is the rehearsal. */
	bool lasting;
	bool struck;
	char why[512];

	/* What the rehearsal found. */
	struct holdings left;
	uint64_t offers;
	size_t call_count;
	struct call calls[CALLS_MAX];
};

extern struct trial *trial;

/* main.c */
_Noreturn __attribute__((format(printf, 1, 2))) void trial_fail(const char *format, ...);
bool trial_has_logged(const char *text);

/* interpose.c. Calls are watched from the first step on. */
void fault_step(const char *name);
/* End the shortage, or with @if_old only one that has lasted a few milliseconds. */
void fault_relent(bool if_old);
bool fault_is_lasting(void);
struct holdings fault_holdings(void);

/* scenario.c */
void scenario_run(const char *provider, enum fi_ep_type type);

#endif
