/* flags.h: the few flags of kubelet and kube-controller-manager that say where things are.
 *
 * They are read as those programs read them: --name=value or --name value, '_' for '-', and the
 * last one wins. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "nsutil/err.h"

enum kube_flag {
	KUBE_ROOT_DIR,
	KUBE_CONFIG,
	KUBE_CONFIG_DIR,
	KUBE_STATIC_PODS,
	KUBE_PLUGIN_DIR,
	KUBE_MANAGER_PLUGIN_DIR,
	KUBE_FLAG_COUNT
};

struct kube_value {
	char path[PATH_MAX];   /* "" if it is not set */
	char source[PATH_MAX]; /* a file, "process PID" or "default" */
};

/* Starts zeroed. */
struct kube_flags {
	struct kube_value of[KUBE_FLAG_COUNT];
	bool k3s; /* flags come wrapped in --kubelet-arg and --kube-controller-manager-arg */

	/* Private: what the next word is the value of. */
	struct kube_value *pending;
	bool pending_wrapped;
};

/* A path that does not fit is ERR_INVALID. */
int kube_value_set(struct kube_value *value, const char *path, const char *source, struct err *e);
/* Puts the first `length` bytes of `dir` before a relative path. */
int kube_value_anchor(struct kube_value *value, const char *dir, size_t length, struct err *e);

/* Takes the next word of a command line. */
int kube_flags_word(struct kube_flags *flags, const char *word, const char *source, struct err *e);
/* Takes a value of --kubelet-arg and its like: name=value, with or without dashes. */
int kube_flags_wrapped(struct kube_flags *flags, const char *pair, const char *source,
		       struct err *e);
/* Takes the words of a shell command, an environment file or a systemd unit. Quotes, comments and
 * NAME= before a word are dropped; nothing is expanded, and white space always ends a word. */
int kube_flags_text(struct kube_flags *flags, const char *text, const char *source, struct err *e);
/* The same from a file. Returns 1, 0 if there is no such file, or -1. */
int kube_flags_file(struct kube_flags *flags, const char *path, struct err *e);
/* Takes a process's command line. Relative paths start from its working directory. */
int kube_flags_process(struct kube_flags *flags, pid_t pid, struct err *e);
