/* linkwatch STATE_DIR SOCKET: follows a plugin that somebody else runs, through the supervisor's
 * start-up path. Prints a line for each event of the link, with the facts, until SIGTERM.
 * It wants to know of the controller service only after the first. */
#include <stdio.h>

#include "nsutil/log.h"
#include "supervisor/daemon/supervisor.h"

static void print_event(void *arg, enum link_event event)
{
	static const char *const events[] = { "up", "down", "learned" };
	const struct plugin_facts *facts = link_facts(arg);
	const struct {
		const char *word;
		bool holds;
	} words[] = {
		{ "node?", !facts->known[ASK_NODE] },
		{ "node", facts->node_service },
		{ "stage", facts->stage },
		{ "stats", facts->stats },
		{ "expand", facts->expand },
		{ "condition", facts->condition },
		{ "group", facts->mount_group },
		{ "controller", facts->controller_service },
		{ "create", facts->create },
		{ "attach", facts->attach },
	};

	printf("%s: %s", events[event], facts->name);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (words[i].holds)
			printf(" %s", words[i].word);
	putchar('\n');
	fflush(stdout);
	link_need_controller(arg);
}

int main(int argc, char **argv)
{
	struct settings settings;
	struct link_listener listener = { 0 };
	struct supervisor *s = NULL;
	struct err e;
	int status = 1;

	if (argc != 3)
		return 2;
	if (settings_init(&settings, FOR_RECOVER, &e) == 0 &&
	    settings_set(&settings, "state-dir", argv[1], SOURCE_OPTION, &e) == 0 &&
	    settings_set(&settings, "plugin-socket", argv[2], SOURCE_OPTION, &e) == 0)
		s = supervisor_open(&settings, &(struct supervisor_options){ 0 }, &e);
	if (s) {
		link_listen(s->link, &listener, print_event, s->link);
		status = supervisor_run(s);
	} else {
		log_error("%s", e.msg);
	}
	supervisor_close(s);
	settings_free(&settings);
	return status;
}
