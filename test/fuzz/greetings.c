/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How shm connects. Besides the edits to real greetings, a third party calls the listeners, with
 * greetings that are right but for what the input changes.
 */
#include <unistd.h>

#include "test/fuzz/shm.h"

#define CALLS_MAX (SHM_INCOMING + 2)

static int calls[CALLS_MAX];
static size_t call_count;

static void hang_up_all(void)
{
	while (call_count)
		close(calls[--call_count]);
	fence_hides_proc = false;
}

static void call_silently(struct side *side, size_t count)
{
	for (; count && call_count < CALLS_MAX; count--) {
		int fd = shm_socket_dial(link_of(side), &link_of(side)->name, &(pid_t){ 0 });

		if (fd >= 0)
			calls[call_count++] = fd;
	}
}

/* As the other side would send it. The nonces are drawn, so no input could guess them. */
static struct shm_greeting forge_greeting(struct side *side, uint8_t how)
{
	struct shm *own = link_of(side), *other = link_of(other_than(side));
	struct shm_greeting greeting = shm_greeting_from(other, take_below(SHM_MEMORY + 1));
	const struct shm_conn *from = weft_ids_at(&other->conns, greeting.index = how % 4);
	const struct shm_conn *to = weft_ids_at(&own->conns, greeting.peer_index = how / 4 % 4);
	const struct shm *lender = how & 0x10 ? own : other;

	greeting.nonce = from ? from->nonce : 0;
	greeting.peer_nonce = to ? to->nonce : 0;
	greeting.inode = lender->segments->inode;
	greeting.handle = lender->segments->handle;
	greeting.err = greeting.kind == SHM_FAREWELL ? take_byte() : 0;
	if (how & 0x20)
		greeting.name = own->name;
	if (how & 0x40)
		scribble(&greeting, sizeof(greeting));
	return greeting;
}

static void greet(struct side *side)
{
	uint8_t how = take_byte();
	struct shm_greeting greeting = forge_greeting(side, how);

	call_silently(side, !call_count);
	if (!call_count)
		return;
	shm_socket_send(link_of(side), calls[--call_count], &greeting,
			how & 0x80 ? greeting.handle : -1);
	close(calls[call_count]);
}

static void meddle(struct side *side)
{
	uint8_t how = take_byte();

	if (how % 4 == 0)
		fence_hides_proc = !fence_hides_proc;
	else if (how % 4 == 1)
		call_silently(side, how / 4);
	else
		greet(side);
}

static void finish(void)
{
	for (struct side *side = sides; side < sides + 2; side++) {
		struct shm *shm = link_of(side);

		fuzz_goal(0, shm->segments_asked && conn_of(side));
		fuzz_goal(1, !shm->segments_asked && conn_of(side));
		fuzz_goal(2, shm->incoming[SHM_INCOMING - 1].since);
	}
	hang_up_all();
}

void fuzz_greetings(void)
{
	fence_hides_proc = take_byte() % 2;
	pair_play(&(struct pair_plan){
		.provider = "shm", .type = FI_EP_RDM, .meddle = meddle, .finish = finish });
}
