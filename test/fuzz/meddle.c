/* SPDX-License-Identifier: BSD-2-Clause */
/* Edits to what a real peer writes, and frames that none would. */
#include "src/engine/wire/frame.h"
#include "test/fuzz/pair.h"

static struct edit edits[8];

void meddle_reset(void)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(edits); i++)
		edits[i].kind = EDIT_NONE;
}

/* Mostly the length is honest, and the payload begins with numbers, as most kinds' do. */
size_t forge_frame(uint8_t *bytes)
{
	uint8_t first = take_byte(), shape = take_byte();
	size_t words = shape >> 2 & 15, len = words * sizeof(uint64_t);
	struct frame frame = { .control = first | (shape & 3U) << 8 };

	frame.word0 = shape & 0x40 ? WIRE_GREETING : take_number();
	frame.word1 = take_number();
	memset(bytes, 1, FORGED_MAX);
	for (size_t i = 0; i < words; i++)
		memcpy(bytes + FRAME_HEAD_SIZE + i * sizeof(uint64_t), &(uint64_t){ take_number() },
		       sizeof(uint64_t));
	if (shape & 0x80)
		len = (len + take_number()) & FRAME_LEN_MAX;
	frame.control = frame_control(frame.control, len);
	frame_pack(bytes, frame);
	return weft_min(FRAME_HEAD_SIZE + len, FORGED_MAX);
}

void meddle_arm(void)
{
	struct edit *edit = edits;
	uint8_t choice = take_byte();
	uint64_t number;

	while (edit->kind && edit + 1 < edits + WEFT_ARRAY_SIZE(edits))
		edit++;
	edit->kind = choice % 16 < EDIT_FILES ? 1 + choice % 16 : EDIT_BYTES;
	edit->wait = choice >> 5;
	edit->offset = take_number();
	if (edit->kind == EDIT_INSERT || edit->kind == EDIT_REPLACE) {
		edit->len = forge_frame(edit->bytes);
	} else if (edit->kind == EDIT_BYTES) {
		number = take_number();
		edit->len = (size_t)1 << choice % 4;
		edit->offset *= weft_min(edit->len, 4);
		memcpy(edit->bytes, &number, sizeof(number));
	}
}

const struct edit *meddle_next(void)
{
	static struct edit due;

	due.kind = EDIT_NONE;
	for (struct edit *edit = edits; edit < edits + WEFT_ARRAY_SIZE(edits); edit++) {
		if (edit->wait) {
			edit->wait--;
		} else if (edit->kind && !due.kind) {
			due = *edit;
			edit->kind = EDIT_NONE;
		}
	}
	return due.kind ? &due : NULL;
}

struct iovec meddle_apply(const struct edit *edit, const struct iovec *iov, size_t count,
			  size_t seam)
{
	size_t len = weft_iov_len(iov, count), at = len ? edit->offset % len : 0;
	uint8_t *bytes = malloc(len + FORGED_MAX);

	require(bytes);
	weft_iov_gather(bytes, iov, count, 0, len);
	seam = edit->offset % 2 ? len : weft_min(seam, len);
	if (edit->kind == EDIT_BYTES) {
		memcpy(bytes + at, edit->bytes, edit->len);
	} else if (edit->kind == EDIT_INSERT || edit->kind == EDIT_REPLACE) {
		len = edit->kind == EDIT_INSERT ? len : seam;
		memmove(bytes + seam + edit->len, bytes + seam, len - seam);
		memcpy(bytes + seam, edit->bytes, edit->len);
		len += edit->len;
	} else if (edit->kind == EDIT_CUT) {
		len = at;
	}
	return (struct iovec){ bytes, len };
}
