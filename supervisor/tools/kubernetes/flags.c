#include "supervisor/tools/kubernetes/flags.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "supervisor/config/spelling.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
	TEXT_LIMIT = 1 << 20
};

static const char *const names[KUBE_FLAG_COUNT] = {
	[KUBE_ROOT_DIR] = "root-dir",
	[KUBE_CONFIG] = "config",
	[KUBE_CONFIG_DIR] = "config-dir",
	[KUBE_STATIC_PODS] = "pod-manifest-path",
	[KUBE_PLUGIN_DIR] = "volume-plugin-dir",
	[KUBE_MANAGER_PLUGIN_DIR] = "flex-volume-plugin-dir",
};

int kube_value_set(struct kube_value *value, const char *path, const char *source, struct err *e)
{
	if (strlen(path) >= sizeof value->path)
		return err_set(e, ERR_INVALID, 0, "%s: the path '%.100s...' is too long", source,
			       path);
	strcpy(value->path, path); /* NOLINT(clang-analyzer-security.insecureAPI.strcpy) */
	snprintf(value->source, sizeof value->source, "%s", source);
	return 0;
}

int kube_value_anchor(struct kube_value *value, const char *dir, size_t length, struct err *e)
{
	size_t size = strlen(value->path) + 1;

	if (size == 1 || value->path[0] == '/')
		return 0;
	if (length + 1 + size > sizeof value->path)
		return err_set(e, ERR_INVALID, 0, "%s: a path is too long", value->source);
	memmove(value->path + length + 1, value->path, size);
	memcpy(value->path, dir, length);
	value->path[length] = '/';
	return 0;
}

static bool is_named(const char *word, const char *name)
{
	return spelling_same(word, strcspn(word, "="), name, strlen(name));
}

static struct kube_value *value_named(struct kube_flags *flags, const char *word)
{
	for (int flag = 0; flag < KUBE_FLAG_COUNT; flag++)
		if (is_named(word, names[flag]))
			return &flags->of[flag];
	return NULL;
}

int kube_flags_wrapped(struct kube_flags *flags, const char *pair, const char *source,
		       struct err *e)
{
	struct kube_value *value = value_named(flags, pair + strspn(pair, "-"));
	const char *equals = strchr(pair, '=');

	return value && equals ? kube_value_set(value, equals + 1, source, e) : 0;
}

static int take_value(struct kube_flags *flags, const char *text, const char *source, struct err *e)
{
	struct kube_value *value = flags->pending;

	flags->pending = NULL;
	flags->pending_wrapped = false;
	return value ? kube_value_set(value, text, source, e)
		     : kube_flags_wrapped(flags, text, source, e);
}

int kube_flags_word(struct kube_flags *flags, const char *word, const char *source, struct err *e)
{
	const char *equals = strchr(word, '=');

	if (flags->pending || flags->pending_wrapped)
		return take_value(flags, word, source, e);
	if (strncmp(word, "--", 2) != 0)
		return 0;
	if (flags->k3s)
		flags->pending_wrapped = is_named(word + 2, "kubelet-arg") ||
					 is_named(word + 2, "kube-controller-manager-arg") ||
					 is_named(word + 2, "kube-controller-arg");
	else
		flags->pending = value_named(flags, word + 2);
	return equals && (flags->pending || flags->pending_wrapped)
		       ? take_value(flags, equals + 1, source, e)
		       : 0;
}

static const char *bare_word(char *word)
{
	char *end = word;

	for (const char *c = word; *c; c++)
		if (!strchr("\"'\\", *c))
			*end++ = *c;
	*end = '\0';

	size_t name = strspn(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789");
	return name > 0 && word[name] == '=' ? word + name + 1 : word;
}

int kube_flags_text(struct kube_flags *flags, const char *text, const char *source, struct err *e)
{
	AUTO_FREE char *copy = strdup(text);
	char *lines = copy;

	if (!copy)
		return err_nomem(e);
	for (char *line; (line = strsep(&lines, "\r\n"));)
		for (char *word; (word = strsep(&line, " \t")) && *word != '#';) {
			const char *bare = bare_word(word);

			if (*bare && kube_flags_word(flags, bare, source, e) < 0)
				return -1;
		}
	flags->pending = NULL;
	flags->pending_wrapped = false;
	return 0;
}

int kube_flags_file(struct kube_flags *flags, const char *path, struct err *e)
{
	size_t size, mark = strlen(BYTE_ORDER_MARK);
	AUTO_FREE char *text = file_read(AT_FDCWD, path, TEXT_LIMIT, &size, e);

	if (!text)
		return e->sys == ENOENT ? 0 : -1;
	if (strlen(text) != size)
		return err_set(e, ERR_INVALID, 0, "'%s' holds NUL bytes; save it as UTF-8", path);
	if (strncmp(text, BYTE_ORDER_MARK, mark) != 0)
		mark = 0;
	return kube_flags_text(flags, text + mark, path, e) < 0 ? -1 : 1;
}

int kube_flags_process(struct kube_flags *flags, pid_t pid, struct err *e)
{
	char file[64], source[32], cwd[PATH_MAX];
	size_t size;

	snprintf(file, sizeof file, "/proc/%d/cmdline", pid);
	snprintf(source, sizeof source, "process %d", pid);

	AUTO_FREE char *words = file_read(AT_FDCWD, file, TEXT_LIMIT, &size, e);
	if (!words)
		return -1;
	for (const char *word = words; word < words + size; word += strlen(word) + 1)
		if (kube_flags_word(flags, word, source, e) < 0)
			return -1;

	snprintf(file, sizeof file, "/proc/%d/cwd", pid);
	ssize_t length = readlink(file, cwd, sizeof cwd);
	/* Both "/" and a directory that we may not see leave the paths starting from the root. */
	for (int flag = 0; flag < KUBE_FLAG_COUNT; flag++)
		if (kube_value_anchor(&flags->of[flag], cwd, length > 1 ? length : 0, e) < 0)
			return -1;
	return 0;
}
