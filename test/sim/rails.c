/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/sim/sim.h"
const struct sim_case rail_cases[] = { {0} };
