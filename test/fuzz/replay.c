/* SPDX-License-Identifier: BSD-2-Clause */
/* Run a fuzzer without libFuzzer, on the lines of a corpus. Each is an input in hex, or a comment.
 */
#include <stdio.h>

#include "test/fuzz/fuzz.h"

int main(void)
{
	size_t room = 0, number = 0;
	char *line = NULL;

	while (getline(&line, &room, stdin) > 0) {
		size_t len = strspn(line, "0123456789ABCDEF") / 2;
		uint8_t *input;

		number++;
		if (*line == '#')
			continue;
		fprintf(stderr, "line %zu\n", number);
		input = malloc(len + 1);
		require(input && line[2 * len] == '\n');
		for (size_t i = 0; i < len; i++)
			input[i] = (uint8_t)strtoul((char[]){ line[2 * i], line[2 * i + 1], '\0' },
						    NULL, 16);
		LLVMFuzzerTestOneInput(input, len);
		free(input);
	}
	free(line);
	require(fuzz_depths_reached);
	require(fuzz_goals_met == fuzz_goals_set);
	return 0;
}
