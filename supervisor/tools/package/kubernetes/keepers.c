#include "supervisor/tools/package/kubernetes/keepers.h"

#include <ctype.h>
#include <string.h>

#include "supervisor/tools/package/kubernetes/print.h"

#define SOCKET_DIR "/keeper"
#define SOCKET SOCKET_DIR "/keeper.sock"
#define LABELS "{app.kubernetes.io/name: nssup-keeper, app.kubernetes.io/instance: %q}"

enum {
	LABEL_LIMIT = 63
};

bool keepers_are_needed(const struct pod *pod)
{
	const char *heal = json_string_value(json_object_get(pod->options, "heal"));

	return heal && strcmp(heal, "keep") == 0 && !json_object_get(pod->options, "keeper-socket");
}

int keepers_name_socket(struct pod *pod, struct err *e)
{
	if (json_object_set_new(pod->options, "keeper-socket", json_string(POD_STATE_DIR SOCKET)) <
	    0)
		return err_nomem(e);
	return 0;
}

static void add_placement(struct document *out, const struct yaml_node *driver)
{
	static const char *const keys[] = { "nodeSelector", "affinity", "imagePullSecrets" };

	if (!driver)
		document_add(out, "      nodeSelector: {kubernetes.io/os: linux}\n");
	for (size_t i = 0; driver && i < ARRAY_SIZE(keys); i++) {
		const struct yaml_node *node = yaml_member(driver, keys[i]);

		if (!node || node->text)
			continue;
		print_text(&out->text, "      ");
		print_flow(&out->text, node);
		print_text(&out->text, "\n");
	}
}

void keepers_add(struct document *out, const struct pod *pod, const char *name,
		 const char *namespace, const struct yaml_node *driver)
{
	char label[LABEL_LIMIT + 1];

	snprintf(label, sizeof label, "%.*s", LABEL_LIMIT, name);
	for (size_t end = strlen(label); end > 0 && !isalnum((unsigned char)label[end - 1]);)
		label[--end] = '\0';
	document_add(out, "---\napiVersion: apps/v1\nkind: DaemonSet\nmetadata:\n  name: %q\n",
		     name);
	if (namespace)
		document_add(out, "  namespace: %q\n", namespace);
	document_add(out,
		     "spec:\n"
		     "  # The end of a pod ends every mount that it keeps. Drain its node first.\n"
		     "  updateStrategy: {type: OnDelete}\n"
		     "  selector:\n"
		     "    matchLabels: " LABELS "\n"
		     "  template:\n"
		     "    metadata:\n"
		     "      labels: " LABELS "\n"
		     "    spec:\n"
		     "      automountServiceAccountToken: false\n"
		     "      priorityClassName: system-node-critical\n"
		     "      # It uses no network, and so need not wait for the pods' own.\n"
		     "      hostNetwork: true\n"
		     "      tolerations:\n"
		     "        - operator: Exists\n",
		     label, label);
	add_placement(out, driver);
	document_add(
		out,
		"      containers:\n"
		"        - name: keeper\n"
		"          image: %q\n"
		"          command: [/nssup, keeper, --keeper-socket, " SOCKET "]\n"
		"          securityContext:\n"
		"            runAsUser: 0\n"
		"            allowPrivilegeEscalation: false\n"
		"            readOnlyRootFilesystem: true\n"
		"            # It works on other pods' volumes, and confines itself.\n"
		"            seLinuxOptions: {type: spc_t}\n"
		"            capabilities:\n"
		"              drop: [ALL]\n"
		"              add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID, MKNOD, SETFCAP, SETGID,\n"
		"                    SETPCAP, SETUID, SYS_CHROOT]\n"
		"          volumeMounts:\n",
		pod->settings->bundle_image);
	pod_add_mount(out, "socket", SOCKET_DIR);
	document_add(out, "      volumes:\n");
	pod_add_host_path(out, "socket", pod->state_dir, SOCKET_DIR, "DirectoryOrCreate");
}
