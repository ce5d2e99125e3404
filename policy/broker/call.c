#include "policy/broker/call.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/hash.h"
#include "nsutil/kernel.h"
#include "policy/broker/context.h"
#include "policy/capabilities.h"
#include "policy/ioctls.h"
#include "policy/names.h"

static const int needed_capabilities[] = { CAP_SYS_ADMIN, CAP_SYS_CHROOT, CAP_SYS_PTRACE,
					   CAP_MKNOD };

enum {
	NEEDED_CALLS = KERNEL_ALTER_CLONES | KERNEL_FSOPEN | KERNEL_FSCONFIG | KERNEL_FSMOUNT |
		       KERNEL_OPENAT2 | KERNEL_PIDFD_OPEN | KERNEL_PIDFD_GETFD
};

uint64_t broker_capabilities(void)
{
	uint64_t mask = 0;

	for (size_t i = 0; i < ARRAY_SIZE(needed_capabilities); i++)
		mask |= UINT64_C(1) << needed_capabilities[i];
	return mask;
}

int broker_check(struct err *e)
{
	char name[NAMES_CAPABILITY_SIZE];
	uint64_t held;

	if (capabilities_held(&held, e) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(needed_capabilities); i++)
		if (!(held >> needed_capabilities[i] & 1))
			return err_set(e, ERR_STATE, 0,
				       "the mount broker needs %s, which nssup lacks",
				       names_capability_name(needed_capabilities[i], name));
	return kernel_require(NEEDED_CALLS, e) < 0 ? err_wrap(e, "cannot run the mount broker") : 0;
}

bool broker_takes(const struct seccomp_data *data)
{
	return data->nr == SYS_mount || data->nr == SYS_umount2 ||
	       (data->nr == SYS_ioctl && brokered_ioctl_find(data->args[1]));
}

static int copy_arguments(struct syscall_context *ctx)
{
	const struct seccomp_data *data = &ctx->request->data;
	const struct caller *caller = &ctx->caller;

	if (data->nr == SYS_umount2)
		return caller_read_text(caller, data->args[0], ctx->target);
	if (data->nr != SYS_mount)
		return 0;
	return caller_read_text(caller, data->args[0], ctx->source)   ?:
	       caller_read_text(caller, data->args[1], ctx->target)   ?:
	       caller_read_text(caller, data->args[2], ctx->type)     ?:
	       caller_read_text(caller, data->args[4], ctx->options);
}

/* A caller that makes two collide gets a wrong answer, and nothing else. */
static uint64_t fingerprint(const struct syscall_context *ctx)
{
	const struct seccomp_data *data = &ctx->request->data;
	const char *texts[] = { ctx->source, ctx->target, ctx->type, ctx->options };
	const char *paths[] = { ctx->source, ctx->target };
	uint64_t hash = HASH_START;
	char number[24], start[PATH_MAX];

	for (size_t i = 0; i < (data->nr == SYS_mount ? 5 : data->nr == SYS_ioctl ? 3 : 2); i++) {
		snprintf(number, sizeof number, "%" PRIx64 " ", (uint64_t)data->args[i]);
		hash = hash_text(hash, number);
	}
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		hash = hash_text(hash_text(hash, texts[i]), "\n");
	/* The same text leads elsewhere after chdir(), or when a descriptor's number is reused. To
	 * resolve it could hang on a FUSE mount that the caller does not serve yet. */
	for (size_t i = 0; data->nr == SYS_mount && i < ARRAY_SIZE(paths); i++) {
		caller_name_start(&ctx->caller, paths[i], start);
		hash = hash_text(hash_text(hash, start), "\n");
	}
	return hash ?: 1;
}

static int refuse_unreachable(struct syscall_context *ctx, int error)
{
	if (need_caller(ctx) == 0)
		snprintf(ctx->outcome->refusal, sizeof ctx->outcome->refusal,
			 "a call of thread %d, which the broker cannot reach: %s",
			 ctx->request->thread, strerror(-error));
	return -EPERM;
}

static int64_t perform(struct syscall_context *ctx, int proc_fd)
{
	const struct broker_request *request = ctx->request;
	int result = caller_open(&ctx->caller, proc_fd, request->thread);

	if (result < 0)
		return refuse_unreachable(ctx, result);
	result = copy_arguments(ctx);
	if (result < 0)
		return result;
	CRASH_POINT("broker.copied");

	ctx->outcome->result.fingerprint = fingerprint(ctx);
	if (ctx->outcome->result.fingerprint == request->earlier.fingerprint) {
		ctx->outcome->result = request->earlier;
		return request->earlier.value;
	}

	result = caller_join(&ctx->caller);
	if (result < 0)
		return refuse_unreachable(ctx, result);
	if (request->data.nr == SYS_mount)
		return perform_mount(ctx);
	return request->data.nr == SYS_umount2 ? perform_unmount(ctx) : perform_ioctl(ctx);
}

int broker_perform(int proc_fd, const struct broker_request *request, broker_ask *ask,
		   struct broker_outcome *outcome, int *spent, struct err *e)
{
	AUTO_FD int worker_ns = openat(proc_fd, "self/ns/mnt", O_RDONLY | O_CLOEXEC);
	AUTO_FD int root = open("/", O_PATH | O_CLOEXEC);
	struct syscall_context ctx = { .request = request,
				       .outcome = outcome,
				       .ask = ask,
				       .worker_ns = worker_ns,
				       .worker_root = root,
				       .node_root = -1 };

	if (worker_ns < 0 || root < 0)
		return err_sys(e, "cannot open the worker's mount namespace");

	*outcome = (struct broker_outcome){ 0 };
	outcome->result.value = perform(&ctx, proc_fd);
	if (ctx.abandoned)
		*outcome = (struct broker_outcome){ .result.value = -EINTR };
	caller_close(&ctx.caller);
	*spent = ctx.node_root;
	explicit_bzero(&ctx, sizeof ctx);
	CRASH_POINT("broker.done");

	if (enter_namespace(worker_ns, root) < 0)
		return err_sys(e, "cannot return to the worker's mount namespace");
	return 0;
}
