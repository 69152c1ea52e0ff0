/* SPDX-License-Identifier: BSD-2-Clause */
/* The model's own tests. Each is named for the rule of docs/aries-model.md that it holds. */
#include <unistd.h>

#include "test/aries/rules/bench.h"

int main(void)
{
	alarm(120);
	unsetenv("ARIES_STRICT");
	unsetenv("ARIES_NOISE");
	return run_object_tests() + run_post_tests() + run_message_tests() != 0;
}
