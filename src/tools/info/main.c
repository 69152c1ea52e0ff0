/* SPDX-License-Identifier: BSD-2-Clause */
/* weft-info: show what Weft offers and why not, and check this host. */
#include "src/tools/info/info.h"

int main(int argc, char **argv)
{
	static struct options options;

	read_options(argc, argv, &options);
	if (options.task == TASK_DOCTOR)
		finish(run_doctor(&options));
	finish(options.task == TASK_SETTINGS ? show_settings(&options) : show_answers(&options));
}
