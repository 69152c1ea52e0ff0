/* SPDX-License-Identifier: BSD-2-Clause */
/* The environment variables by which launchers tell a rank of its job. */
#ifndef WEFT_UTIL_LAUNCHER_H
#define WEFT_UTIL_LAUNCHER_H

/* Each member is the name of a variable. */
struct weft_launcher {
	const char *sign; /* Set in this launcher's ranks. */
	const char *rank;
	const char *size;	/* The number of ranks. NULL if the launcher does not tell. */
	const char *local_size; /* The same, for the ranks on this host. */
};

/* Return the innermost launcher that started this process, or NULL. */
const struct weft_launcher *weft_launcher_find(void);

/* Values that weft-run gives to Open MPI's settings, in spellings that tell them from a user's. */
#define WEFT_BTLS_WITH_SHARED_MEMORY "ofi,self,vader"
#define WEFT_AMO_UNLESS_ADAPTED "disabled"

#endif
