/* SPDX-License-Identifier: BSD-2-Clause */
/* libverbs-fi.so: the entry point of the verbs module. */
#include <weft/plugin.h>

extern const struct weft_provider weft_verbs_provider;

WEFT_PLUGIN(&weft_verbs_provider)
