/* SPDX-License-Identifier: BSD-2-Clause */
/* The fuzzers whose bytes go through real sockets, where sockets.c edits them. */
#include <netinet/in.h>
#include <unistd.h>

#include "test/fuzz/pair.h"
#include "test/layers/figure.h"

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

/* Reset one of the connected sockets, so that the edits which follow meet a resume. */
static void reset_socket(size_t number)
{
	for (int fd = 3; fd < 64; fd++) {
		struct sockaddr_in peer = { 0 };

		if (getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) }) ||
		    peer.sin_family != AF_INET || number--)
			continue;

		shutdown(fd, SHUT_RDWR);
		return;
	}
}

static void reset_or_be_stranger(struct side *side)
{
	uint8_t how = take_byte();

	if (how % 4)
		reset_socket(how / 4 % 4);
	else
		be_stranger(side);
}

static void count_resumes(void)
{
	fuzz_goal(0, figure_read(sides[0].ep, "connections.resumed").value);
	fuzz_goal(1, figure_read(sides[0].ep, "connections.resumed").value > 1 &&
			     sides[0].info->ep_attr->auth_key_size);
	hang_up_all();
}

/* The engine's hello and proofs, on shm and tcp, and the handshake that resumes a connection. */
void fuzz_handshakes(void)
{
	static const struct pair_plan plans[] = {
		{ .provider = "tcp",
		  .type = FI_EP_RDM,
		  .meddle = be_stranger,
		  .finish = hang_up_all },
		{ .provider = "shm", .type = FI_EP_RDM },
		{ .provider = "weft", .type = FI_EP_RDM },
		{ .provider = "tcp",
		  .type = FI_EP_RDM,
		  .starts_connected = true,
		  .meddle = reset_or_be_stranger,
		  .finish = count_resumes },
		{ .provider = "tcp;ofi_rxm",
		  .type = FI_EP_RDM,
		  .starts_connected = true,
		  .meddle = reset_or_be_stranger,
		  .finish = count_resumes },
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
