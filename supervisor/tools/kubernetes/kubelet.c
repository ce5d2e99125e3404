#include "supervisor/tools/kubernetes/kubelet.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/dir.h"
#include "nsutil/fd.h"
#include "nsutil/path.h"
#include "nsutil/yaml.h"
#include "supervisor/tools/kubernetes/files.h"

#define KUBEADM_CONFIG KUBELET_DIR "/config.yaml"
#define K3S_SERVER_UNIT "/etc/systemd/system/k3s.service"
#define K3S_AGENT_UNIT "/etc/systemd/system/k3s-agent.service"
#define K3S_DROP_INS "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d"

enum {
	STATUS_LIMIT = 1 << 20
};

static bool belongs_here(const char *status)
{
	const char *ids = strstr(status, "\nNSpid:\t");

	if (!strstr(status, "\nUid:\t0\t") || strstr(status, "\nState:\tZ"))
		return false;
	if (!ids)
		return true;
	/* It has one id for each namespace from that of /proc down to its own. */
	ids += strlen("\nNSpid:\t");
	return ids[strcspn(ids, "\t\n")] == '\n';
}

static pid_t *place_of(struct kube_processes *found, const char *status)
{
	/* The kernel keeps 15 characters of a name. */
	const struct {
		const char *line;
		pid_t *place;
	} known[] = { { "Name:\tkubelet\n", &found->kubelet },
		      { "Name:\tkube-controller\n", &found->manager },
		      { "Name:\tk3s-server\n", &found->k3s_server },
		      { "Name:\tk3s-agent\n", &found->k3s_agent } };

	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		if (strncmp(status, known[i].line, strlen(known[i].line)) == 0)
			return known[i].place;
	return NULL;
}

struct kube_processes kube_processes_find(void)
{
	struct kube_processes found = { 0 };
	AUTO_DIR DIR *proc = opendir("/proc");

	for (pid_t pid; proc && (pid = dir_next_pid(proc));) {
		struct err ignored;
		char file[32];

		snprintf(file, sizeof file, "%d/status", pid);

		AUTO_FREE char *status = file_read(dirfd(proc), file, STATUS_LIMIT, NULL, &ignored);
		pid_t *place = status ? place_of(&found, status) : NULL;
		if (place && !*place && belongs_here(status))
			*place = pid;
	}
	return found;
}

pid_t kube_processes_node(const struct kube_processes *found)
{
	return found->kubelet ?: found->k3s_server ?: found->k3s_agent;
}

bool kube_processes_node_is_here(const struct kube_processes *found)
{
	char theirs[64];

	snprintf(theirs, sizeof theirs, "/proc/%d/ns/mnt", kube_processes_node(found));
	return path_same_file(AT_FDCWD, theirs, AT_FDCWD, "/proc/self/ns/mnt");
}

static bool exists(const char *path)
{
	return access(path, F_OK) == 0;
}

static int set_default(struct kubelet *kubelet, enum kube_flag flag, const char *path,
		       struct err *e)
{
	struct kube_value *value = &kubelet->flags.of[flag];

	return *value->path ? 0 : kube_value_set(value, path, "default", e);
}

/* The root of a file that is empty or holds a map. */
static struct yaml_node *read_map(const char *path, struct err *e)
{
	struct yaml_node *root = yaml_tree_read(path, e);

	if (!root || root->kind == YAML_KIND_NULL || yaml_expect(root, YAML_KIND_MAP, e) == 0)
		return root;
	yaml_tree_free(root);
	return NULL;
}

/* Flags `first` to `last` are what `key` can set. It replaces what earlier files gave; the same key
 * with a '+' adds to that. */
static int take_k3s_key(struct kube_flags *flags, const struct yaml_node *member, const char *key,
			enum kube_flag first, enum kube_flag last, struct err *e)
{
	size_t length = strlen(key);

	if (strncmp(member->key, key, length) != 0 ||
	    (member->key[length] && strcmp(member->key + length, "+") != 0))
		return 0;
	for (enum kube_flag flag = first; flag <= last && !member->key[length]; flag++)
		flags->of[flag].path[0] = '\0';
	if (member->text)
		return kube_flags_wrapped(flags, member->text, member->file, e);
	if (yaml_expect(member, YAML_KIND_LIST, e) < 0)
		return -1;
	for (const struct yaml_node *item = member->first; item; item = item->next)
		if (item->text && kube_flags_wrapped(flags, item->text, item->file, e) < 0)
			return -1;
	return 0;
}

