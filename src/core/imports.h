/* SPDX-License-Identifier: BSD-2-Clause */
/* Which functions this program can call, going by the symbols that it links to. */
#ifndef WEFT_CORE_IMPORTS_H
#define WEFT_CORE_IMPORTS_H

#include <stdbool.h>

/* Tell whether a dynamic symbol of the executable has one of @parts in its name, in any case. */
bool weft_executable_names(const char *const *parts);

/*
 * As weft_executable_names(), for the executable and the libraries that it needs, directly or not.
 * A library whose name begins with one of @except is left out, with what only that library needs.
 * When in doubt, the answer is yes. Both lists end with NULL.
 */
bool weft_program_names(const char *const *parts, const char *const *except);

#endif
