#include "policy/capabilities.h"

#include <linux/securebits.h>
#include <stdbool.h>
#include <unistd.h>

#include "nsutil/log.h"
#include "policy/names.h"
#include "policy/profile.h"

int capabilities_held(uint64_t *permitted, struct err *e)
{
	AUTO_CAP cap_t held = cap_get_proc();
	cap_flag_value_t value;

	if (!held)
		return err_sys(e, "cannot read nssup's own capabilities");
	*permitted = 0;
	for (int number = 0; number < PROFILE_CAPABILITY_COUNT; number++)
		if (cap_get_flag(held, number, CAP_PERMITTED, &value) == 0 && value == CAP_SET)
			*permitted |= BIT(number);
	return 0;
}

static void log_missing(uint64_t missing)
{
	char names[1024];

	/* Docker gives no plugin this one, and it serves only to grow a mounted ext4. */
	log_line(missing == BIT(CAP_SYS_RESOURCE) ? LOG_LEVEL_INFO : LOG_LEVEL_WARN,
		 "the plugin runs without %s, which its profile grants but nssup itself lacks",
		 names_capability_list(missing, names, sizeof names));
}

static bool exec_grants_capabilities(void)
{
	return geteuid() == 0 && !(cap_get_secbits() & SECBIT_NOROOT);
}

int capabilities_plan(uint64_t granted, struct capability_plan *plan, struct err *e)
{
	uint64_t permitted, bounding = 0, known = 0;

	if (capabilities_held(&permitted, e) < 0)
		return -1;
	for (int number = 0; number < cap_max_bits(); number++) {
		int bound = cap_get_bound(number);

		if (bound < 0)
			return err_sys(e, "cannot read nssup's own bounding set");
		known |= BIT(number);
		bounding |= bound ? BIT(number) : 0;
	}

	*plan = (struct capability_plan){ .keep = granted & permitted & bounding };
	if (!exec_grants_capabilities()) {
		if (cap_get_secbits() & SECBIT_NO_CAP_AMBIENT_RAISE)
			plan->keep = 0;
		plan->inherit = plan->keep;
	}

	if (permitted & BIT(CAP_SETPCAP))
		plan->unbound = bounding & ~plan->keep;
	else if (bounding & ~granted)
		log_info("nssup lacks CAP_SETPCAP, so the plugin's bounding set stays as it is; "
			 "no_new_privs keeps the plugin from gaining anything in it");

	/* A grant of everything asks for no capability in particular. */
	uint64_t missing = granted & known & ~plan->keep;
	if (missing && granted != UINT64_MAX)
		log_missing(missing);
	return 0;
}

static int set_sets(uint64_t permitted, uint64_t inheritable, struct err *e)
{
	AUTO_CAP cap_t sets = cap_init();

	for (cap_value_t number = 0; sets && number < PROFILE_CAPABILITY_COUNT; number++) {
		if (permitted & BIT(number)) {
			cap_set_flag(sets, CAP_PERMITTED, 1, &number, CAP_SET);
			cap_set_flag(sets, CAP_EFFECTIVE, 1, &number, CAP_SET);
		}
		if (inheritable & BIT(number))
			cap_set_flag(sets, CAP_INHERITABLE, 1, &number, CAP_SET);
	}
	return sets && cap_set_proc(sets) == 0 ? 0 : err_sys(e, "cannot set capabilities");
}

int capabilities_apply(const struct capability_plan *plan, struct err *e)
{
	/* CAP_SETPCAP may be permitted without being effective. */
	if (plan->unbound && set_sets(plan->keep | BIT(CAP_SETPCAP), plan->inherit, e) < 0)
		return -1;
	for (int number = 0; number < PROFILE_CAPABILITY_COUNT; number++)
		if ((plan->unbound & BIT(number)) && cap_drop_bound(number) < 0)
			return err_sys(e, "cannot drop capability %d from the bounding set",
				       number);

	/* The kernel takes out of the ambient set whatever is not inheritable. */
	if (set_sets(plan->keep, plan->inherit, e) < 0)
		return -1;
	for (int number = 0; number < PROFILE_CAPABILITY_COUNT; number++)
		if ((plan->inherit & BIT(number)) && cap_set_ambient(number, CAP_SET) < 0)
			return err_sys(e, "cannot make capability %d ambient", number);
	return 0;
}
