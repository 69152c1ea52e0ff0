/* SPDX-License-Identifier: BSD-2-Clause */
/* What the whole model shares: its mutex, settings, random state, faults and counters. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "test/aries/model/model.h"

#define UNATTENDED_NS 2000000

struct model model = { .nics = { &model.nics, &model.nics } };

const char *gni_err_str[] = {
	"GNI_RC_SUCCESS",	   "GNI_RC_NOT_DONE",	     "GNI_RC_INVALID_PARAM",
	"GNI_RC_ERROR_RESOURCE",   "GNI_RC_TIMEOUT",	     "GNI_RC_PERMISSION_ERROR",
	"GNI_RC_DESCRIPTOR_ERROR", "GNI_RC_ALIGNMENT_ERROR", "GNI_RC_INVALID_STATE",
	"GNI_RC_NO_MATCH",	   "GNI_RC_SIZE_ERROR",	     "GNI_RC_TRANSACTION_ERROR",
	"GNI_RC_ILLEGAL_OP",	   "GNI_RC_ERROR_NOMEM",
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool has_thread;
static uint64_t random_state, focus_start, focus_len = UINT64_MAX;
static struct aries_fault faults[ARIES_FAULTS_MAX];

static struct aries_nic *nic_of(struct weft_list *node)
{
	return weft_container_of(node, struct aries_nic, object.node);
}

static uint64_t setting(const char *name, uint64_t fallback, uint64_t max)
{
	const char *text = getenv(name);
	char *end;
	uint64_t value = text && *text ? strtoull(text, &end, 10) : fallback;

	if (!text || !*text || (!*end && value <= max))
		return value;
	fprintf(stderr, "aries: %s is not a number up to %llu, and is ignored\n", name,
		(unsigned long long)max);
	return fallback;
}

static void before_fork(void)
{
	pthread_mutex_lock(&mutex);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&mutex);
}

static void in_child(void)
{
	weft_list_for_each(node, &model.nics)
		close(nic_of(node)->name_fd);
	weft_list_init(&model.nics);
	model.forks++;
	model.counters = (struct aries_counters){ 0 };
	has_thread = false;
	has_work = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	pthread_mutex_unlock(&mutex);
}

static void watch_forks(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
}

void model_enter(void)
{
	pthread_once(&once, watch_forks);
	pthread_mutex_lock(&mutex);
	if (model.counters.live_objects) /* Settings hold from the first domain to the last. */
		return;
	random_state = setting("ARIES_SEED", 1, UINT64_MAX);
	model.noise = setting("ARIES_NOISE", 0, 1000);
	model.gemini = setting("ARIES_GEMINI", 0, 1);
	model.strict = setting("ARIES_STRICT", 0, 1);
	model.regions_max = setting("ARIES_MAX_REGIONS", REGIONS_MAX, REGIONS_MAX);
	model.cqs_max = setting("ARIES_MAX_CQS", 64, 1024);
	model.posts_max = setting("ARIES_MAX_POSTS", DEPTH_MAX, DEPTH_MAX);
}

gni_return_t model_leave(gni_return_t ret)
{
	pthread_mutex_unlock(&mutex);
	return ret;
}

void model_nap(void)
{
	pthread_mutex_unlock(&mutex);
	usleep(200);
	pthread_mutex_lock(&mutex);
}

/* A NIC steps as its process polls, which a seed can repeat. This is for one that has stopped. */
static void *keep_moving(void *unused)
{
	pthread_mutex_lock(&mutex);
	for (;;) {
		bool flying = false;

		weft_list_for_each(node, &model.nics) {
			struct aries_nic *nic = nic_of(node);

			if (nic->steps == nic->steps_seen)
				while (nic_is_busy(nic))
					nic_step(nic);
			nic->steps_seen = nic->steps;
			flying |= !weft_list_empty(&nic->flying);
		}
		if (!flying)
			pthread_cond_wait(&has_work, &mutex);
		pthread_mutex_unlock(&mutex);
		nanosleep(&(struct timespec){ .tv_nsec = UNATTENDED_NS }, NULL);
		pthread_mutex_lock(&mutex);
	}
	return NULL;
}

void model_keep_moving(void)
{
	sigset_t all, old;
	pthread_t thread;

	pthread_cond_signal(&has_work);
	if (has_thread)
		return;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	has_thread = !pthread_create(&thread, NULL, keep_moving, NULL);
	if (has_thread) {
		pthread_setname_np(thread, "aries-nic");
		pthread_detach(thread);
	}
	pthread_sigmask(SIG_SETMASK, &old, NULL);
}

size_t draw(size_t bound)
{
	random_state = random_state * 6364136223846793005U + 1442695040888963407U;
	return (size_t)(random_state >> 33) % bound;
}

uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void flag(int rule, const char *what)
{
	model.counters.violations[rule]++;
	fprintf(stderr, "aries: rule %d is broken: %s\n", rule, what);
	if (model.strict)
		_exit(ARIES_STRICT_STATUS);
}

gni_return_t violation(int rule, gni_return_t ret, const char *what)
{
	if (model.strict)
		flag(rule, what);
	model.counters.violations[rule]++;
	return ret;
}

bool is_in_focus(uint64_t remote)
{
	return remote - focus_start < focus_len;
}

/* Noise is only what a correct program can get over. */
static struct aries_fault noise_for(enum aries_engine engine)
{
	struct aries_fault fault = { engine, .recoverable = true };

	if (draw(1000) < model.noise)
		fault.mishap = engine >= ARIES_AMO ? ARIES_REFUSE : ARIES_REFUSE + draw(4);
	return fault;
}

struct aries_fault fault_for(enum aries_engine engine, bool in_focus)
{
	for (struct aries_fault *fault = faults; in_focus && fault < faults + ARIES_FAULTS_MAX;
	     fault++) {
		if (!fault->count || fault->engine != engine)
			continue;
		if (fault->skip) {
			fault->skip--;
			continue;
		}
		fault->count--;
		return *fault;
	}
	return noise_for(engine);
}

void *object_new(size_t size, enum kind kind, struct weft_list *list)
{
	struct object *object = calloc(1, size);

	if (!object)
		return NULL;
	object->kind = kind;
	object->forks = model.forks;
	weft_list_init(&object->node);
	if (list)
		weft_list_append(list, &object->node);
	model.counters.live_objects++;
	return object;
}

void object_free(struct object *object)
{
	model.counters.live_objects--;
	weft_list_unlink(&object->node);
	free(object);
}

static void read_counters(struct aries_counters *counters)
{
	model_enter();
	*counters = model.counters;
	model_leave(GNI_RC_SUCCESS);
}

static void focus(uint64_t start, uint64_t len)
{
	model_enter();
	focus_start = start;
	focus_len = len;
	weft_list_for_each(nic, &model.nics) /* The end of an earlier post must not count. */
		weft_list_for_each(node, &nic_of(nic)->flying)
			transfer_of(node)->in_focus = false;
	memset(faults, 0, sizeof(faults));
	memset(&model.counters, 0, offsetof(struct aries_counters, registrations));
	model_leave(GNI_RC_SUCCESS);
}

static bool inject(struct aries_fault fault)
{
	size_t i = 0;

	model_enter();
	while (i < ARIES_FAULTS_MAX && faults[i].count)
		i++;
	if (i < ARIES_FAULTS_MAX)
		faults[i] = fault;
	model_leave(GNI_RC_SUCCESS);
	return i < ARIES_FAULTS_MAX;
}

const struct aries_control aries_control = { read_counters, focus, inject };
