/* SPDX-License-Identifier: BSD-2-Clause */
#include <sys/mman.h>
#include <unistd.h>

#include "prov/shm/shm.h"

const struct weft_setting weft_shm_disable_cma = {
	.name = "FI_SHM_DISABLE_CMA",
	.type = WEFT_SETTING_BOOL,
	.help = "Send long messages through shared memory, not by cross-process copy.",
};

static void drop_doorbell(struct shm *shm)
{
	munmap(shm->doorbell, sizeof(*shm->doorbell));
	close(shm->doorbell_fd);
}

static int open_link(struct weft_link *link, union weft_addr *name)
{
	struct shm *shm = shm_of(link);
	uint64_t disabled;
	void *doorbell;
	int ret = weft_setting_number(&weft_shm_disable_cma, &disabled);

	if (ret)
		return ret;
	shm->copy_disabled = disabled;
	shm->tick.fire = shm_tick;
	weft_list_init(&shm->blocked);
	weft_list_init(&shm->copying);
	shm->doorbell_fd = shm_memory_create(&link->log, sizeof(*shm->doorbell), &doorbell);
	if (shm->doorbell_fd < 0)
		return shm->doorbell_fd;
	shm->doorbell = doorbell;
	ret = shm_token_open(shm);
	if (ret)
		goto drop_doorbell;
	ret = shm_listen(shm, (struct shm_addr *)name);
	if (ret)
		goto close_token;
	return 0;

close_token:
	shm_token_close(shm);
drop_doorbell:
	drop_doorbell(shm);
	return ret;
}

static void close_link(struct weft_link *link)
{
	struct shm *shm = shm_of(link);

	weft_timer_stop(link->loop, &shm->first_nap);
	weft_listener_close(&shm->listener);
	shm_token_close(shm);
	drop_doorbell(shm);
	weft_ids_close(&shm->conns);
}

static const struct weft_link_memory_ops memory_ops = {
	.expose = shm_expose,
	.conceal = shm_conceal,
	.copy = shm_copy,
	.tickets = shm_tickets,
};

const struct weft_link_ops weft_shm_link = {
	.abi = WEFT_LINK_ABI,
	.name = "shm",
	.link_size = sizeof(struct shm),
	.eager_max = 65536,
	.burst_max = SHM_SEND_MAX,
	.piece_max = 262144,
	.arrives = true,
	.shares_memory = true,
	.open = open_link,
	.close = close_link,
	.connect = shm_connect,
	.disconnect = shm_disconnect,
	.write = shm_write,
	.frames = &(const struct weft_link_frame_ops){ .send_max = SHM_SEND_MAX, .send = shm_send },
	.polling = &(const struct weft_link_poll_ops){ .poll = shm_poll, .arm = shm_arm },
	.memory = &memory_ops,
	.stop_accepting = shm_stop_accepting,
};
