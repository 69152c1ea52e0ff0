/* SPDX-License-Identifier: BSD-2-Clause */
/* weft-info: show what Weft offers and why not, and check this host. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/tools/info/info.h"

void die(const char *format, ...)
{
	char message[2048];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	fprintf(stderr, "weft-info: %s\n", message);
	exit(STATUS_USAGE);
}

void *must(void *memory)
{
	if (!memory)
		die("there is no memory");
	return memory;
}

void finish(enum status status)
{
	if (fflush(stdout) || ferror(stdout))
		die("cannot write the output: %s", strerror(errno));
	exit(status);
}

int main(int argc, char **argv)
{
	static struct options options;

	read_options(argc, argv, &options);
	if (options.task == TASK_DOCTOR)
		finish(run_doctor(&options));
	finish(options.task == TASK_SETTINGS ? show_settings(&options) : show_answers(&options));
}
