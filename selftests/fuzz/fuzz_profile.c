/* A profile, then after a form feed the file base.yaml, which it may extend. */
#include <linux/audit.h>
#include <sys/capability.h>

#include "nsutil/yaml.h"
#include "policy/export.h"
#include "policy/filter.h"
#include "policy/show.h"
#include "selftests/fuzz/harness.h"

void fuzz_start(void)
{
}

/* False if the profile could lead out of the scratch directory. */
static bool put_profile(const char *path, struct wire_span text)
{
	struct err e;
	AUTO_YAML struct yaml_node *root = yaml_tree_parse(path, text.data, text.size, &e);

	for (const struct yaml_node *node = root ? root->first : NULL; node; node = node->next)
		if (node->key && strcasecmp(node->key, "extends") == 0 && node->text &&
		    (*node->text == '/' || strstr(node->text, "..")))
			return false;
	put_file(path, text);
	return true;
}

/* As the kernel demands. */
static void check_jumps(const struct sock_fprog *program)
{
	for (unsigned at = 0; at < program->len; at++) {
		struct sock_filter op = program->filter[at];
		unsigned left = program->len - at - 1;

		if (op.code == (BPF_JMP | BPF_JA))
			require(op.k < left);
		else if (BPF_CLASS(op.code) != BPF_RET)
			require(op.jt < left && op.jf < left);
	}
}

static void require_same_filter(const struct profile *a, const struct profile *b, uint32_t arch,
				enum filter_mode mode)
{
	struct sock_fprog first = { 0 }, second = { 0 };
	struct err e;

	if (filter_compile(a, arch, mode, &first, &e) < 0) {
		require_refusal(&e);
		return;
	}
	check_jumps(&first);
	require_ok(filter_compile(b, arch, mode, &second, &e) == 0);
	require(same_bytes(WIRE_SPAN(first.filter, first.len * sizeof *first.filter),
			   WIRE_SPAN(second.filter, second.len * sizeof *second.filter)));
	free(first.filter);
	free(second.filter);
}

static void require_grants_within(const struct profile *a, const struct profile *b)
{
	for (const struct profile_grant *grant = a->grants; grant; grant = grant->next) {
		const struct profile_rule *rule = profile_grant_rule(b, grant->kind, grant->name);

		require(!grant->rule->allow || (rule && rule->allow));
	}
}

static void require_same_meaning(const struct profile *a, const struct profile *b)
{
	require(strcmp(a->description ?: "", b->description ?: "") == 0);
	require(profile_capability_mask(a) == profile_capability_mask(b));
	require(a->brokered == b->brokered && (!a->brokered || a->hotplug == b->hotplug));
	require_grants_within(a, b);
	require_grants_within(b, a);
	require(a->module_count == b->module_count);
	for (size_t i = 0; i < a->module_count; i++)
		require(strcmp(a->modules[i].name, b->modules[i].name) == 0);
	require_same_filter(a, b, AUDIT_ARCH_X86_64, FILTER_REPORTING);
	require_same_filter(a, b, AUDIT_ARCH_AARCH64, FILTER_SILENT);
}

/* What `nssup policy show` prints is the same profile. */
static void check_showing(const struct profile *profile)
{
	struct err e;

	capture_begin();
	require_ok(profile_show(profile, NULL, stdout, &e) == 0);

	AUTO_FREE char *text = capture_end();
	require_printable(text);
	put_file("shown.out", WIRE_SPAN(text, strlen(text)));

	struct profile *shown = profile_load("./shown.out", &e);
	require_ok(shown);
	require_same_meaning(profile, shown);
	profile_free(shown);
	require(remove("shown.out") == 0);
}

static void check_exporting(const struct profile *profile)
{
	struct err e;
	json_auto_t *seccomp = export_seccomp(profile, "/listener", &e);

	if (!seccomp)
		require_refusal(&e);

	json_auto_t *context = export_security_context(profile, &e);
	require_ok(context);
}

void fuzz_one(struct wire_span input)
{
	struct grants grants;
	struct err e;

	if (!put_profile("top.yaml", take_until(&input, '\f')) || !put_profile("base.yaml", input))
		return;

	struct profile *profile = profile_load("top.yaml", &e);
	if (!profile) {
		require_refusal(&e);
		require(strstr(e.msg, ".yaml:") || strstr(e.msg, ">:"));
		return;
	}
	require(profile_pack_grants(profile, &grants));
	require(!profile->brokered || !(profile_capability_mask(profile) >> CAP_SYS_ADMIN & 1));
	check_showing(profile);
	check_exporting(profile);
	profile_free(profile);
}
