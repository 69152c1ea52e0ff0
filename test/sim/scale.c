/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/sim/sim.h"
void scale_run(const char *provider, size_t peers) {}
