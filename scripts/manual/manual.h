/* manual.h: the man pages and the shells' completion, printed from the program's own tables. The
 * build runs this; it is not installed. */
#pragma once

#include "supervisor/cli/help.h"

void man_overview(FILE *out);
void man_command(FILE *out, const struct command *command);

void complete_bash(FILE *out);
void complete_zsh(FILE *out);
