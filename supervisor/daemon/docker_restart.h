/* docker_restart.h: exits from a start that may have lost Docker's propagated mount.
 *
 * A dockerd that finds a plugin running, as after a crash, stops it and starts it again, while it
 * is still unmounting the plugin's directory. If the unmount wins, the container's mounts no longer
 * reach the host, and services write to the node's own disk. Nothing inside the container shows
 * that. But Docker restarts a plugin that exits, and does so only after the unmount. */
#pragma once

#include "supervisor/volume/node.h"

/* On a signal to stop: leaves a note in the state directory, if this is such a container. */
void docker_restart_note_stop(const struct node *node);

/* Whether a stop has just been noted. True only once for each. */
bool docker_restart_is_needed(const char *state_dir);
