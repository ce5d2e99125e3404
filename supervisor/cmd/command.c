#include "supervisor/cmd/command.h"

const struct command commands[] = {
	{ .name = NULL },
};
