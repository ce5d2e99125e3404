#include "supervisor/container/hook/annotations.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/path.h"
#include "supervisor/config/options.h"
#include "supervisor/container/share.h"

static const struct permitted {
	const char *name;
	bool is_host_path;
} permitted[] = {
	{ "listen", true },
	{ "state-dir", true },
	{ "secrets", true },
	{ "registration-dir", true },
	{ "registration-path", true },
	{ "share", false }, /* check_shares() */
	{ "plugin-socket", false },
	{ "orchestrator", false },
	{ "staging-root", false },
	{ "target-root", false },
	{ "create-target", false },
	{ "default-fs-type", false },
	{ "default-mount-flag", false },
	{ "guards", false },
	{ "unmounted-ok", false },
	{ "call-timeout", false },
	{ "worker-timeout", false },
	{ "network-timeout", false },
	{ "stop-timeout", false },
	{ "owner", false },
	{ "fs-group", false },
	{ "mode", false },
	{ "fs-group-change", false },
	{ "fs-group-policy", false },
	{ "mount-group", false },
	{ "ownership-method", false },
	{ "ownership-errors", false },
	{ "log-level", false },
	{ "log-format", false },
};

/* The option's name in an annotation of ours that has a value, else NULL. */
static const char *name_in(const char *key, json_t *value)
{
	if (strncasecmp(key, ANNOTATION_PREFIX, strlen(ANNOTATION_PREFIX)) != 0 ||
	    (json_is_string(value) && json_string_length(value) == 0))
		return NULL;
	return key + strlen(ANNOTATION_PREFIX);
}

bool annotations_ask(json_t *annotations)
{
	const char *key;
	json_t *value;

	json_object_foreach(annotations, key, value)
		if (name_in(key, value))
			return true;
	return false;
}

/* podman sets these itself, for the runtimes that expect CRI-O. */
static bool is_set_by_podman(json_t *annotations, const char *key)
{
	static const char *const names[] = {
		"io.kubernetes.cri-o.ContainerType",
		"io.kubernetes.cri-o.Created",
		"io.kubernetes.cri-o.SandboxID",
		"io.kubernetes.cri-o.TTY",
	};
	const char *manager =
		json_string_value(json_object_get(annotations, "io.container.manager"));

	for (size_t i = 0; manager && strcmp(manager, "libpod") == 0 && i < ARRAY_SIZE(names); i++)
		if (strcmp(key, names[i]) == 0)
			return true;
	return false;
}

/* A pod's author can add annotations and, under CRI-O, replace their values, but can remove none.
 * So only names count. CRI-O always sets io.kubernetes.cri-o.Name, among others, and containerd
 * io.kubernetes.cri.container-type. */
static bool are_of_pod(json_t *annotations)
{
	static const char prefix[] = "io.kubernetes.";
	const char *key;
	json_t *value;

	json_object_foreach(annotations, key, value)
		if (strncmp(key, prefix, strlen(prefix)) == 0 &&
		    !is_set_by_podman(annotations, key))
			return true;
	return false;
}

json_t *annotations_that_count(const struct settings *settings, json_t *annotations)
{
	if (settings->allow_pod_annotations || !are_of_pod(annotations))
		return annotations;
	if (annotations_ask(annotations))
		log_warn("ignoring the " ANNOTATION_PREFIX
			 "* annotations of a Kubernetes pod; if every pod's author may use them, "
			 "give the hook --allow-pod-annotations");
	return NULL;
}

static int check_allowed(const struct settings *settings, const char *resolved, struct err *e)
{
	char allowed[PATH_MAX];

	for (size_t i = 0; i < settings->allowed_host_dirs.count; i++) {
		if (path_resolve(allowed, settings->allowed_host_dirs.items[i], e) < 0)
			return err_wrap(e, "--allow-host-dir");
		if (path_below(allowed, resolved))
			return 0;
	}
	return err_set(e, ERR_INVALID, 0,
		       "an annotation may not name the host's '%s'; give the hook --allow-host-dir "
		       "with that directory or one above it",
		       resolved);
}

/* The setting becomes the very path that was checked. */
static int check_host_path(struct settings *settings, const struct option_spec *option,
			   struct err *e)
{
	const char *given = *(char **)((char *)settings + option->offset);
	char clean[PATH_MAX], resolved[PATH_MAX];

	if (path_clean(clean, given, strlen(given), e) < 0)
		return err_wrap(e, "'%.200s' is refused", given);
	if (path_resolve(resolved, clean, e) < 0 || check_allowed(settings, resolved, e) < 0)
		return -1;
	return settings_set(settings, option->name, resolved, SOURCE_ANNOTATION, e);
}

