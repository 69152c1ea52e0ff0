/* SPDX-License-Identifier: BSD-2-Clause */
/* Which functions this program can call, going by the symbols that it links to. */
#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "src/core/registry.h"
#include "util/base/words.h"

#define OBJECTS_MAX 256

/* Return the strings of an object's dynamic section, which follow one another. */
static const char *strings_of(const struct link_map *object, size_t *size)
{
	uintptr_t strings = 0;

	*size = 0;
	for (const ElfW(Dyn) *at = object->l_ld; at && at->d_tag != DT_NULL; at++) {
		if (at->d_tag == DT_STRTAB)
			strings = at->d_un.d_ptr;
		else if (at->d_tag == DT_STRSZ)
			*size = at->d_un.d_val;
	}
	if (strings < object->l_addr) /* On some processors DT_STRTAB stays an offset. */
		strings += object->l_addr;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): ELF gives addresses as numbers. */
	return (const char *)strings;
}

static bool names_any(const struct link_map *object, const char *const *parts)
{
	size_t size;
	const char *strings = strings_of(object, &size);

	for (size_t at = 0; at < size; at += strlen(strings + at) + 1)
		for (const char *const *part = parts; *part; part++)
			if (strcasestr(strings + at, *part))
				return true;
	return false;
}

bool weft_executable_names(const char *const *parts)
{
	return names_any(_r_debug.r_map, parts);
}

/* Append a library that the program needs, and so keeps loaded, unless it is listed already. */
static bool list_library(const char *name, const struct link_map **objects, size_t *count)
{
	void *handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
	struct link_map *object = NULL;

	if (!handle)
		return false;
	dlinfo(handle, RTLD_DI_LINKMAP, &object);
	dlclose(handle);
	for (size_t i = 0; i < *count; i++)
		if (objects[i] == object)
			return true;
	if (!object || *count == OBJECTS_MAX)
		return false;
	objects[(*count)++] = object;
	return true;
}

bool weft_program_names(const char *const *parts, const char *const *except)
{
	const struct link_map *objects[OBJECTS_MAX] = { _r_debug.r_map };

	for (size_t i = 0, count = 1; i < count; i++) {
		size_t size;
		const char *strings = strings_of(objects[i], &size);

		if (names_any(objects[i], parts))
			return true;
		for (const ElfW(Dyn) *at = objects[i]->l_ld; at && at->d_tag != DT_NULL; at++)
			if (at->d_tag == DT_NEEDED &&
			    !weft_find_prefix(strings + at->d_un.d_val, except) &&
			    !list_library(strings + at->d_un.d_val, objects, &count))
				return true;
	}
	return false;
}
