#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "supervisor/api/control/control.h"
#include "supervisor/cli/client.h"
#include "supervisor/cli/command.h"
#include "supervisor/tools/doctor/doctor.h"

static int print_all(const struct settings *settings, const struct findings *findings,
		     const char *subject, struct err *e)
{
	AUTO_FREE char *unit = NULL;

	if (unit_for_fixes(findings, &unit, e) < 0)
		return -1;
	if (settings->json) {
		json_auto_t *report =
			json_pack("{s:s, s:s?}", "examined", subject, "systemd_unit", unit);

		return report ? findings_print(findings, report, e) : err_nomem(e);
	}
	printf("examined: %s\n", subject);

	int status = findings_print(findings, NULL, e);
	if (unit)
		printf("\n%s", unit);
	return status;
}

/* Reading it unasked would hang under ssh or `kubectl exec -i`. */
static void mention_unread_input(void)
{
	struct stat input;

	if (fstat(STDIN_FILENO, &input) == 0 && (S_ISFIFO(input.st_mode) || S_ISREG(input.st_mode)))
		log_info("standard input is not read; for kubectl's output, use 'nssup doctor -'");
}

static json_t *get_status(const struct settings *settings, struct err *e)
{
	json_auto_t *request = json_object();

	return ask(settings, &(struct arguments){ 0 }, ASK_TO_LOOK, CONTROL_STATUS, request, e);
}

int command_doctor(const struct settings *settings, const struct arguments *arguments,
		   struct err *e)
{
	AUTO_FINDINGS struct findings findings = { 0 };
	bool on_host;

	if (settings->pid && settings->host)
		return err_set(e, ERR_INVALID, 0,
			       "--pid checks a container, so --host cannot apply");
	if (arguments->operand_count == 0) {
		mention_unread_input();
		if (doctor_check_node(settings, get_status, &findings, &on_host, e) < 0)
			return -1;
		return print_all(settings, &findings, on_host ? "host" : "container", e);
	}
	if (settings->fix)
		return err_set(e, ERR_INVALID, 0, "--fix changes a host, and takes no file");

	json_auto_t *objects = objects_read(arguments->operands, e);
	if (!objects)
		return -1;
	doctor_check_cluster(objects, &findings);
	return print_all(settings, &findings, "cluster", e);
}
