/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The command of weft-run --report, as a child that gets each signal once. A signal to this process
 * alone is passed on. One to the process group, as from a terminal or a batch system, has reached
 * the command already, and a launcher would take a second for "abort at once". Nothing in a signal
 * tells the two apart, so an idle second child, the witness, says whether it has had the same.
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "src/tools/top/top.h"

#define WITNESS_PATIENCE_NS 50000000

static struct {
	int signal_fd, witness_fd;
	pid_t pid, witness;
	bool has_ended;
	int status;
} command;

/* A SIGKILL cannot be passed on, so the kernel is asked to do that. */
static pid_t fork_bound(void)
{
	pid_t parent = getpid(), child = fork();

	if (!child && !prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() != parent)
		_exit(EXIT_RUN_FAILURE);
	return child;
}

static _Noreturn void bear_witness(int fd)
{
	sigset_t set;
	int number;

	prctl(PR_SET_NAME, "weft-witness");
	while (recv(fd, &number, sizeof(number), 0) == sizeof(number)) {
		sigemptyset(&set);
		sigaddset(&set, number);
		number = sigtimedwait(&set, NULL, &(struct timespec){ 0, WITNESS_PATIENCE_NS });
		send(fd, &number, sizeof(number), MSG_NOSIGNAL);
	}
	_exit(0);
}

static bool start_witness(void)
{
	int fds[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds))
		return false;
	command.witness = fork_bound();
	close(fds[!!command.witness]);
	if (!command.witness)
		bear_witness(fds[1]);
	command.witness_fd = fds[0];
	return command.witness > 0;
}

bool command_start(char **words)
{
	static const int passed[] = { SIGHUP,  SIGINT,	SIGQUIT, SIGTERM, SIGUSR1,
				      SIGUSR2, SIGALRM, SIGXCPU, SIGURG };
	struct sigaction reaping;
	sigset_t set, before;

	sigemptyset(&set);
	for_each(number, passed, WEFT_ARRAY_SIZE(passed))
		sigaddset(&set, *number);
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL }, &reaping);
	sigprocmask(SIG_BLOCK, &set, &before);
	command.signal_fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
	if (command.signal_fd < 0 || !start_witness() || (command.pid = fork_bound()) < 0)
		return false;
	if (command.pid)
		return true;
	sigaction(SIGCHLD, &reaping, NULL);
	sigprocmask(SIG_SETMASK, &before, NULL);
	execvp(*words, words);
	fprintf(stderr, "weft-run: %s: %s\n", *words, strerror(errno));
	_exit(EXIT_RUN_FAILURE);
}

static bool was_for_the_group(int number)
{
	int seen = -1;

	if (send(command.witness_fd, &number, sizeof(number), MSG_NOSIGNAL) > 0)
		recv(command.witness_fd, &seen, sizeof(seen), 0);
	return seen == number;
}

bool command_has_ended(int *status)
{
	struct signalfd_siginfo info;

	while (!command.has_ended && read(command.signal_fd, &info, sizeof(info)) == sizeof(info))
		if (!was_for_the_group((int)info.ssi_signo))
			kill(command.pid, (int)info.ssi_signo);
	if (!command.has_ended)
		command.has_ended = waitpid(command.pid, &command.status, WNOHANG) > 0;
	*status = command.status;
	return command.has_ended;
}

int command_end_alike(void)
{
	int number = WTERMSIG(command.status);
	sigset_t set;

	kill(command.witness, SIGKILL);
	waitpid(command.witness, NULL, 0);
	if (!WIFSIGNALED(command.status))
		return WEXITSTATUS(command.status);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }); /* Ours would replace the command's. */
	signal(number, SIG_DFL);
	sigemptyset(&set);
	sigaddset(&set, number);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	raise(number);
	return 128 + number;
}
