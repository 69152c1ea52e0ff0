/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * weft-top's traffic, in both directions. While two endpoints work, clients write any bytes to
 * their sockets, and an inquirer asks over tcp through the meddler. Each snapshot that comes is
 * edited further, and weft-top then reads it, explains it and shows it in every form.
 */
#include <unistd.h>

#include "src/engine/engine.h"
#include "src/tools/top/top.h"
#include "test/fuzz/pair.h"

#define SOCKETS_MAX (CLIENTS_MAX + 2)
#define SNAPSHOTS_MAX 6

static int sockets[SOCKETS_MAX];
static size_t socket_count, snapshot_count;
static struct weft_own_endpoint inquirer;
static struct survey survey;

static struct inspect_ep *inspect_of(const struct side *side)
{
	return &engine_of(weft_handle_of(side->ep)->portal->ep->impl)->inspect;
}

static void edit(struct iovec bytes)
{
	for (uint8_t edits = take_byte() % 8; edits--;) {
		size_t len = (size_t)1 << take_below(4), at = take_number() * len;
		uint64_t number = take_number();

		memcpy((char *)bytes.iov_base + at % (bytes.iov_len - len + 1), &number, len);
	}
}

/* The fuzzer's clock hardly moves, so the input says whether the process has long been waiting. */
static void take_snapshot(struct iovec bytes)
{
	struct snapshot_head *head = bytes.iov_base;
	uint8_t how = take_byte();

	if (bytes.iov_len < sizeof(*head) || snapshot_count++ >= SNAPSHOTS_MAX) {
		free(bytes.iov_base);
		return;
	}
	head->pid = how % 4;
	head->rank = (struct weft_rank){ how % 4, 4, how & 4 ? 4 : 1, "job" };
	head->idle = head->polling = how & 8 ? 0 : 9 * WEFT_SEC;
	head->away = how & 0x10 ? 9 * WEFT_SEC : 0;
	head->cpu_time = 0;
	head->flags |= how & 0x20 ? SNAPSHOT_IS_MPIS : 0;
	head->mpi = (struct snapshot_mpi){ "Open MPI", how & 0x20 ? 5 : 0, 0,
					   .keeps_local = how & 0x40 };
	edit(bytes);
	head->rank.size = head->rank.size > 600 ? 600 : head->rank.size; /* For speed. */
	survey_adopt(&survey, bytes);
}

static void connect_client(struct side *side)
{
	struct sockaddr_storage address;
	socklen_t len = sizeof(address);
	int fd;

	if (socket_count == SOCKETS_MAX ||
	    getsockname(inspect_of(side)->listener.base.watch.fd, (void *)&address, &len))
		return;
	fd = sockets[socket_count++] = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
	require(!connect(fd, (void *)&address, len));
}

static void write_request(int fd)
{
	uint32_t words[8] = { SNAPSHOT_MAGIC, SNAPSHOT_VERSION, take_byte() };
	size_t len = take_byte() % 2 ? take_below(sizeof(words)) : sizeof(struct inquiry_request);

	edit((struct iovec){ words, sizeof(words) });
	sendto(fd, words, len, MSG_NOSIGNAL, NULL, 0);
}

static void read_answer(int fd)
{
	static char bytes[1 << 16];
	ssize_t len = recv(fd, bytes, sizeof(bytes), 0);

	fuzz_goal(0, len >= (ssize_t)sizeof(struct snapshot_head));
	if (len > 0)
		take_snapshot((struct iovec){ memcpy(must(malloc((size_t)len)), bytes, (size_t)len),
					      (size_t)len });
}

/* The first key of pair.c is the byte 1. */
static void inquire(struct side *side)
{
	const struct inquiry_ops *ops;
	struct iovec answer;
	int ret = -FI_EAGAIN;

	if (!inquirer.ep)
		require(!weft_core_own_open(&(struct weft_own_wish){ "tcp", side->info->addr_format,
								     "\1", INQUIRY_OPS },
					    &inquirer));
	ops = inquirer.ops;
	require(!ops->ask(inquirer.ep, &side->name, take_byte()));
	for (int i = 0; i < 8 && (ret == -FI_EAGAIN || ret == -FI_EINPROGRESS); i++) {
		fi_cq_read(inquirer.cq, NULL, 0);
		program_poll(side);
		fuzz_clock += WEFT_MSEC;
		ret = ops->collect(inquirer.ep, &side->name, &answer);
	}
	fuzz_goal(1, !ret);
	if (ret)
		return;
	require(side->info->ep_attr->auth_key_size && *side->info->ep_attr->auth_key == 1);
	take_snapshot(answer);
}

static void meddle(struct side *side)
{
	uint8_t how = take_byte();
	int *fd = socket_count ? &sockets[how / 8 % socket_count] : NULL;

	if (how % 8 == 0) {
		connect_client(side);
	} else if (how % 8 < 3 && fd) {
		write_request(*fd);
	} else if (how % 8 == 3 && fd) {
		read_answer(*fd);
	} else if (how % 8 == 4 && fd) {
		close(*fd);
		*fd = sockets[--socket_count];
	} else if (how % 8 == 5) {
		inquire(side);
	} else {
		take_snapshot(snapshot_take(inspect_of(side), how / 8));
	}
}

static void require_plain_text(const char *text)
{
	for (; *text; text++)
		require(*text == '\n' || (*text >= ' ' && *text <= '~'));
}

static void show_all(struct job *jobs)
{
	struct sheet sheet = { .width = 60 };
	FILE *real_output = stdout;
	char *text;
	size_t len;

	sheet.file = must(open_memstream(&text, &len));
	for (struct job *job = jobs; job; job = job->next) {
		why_explain(job);
		fuzz_goal(2, job->verdict == VERDICT_STALLED);
		fuzz_depths_reached += !!job->causes;
		show_job(&sheet, job);
		show_why(&sheet, job);
		for_each(at, job->processes.members, weft_min(job->processes.count, 4))
			show_process(&sheet, *at);
	}
	write_page(sheet.file, &(struct run){ .command = (char *[]){ NULL } }, jobs);
	stdout = sheet.file;
	show_json(jobs, NULL);
	stdout = real_output;
	fclose(sheet.file);
	require_plain_text(text);
	free(text);
}

static void finish(void)
{
	while (socket_count)
		close(sockets[--socket_count]);
	weft_core_own_close(&inquirer);
	for_each(at, survey.endpoints, survey.count)
		(*at)->err = (*at)->now.head->now % 8 ? 0 : STOPPED;
	show_all(jobs_build(&survey));
	scratch_reset();
	survey_fini(&survey);
}

void fuzz_inquiries(void)
{
	snapshot_count = 0;
	survey_init(&survey);
	pair_play(&(struct pair_plan){
		.provider = "tcp", .type = FI_EP_RDM, .meddle = meddle, .finish = finish });
}
