/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a job's bytes become. The NIC reads only whole words of 4 bytes. So a short unaligned read
 * takes the words around it into a slot. A longer one takes its body straight, and the words at its
 * two edges into a slot. Only the wanted bytes are copied out of a slot.
 */
#include "prov/gni/gni.h"

#define WORD 4
#define BOUNCED_BELOW (GNI_SLOT_SIZE - WORD)
#define PIECE_MAX ((size_t)512 << 20) /* The most that the BTE is known to take. */

/* The part of a piece that goes straight, between a head and a tail that do not. */
struct shape {
	size_t head, body, tail;
	bool by_bte;
};

static struct gni *gni_of_job(const struct gni_job *job)
{
	return gni_of_conn(job->conn);
}

static struct shape shape_of(const struct gni_job *job, const struct gni_piece *piece)
{
	uint64_t addr = piece->remote.addr, len = piece->remote.len;
	struct shape shape = { .body = len };

	if (job->kind >= GNI_JOB_ATOMIC)
		return (struct shape){ .head = len };
	if (job->kind == GNI_JOB_GET && (addr | len) % WORD) {
		if (len < BOUNCED_BELOW)
			return (struct shape){ .head = len };
		shape.head = -addr % WORD;
		shape.tail = (addr + len) % WORD;
		shape.body = len - shape.head - shape.tail;
	}
	shape.by_bte = len >= gni_of_job(job)->settings.bte_threshold;
	return shape;
}

/* The piece that starts at a job's byte @at. */
static struct gni_piece piece_at(const struct gni_job *job, size_t at)
{
	const struct weft_copy *copy = job->copy;
	size_t skip = (copy ? copy->offset : 0) + at;
	const struct gni_span *span = job->spans;
	struct gni_piece piece = { 0 };

	while (skip >= span->len)
		skip -= span++->len;
	piece.remote = (struct gni_span){ span->handle, span->addr + skip, span->len - skip };
	if (!copy)
		return piece;
	piece.remote.len = weft_min(weft_min(piece.remote.len, copy->len - at), PIECE_MAX);
	if (job->kind == GNI_JOB_ATOMIC)
		return piece;
	while (at >= copy->iov[piece.entry].iov_len)
		at -= copy->iov[piece.entry++].iov_len;
	piece.local = (uint8_t *)copy->iov[piece.entry].iov_base + at;
	piece.remote.len = weft_min(piece.remote.len, copy->iov[piece.entry].iov_len - at);
	return piece;
}

int gni_pin(struct gni_job *job)
{
	uint64_t access = job->kind == GNI_JOB_GET ? FI_READ | FI_WRITE : FI_WRITE;
	const struct weft_copy *copy = job->copy;
	int ret = 0;

	for (size_t at = 0; at < copy->len && !ret;) {
		struct gni_piece piece = piece_at(job, at);
		const struct iovec *iov = &copy->iov[piece.entry];
		struct shape shape = shape_of(job, &piece);

		if (!job->pins[piece.entry] &&
		    (job->kind == GNI_JOB_GET ? shape.body : shape.by_bte))
			ret = weft_cache_get(
				gni_of_job(job)->cache, piece.local,
				weft_min(iov->iov_len -
						 (size_t)(piece.local - (uint8_t *)iov->iov_base),
					 copy->len - at),
				access, &job->pins[piece.entry]);
		at += piece.remote.len;
	}
	return ret;
}

void gni_unpin(struct gni_job *job)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(job->pins); i++)
		if (job->pins[i])
			weft_cache_put(gni_of_job(job)->cache, job->pins[i]);
}

void gni_plan_round(struct gni_job *job)
{
	size_t at = job->done, len = job->copy ? job->copy->len : job->spans->len;
	size_t slots = gni_of_job(job)->settings.slots;

	for (job->piece_count = 0; at < len && job->piece_count < GNI_PIECES_MAX;) {
		struct gni_piece piece = piece_at(job, at);
		struct shape shape = shape_of(job, &piece);

		if ((shape.by_bte && job->piece_count) || ((shape.head || shape.tail) && !slots--))
			return;
		job->pieces[job->piece_count++] = piece;
		at += piece.remote.len;
		if (shape.by_bte)
			return;
	}
}

bool gni_round_uses_bte(const struct gni_job *job)
{
	return shape_of(job, job->pieces).by_bte;
}

