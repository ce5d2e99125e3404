/* profile_load(): finds a profile's files and reads them, the one that extends nothing first. */
#include "policy/profile.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "nsutil/text.h"
#include "nsutil/yaml.h"
#include "policy/builtin.h"
#include "policy/names.h"
#include "policy/rules.h"
#include "policy/schema.h"

/* One file in a chain of `extends`. */
struct profile_file {
	struct yaml_node *root;
	const struct builtin_profile *builtin; /* NULL for a file on disk */
	dev_t device;
	ino_t inode;
	const struct yaml_node *description, *extends;
	struct rule_lists lists;
};

struct profile_chain {
	struct profile_file sources[PROFILE_MAX_FILES];
	unsigned count;
};

static const struct profile_rule nothing_allowed = {
	.names_all = true,
	.error = ENOSYS,
	.origin = "a profile that extends none",
};

bool profile_name_is_file(const char *name)
{
	const char *suffix = strrchr(name, '.') ?: "";

	return strchr(name, '/') || strcasecmp(suffix, ".yaml") == 0 ||
	       strcasecmp(suffix, ".yml") == 0;
}

static int open_builtin(struct profile_file *source, const char *name, struct err *e)
{
	char text[256] = "";

	for (const struct builtin_profile *b = builtin_profiles; b->name; b++) {
		if (strcasecmp(b->name, name) == 0) {
			snprintf(text, sizeof(text), "<%s>", b->name);
			source->builtin = b;
			source->root = yaml_tree_parse(text, b->text, strlen(b->text), e);
			return source->root ? 0 : -1;
		}
		text_append(text, sizeof text, "", "%s, ", b->name);
	}
	return err_set(e, ERR_INVALID, 0,
		       "unknown profile '%.64s'; use %sor a file's path, such as './%.64s'", name,
		       text, name);
}

/* A relative path starts from the directory of `beside`, a file's path or "". */
static int open_file(struct profile_file *source, const char *name, const char *beside,
		     struct err *e)
{
	const char *slash = name[0] == '/' ? NULL : strrchr(beside, '/');
	char *joined;
	struct stat status;

	if (asprintf(&joined, "%.*s%s", slash ? (int)(slash + 1 - beside) : 0, beside, name) < 0)
		return err_nomem(e);

	AUTO_FREE char *path = joined;
	if (stat(path, &status) < 0)
		return err_set(e, ERR_INVALID, errno, "cannot read profile '%s'", path);
	source->device = status.st_dev;
	source->inode = status.st_ino;
	source->root = yaml_tree_read(path, e);
	return source->root ? 0 : -1;
}

/* The version is checked before the other keys, which a later version may have added to. */
static int check_version(const struct yaml_node *root, struct err *e)
{
	for (const struct yaml_node *member = root->first; member; member = member->next) {
		uint64_t version;

		if (strcasecmp(member->key, "version") != 0)
			continue;
		if (schema_number(member, UINT32_MAX, &version, e) < 0)
			return -1;
		if (version != PROFILE_VERSION)
			return yaml_fail(e, member,
					 "this nssup reads profiles of version %d, not %s",
					 PROFILE_VERSION, member->text);
		return 0;
	}
	return yaml_fail(e, root, "a profile needs the line 'version: %d'", PROFILE_VERSION);
}

static int read_top_level(struct profile_file *source, struct err *e)
{
	const struct yaml_node *version;
	const struct schema_key keys[] = {
		{ "version", &version },
		{ "description", &source->description },
		{ "extends", &source->extends },
		{ "capabilities", &source->lists.capabilities },
		{ "syscalls", &source->lists.syscalls },
		{ "broker", &source->lists.broker },
		{ "modules", &source->lists.modules },
	};

	if (source->root->kind != YAML_KIND_MAP)
		return yaml_fail(e, source->root, "a profile is a map that begins 'version: %d'",
				 PROFILE_VERSION);
	if (check_version(source->root, e) < 0 ||
	    schema_members(source->root, keys, ARRAY_SIZE(keys), e) < 0)
		return -1;
	return source->extends ? yaml_expect(source->extends, YAML_KIND_TEXT, e) : 0;
}