static int check_shares(struct settings *settings, struct err *e)
{
	char host_dir[PATH_MAX], dir[PATH_MAX], *checked;

	for (size_t i = 0; i < settings->shares.count; i++) {
		if (share_parse(settings->shares.items[i], host_dir, dir, e) < 0 ||
		    check_allowed(settings, host_dir, e) < 0)
			return -1;
		if (asprintf(&checked, "%s:%s", host_dir, dir) < 0)
			return err_nomem(e);
		free(settings->shares.items[i]);
		settings->shares.items[i] = checked;
	}
	return 0;
}

static const struct permitted *find_permitted(const char *name, const struct option_spec *option,
					      struct err *e)
{
	for (size_t i = 0; option && i < ARRAY_SIZE(permitted); i++)
		if (strcmp(permitted[i].name, option->name) == 0)
			return &permitted[i];
	if (option)
		return err_set_null(e, ERR_INVALID, 0, "--%s cannot be set by an annotation",
				    option->name);
	err_fill(e, ERR_INVALID, 0, "unknown annotation '" ANNOTATION_PREFIX "%.100s'", name);
	option = option_suggest(name, strlen(name), FOR_HOOK | FOR_RUN);
	if (option)
		err_append(e, "did you mean " ANNOTATION_PREFIX "%s?", option->name);
	return NULL;
}

static int apply(struct settings *settings, const char *name, json_t *value, struct err *e)
{
	const struct option_spec *option = option_find(name, strlen(name));
	const struct permitted *row = find_permitted(name, option, e);
	int result = 0;

	if (!row)
		return -1;
	if (!json_is_string(value))
		return err_set(e, ERR_INVALID, 0, ANNOTATION_PREFIX "%s: it is not text",
			       row->name);
	if (settings_set(settings, row->name, json_string_value(value), SOURCE_ANNOTATION, e) < 0)
		return -1;
	if (settings->sources[option - options] != SOURCE_ANNOTATION)
		return 0;
	if (row->is_host_path)
		result = check_host_path(settings, option, e);
	else if (option->offset == offsetof(struct settings, shares))
		result = check_shares(settings, e);
	return result < 0 ? err_wrap(e, ANNOTATION_PREFIX "%s", row->name) : 0;
}

/* A container can turn any name in a share into a symlink, between its check and its use. So the
 * hook's own state directory is never shared, and holds what would be worth such a race. */
static int check_own_state_dir(const struct settings *settings, const char *dir, struct err *e)
{
	const char *const kept[][2] = { { "state-dir", settings->state_dir },
					{ "secrets", settings->secrets } };

	for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
		if (settings_source(settings, kept[i][0]) == SOURCE_ANNOTATION &&
		    !path_below(dir, kept[i][1]))
			return err_set(e, ERR_INVALID, 0,
				       ANNOTATION_PREFIX
				       "%s: '%s' must lie in '%s', which no container is given; "
				       "the hook's NSSUP_STATE_DIR names that directory",
				       kept[i][0], kept[i][1], dir);
	if (settings_source(settings, "share") == SOURCE_ANNOTATION &&
	    shares_check_apart(&settings->shares, dir, e) < 0)
		return err_wrap(e, ANNOTATION_PREFIX "share");
	return 0;
}

/* Every driver's secrets may be in it. */
static int check_secret_store(const struct settings *settings, struct err *e)
{
	char store[PATH_MAX], host_dir[PATH_MAX], dir[PATH_MAX];

	if (!settings_secret_store(settings) ||
	    settings_source(settings, "share") != SOURCE_ANNOTATION)
		return 0;
	if (path_resolve(store, settings->secret_store, e) < 0)
		return err_wrap(e, "--secret-store");
	for (size_t i = 0; i < settings->shares.count; i++)
		if (share_parse(settings->shares.items[i], host_dir, dir, e) == 0 &&
		    path_overlaps(host_dir, store))
			return err_set(e, ERR_INVALID, 0,
				       ANNOTATION_PREFIX
				       "share: '%s' would show the container --secret-store",
				       host_dir);
	return 0;
}

int annotations_apply(struct settings *settings, json_t *annotations, struct err *e)
{
	char own_state_dir[PATH_MAX];
	const char *key;
	json_t *value;

	if (path_resolve(own_state_dir, settings->state_dir, e) < 0)
		return err_wrap(e, "--state-dir");
	json_object_foreach(annotations, key, value)
		if (name_in(key, value) && apply(settings, name_in(key, value), value, e) < 0)
			return -1;
	if (check_own_state_dir(settings, own_state_dir, e) < 0 ||
	    check_secret_store(settings, e) < 0)
		return -1;
	log_configure(settings->log_level, settings->log_format);
	return 0;
}
