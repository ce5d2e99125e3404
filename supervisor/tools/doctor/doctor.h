/* doctor.h: the checks of a host, a container or a cluster, which never hang. */
#pragma once

#include "supervisor/config/settings.h"
#include "supervisor/tools/findings.h"

/* Returns what `nssup status --json` prints, or NULL. */
typedef json_t *doctor_status_fn(const struct settings *settings, struct err *e);

/* A check that fails or hangs is a finding. Fails only if there is nothing to check. */
int doctor_check_node(const struct settings *settings, doctor_status_fn *get_status,
		      struct findings *findings, bool *on_host, struct err *e);

/* `objects` is from objects_read(). */
void doctor_check_cluster(json_t *objects, struct findings *findings);

/* Sets *unit to the text, which the caller frees, or to NULL if nothing was fixed. */
int unit_for_fixes(const struct findings *findings, char **unit, struct err *e);

#define OBJECTS_COMMAND "kubectl get csidrivers,csinodes,nodes,storageclasses,pv -o json"

/* Reads the files, of which "-" is standard input, into {KIND: {NAME: OBJECT}}, with a member for
 * each kind that OBJECTS_COMMAND asks for. A file holds lists or single objects, one after another,
 * in UTF-8 or UTF-16. Anything else is ERR_INVALID, and the error names that command. */
json_t *objects_read(char **files, struct err *e);
