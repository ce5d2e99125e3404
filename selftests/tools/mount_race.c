/* Mounts tmpfs while a second thread gets in the way, and prints how many calls succeeded.
 *
 *   mount_race rewrite ROUNDS GOOD BAD   the target's bytes flip between two paths of one length
 *   mount_race swap ROUNDS DIR LINK      the target, DIR, trades places with the symlink LINK
 *   mount_race storm ROUNDS DIR          signals rain on mounts at DIR/0, DIR/1, ...
 *   mount_race storm-unmount ROUNDS DIR  and on one unmount of each */
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

static char target[PATH_MAX], **paths;
static pthread_t mounter;
static atomic_bool finished;
static atomic_uint signals;

static void *rewrite(void *unused)
{
	for (unsigned turn = 0; !finished; turn++)
		for (size_t i = 0; paths[0][i]; i++)
			((volatile char *)target)[i] = paths[turn % 2][i];
	return unused;
}

static void *swap(void *unused)
{
	/* It fails while DIR is a mount point. */
	while (!finished)
		renameat2(AT_FDCWD, paths[0], AT_FDCWD, paths[1], RENAME_EXCHANGE);
	return unused;
}

static void *storm(void *unused)
{
	for (unsigned turn = 0; !finished; turn++) {
		pthread_kill(mounter, SIGURG);
		usleep(1U << turn % 10);
	}
	return unused;
}

static void count_signal(int number)
{
	(void)number;
	signals++;
}

int main(int argc, char **argv)
{
	if (argc < 4)
		errx(2, "see the source for usage");

	const char *mode = argv[1];
	int stormy = strncmp(mode, "storm", strlen("storm")) == 0, done = 0;
	pthread_t meddler;

	paths = argv + 3;
	mounter = pthread_self();
	snprintf(target, sizeof target, "%s", paths[0]);
	sigaction(SIGURG, &(struct sigaction){ .sa_handler = count_signal, .sa_flags = SA_RESTART },
		  NULL);
	if (pthread_create(&meddler, NULL, stormy ? storm : mode[0] == 'r' ? rewrite : swap, NULL))
		errx(1, "cannot start a thread");
	while (stormy && !signals)
		usleep(100);

	for (long round = strtol(argv[2], NULL, 10); round-- > 0;) {
		if (stormy) {
			snprintf(target, sizeof target, "%s/%ld", paths[0], round);
			mkdir(target, 0700);
		}
		if (strcmp(mode, "storm-unmount") == 0) {
			done += umount2(target, 0) == 0;
		} else if (mount("race", target, "tmpfs", 0, NULL) == 0) {
			done++;
			/* A mount at BAD is left for the test to find. */
			for (int i = 0; !stormy && i < (mode[0] == 'r' ? 1 : 2); i++)
				umount2(paths[i], MNT_DETACH | UMOUNT_NOFOLLOW);
		}
	}
	finished = 1;
	pthread_join(meddler, NULL);
	printf("%d\n", done);
	fflush(stdout);
	/* LeakSanitizer's exit handler would need ptrace. */
	_exit(0);
}
