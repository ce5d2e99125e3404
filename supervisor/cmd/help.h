/* help.h: the text of --help, made from the tables of commands and options. */
#pragma once

#include <stdio.h>

#include "supervisor/cmd/command.h"

void help_overview(FILE *out);
void help_command(FILE *out, const struct command *command);