size_t gni_round_links(const struct gni_job *job)
{
	size_t count = 0;

	for (size_t i = 0; i < job->piece_count; i++) {
		struct shape shape = shape_of(job, &job->pieces[i]);

		count += (size_t)(!!shape.head + (shape.body && !shape.by_bte) + !!shape.tail);
	}
	return count;
}

void gni_round_give_slots(struct gni_job *job)
{
	for (struct gni_piece *piece = job->pieces; piece < job->pieces + job->piece_count;
	     piece++) {
		if (piece->slot)
			gni_slot_give(gni_of_job(job), piece->slot);
		piece->slot = NULL;
	}
}

bool gni_round_take_slots(struct gni_job *job)
{
	for (struct gni_piece *piece = job->pieces; piece < job->pieces + job->piece_count;
	     piece++) {
		struct shape shape = shape_of(job, piece);

		if ((shape.head || shape.tail) && !(piece->slot = gni_slot_take(gni_of_job(job)))) {
			gni_round_give_slots(job);
			return false;
		}
	}
	return true;
}

/* Make a range a descriptor's own, or else the next element of its chain. */
static void add(struct gni_post *post, const struct gni_job *job, struct gni_span remote,
		const void *local, const gni_mem_handle_t *local_handle)
{
	gni_mem_handle_t handle = local_handle ? *local_handle : (gni_mem_handle_t){ 0 };
	gni_post_descriptor_t *head = &post->head;
	size_t at = post->count++;

	if (!at) {
		head->local_addr = (uintptr_t)local;
		head->local_mem_hndl = handle;
		head->remote_addr = remote.addr;
		head->remote_mem_hndl = remote.handle;
		head->length = remote.len;
	} else if (job->kind == GNI_JOB_PUT) {
		*(at == 1 ? &head->next_descr : &post->chain[at - 2].put.next_descr) =
			&post->chain[at - 1].put;
		post->chain[at - 1].put = (gni_ct_put_post_descriptor_t){
			.ep_hndl = job->conn->datagram.ep,
			.local_addr = (uintptr_t)local,
			.remote_addr = remote.addr,
			.remote_mem_hndl = remote.handle,
			.length = remote.len,
		};
	} else {
		*(at == 1 ? &head->next_descr : &post->chain[at - 2].get.next_descr) =
			&post->chain[at - 1].get;
		post->chain[at - 1].get = (gni_ct_get_post_descriptor_t){
			.ep_hndl = job->conn->datagram.ep,
			.local_addr = (uintptr_t)local,
			.local_mem_hndl = handle,
			.remote_addr = remote.addr,
			.remote_mem_hndl = remote.handle,
			.length = remote.len,
		};
	}
}

/* The whole words that hold @len bytes of a piece, from its byte @at on. */
static struct gni_span words_around(const struct gni_piece *piece, size_t at, size_t len)
{
	uint64_t addr = piece->remote.addr + at, before = addr % WORD;

	return (struct gni_span){ piece->remote.handle, addr - before,
				  (before + len + WORD - 1) / WORD * WORD };
}

void gni_round_describe(const struct gni_job *job, struct gni_post *bte, struct gni_post *fma)
{
	const gni_mem_handle_t *slots = &gni_of_job(job)->slots.handle;

	for (const struct gni_piece *piece = job->pieces; piece < job->pieces + job->piece_count;
	     piece++) {
		const struct weft_registration *pin = job->pins[piece->entry];
		struct shape shape = shape_of(job, piece);

		if (shape.body)
			add(shape.by_bte ? bte : fma, job,
			    (struct gni_span){ piece->remote.handle,
					       piece->remote.addr + shape.head, shape.body },
			    piece->local + shape.head, pin ? pin->handle : NULL);
		if (shape.head)
			add(fma, job, words_around(piece, 0, shape.head), piece->slot, slots);
		if (shape.tail)
			add(fma, job, words_around(piece, shape.head + shape.body, shape.tail),
			    piece->slot + WORD, slots);
	}
}

void gni_round_finish(struct gni_job *job)
{
	for (struct gni_piece *piece = job->pieces; piece < job->pieces + job->piece_count;
	     piece++) {
		struct shape shape = shape_of(job, piece);
		uint8_t *local = job->word ? (uint8_t *)&job->word->result : piece->local;

		if (shape.head)
			memcpy(local, piece->slot + piece->remote.addr % WORD, shape.head);
		if (shape.tail)
			memcpy(local + shape.head + shape.body, piece->slot + WORD, shape.tail);
		job->done += piece->remote.len;
	}
}
