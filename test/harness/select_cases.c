/* SPDX-License-Identifier: BSD-2-Clause */
/* Linked into each cmocka program, so that the pattern in $CASES picks its cases. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

/* It is not static, so that the linker can be asked for it by name. */
void select_cases(void);

__attribute__((constructor)) void select_cases(void)
{
	const char *pattern = getenv("CASES");

	if (pattern && *pattern)
		cmocka_set_test_filter(pattern);
}
