/* The kernel, capabilities and /dev. */
#include <string.h>
#include <unistd.h>

#include "nsutil/kernel.h"
#include "policy/broker/call.h"
#include "policy/capabilities.h"
#include "policy/confine.h"
#include "policy/names.h"
#include "policy/profile.h"
#include "supervisor/tools/doctor/checks.h"
#include "supervisor/tools/package/catalogue.h"
#include "supervisor/worker/json.h"

static const struct feature {
	enum kernel_call call;
	enum severity severity;
	const char *use;
} features[] = {
	{ KERNEL_STATX, SEVERITY_ERROR, "tell mount points" },
	{ KERNEL_SECCOMP, SEVERITY_ERROR, "confine the plugin" },
	{ KERNEL_OPEN_TREE, SEVERITY_WARNING,
	  "serve Swarm, or share a directory with a container" },
	{ KERNEL_MOVE_MOUNT, SEVERITY_WARNING,
	  "serve Swarm, or share a directory with a container" },
	{ KERNEL_PIDFD_OPEN, SEVERITY_WARNING, "enter a container from outside" },
	{ KERNEL_PIDFD_SEND_SIGNAL, SEVERITY_WARNING, "enter a container from outside" },
	{ KERNEL_OPENAT2, SEVERITY_WARNING,
	  "enter a container from outside, or apply ownership at full speed" },
	{ KERNEL_MOUNT_SETATTR, SEVERITY_WARNING,
	  "heal a dead FUSE mount for running workloads, or enforce Swarm's read-only mode" },
};

/* It tries what `run` would. Without the capabilities that fails anyway, and is reported as that.
 */
static void check_broker(struct doctor_context *context)
{
	struct err e;
	AUTO_PROFILE struct profile *profile = profile_load(context->settings->profile, &e);
	struct confinement *trial = NULL;
	uint64_t held;

	if (profile && profile->brokered && capabilities_held(&held, &e) == 0 &&
	    !(broker_capabilities() & ~held) &&
	    (mntns_is_foreign(&context->ns) ? broker_check(&e) < 0
					    : !(trial = confine_prepare(profile, false, &e)))) {
		finding_add(context->findings, SEVERITY_ERROR, "kernel-feature", profile->name,
			    "%s", e.msg);
		finding_remedy(context->findings,
			       "use Linux 5.19 or later with Landlock, and allow the calls in the "
			       "container's seccomp profile; or use a profile without the broker");
	}
	confine_free(trial);
}

int check_kernel(struct doctor_context *context, struct err *e)
{
	(void)e;
	for (const struct feature *f = features; f < features + ARRAY_SIZE(features); f++) {
		struct kernel_lack lack;

		if (!kernel_lacks(f->call, &lack))
			continue;
		finding_add(context->findings, f->severity, "kernel-feature", lack.name,
			    "the system call %s is %s, so nssup cannot %s", lack.name,
			    lack.refused ? "refused" : "missing", f->use);
		finding_remedy(
			context->findings,
			"use Linux %s or later, and allow the call in the container's seccomp "
			"profile",
			lack.since);
	}
	check_broker(context);
	return 0;
}

static bool holds(cap_t held, int number)
{
	cap_flag_value_t value;

	return cap_get_flag(held, number, CAP_EFFECTIVE, &value) < 0 || value == CAP_SET;
}

static void note_missing(struct doctor_context *context, const char *who, int number,
			 const char *use)
{
	char name[NAMES_CAPABILITY_SIZE];

	names_capability_name(number, name);
	finding_add(context->findings, number == CAP_SYS_ADMIN ? SEVERITY_ERROR : SEVERITY_WARNING,
		    "capability-missing", name, "%s lacks %s, which is needed to %s", who, name,
		    use);
	if (geteuid() != 0)
		finding_remedy(context->findings, "run as root");
	else
		finding_remedy(context->findings, "add %s to the %s", name,
			       context->on_host
				       ? "service's CapabilityBoundingSet="
				       : "container's capabilities, or make it privileged");
}

static const char *own_use(int number)
{
	switch (number) {
	case CAP_SYS_ADMIN:
		return "mount and unmount";
	case CAP_CHOWN:
	case CAP_FOWNER:
	case CAP_FSETID:
	case CAP_DAC_OVERRIDE:
		return "apply ownership";
	default:
		return NULL;
	}
}

