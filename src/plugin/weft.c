/* SPDX-License-Identifier: BSD-2-Clause */
/* libweft-fi.so: the weft provider, as a plugin of stock libfabric. */
#include <weft/plugin.h>

WEFT_PLUGIN(weft_provider_find("weft"))
