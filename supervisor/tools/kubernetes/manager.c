#include "supervisor/tools/kubernetes/manager.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "nsutil/fd.h"
#include "nsutil/path.h"
#include "nsutil/yaml.h"
#include "supervisor/tools/kubernetes/files.h"

#define MANAGER "kube-controller-manager"
#define KUBEADM_MANIFESTS "/etc/kubernetes/manifests"

static bool is_manager(const struct yaml_node *container)
{
	const struct yaml_node *program = yaml_items_of(container, "command");

	return strcmp(yaml_text_of(container, "name"), MANAGER) == 0 ||
	       (program && program->text && strcmp(basename(program->text), MANAGER) == 0);
}

static int read_command(struct kube_flags *flags, const struct yaml_node *container, struct err *e)
{
	static const char *const lists[] = { "command", "args" };
	bool script = false;

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		YAML_FOREACH(word, container, lists[i]) {
			if (yaml_expect(word, YAML_KIND_TEXT, e) < 0 ||
			    (script ? kube_flags_text : kube_flags_word)(flags, word->text,
									 word->file, e) < 0)
				return -1;
			script = strcmp(word->text, "-c") == 0 || strcmp(word->text, "-ec") == 0;
		}
	return 0;
}

static int take_dir(struct manager *manager, const struct kube_flags *flags, struct err *e)
{
	manager->dir = flags->of[KUBE_MANAGER_PLUGIN_DIR];
	if (!*manager->dir.path &&
	    kube_value_set(&manager->dir, KUBELET_DEFAULT_PLUGIN_DIR, "default", e) < 0)
		return -1;
	manager->host = manager->dir;
	return kube_value_anchor(&manager->host, "", 0, e);
}

/* The deepest mount that holds `dir`. *below is what follows its mountPath. */
static const struct yaml_node *mount_of(const struct yaml_node *container, const char *dir,
					const char **below)
{
	const struct yaml_node *best = NULL;

	YAML_FOREACH(mount, container, "volumeMounts") {
		const char *given = yaml_text_of(mount, "mountPath"), *rest;
		char point[PATH_MAX];
		struct err ignored;

		if (path_clean(point, given, strlen(given), &ignored) == 0 &&
		    (rest = path_below(point, dir)) && (!best || rest > *below)) {
			best = mount;
			*below = rest;
		}
	}
	return best;
}

static int find_host_dir(struct manager *manager, const struct yaml_node *spec,
			 const struct yaml_node *container, struct err *e)
{
	const struct yaml_node *volume = yaml_items_of(spec, "volumes");
	const char *below = "";
	char dir[PATH_MAX], joined[3 * PATH_MAX];

	if (path_clean(dir, manager->host.path, strlen(manager->host.path), e) < 0)
		return err_wrap(e, "%s: --flex-volume-plugin-dir", spec->file);

	const struct yaml_node *mount = mount_of(container, dir, &below);
	while (volume && strcmp(yaml_text_of(volume, "name"), yaml_text_of(mount, "name")) != 0)
		volume = volume->next;

	const char *host = mount ? yaml_text_of(yaml_member(volume, "hostPath"), "path") : "";
	const char *sub = yaml_text_of(mount, "subPath");
	snprintf(joined, sizeof joined, "%s%s%s%s", host, *sub ? "/" : "", sub, below);
	return kube_value_set(&manager->host, *host ? joined : "", spec->file, e);
}

/* A broken manifest of some other pod is not our concern. */
static bool mentions_manager(const char *path)
{
	struct err ignored;
	AUTO_FREE char *text = file_read(AT_FDCWD, path, YAML_MAX_BYTES, NULL, &ignored);

	return strstr(basename(path), MANAGER) || (text && strstr(text, MANAGER));
}

static int read_manifest(const char *path, void *arg, struct err *e)
{
	struct manager *manager = arg;
	struct kube_flags flags = { 0 };
	AUTO_YAML struct yaml_node *root = yaml_tree_read(path, e);

	if (!root)
		return mentions_manager(path) ? -1 : 0;

	const struct yaml_node *spec = yaml_member(root, "spec");
	const struct yaml_node *container = yaml_items_of(spec, "containers");
	while (container && !is_manager(container))
		container = container->next;
	if (!container)
		return 0;
	snprintf(manager->kind == MANAGER_POD ? manager->duplicate : manager->manifest, PATH_MAX,
		 "%s", path);
	if (manager->kind == MANAGER_POD)
		return 0;
	manager->kind = MANAGER_POD;
	if (read_command(&flags, container, e) < 0 || take_dir(manager, &flags, e) < 0)
		return -1;
	return find_host_dir(manager, spec, container, e);
}

static int find_pod(struct manager *manager, const struct kubelet *kubelet, struct err *e)
{
	const char *path = kubelet->flags.of[KUBE_STATIC_PODS].path;
	struct stat status;

	if (!*path && kubelet->processes.kubelet)
		return 0;
	if (!*path)
		path = KUBEADM_MANIFESTS;
	if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
		return read_manifest(path, manager, e);
	/* kubelet reads every file that is not hidden, whatever its ending. */
	return files_each(path, "[!.]*", FILES_REGULAR, read_manifest, manager, e);
}

int manager_find(struct manager *manager, const struct kubelet *kubelet, struct err *e)
{
	struct kube_flags flags = { 0 };

	memset(manager, 0, sizeof *manager);
	if (kubelet->holds_manager) {
		manager->kind = MANAGER_K3S;
		return take_dir(manager, &kubelet->flags, e);
	}
	if (find_pod(manager, kubelet, e) < 0)
		return err_wrap(e, "cannot read the static pod of " MANAGER);
	if (manager->kind == MANAGER_POD || !kubelet->processes.manager)
		return 0;
	manager->kind = MANAGER_PROCESS;
	if (kube_flags_process(&flags, kubelet->processes.manager, e) < 0)
		return -1;
	return take_dir(manager, &flags, e);
}
