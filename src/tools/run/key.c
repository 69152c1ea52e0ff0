/* SPDX-License-Identifier: BSD-2-Clause */
/* The job key. One process must make it for all, so by default only a launcher's job gets one. */
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "src/tools/run/run.h"

/* Names such as mpirun.openmpi and mpiexec.hydra count too. */
bool is_launcher(const char *command)
{
	static const char *const launchers[] = { "mpirun", "mpiexec", "orterun", "prterun",
						 "srun" };
	const char *slash = strrchr(command, '/'), *name = slash ? slash + 1 : command;
	size_t len = strcspn(name, ".");

	for (size_t i = 0; i < sizeof(launchers) / sizeof(launchers[0]); i++)
		if (strlen(launchers[i]) == len && !strncmp(name, launchers[i], len))
			return true;
	return false;
}

void put_fresh_key(void)
{
	uint8_t bytes[16];
	char text[2 * sizeof(bytes) + 1];

	if (getrandom(bytes, sizeof(bytes), 0) != sizeof(bytes))
		fail("cannot draw a job key (--no-key does without)", strerror(errno));
	for (size_t i = 0; i < sizeof(bytes); i++)
		snprintf(text + 2 * i, 3, "%02x", bytes[i]);
	put(KEY_SETTING, text);
}
