#include "supervisor/tools/doctor/doctor.h"

#include <stdio.h>

#define UNIT_NAME "nssup-shared-mounts.service"

static const char head[] =
	"# Save as /etc/systemd/system/" UNIT_NAME ", and run:\n"
	"#   systemctl enable " UNIT_NAME "\n"
	"[Unit]\n"
	"Description=Shared mounts for CSI plugins\n"
	"After=local-fs.target\n"
	"Before=containerd.service crio.service docker.service kubelet.service\n"
	"Before=k3s.service k3s-agent.service nomad.service mesos-agent.service\n"
	"\n"
	"[Service]\n"
	"Type=oneshot\n"
	"RemainAfterExit=yes\n";
static const char tail[] = "\n[Install]\nWantedBy=multi-user.target\n";

/* systemd reads C escapes, % specifiers and $ variables even within quotes. */
static void print_quoted(FILE *out, const char *path)
{
	fputc('"', out);
	for (const unsigned char *c = (const unsigned char *)path; *c; c++)
		if (*c == '%' || *c == '$')
			fprintf(out, "%c%c", *c, *c);
		else if (*c < ' ' || *c == 0x7f || *c == '"' || *c == '\\')
			fprintf(out, "\\x%02x", *c);
		else
			fputc(*c, out);
	fputc('"', out);
}

int unit_for_fixes(const struct findings *findings, char **unit, struct err *e)
{
	size_t size, i, fixes = 0;
	json_t *finding;

	*unit = NULL;

	FILE *out = open_memstream(unit, &size);
	if (!out)
		return err_nomem(e);
	fputs(head, out);
	json_array_foreach(findings->list, i, finding) {
		const char *point = json_string_value(json_object_get(finding, "mount_point"));

		if (!point || !finding_is(finding, SEVERITY_FIXED))
			continue;
		fputs("ExecStart=/bin/mount --make-rshared ", out);
		print_quoted(out, point);
		fputc('\n', out);
		fixes++;
	}
	fputs(tail, out);

	int result = fclose(out) == 0 ? 0 : err_nomem(e);
	if (result < 0 || fixes == 0) {
		free(*unit);
		*unit = NULL;
	}
	return result;
}
