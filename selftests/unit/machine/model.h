/* model.h: a kernel, and a plugin that fails, for one volume. The plugin asserts the rules that
 * hold for each call that it gets. */
#pragma once

#include "proto/grpc/status.h"
#include "supervisor/state/volume_table.h"
#include "supervisor/worker/job.h"

#define VOLUME "volume"

enum {
	PLACES_MAX = 8
};

/* A staging path, a target, or a scratch mount. */
struct place {
	char path[128];
	enum level level;
	unsigned layers;
	dev_t devices[MOUNT_LAYERS_MAX]; /* from the bottom up */
	bool owes_inverse;               /* a call going down has been sent and has not succeeded */
	bool promised;      /* its caller was told that it is up, and has not asked for less */
	bool detached_dead; /* in this boot */
};

struct model {
	unsigned short random[3];
	unsigned fault_percent, boot;
	bool fuse, shareable, managed, plain_attach;

	struct place places[PLACES_MAX];
	unsigned place_count;
	bool setting_up, unstaging; /* what the running operation may be for */
	bool scratch_failed;        /* the last publish to one */
	bool attached, owes_detach;
	dev_t last_device, last_dead_device;
	bool may_stage_anew; /* somebody has asked, or rule 8's evidence is there */
};

extern struct model model;
extern unsigned model_jobs_seen[JOB_BROKER];

unsigned model_roll(unsigned sides);
bool model_is_faulty(void);

/* Finds or adds it. */
struct place *model_place(const char *path);
/* NULL until the plugin has been asked to stage. */
struct place *model_staging(void);
unsigned model_mounts(enum level level);
bool place_is_dead(const struct place *place);
bool place_works(const struct place *place);

void model_view(const char *path, struct mount_view *view);
void model_run_job(const struct job *job, struct job_result *result);
/* `stored` is what would be left of the checkpoint after a power cut. */
enum grpc_code model_answer(const char *method, struct wire_span request,
			    const struct volume_table *stored, struct wire_buffer *answer);