static int chain_open(struct profile_chain *chain, const char *name, const char *beside,
		      struct err *e)
{
	if (chain->count == PROFILE_MAX_FILES)
		return err_set(e, ERR_INVALID, 0, "a chain of 'extends' holds at most %d profiles",
			       PROFILE_MAX_FILES);

	struct profile_file *source = &chain->sources[chain->count++];
	if ((profile_name_is_file(name) ? open_file(source, name, beside, e)
					: open_builtin(source, name, e)) < 0)
		return -1;

	for (const struct profile_file *other = chain->sources; other < source; other++)
		if (other->builtin == source->builtin && other->device == source->device &&
		    other->inode == source->inode)
			return err_set(e, ERR_INVALID, 0, "'extends' makes a cycle back to %s",
				       other->root->file);
	return 0;
}

static int chain_read(struct profile_chain *chain, const char *name, struct err *e)
{
	if (chain_open(chain, name, "", e) < 0)
		return -1;
	for (struct profile_file *source = chain->sources;; source++) {
		if (read_top_level(source, e) < 0)
			return -1;
		if (!source->extends)
			return 0;
		if (chain_open(chain, source->extends->text, source->root->file, e) < 0)
			return yaml_wrap(e, source->extends);
	}
}

/* With one of these a plugin could mount by itself, or choose what the broker takes a path for. */
static int check_broker(const struct profile *profile, struct err *e)
{
	static const char *const namespace_calls[] = { "clone", "clone3", "unshare" };
	static const char *const bypasses[] = { "CAP_SYS_ADMIN",  "CAP_SYS_CHROOT",
						"CAP_SYS_PTRACE", "CAP_SYS_MODULE",
						"CAP_SYS_RAWIO",  "CAP_MKNOD" };

	for (size_t i = 0; profile->brokered && i < ARRAY_SIZE(bypasses); i++) {
		const struct profile_rule *rule =
			profile->capabilities[names_capability_number(bypasses[i])];

		if (rule && rule->allow)
			return err_set(e, ERR_INVALID, 0,
				       "%s: %s would get round the mount broker; deny it, or set "
				       "'broker: false'",
				       rule->origin, bypasses[i]);
	}
	for (size_t i = 0; profile->brokered && i < ARRAY_SIZE(namespace_calls); i++) {
		const struct profile_rule *rule = profile_syscall_rule(profile, namespace_calls[i]);

		if (profile_rule_allows_user_namespace(rule, namespace_calls[i]))
			return err_set(
				e, ERR_INVALID, 0,
				"%s: %s could make a user namespace, and so get round the mount "
				"broker; keep the rule that 'strict' has for it, or set 'broker: "
				"false'",
				rule->origin, namespace_calls[i]);
	}
	return 0;
}

static int resolve(struct profile *profile, const char *name, const struct profile_chain *chain,
		   struct err *e)
{
	profile->name = strdup(name);
	if (!profile->name)
		return err_nomem(e);
	profile->other_syscalls = &nothing_allowed;
	for (unsigned depth = chain->count; depth-- > 0;) {
		const struct profile_file *source = &chain->sources[depth];

		if (!source->builtin && !(profile->files[depth] = strdup(source->root->file)))
			return err_nomem(e);
		if (rules_read(profile, &source->lists, depth, e) < 0)
			return -1;
	}
	if (check_broker(profile, e) < 0)
		return -1;
	return schema_text(chain->sources[0].description, &profile->description, e);
}

struct profile *profile_load(const char *name, struct err *e)
{
	struct profile_chain chain = { 0 };
	struct profile *profile = err_calloc(sizeof(*profile), e);

	if (!profile)
		return NULL;
	if (chain_read(&chain, name, e) < 0 || resolve(profile, name, &chain, e) < 0) {
		profile_free(profile);
		profile = NULL;
	}
	for (unsigned i = 0; i < chain.count; i++)
		yaml_tree_free(chain.sources[i].root);
	return profile;
}
