/* advice.h: the usual remedy for a system call's error. */
#pragma once

#include "nsutil/err.h"

/* For whoever reports an error: appends advice, unless the message has a remedy of its own. */
void advice_add(struct err *e);
