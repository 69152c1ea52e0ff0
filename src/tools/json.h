/* SPDX-License-Identifier: BSD-2-Clause */
/* JSON, written to standard output. @key is NULL in an array, and for the outermost object. */
#ifndef WEFT_TOOLS_JSON_H
#define WEFT_TOOLS_JSON_H

#include <stdbool.h>
#include <stdint.h>

void json_open(const char *key, char bracket);
void json_close(char bracket);
void json_string(const char *key, const char *text); /* NULL is null. */
void json_number(const char *key, uint64_t value);
void json_integer(const char *key, int64_t value);
void json_real(const char *key, double value);
void json_bool(const char *key, bool value);

#endif
