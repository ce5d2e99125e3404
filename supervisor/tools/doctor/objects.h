/* objects.h: the Kubernetes objects in the output of `kubectl get -o json`. */
#pragma once

#include <jansson.h>

#include "nsutil/err.h"

#define OBJECTS_COMMAND "kubectl get csidrivers,csinodes,nodes,storageclasses,pv -o json"

/* Reads the files, of which "-" is standard input, into {KIND: {NAME: OBJECT}}, with a member for
 * each kind that OBJECTS_COMMAND asks for. A file holds lists or single objects, one after another,
 * in UTF-8 or UTF-16. Anything else is ERR_INVALID, and the error names that command. */
json_t *objects_read(char **files, struct err *e);
