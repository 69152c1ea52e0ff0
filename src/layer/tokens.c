/* SPDX-License-Identifier: BSD-2-Clause */
/* A token is a slot's index under 40 random bits. */
#include <stdlib.h>

#include <weft/layer.h>

#define INDEX_MASK ((UINT32_C(1) << 24) - 1)

struct weft_token_slot {
	uint64_t token; /* 0 if it is free. */
	union {
		void *object;
		uint32_t next_free;
	};
};

static bool grow(struct weft_tokens *tokens)
{
	uint32_t count = tokens->count ? 2 * tokens->count : 16;
	struct weft_token_slot *slots =
		count <= INDEX_MASK ? reallocarray(tokens->slots, count, sizeof(*slots)) : NULL;

	if (!slots)
		return false;
	for (uint32_t i = tokens->count; i < count; i++)
		slots[i] = (struct weft_token_slot){ .next_free = i + 1 };
	tokens->slots = slots;
	tokens->count = count;
	return true;
}

uint64_t weft_tokens_add(struct weft_tokens *tokens, void *object)
{
	uint32_t index = tokens->first_free;
	uint64_t token = 0;

	if (index == tokens->count && !grow(tokens))
		return 0;
	while (token <= INDEX_MASK)
		weft_random(&token, sizeof(token));
	token = (token & ~(uint64_t)INDEX_MASK) | index;
	tokens->first_free = tokens->slots[index].next_free;
	tokens->slots[index] = (struct weft_token_slot){ .token = token, .object = object };
	return token;
}

void *weft_tokens_find(const struct weft_tokens *tokens, uint64_t token)
{
	uint32_t index = token & INDEX_MASK;

	return token && index < tokens->count && tokens->slots[index].token == token ?
		       tokens->slots[index].object :
		       NULL;
}

void weft_tokens_remove(struct weft_tokens *tokens, uint64_t token)
{
	uint32_t index = token & INDEX_MASK;

	if (!token)
		return;
	tokens->slots[index] = (struct weft_token_slot){ .next_free = tokens->first_free };
	tokens->first_free = index;
}

void weft_tokens_close(struct weft_tokens *tokens)
{
	free(tokens->slots);
}
