/* The output of `kubectl get -o json`, as `nssup doctor FILE` reads it; and the same bytes as a
 * file with kubelet's flags. */
#include "selftests/fuzz/harness.h"
#include "supervisor/tools/doctor/doctor.h"
#include "supervisor/tools/kubernetes/flags.h"
#include "supervisor/worker/json.h"

void fuzz_start(void)
{
}

/* False if the files are refused. */
static bool examine(char **files, struct findings *findings)
{
	struct err e;
	json_auto_t *objects = objects_read(files, &e);

	if (!objects) {
		require_refusal(&e);
		require(strstr(e.msg, OBJECTS_COMMAND));
		return false;
	}
	doctor_check_cluster(objects, findings);
	require(!findings->incomplete);
	return true;
}

static void check_printing(const struct findings *findings)
{
	json_auto_t *report = json_object();
	bool sick = false;
	json_t *finding;
	struct err e;
	size_t i;

	json_array_foreach(findings->list, i, finding) {
		require(*object_text(finding, "problem") && *object_text(finding, "remedy"));
		sick |= finding_is(finding, SEVERITY_ERROR);
	}
	capture_begin();
	require(findings_print(findings, NULL, &e) == sick);

	AUTO_FREE char *text = capture_end();
	require_printable(text);

	capture_begin();
	require(findings_print(findings, report, &e) == sick);

	AUTO_FREE char *json = capture_end();
	json_auto_t *reread = json_loads(json, 0, NULL);
	require(json_equal(reread, report));
}

static void require_same_findings(char **files, const struct findings *expected)
{
	AUTO_FINDINGS struct findings findings = { 0 };

	require(examine(files, &findings));
	require(findings.list == expected->list || json_equal(findings.list, expected->list));
}

/* False unless it is ASCII. */
static bool put_as_utf16(const char *path, struct wire_span text)
{
	AUTO_WIRE struct wire_buffer wide = { 0 };

	wire_append(&wide, "\xff\xfe", 2);
	for (size_t i = 0; i < text.size; i++) {
		if (text.data[i] > 0x7f)
			return false;
		wire_append(&wide, (uint8_t[]){ text.data[i], 0 }, 2);
	}
	put_file(path, wire_buffer_span(&wide));
	return true;
}

static void check_flags(struct wire_span input, bool k3s)
{
	AUTO_FREE struct kube_flags *flags = calloc(1, sizeof *flags);
	AUTO_FREE char *text = text_of(input);
	struct err e;

	require(flags);
	flags->k3s = k3s;
	if (kube_flags_text(flags, text, "file", &e) < 0)
		require_refusal(&e);
	for (const struct kube_value *value = flags->of; value < flags->of + KUBE_FLAG_COUNT;
	     value++)
		require(!strpbrk(value->path, " \t\r\n") &&
			(!*value->path || strcmp(value->source, "file") == 0));
}

void fuzz_one(struct wire_span input)
{
	AUTO_FINDINGS struct findings findings = { 0 };

	check_flags(input, input.size % 2);
	put_file("objects", input);
	if (!examine((char *[]){ "objects", NULL }, &findings))
		return;
	check_printing(&findings);
	require_same_findings((char *[]){ "objects", "objects", NULL }, &findings);
	if (put_as_utf16("wide", input))
		require_same_findings((char *[]){ "wide", NULL }, &findings);
}
