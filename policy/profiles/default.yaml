version: 1
description: >-
  For plugins that format and mount volumes themselves. They keep CAP_SYS_ADMIN, so their attack
  surface is smaller, but they are not contained.

capabilities:
  - allow: CAP_SYS_ADMIN
    reason: mount and unmount, map block devices, grow, freeze and trim filesystems
  - allow: [CAP_CHOWN, CAP_FOWNER, CAP_FSETID]
    reason: set the owner, mode and set-group-ID bit of a volume's files
  - allow: CAP_DAC_OVERRIDE
    reason: reach mount points and volumes that belong to a workload's user
  - allow: CAP_MKNOD
    reason: make the node of a newly attached device where /dev is not the host's
  - allow: CAP_SYS_RESOURCE
    reason: grow a mounted ext4 filesystem

syscalls:
  - deny: all
    errno: ENOSYS
    reason: a program that tries a call unknown to this list falls back, as on an older kernel

  - allow: [
      mount, umount2, fsopen, fsconfig, fsmount, fspick, open_tree, open_tree_attr, move_mount,
      mount_setattr, statmount, listmount, name_to_handle_at]
    reason: both generations of mount(8), and FUSE
  - allow: [ioctl, quotactl, quotactl_fd]
    reason: loop, block and FUSE devices, mkfs, and quotas that limit a volume's size
  - allow: [add_key, keyctl, request_key]
    reason: Ceph, SMB and cryptsetup hand their keys to the kernel
  - allow: [setns, chroot]
    reason: ceph-csi can mount from another network namespace; chroot still takes CAP_SYS_CHROOT
  - allow: [clone, unshare]
    when: {arg: 0, mask: 0x10000000, equals: 0}
    reason: threads, processes and namespaces, but no user namespace (CLONE_NEWUSER)
  - deny: clone3
    errno: ENOSYS
    reason: a filter cannot read its flags; this answer makes the C library use clone

  - allow: [
      open, openat, openat2, creat, close, close_range, dup, dup2, dup3, fcntl, flock, lseek,
      read, readv, pread64, preadv, preadv2, write, writev, pwrite64, pwritev, pwritev2,
      sendfile, splice, tee, vmsplice, copy_file_range, pipe, pipe2, truncate, ftruncate,
      fallocate, fadvise64, readahead, cachestat, sync, syncfs, fsync, fdatasync, sync_file_range,
      io_setup, io_destroy, io_submit, io_cancel, io_getevents, io_pgetevents]
    reason: read and write files and devices
  - allow: [
      stat, fstat, lstat, newfstatat, statx, statfs, fstatfs, access, faccessat, faccessat2,
      getdents, getdents64, getcwd, chdir, fchdir, mkdir, mkdirat, rmdir, mknod, mknodat, link,
      linkat, symlink, symlinkat, readlink, readlinkat, unlink, unlinkat, rename, renameat,
      renameat2, inotify_init, inotify_init1, inotify_add_watch, inotify_rm_watch]
    reason: look at, make, remove and watch directories and their entries
  - allow: [
      umask, chmod, fchmod, fchmodat, fchmodat2, chown, fchown, lchown, fchownat, utime, utimes,
      futimesat, utimensat, getxattr, lgetxattr, fgetxattr, getxattrat, setxattr, lsetxattr,
      fsetxattr, setxattrat, listxattr, llistxattr, flistxattr, listxattrat, removexattr,
      lremovexattr, fremovexattr, removexattrat, file_getattr, file_setattr]
    reason: modes, owners, times and attributes of files
  - allow: [
      socket, socketpair, bind, listen, accept, accept4, connect, shutdown, getsockname,
      getpeername, getsockopt, setsockopt, sendto, sendmsg, sendmmsg, recvfrom, recvmsg, recvmmsg]
    reason: the CSI socket, storage servers, and netlink for device events
  - allow: [
      poll, ppoll, select, pselect6, epoll_create, epoll_create1, epoll_ctl, epoll_wait,
      epoll_pwait, epoll_pwait2, eventfd, eventfd2, futex, futex_wait, futex_waitv, futex_wake,
      futex_requeue]
    reason: event loops and locks
  - allow: [
      brk, mmap, munmap, mremap, mprotect, madvise, mincore, msync, mseal, membarrier,
      memfd_create, map_shadow_stack, mlock, mlock2, mlockall, munlock, munlockall, pkey_alloc,
      pkey_free, pkey_mprotect, mbind, get_mempolicy, set_mempolicy]
    reason: the process's own memory
  - allow: [semget, semctl, semop, semtimedop, shmget, shmctl, shmat, shmdt]
    reason: device-mapper and LVM wait for udev on System V semaphores; FUSE daemons share memory
  - allow: [
      fork, vfork, execve, execveat, exit, exit_group, wait4, waitid, pidfd_open, getpid, getppid,
      gettid, getpgid, getpgrp, setpgid, getsid, setsid, prctl, arch_prctl, set_tid_address,
      set_robust_list, rseq, restart_syscall, uretprobe, uprobe]
    reason: start threads and helper programs, and wait for them
  - allow: [
      kill, tkill, tgkill, pidfd_send_signal, pause, sigaltstack, signalfd, signalfd4,
      rt_sigaction, rt_sigpending, rt_sigprocmask, rt_sigqueueinfo, rt_tgsigqueueinfo,
      rt_sigreturn, rt_sigsuspend, rt_sigtimedwait]
    reason: signals
  - allow: [
      getuid, geteuid, getresuid, getgid, getegid, getresgid, getgroups, setuid, setreuid,
      setresuid, setfsuid, setgid, setregid, setresgid, setfsgid, setgroups, capget, capset,
      seccomp, landlock_create_ruleset, landlock_add_rule, landlock_restrict_self,
      lsm_get_self_attr, lsm_list_modules]
    reason: mount helpers look at their privileges and give some up
  - allow: [
      sched_yield, sched_getaffinity, sched_setaffinity, sched_getattr, sched_setattr,
      sched_getparam, sched_setparam, sched_getscheduler, sched_setscheduler,
      sched_get_priority_max, sched_get_priority_min, sched_rr_get_interval, getpriority,
      setpriority, ioprio_get, ioprio_set, getrlimit, setrlimit, prlimit64, getrusage, getcpu]
    reason: scheduling and resource limits
  - allow: [
      time, times, gettimeofday, clock_gettime, clock_getres, clock_nanosleep, nanosleep, alarm,
      getitimer, setitimer, timer_create, timer_delete, timer_gettime, timer_settime,
      timer_getoverrun, timerfd_create, timerfd_gettime, timerfd_settime]
    reason: read clocks and set timers
  - allow: [uname, sysinfo, getrandom]
    reason: the kernel's version, the size of memory, and random numbers

  - deny: [init_module, finit_module, delete_module, kexec_load, kexec_file_load, bpf]
    reason: they run code in the kernel
  - deny: [
      reboot, swapon, swapoff, acct, syslog, sethostname, setdomainname, settimeofday,
      clock_settime, clock_adjtime, adjtimex, iopl, ioperm, vhangup, pivot_root]
    reason: they act on the whole node
  - deny: [
      ptrace, process_vm_readv, process_vm_writev, process_madvise, pidfd_getfd, kcmp,
      perf_event_open, fanotify_init, fanotify_mark]
    reason: they reach into other processes
  - deny: open_by_handle_at
    reason: it opens files outside the plugin's mounts
  - deny: [io_uring_setup, io_uring_enter, io_uring_register]
    reason: what a ring does never passes this filter
  - deny: [userfaultfd, modify_ldt]
    reason: they serve kernel exploits, and no storage tool
