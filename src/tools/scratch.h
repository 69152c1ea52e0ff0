/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory and text for the commands, which end if they cannot have it. */
#ifndef WEFT_TOOLS_SCRATCH_H
#define WEFT_TOOLS_SCRATCH_H

#include <weft/base.h>

/* These two end the command with that status, which main() sets. must() does so only for NULL. */
extern int failure_status;
_Noreturn WEFT_PRINTF(1) void die(const char *format, ...);
void *must(void *memory);

/* Zeroed memory, and text as from sprintf(). All of it lasts until scratch_reset(). */
void *scratch(size_t count, size_t size);
WEFT_PRINTF(1) char *text_of(const char *format, ...);
void scratch_reset(void);

#endif
