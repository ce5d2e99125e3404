#include "supervisor/tools/kubernetes/processes.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/fd.h"
#include "nsutil/path.h"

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
	DIR *proc = opendir("/proc");

	for (struct dirent *entry; proc && (entry = readdir(proc));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
		struct err ignored;
		char file[32];

		snprintf(file, sizeof file, "%d/status", pid);

		AUTO_FREE char *status = file_read(dirfd(proc), file, STATUS_LIMIT, NULL, &ignored);
		pid_t *place = status ? place_of(&found, status) : NULL;
		if (place && !*place && belongs_here(status))
			*place = pid;
	}
	if (proc)
		closedir(proc);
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
