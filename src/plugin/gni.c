/* SPDX-License-Identifier: BSD-2-Clause */
/* libgni-fi.so: the entry point of the gni module. */
#include <weft/plugin.h>

extern const struct weft_provider weft_gni_provider;

WEFT_PLUGIN(&weft_gni_provider)
