/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A link between endpoints of one process that is as awkward as the contract allows: by the test's
 * seed, it takes part of a write, and hands bytes over late and in pieces of any size.
 */
#ifndef WEFT_TEST_PIPE_LINK_H
#define WEFT_TEST_PIPE_LINK_H

#include <weft/link.h>

#define PIPE_EAGER_MAX 4000

struct pipe_end;

/* Addresses are one uint64_t, counted from 1. */
extern const struct weft_provider pipe_provider;

/* The endpoint's first channel, or NULL. */
struct pipe_end *pipe_first_channel(uint64_t address);
/* Put bytes before the endpoint as if its peer had written them. */
void pipe_forge(struct pipe_end *end, const void *bytes, size_t len);
/* Cut the channel at both ends, losing what is in flight. */
void pipe_break(struct pipe_end *end);
/* How many writes were cut short that began with a sealed frame. */
extern size_t pipe_cut_injects;
/* Endpoints that open while this is set also copy both ways, and settle late, as a layer's do. */
extern bool pipe_is_layer;
/* Endpoints that open while this is set also take whole frames, or at random refuse them. */
extern bool pipe_takes_frames;
/* How many frames were taken, and how many refused, while input was being handed up. */
extern size_t pipe_answers_taken, pipe_answers_refused;
/* Nothing settles while this is set. */
extern bool pipe_holds_settling;
/* How many copies have ended well, at random with an error, and because their window closed. */
extern size_t pipe_copies_done, pipe_copies_failed, pipe_copies_cut;

#endif
