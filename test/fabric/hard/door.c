/* SPDX-License-Identifier: BSD-2-Clause */
/* Who may reach an endpoint of the weft provider that has no job key. Rank 0 is the caller. */
#include <stdio.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define DOOR_CASE(function, ...)                                                     \
	TRANSFER_CASE(function, .caps = FI_RMA, .types = ON_RDM, .provider = "weft", \
		      .one_host = true, .weft_only = true, __VA_ARGS__)
#define OTHER_USER 65534

static void drop_key(struct rig *rig)
{
	unsetenv("FI_WEFT_AUTH_KEY");
}

static void become_other_user(struct rig *rig)
{
	drop_key(rig);
	if (!rig->rank && (geteuid() || setuid(OTHER_USER)))
		check_skip("only root can be another user");
}

static void listen_on_known_port(struct rig *rig, int rank)
{
	struct fi_info *hints = rig_hints(rig);
	char service[8];

	become_other_user(rig);
	if (rig->rank == rank) {
		snprintf(service, sizeof(service), "%d", 20000 + getpid() % 10000);
		fi_freeinfo(rig->info);
		require_ok(fi_getinfo(TOOL_API_VERSION, "127.0.0.1", service, FI_SOURCE, hints,
				      &rig->info));
	}
	fi_freeinfo(hints);
}

/* Rank 0 has the address and the region's key. It is refused with @cause, or with NULL let in. */
static void try_the_door(struct rig *rig, const char *cause)
{
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);
	struct request *write = request_word(rig, WRITE, 7, window.peer);

	if (!rig->rank) {
		await(rig, &request_post(rig, write)->op, cause ? FI_EACCES : 0);
		require(!cause || strstr(write->op.cause, cause));
	}
	rig_meet(rig);
	require_equal(*window.bytes, rig->rank && !cause ? 7 : 0);
}

DOOR_CASE(another_user_is_not_dialled, .adjust = become_other_user, .finish = end_at_once)
{
	try_the_door(rig, "it is another user's");
}

/* A caller on a known port checks nobody, so this is the callee's own refusal. */
static void call_from_known_port(struct rig *rig)
{
	listen_on_known_port(rig, 0);
}

DOOR_CASE(another_user_is_refused, .adjust = call_from_known_port, .finish = end_at_once,
	  .no_insert = true)
{
	if (!rig->rank)
		rig->peer = rig_insert(rig, 1);
	try_the_door(rig, "it takes only its own user");
}

DOOR_CASE(a_server_that_was_named_by_its_port_may_call_back, .adjust = call_from_known_port,
	  .finish = end_at_once)
{
	try_the_door(rig, NULL);
}

static void serve_on_known_port(struct rig *rig)
{
	listen_on_known_port(rig, 1);
}

DOOR_CASE(a_known_port_is_open, .adjust = serve_on_known_port, .finish = end_at_once)
{
	try_the_door(rig, NULL);
}

static void share_key(struct rig *rig)
{
	become_other_user(rig);
	setenv("FI_WEFT_AUTH_KEY", "a key for both", 1);
}

DOOR_CASE(another_user_with_the_key_is_let_in, .adjust = share_key, .finish = end_at_once)
{
	try_the_door(rig, NULL);
}

/* Return rank 1's address as text, cut at the slash before its random part. */
static char *cut_address(struct rig *rig, char **random)
{
	char *text = rig_alloc(rig, ADDR_ROOM);

	fi_av_straddr(rig->av, rig->names[1], text, &(size_t){ ADDR_ROOM });
	*random = strrchr(text, '/');
	*(*random)++ = '\0';
	(*random)[strcspn(*random, "?")] = '\0';
	require_equal(strlen(*random), 20);
	return text;
}

DOOR_CASE(its_host_and_port_are_not_enough, .adjust = drop_key, .setting = "FI_WEFT_LINKS=tcp")
{
	char *random, *text = cut_address(rig, &random);

	require_equal(fi_av_insertsvc(rig->av, text, NULL, &rig->peer, 0, NULL), 1);
	try_the_door(rig, "by its whole address");
}

DOOR_CASE(its_socket_does_not_show_the_random_part, .adjust = drop_key)
{
	FILE *sockets = fopen("/proc/net/unix", "r");
	char line[256], *random;
	bool any = false;

	cut_address(rig, &random);
	require(sockets);
	while (fgets(line, sizeof(line), sockets)) {
		any |= !!strstr(line, "@weft-");
		require(!strstr(line, random));
	}
	fclose(sockets);
	require(any);
}
