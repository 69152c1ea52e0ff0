/* SPDX-License-Identifier: BSD-2-Clause */
/* Buffers come in slabs, so that one registration covers several. */
#include <stdlib.h>

#include <weft/layer.h>

#define SLAB_BYTES ((size_t)128 << 10)
#define ALIGNMENT 16

struct slab {
	struct slab *next;
	struct fid_mr *mr;
	_Alignas(ALIGNMENT) char bytes[];
};

struct spare {
	struct spare *next;
	void *desc;
};

void weft_buffers_put(struct weft_buffers *buffers, void *buffer, void *desc)
{
	*(struct spare *)buffer = (struct spare){ buffers->spare, desc };
	buffers->spare = buffer;
}

static bool grow(struct weft_buffers *buffers)
{
	size_t size = (buffers->size + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
	size_t count = weft_max(SLAB_BYTES / size, 1);
	struct slab *slab = malloc(sizeof(*slab) + count * size);

	if (!slab)
		return false;
	slab->mr = NULL;
	if (buffers->lower->info->domain_attr->mr_mode & FI_MR_LOCAL &&
	    weft_lower_register(buffers->lower, slab->bytes, count * size, FI_SEND | FI_RECV,
				&slab->mr)) {
		free(slab);
		return false;
	}
	slab->next = buffers->slabs;
	buffers->slabs = slab;
	while (count--)
		weft_buffers_put(buffers, slab->bytes + count * size,
				 slab->mr ? fi_mr_desc(slab->mr) : NULL);
	return true;
}

void *weft_buffers_get(struct weft_buffers *buffers, void **desc)
{
	struct spare *spare = buffers->spare || grow(buffers) ? buffers->spare : NULL;

	if (spare) {
		buffers->spare = spare->next;
		*desc = spare->desc;
	}
	return spare;
}

void weft_buffers_close(struct weft_buffers *buffers)
{
	for (struct slab *slab; (slab = buffers->slabs); free(slab)) {
		buffers->slabs = slab->next;
		if (slab->mr)
			fi_close(&slab->mr->fid);
	}
}
