/* SPDX-License-Identifier: BSD-2-Clause */
#include <dlfcn.h>

#include "test/aries/cases/cases.h"

void hint_nic(struct fi_info *hints)
{
	hint_mr_modes(hints);
	unsetenv("ARIES_NOISE");
}

const struct aries_control *aries(void)
{
	static const struct aries_control *control;
	void *model = control ? NULL : dlopen("libaries-model.so", RTLD_NOW | RTLD_NOLOAD);

	if (model)
		control = dlsym(model, "aries_control");
	if (!control)
		check_skip("it needs the model of Aries");
	return control;
}

struct aries_counters aries_counters(void)
{
	struct aries_counters counters;

	aries()->read(&counters);
	return counters;
}

struct target target_open(struct rig *rig, size_t len)
{
	struct target target = { window_over(rig, rig_pattern(rig, len, 1), len, REMOTE_ACCESS),
				 0 };
	struct request *first = request_word(rig, READ, 0, target.window.peer);

	aries();
	require_equal((uintptr_t)target.window.bytes % WORD, 0);
	target.start = trade(rig, (uintptr_t)target.window.bytes);
	if (rig->rank == 0)
		rig_wait(rig, &request_post(rig, first)->op); /* Some cases make it fail. */
	rig_meet(rig);
	focus_on(&target);
	return target;
}

void focus_on(const struct target *target)
{
	aries()->focus(target->start, target->window.len);
}

void expect_posts(uint64_t fma, uint64_t bte, uint64_t atomic)
{
	struct aries_counters counters = aries_counters();

	expect_equal(counters.posts[ARIES_FMA], fma);
	expect_equal(counters.posts[ARIES_BTE], bte);
	expect_equal(counters.posts[ARIES_AMO], atomic);
	expect_equal(counters.ends, fma + bte + atomic);
}

void expect_nothing_held(struct rig *rig)
{
	eventually(rig, !rig_stat(rig, "gni.descriptors.used") &&
				!rig_stat(rig, "gni.slots.used") && !aries_counters().live_posts);
	for (int rule = 1; rule <= ARIES_RULES; rule++)
		expect_equal(aries_counters().violations[rule], 0);
}
