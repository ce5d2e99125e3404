#include "policy/capabilities.h"

#include <linux/securebits.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/capability.h>
#include <unistd.h>

#include "nsutil/log.h"
#include "policy/names.h"

#define BIT(number) (UINT64_C(1) << (number))

enum {
	MASK_BITS = 64
};

struct holdings {
	uint64_t known, permitted, bounding; /* `known` to this kernel */
};

static int read_holdings(struct holdings *held, struct err *e)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[2] = { 0 };

	if (capget(&header, data) < 0)
		return err_sys(e, "cannot read nssup's own capabilities");
	*held = (struct holdings){ .permitted = data[0].permitted | (uint64_t)data[1].permitted
									    << 32 };

	for (int number = 0; number < MASK_BITS; number++) {
		int bound = cap_get_bound(number);

		if (bound < 0 && errno == EINVAL && number > 0)
			break;
		if (bound < 0)
			return err_sys(e, "cannot read nssup's own bounding set");
		held->known |= BIT(number);
		if (bound)
			held->bounding |= BIT(number);
	}
	return 0;
}

int capabilities_held(uint64_t *permitted, struct err *e)
{
	struct holdings held;

	if (read_holdings(&held, e) < 0)
		return -1;
	*permitted = held.permitted;
	return 0;
}

static void log_missing(uint64_t missing)
{
	char names[1024] = "", name[NAMES_CAPABILITY_SIZE];
	size_t used = 0;

	for (int number = 0; number < MASK_BITS && used < sizeof(names); number++) {
		if (!(missing & BIT(number)))
			continue;

		used += snprintf(names + used, sizeof(names) - used, "%s%s", used ? ", " : "",
				 names_capability_name(number, name));
	}
	/* Docker gives no plugin this one, and it serves only to grow a mounted ext4. */
	log_line(missing == BIT(CAP_SYS_RESOURCE) ? LOG_LEVEL_INFO : LOG_LEVEL_WARN,
		 "the plugin runs without %s, which its profile grants but nssup itself lacks",
		 names);
}

static bool exec_grants_capabilities(void)
{
	return geteuid() == 0 && !(cap_get_secbits() & SECBIT_NOROOT);
}

int capabilities_plan(uint64_t granted, struct capability_plan *plan, struct err *e)
{
	struct holdings held;

	if (read_holdings(&held, e) < 0)
		return -1;

	*plan = (struct capability_plan){ .keep = granted & held.permitted & held.bounding };
	if (!exec_grants_capabilities()) {
		if (cap_get_secbits() & SECBIT_NO_CAP_AMBIENT_RAISE)
			plan->keep = 0;
		plan->inherit = plan->keep;
	}

	if (held.permitted & BIT(CAP_SETPCAP))
		plan->unbound = held.bounding & ~plan->keep;
	else if (held.bounding & ~granted)
		log_info("nssup lacks CAP_SETPCAP, so the plugin's bounding set stays as it is; "
			 "no_new_privs keeps the plugin from gaining anything in it");

	/* A grant of everything asks for no capability in particular. */
	uint64_t missing = granted & held.known & ~plan->keep;
	if (missing && granted != UINT64_MAX)
		log_missing(missing);
	return 0;
}

/* libcap's cap_set_proc() needs a cap_t, which is allocated. */
static int set_sets(uint64_t permitted, uint64_t inheritable, struct err *e)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[2];

	for (unsigned half = 0; half < ARRAY_SIZE(data); half++) {
		data[half].permitted = data[half].effective = permitted >> (32 * half);
		data[half].inheritable = inheritable >> (32 * half);
	}
	return capset(&header, data) < 0 ? err_sys(e, "cannot set capabilities") : 0;
}

int capabilities_apply(const struct capability_plan *plan, struct err *e)
{
	/* CAP_SETPCAP may be permitted without being effective. */
	if (plan->unbound && set_sets(plan->keep | BIT(CAP_SETPCAP), plan->inherit, e) < 0)
		return -1;
	for (int number = 0; number < MASK_BITS; number++)
		if ((plan->unbound & BIT(number)) && cap_drop_bound(number) < 0)
			return err_sys(e, "cannot drop capability %d from the bounding set",
				       number);

	/* The kernel takes out of the ambient set whatever is not inheritable. */
	if (set_sets(plan->keep, plan->inherit, e) < 0)
		return -1;
	for (int number = 0; number < MASK_BITS; number++)
		if ((plan->inherit & BIT(number)) && cap_set_ambient(number, CAP_SET) < 0)
			return err_sys(e, "cannot make capability %d ambient", number);
	return 0;
}
