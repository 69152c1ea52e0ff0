/* SPDX-License-Identifier: BSD-2-Clause */
/* The fuzzers whose bytes go through real sockets, where sockets.c edits them. */
#include <netinet/in.h>
#include <unistd.h>

#include "test/fuzz/pair.h"

static int strangers[2] = { -1, -1 };

static void hang_up(size_t index)
{
	if (strangers[index] >= 0)
		close(strangers[index]);
	strangers[index] = -1;
}

static void hang_up_all(void)
{
	hang_up(0);
	hang_up(1);
}

/* A third party calls a tcp port, and says anything. */
static void be_stranger(struct side *side)
{
	int *fd = &strangers[side - sides];
	uint8_t how = take_byte(), bytes[FORGED_MAX];
	size_t len = how % 4 == 1 ? take_byte() : 0;

	if (how % 4 == 3) {
		hang_up((size_t)(side - sides));
		return;
	}
	if (*fd < 0) {
		*fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
		(void)connect(*fd, (struct sockaddr *)&side->name, sizeof(struct sockaddr_in));
	}
	take_bytes(bytes, len);
	send(*fd, bytes, len ? len : forge_frame(bytes), MSG_NOSIGNAL);
}

/* The engine's hello and proofs, on shm and tcp. */
void fuzz_handshakes(void)
{
	static const struct pair_plan plans[] = {
		{ .provider = "tcp",
		  .type = FI_EP_RDM,
		  .meddle = be_stranger,
		  .finish = hang_up_all },
		{ .provider = "shm", .type = FI_EP_RDM },
		{ .provider = "weft", .type = FI_EP_RDM },
	};

	pair_play(&take_one_of(plans));
}

/* FI_EP_MSG: a connect, an accept or a reject, each with private data. */
void fuzz_calls(void)
{
	pair_play(&(struct pair_plan){ .provider = "tcp",
				       .type = FI_EP_MSG,
				       .meddle = be_stranger,
				       .finish = hang_up_all });
}

void fuzz_rxd(void)
{
	pair_play(&(struct pair_plan){ .provider = "udp;ofi_rxd",
				       .type = FI_EP_RDM,
				       .starts_connected = take_byte() % 2 });
}

/* The greetings, heads and windows of rxm and mrail. */
void fuzz_layers(void)
{
	static const char *const providers[] = { "tcp;ofi_rxm", "ofi_mrail",
						 "udp;ofi_rxd;ofi_mrail" };
	uint8_t choice = take_byte();

	pair_play(&(struct pair_plan){ .provider = providers[choice / 2 % 3],
				       .type = FI_EP_RDM,
				       .starts_connected = choice % 2 });
}
