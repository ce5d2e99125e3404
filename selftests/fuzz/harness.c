#include "selftests/fuzz/harness.h"

#include <fcntl.h>
#include <ftw.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/log.h"
#include "nsutil/path.h"
#include "nsutil/text.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char scratch[PATH_MAX], origin[PATH_MAX];
static int complaints; /* libFuzzer may close standard error */

static struct {
	FILE *saved;
	char *text;
	size_t size;
} capture;

void fuzz_fail(const char *file, int line, const char *what, const char *detail)
{
	dprintf(complaints, "%s:%d: ERROR: not true: %s\n%s\n", file, line, what, detail);
	abort();
}

void require_refusal(const struct err *e)
{
	if (e->kind != ERR_INVALID || !*e->msg)
		fuzz_fail(__FILE__, __LINE__, "the error blames the input", e->msg);
}

void require_printable(const char *text)
{
	for (size_t left = strlen(text), length; left > 0; text += length, left -= length) {
		const unsigned char *c = (const unsigned char *)text;

		length = text_utf8_length(text, left);
		require(length > 0 && (*c >= ' ' || *c == '\n') && *c != 0x7f);
		require(*c != 0xc2 || c[1] >= 0xa0);
	}
}

struct wire_span take_bytes(struct wire_span *rest, size_t size)
{
	struct wire_span taken = WIRE_SPAN(rest->data, size < rest->size ? size : rest->size);

	*rest = WIRE_SPAN(rest->data + taken.size, rest->size - taken.size);
	return taken;
}

uint64_t take_number(struct wire_span *rest, size_t size)
{
	struct wire_span bytes = take_bytes(rest, size);
	uint64_t number = 0;

	for (size_t i = 0; i < bytes.size; i++)
		number = number << 8 | bytes.data[i];
	return number;
}

struct wire_span take_until(struct wire_span *rest, char separator)
{
	const uint8_t *end = memchr(rest->data, separator, rest->size);
	struct wire_span taken = take_bytes(rest, end ? (size_t)(end - rest->data) : rest->size);

	take_bytes(rest, 1);
	return taken;
}

bool same_bytes(struct wire_span a, struct wire_span b)
{
	return a.size == b.size && (!a.size || memcmp(a.data, b.data, a.size) == 0);
}

char *text_of(struct wire_span bytes)
{
	char *text = strndup(bytes.size ? (const char *)bytes.data : "", bytes.size);

	require(text);
	return text;
}

void put_file(const char *path, struct wire_span content)
{
	AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	require(fd_write_all(fd, content.data, content.size) == 0 && fd >= 0);
}

void put_tree(const char *const *entries)
{
	for (const char *entry; (entry = *entries); entries++) {
		const char *arrow = strstr(entry, " -> ");
		AUTO_FREE char *link = arrow ? strndup(entry, arrow - entry) : NULL;

		if (link)
			require(symlink(arrow + strlen(" -> "), link) == 0);
		else if (entry[strlen(entry) - 1] == '/')
			require(mkdir(entry, 0700) == 0);
		else
			put_file(entry, WIRE_SPAN("", 0));
	}
}

char *scratch_name(int fd, char out[PATH_MAX])
{
	char link[32], name[PATH_MAX] = "";

	snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
	require(readlink(link, name, sizeof name - 1) > 0);

	const char *below = path_below(scratch, name);
	require(below);
	snprintf(out, PATH_MAX, "%s", *below ? below : "/");
	return out;
}

void capture_begin(void)
{
	capture.saved = stdout;
	stdout = open_memstream(&capture.text, &capture.size);
	require(stdout);
}

char *capture_end(void)
{
	require(fclose(stdout) == 0 && strlen(capture.text) == capture.size);
	stdout = capture.saved;
	return capture.text;
}

static int remove_visited(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

static void remove_scratch(void)
{
	nftw(scratch, remove_visited, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static int first_free_fd(void)
{
	AUTO_FD int fd = dup(complaints);

	return fd;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	(void)argc, (void)argv;
	char name[PATH_MAX];

	complaints = dup(STDERR_FILENO);
	log_configure(LOG_LEVEL_ERROR, LOG_FORMAT_TEXT);
	snprintf(name, sizeof name, "%s/nssup-fuzz-XXXXXX", getenv("TMPDIR") ?: "/dev/shm");
	require(getcwd(origin, sizeof origin) && mkdtemp(name) && realpath(name, scratch));
	require(atexit(remove_scratch) == 0 && chdir(scratch) == 0);
	fuzz_start();
	require(chdir(origin) == 0);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int free_fd = first_free_fd();

	require(chdir(scratch) == 0);
	fuzz_one(WIRE_SPAN(data, size));
	require(first_free_fd() == free_fd && chdir(origin) == 0);
	return 0;
}
