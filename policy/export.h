/* export.h: a profile in the terms of the OCI runtime specification, for a runtime to apply. */
#pragma once

#include <jansson.h>

#include "policy/profile.h"

/* The names in a mask of capabilities, as an array of "CAP_CHOWN". NULL if memory has run out. */
json_t *export_capabilities(uint64_t mask);

/* The value of `linux.seccomp`, which Docker and kubelet also take as a file. It names no
 * architecture, so a runtime allows only the native one. A runtime passes over the calls that its
 * libseccomp does not know, and they get the default action. ERR_INVALID if a condition needs a
 * number of 2^63 or more. A brokered profile's mounts go to the socket `listener`. */
json_t *export_seccomp(const struct profile *profile, const char *listener, struct err *e);

/* A container's `securityContext` in a pod. It expects export_seccomp()'s result in kubelet's
 * seccomp directory, as nssup/NAME.json. */
json_t *export_security_context(const struct profile *profile, struct err *e);
