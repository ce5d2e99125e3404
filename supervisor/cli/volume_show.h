/* volume_show.h: `nssup volume list` and `inspect`, which change nothing. */
#pragma once

#include "supervisor/config/command_line.h"

command_fn volume_list;
command_fn volume_inspect;
