/* session.h: sets nghttp2 up, checks the frames it reads and notes them in streams. Internal. */
#pragma once

#include "proto/grpc/connection.h"

/* Makes connection->session and queues its settings. Returns -1 if memory has run out. */
int session_start(struct connection *connection);
