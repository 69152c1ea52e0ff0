/* SPDX-License-Identifier: BSD-2-Clause */
/* Registered memory: the link's own, the application's for local use, and what peers may reach. */
#include <sys/mman.h>

#include "prov/gni/gni.h"

#define ANY_INDEX UINT32_MAX

/* What one exposure keeps registered. */
struct exposed {
	size_t count;
	const struct weft_registration *pins[GNI_SPANS_MAX];
};

int gni_map(struct gni *gni, struct gni_span *span, gni_cq_handle_t arrivals)
{
	void *base =
		mmap(NULL, span->len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	gni_return_t rc;

	if (base == MAP_FAILED)
		return weft_log_errno(&gni->link.log, "mmap");
	rc = GNI_MemRegister(gni->nic, (uintptr_t)base, span->len, arrivals, GNI_MEM_READWRITE,
			     ANY_INDEX, &span->handle);
	if (rc == GNI_RC_SUCCESS)
		span->addr = (uintptr_t)base;
	else
		munmap(base, span->len);
	return gni_check(gni, "GNI_MemRegister", rc);
}

void gni_unmap(struct gni *gni, struct gni_span *span)
{
	GNI_MemDeregister(gni->nic, &span->handle);
	munmap(gni_pointer(span->addr), span->len);
}

static int register_range(void *device, struct weft_registration *pin)
{
	uint32_t flags = pin->access & (FI_READ | FI_REMOTE_WRITE) ? GNI_MEM_READWRITE :
								     GNI_MEM_READ_ONLY;
	struct gni *gni = device;
	int ret;

	pin->handle = malloc(sizeof(gni_mem_handle_t));
	if (!pin->handle)
		return -FI_ENOMEM;
	ret = gni_errno(GNI_MemRegister(gni->nic, (uintptr_t)pin->base, pin->len, NULL, flags,
					ANY_INDEX, pin->handle));
	if (ret)
		free(pin->handle);
	return ret;
}

static void deregister_range(void *device, struct weft_registration *pin)
{
	GNI_MemDeregister(((struct gni *)device)->nic, pin->handle);
	free(pin->handle);
}

uint8_t *gni_slot_take(struct gni *gni)
{
	void **slot = gni->spare_slot;

	if (slot) {
		gni->spare_slot = *slot;
		gni->slots_used++;
	}
	return (uint8_t *)slot;
}

void gni_slot_give(struct gni *gni, uint8_t *slot)
{
	*(void **)(void *)slot = gni->spare_slot;
	gni->spare_slot = slot;
	gni->slots_used--;
}

int gni_memory_open(struct gni *gni)
{
	static const struct weft_cache_ops ops = { sizeof(ops), register_range, deregister_range };
	int ret = weft_cache_open(&ops, gni, &gni->link.log, &gni->cache);

	gni->slots.len = gni->settings.slots * GNI_SLOT_SIZE;
	if (ret || (ret = gni_map(gni, &gni->slots, NULL)))
		return ret;
	for (gni->slots_used = gni->settings.slots; gni->slots_used;)
		gni_slot_give(gni,
			      gni_pointer(gni->slots.addr + (gni->slots_used - 1) * GNI_SLOT_SIZE));
	return 0;
}

void gni_memory_close(struct gni *gni)
{
	if (gni->slots.addr)
		gni_unmap(gni, &gni->slots);
	weft_cache_close(gni->cache);
}

void gni_conceal(struct weft_link *link, void *handle)
{
	struct exposed *exposed = handle;

	while (exposed->count)
		weft_cache_put(gni_of(link)->cache, exposed->pins[--exposed->count]);
	free(exposed);
}

/* A handle that a peer has seen must die with its exposure, so the cache does not keep these. */
int gni_expose_region(struct weft_link *link, struct weft_exposure *exposure)
{
	uint64_t access = FI_REMOTE_READ | (exposure->writable ? FI_REMOTE_WRITE : 0);
	size_t room = weft_min(exposure->rkey_max / sizeof(struct gni_span), GNI_SPANS_MAX);
	struct exposed *exposed = calloc(1, sizeof(*exposed));

	if (!exposed)
		return -FI_ENOMEM;
	for (const struct iovec *iov = exposure->iov; iov < exposure->iov + exposure->iov_count;
	     iov++) {
		struct gni_span span = { .addr = (uintptr_t)iov->iov_base, .len = iov->iov_len };
		int ret = -FI_EMSGSIZE;

		if (!span.len)
			continue;
		if (exposed->count < room)
			ret = weft_cache_get(gni_of(link)->cache, iov->iov_base, span.len, access,
					     &exposed->pins[exposed->count]);
		if (ret) {
			gni_conceal(link, exposed);
			return ret;
		}
		span.handle = *(gni_mem_handle_t *)exposed->pins[exposed->count]->handle;
		memcpy((char *)exposure->rkey + exposed->count++ * sizeof(span), &span,
		       sizeof(span));
	}
	exposure->handle = exposed;
	return (int)(exposed->count * sizeof(struct gni_span));
}

int gni_expose(struct weft_channel *channel, struct weft_exposure *exposure)
{
	return gni_expose_region(channel->link, exposure);
}
