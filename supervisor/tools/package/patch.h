/* patch.h: `nssup package kubernetes --patch FILE`: a strategic merge patch that puts nssup into a
 * driver's own DaemonSet.
 *
 * The plugin keeps its arguments and its socket, so other sidecars still reach it. nssup serves a
 * second socket beside that one, and registers it with kubelet. */
#pragma once

#include "supervisor/config/command_line.h"

command_fn patch_write;