static int read_k3s_file(const char *path, void *flags, struct err *e)
{
	AUTO_YAML struct yaml_node *root = read_map(path, e);

	if (!root)
		return e->sys == ENOENT ? 0 : -1;
	for (const struct yaml_node *member = root->first; member; member = member->next)
		if (take_k3s_key(flags, member, "kubelet-arg", KUBE_ROOT_DIR, KUBE_PLUGIN_DIR, e) <
			    0 ||
		    take_k3s_key(flags, member, "kube-controller-manager-arg",
				 KUBE_MANAGER_PLUGIN_DIR, KUBE_MANAGER_PLUGIN_DIR, e) < 0)
			return -1;
	return 0;
}

static int find_k3s(struct kubelet *kubelet, bool server, struct err *e)
{
	struct kube_flags *flags = &kubelet->flags;

	kubelet->found = flags->k3s = true;
	kubelet->holds_manager = server;
	if (read_k3s_file(K3S_CONFIG, flags, e) < 0 ||
	    files_each(K3S_CONFIG ".d", "*.y*ml", FILES_REGULAR, read_k3s_file, flags, e) < 0 ||
	    kube_flags_file(flags, server ? K3S_SERVER_UNIT : K3S_AGENT_UNIT, e) < 0)
		return -1;
	return set_default(kubelet, KUBE_CONFIG_DIR, K3S_DROP_INS, e);
}

static int find_kubeadm(struct kubelet *kubelet, struct err *e)
{
	static const char *const files[] = { KUBELET_DIR "/kubeadm-flags.env",
					     "/etc/default/kubelet", "/etc/sysconfig/kubelet" };

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		int result = kube_flags_file(&kubelet->flags, files[i], e);

		if (result < 0)
			return -1;
		kubelet->found = kubelet->found || result > 0;
	}
	if (!exists(KUBEADM_CONFIG))
		return 0;
	kubelet->found = true;
	return set_default(kubelet, KUBE_CONFIG, KUBEADM_CONFIG, e);
}

static int find_flags(struct kubelet *kubelet, struct err *e)
{
	const struct kube_processes *running = &kubelet->processes;

	if (running->kubelet) {
		kubelet->found = true;
		return kube_flags_process(&kubelet->flags, running->kubelet, e);
	}
	if (running->k3s_server || running->k3s_agent)
		return find_k3s(kubelet, running->k3s_server, e);
	if (exists(K3S_SERVER_UNIT) || exists(K3S_AGENT_UNIT))
		return find_k3s(kubelet, exists(K3S_SERVER_UNIT), e);
	return find_kubeadm(kubelet, e);
}

int kubelet_find(struct kubelet *kubelet, struct err *e)
{
	memset(kubelet, 0, sizeof *kubelet);
	kubelet->processes = kube_processes_find();
	if (find_flags(kubelet, e) < 0)
		return err_wrap(e, "cannot tell kubelet's flags");
	kubelet->plugin_dir_is_flag = *kubelet->flags.of[KUBE_PLUGIN_DIR].path;
	return set_default(kubelet, KUBE_ROOT_DIR, KUBELET_DIR, e);
}

struct configured {
	struct kube_value plugin_dir, static_pods;
};

static int take_key(struct kube_value *value, const struct yaml_node *root, const char *key,
		    struct err *e)
{
	const struct yaml_node *member = yaml_member(root, key);

	if (!member)
		return 0;
	if (member->kind == YAML_KIND_NULL)
		return kube_value_set(value, "", root->file, e);
	if (yaml_expect(member, YAML_KIND_TEXT, e) < 0 ||
	    kube_value_set(value, member->text, root->file, e) < 0)
		return -1;
	return kube_value_anchor(value, root->file,
				 path_parent_length(root->file, strlen(root->file)), e);
}

static int read_config_file(const char *path, void *arg, struct err *e)
{
	struct configured *configured = arg;
	AUTO_YAML struct yaml_node *root = read_map(path, e);

	if (!root || take_key(&configured->plugin_dir, root, "volumePluginDir", e) < 0)
		return -1;
	return take_key(&configured->static_pods, root, "staticPodPath", e);
}

int kubelet_read_config(struct kubelet *kubelet, struct err *e)
{
	struct kube_value *of = kubelet->flags.of;
	const char *file = of[KUBE_CONFIG].path, *dir = of[KUBE_CONFIG_DIR].path;
	struct configured configured = { 0 };

	if ((*file && read_config_file(file, &configured, e) < 0) ||
	    (*dir &&
	     files_each(dir, "*.conf", FILES_RECURSIVE, read_config_file, &configured, e) < 0))
		return err_wrap(e, "cannot read kubelet's configuration");
	if (!*of[KUBE_PLUGIN_DIR].path)
		of[KUBE_PLUGIN_DIR] = configured.plugin_dir;
	if (!*of[KUBE_STATIC_PODS].path)
		of[KUBE_STATIC_PODS] = configured.static_pods;
	return set_default(kubelet, KUBE_PLUGIN_DIR, KUBELET_DEFAULT_PLUGIN_DIR, e);
}
