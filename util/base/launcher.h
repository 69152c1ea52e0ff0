/* SPDX-License-Identifier: BSD-2-Clause */
/* The environment variables by which launchers tell a rank of its job. */
#ifndef WEFT_UTIL_LAUNCHER_H
#define WEFT_UTIL_LAUNCHER_H

#include <stdint.h>

/* Each member is the name of a variable. */
struct weft_launcher {
	const char *sign; /* Set in this launcher's ranks. */
	const char *rank;
	const char *size;	/* The number of ranks. NULL if the launcher does not tell. */
	const char *local_size; /* The same, for the ranks on this host. */
	const char *job, *step; /* Together they tell the job from others. Either may be NULL. */
};

/* What a launcher has told a process. A number is -1, and the name empty, if it has not. */
struct weft_rank {
	int32_t rank, size, local_size;
	char job[84];
};

/* Return the innermost launcher that started this process, or NULL. */
const struct weft_launcher *weft_launcher_find(void);

/* Read a process's variables by @lookup, which is getenv() for this one. */
void weft_rank_read(struct weft_rank *rank, char *(*lookup)(const char *name));

/* Values that weft-run gives to Open MPI's settings, in spellings that tell them from a user's. */
#define WEFT_BTLS_WITH_SHARED_MEMORY "ofi,self,vader"
#define WEFT_AMO_UNLESS_ADAPTED "disabled"

#endif