static void compare(struct doctor_context *context, const struct profile *profile, cap_t own,
		    cap_t plugin)
{
	uint64_t granted = profile_capability_mask(profile);
	bool apart = mntns_is_foreign(&context->ns);

	for (int number = 0; number < PROFILE_CAPABILITY_COUNT; number++) {
		const struct profile_rule *rule = profile->capabilities[number];
		bool brokers = profile->brokered && broker_capabilities() >> number & 1;
		const char *use = own_use(number) ?: brokers ? "broker the plugin's mounts" : NULL;
		bool own_lack = use && !holds(own, number);

		if (own_lack)
			note_missing(context, "nssup", number, use);
		/* A grant of everything asks for no capability in particular. */
		if ((granted >> number & 1) && (!rule->names_all || number == CAP_SYS_ADMIN) &&
		    !holds(plugin, number) && (apart || !own_lack))
			note_missing(context, "the plugin", number,
				     rule->names_all ? own_use(number) : rule->reason);
	}
}

int check_capabilities(struct doctor_context *context, struct err *e)
{
	AUTO_CAP cap_t own = cap_get_proc();
	AUTO_CAP cap_t plugin = cap_get_pid(context->settings->pid);

	if (!own || !plugin)
		return err_sys(e, "cannot read capabilities");

	AUTO_PROFILE struct profile *profile = profile_load(context->settings->profile, e);
	if (profile)
		compare(context, profile, own, plugin);
	return profile ? 0 : -1;
}

/* Only what that profile itself adds counts: it inherits much that one driver has no use for. */
static void compare_with_known(struct findings *findings, const char *driver,
			       const struct profile *known, json_t *held)
{
	uint64_t lacking = 0;
	char names[256];
	json_t *name;
	size_t i;

	for (int number = 0; number < PROFILE_CAPABILITY_COUNT; number++) {
		const struct profile_rule *rule = known->capabilities[number];

		if (rule && rule->allow && rule->depth == 0 && !rule->names_all)
			lacking |= BIT(number);
	}
	json_array_foreach(held, i, name) {
		int number = names_capability_number(json_string_value(name) ?: "");

		if (number >= 0)
			lacking &= ~BIT(number);
	}
	if (!lacking)
		return;
	finding_add(findings, SEVERITY_WARNING, "driver-capability", driver,
		    "the driver '%s' runs without %s, so it may answer and yet fail to mount",
		    driver, names_capability_list(lacking, names, sizeof names));
	finding_remedy(findings,
		       "use --profile %s, in a container that has what that grants; 'nssup policy "
		       "show %s' gives the reasons",
		       known->name, known->name);
}

int check_driver_capabilities(struct doctor_context *context, json_t *status, struct err *e)
{
	const char *driver = object_string(status, "plugin.name");
	json_t *held = json_object_get(json_object_get(status, "plugin"), "capabilities");
	AUTO_CATALOGUE struct catalogue catalogue = { 0 };

	if (!driver || !json_is_array(held))
		return 0;
	if (catalogue_open(&catalogue, context->settings, e) < 0)
		return -1;
	for (size_t i = 0; i < catalogue.count; i++) {
		const struct recipe *recipe = &catalogue.recipes[i];
		const char *name = object_string(recipe->options, "profile");

		if (!name || strcmp(recipe_text(recipe, "driver") ?: "", driver) != 0)
			continue;

		AUTO_PROFILE struct profile *known = profile_load(name, e);
		if (known)
			compare_with_known(context->findings, driver, known, held);
		return known ? 0 : -1;
	}
	return 0;
}

int check_devices(struct doctor_context *context, struct err *e)
{
	(void)e;
	struct mount_place place;

	if (mount_table_place(context->table, "/dev", &place) &&
	    strcmp(place.layer.fs_type, "devtmpfs") == 0)
		return 0;
	finding_add(
		context->findings, SEVERITY_WARNING, "private-dev", "/dev",
		"/dev is not the kernel's devtmpfs, so a newly attached disk does not appear in "
		"it, and a plugin that finds no filesystem there may format the disk");
	finding_remedy(context->findings, "if the plugin uses block devices, %s",
		       context->on_host ? "mount devtmpfs on /dev"
					: "bind the host's /dev into the container at /dev");
	return 0;
}
