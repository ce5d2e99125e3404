#include <stdio.h>
#include <string.h>

#include "nsutil/text.h"
#include "supervisor/tools/doctor/doctor.h"
#include "supervisor/worker/json.h"

#define DEFAULT_CLASS "storageclass.kubernetes.io/is-default-class"
#define FS_TYPE "csi.storage.k8s.io/fstype"

enum {
	NAMES_SHOWN = 5
};

struct cluster {
	json_t *drivers, *csi_nodes, *nodes, *classes, *volumes;
	struct findings *findings;
};

/* A count, and the first few names. Starts zeroed. */
struct names {
	size_t count;
	char text[NAMES_SHOWN * 260 + 64];
};

static void names_add(struct names *names, const char *name)
{
	if (names->count++ < NAMES_SHOWN)
		text_append(names->text, sizeof names->text, ", ", "'%.253s'", name);
}

/* Call it once. */
static const char *names_text(struct names *names)
{
	if (names->count > NAMES_SHOWN)
		text_append(names->text, sizeof names->text, " ", "and %zu more",
			    names->count - NAMES_SHOWN);
	return names->text;
}

static bool is(json_t *object, const char *path, const char *text)
{
	return strcmp(object_text(object, path), text) == 0;
}

/* The names of other provisioners hold a slash, which a CSI driver's cannot. */
static void note_driver(const struct cluster *cluster, json_t *known, const char *name)
{
	if (*name && !strchr(name, '/') && json_object_set_new(known, name, json_null()) < 0)
		cluster->findings->incomplete = true;
}

static json_t *find_drivers(const struct cluster *cluster)
{
	json_t *known = json_object(), *object, *driver;
	const char *name;
	size_t i;

	json_object_foreach(cluster->drivers, name, object)
		note_driver(cluster, known, name);
	json_object_foreach(cluster->classes, name, object)
		note_driver(cluster, known, object_text(object, "provisioner"));
	json_object_foreach(cluster->volumes, name, object)
		note_driver(cluster, known, object_text(object, "spec.csi.driver"));
	json_object_foreach(cluster->csi_nodes, name, object)
		json_array_foreach(object_at(object, "spec.drivers"), i, driver)
			note_driver(cluster, known, object_text(driver, "name"));
	return known;
}

static bool names_fs_type(json_t *class)
{
	const char *key;
	json_t *value;

	json_object_foreach(object_at(class, "parameters"), key, value)
		if ((strcmp(key, FS_TYPE) == 0 || strcasecmp(key, "fstype") == 0) &&
		    !is(value, "", ""))
			return true;
	return false;
}

static void report_skipped(const struct cluster *cluster, enum severity severity,
			   const char *driver, const char *cases)
{
	finding_add(cluster->findings, severity, "fsgroup-skipped", driver,
		    "kubelet skips fsGroup for driver '%s' %s", driver, cases);
	finding_remedy(
		cluster->findings,
		"set fsGroupPolicy: File in its CSIDriver, or run the plugin under nssup with "
		"--mount-group; nothing is wrong if it advertises VOLUME_MOUNT_GROUP already");
}

static void report_default_policy(const struct cluster *cluster, enum severity severity,
				  const char *driver, const char *cases, struct names *names)
{
	char text[sizeof names->text + 256];

	if (names->count == 0)
		return;
	snprintf(text, sizeof text, "under the policy ReadWriteOnceWithFSType, on %s: %s", cases,
		 names_text(names));
	report_skipped(cluster, severity, driver, text);
}

/* A provisioner can have a default fsType, which shows only in the volumes that it has made. */
static bool has_volumes(const struct cluster *cluster, const char *class)
{
	const char *name;
	json_t *volume;

	json_object_foreach(cluster->volumes, name, volume)
		if (is(volume, "spec.storageClassName", class) &&
		    !is(volume, "spec.volumeMode", "Block"))
			return true;
	return false;
}

static void check_default_policy(const struct cluster *cluster, const char *driver)
{
	struct names untyped = { 0 }, shared = { 0 }, single_pod = { 0 }, classes = { 0 };
	const char *name;
	json_t *object;
	bool used = false;

	json_object_foreach(cluster->volumes, name, object) {
		json_t *modes = object_at(object, "spec.accessModes");

		if (!is(object, "spec.csi.driver", driver))
			continue;
		used = true;
		if (is(object, "spec.volumeMode", "Block") ||
		    object_flag(object, "spec.csi.readOnly") ||
		    (json_array_size(modes) == 1 && array_has(modes, "", "ReadOnlyMany")))
			continue;
		if (is(object, "spec.csi.fsType", ""))
			names_add(&untyped, name);
		else if (!array_has(modes, "", "ReadWriteOnce"))
			names_add(array_has(modes, "", "ReadWriteOncePod") ? &single_pod : &shared,
				  name);
	}
	json_object_foreach(cluster->classes, name, object) {
		if (!is(object, "provisioner", driver))
			continue;
		used = true;
		if (!names_fs_type(object) && !has_volumes(cluster, name))
			names_add(&classes, name);
	}
	report_default_policy(cluster, SEVERITY_ERROR, driver, "volumes with no fsType", &untyped);
	report_default_policy(cluster, SEVERITY_ERROR, driver, "volumes that are not ReadWriteOnce",
			      &shared);
	report_default_policy(cluster, SEVERITY_WARNING, driver,
			      "ReadWriteOncePod volumes, in some versions", &single_pod);
	report_default_policy(cluster, SEVERITY_ERROR, driver,
			      "the volumes of classes that do not set " FS_TYPE, &classes);
	if (!used)
		report_skipped(
			cluster, SEVERITY_WARNING, driver,
			"under the policy ReadWriteOnceWithFSType, on any volume that has no "
			"fsType or is not ReadWriteOnce");
}

static void check_driver_object(const struct cluster *cluster, const char *driver)
{
	json_t *object = json_object_get(cluster->drivers, driver);

	if (!object) {
		finding_add(
			cluster->findings, SEVERITY_ERROR, "csidriver-missing", driver,
			"driver '%s' has no CSIDriver object, so pods wait for an attachment, and "
			"fsGroup has the default policy",
			driver);
		finding_remedy(cluster->findings,
			       "create a CSIDriver named '%s' with fsGroupPolicy: File, and "
			       "attachRequired: false unless it attaches; 'nssup package "
			       "kubernetes' writes one",
			       driver);
	}
	if (is(object, "spec.fsGroupPolicy", "None"))
		report_skipped(cluster, SEVERITY_ERROR, driver,
			       "on every volume, under the policy None");
	else if (!is(object, "spec.fsGroupPolicy", "File"))
		check_default_policy(cluster, driver);
}

/* A tainted node, such as one of the control plane, is often left without drivers on purpose. */
static void note_node(const struct cluster *cluster, const char *node, const char *driver,
		      struct names *open, struct names *tainted)
{
	json_t *taints = object_at(json_object_get(cluster->nodes, node), "spec.taints");

	if (array_has(object_at(json_object_get(cluster->csi_nodes, node), "spec.drivers"), "name",
		      driver))
		return;
	names_add(array_has(taints, "effect", "NoSchedule") ||
				  array_has(taints, "effect", "NoExecute")
			  ? tainted
			  : open,
		  node);
}

static void report_nodes(const struct cluster *cluster, const char *driver, struct names *nodes,
			 bool tainted)
{
	if (nodes->count == 0)
		return;
	finding_add(
		cluster->findings, tainted ? SEVERITY_WARNING : SEVERITY_ERROR,
		"driver-not-on-node", driver,
		"driver '%s' is not registered on the %snode%s %s, so its volumes fail there with "
		"\"CSINode ... does not contain driver\"",
		driver, tainted ? "tainted " : "", nodes->count > 1 ? "s" : "", names_text(nodes));
	finding_remedy(
		cluster->findings,
		"check that its DaemonSet has a ready pod there (tolerations, node selector), "
		"and that the pod registers in kubelet's real root: run 'nssup doctor' in it");
}

static void check_nodes(const struct cluster *cluster, const char *driver)
{
	struct names open = { 0 }, tainted = { 0 };
	const char *name;
	json_t *node;

	json_object_foreach(cluster->csi_nodes, name, node)
		note_node(cluster, name, driver, &open, &tainted);
	json_object_foreach(cluster->nodes, name, node)
		if (!json_object_get(cluster->csi_nodes, name))
			note_node(cluster, name, driver, &open, &tainted);
	report_nodes(cluster, driver, &open, false);
	report_nodes(cluster, driver, &tainted, true);
}

static void check_default_class(const struct cluster *cluster)
{
	struct names defaults = { 0 };
	const char *name;
	json_t *class;

	json_object_foreach(cluster->classes, name, class) {
		json_t *notes = object_at(class, "metadata.annotations");

		if (is(json_object_get(notes, DEFAULT_CLASS), "", "true") ||
		    is(json_object_get(notes, "storageclass.beta.kubernetes.io/is-default-class"),
		       "", "true"))
			names_add(&defaults, name);
	}
	if (defaults.count == 0) {
		finding_add(
			cluster->findings, SEVERITY_ERROR, "no-default-class", "",
			"no StorageClass is the default, so a claim that names none stays Pending");
		finding_remedy(cluster->findings,
			       "kubectl annotate --overwrite storageclass NAME " DEFAULT_CLASS
			       "=true");
	} else if (defaults.count > 1) {
		finding_add(cluster->findings, SEVERITY_WARNING, "several-default-classes", "",
			    "several StorageClasses are marked as the default: %s",
			    names_text(&defaults));
		finding_remedy(cluster->findings, "for all but one: kubectl annotate --overwrite "
						  "storageclass NAME " DEFAULT_CLASS "=false");
	}
}

void doctor_check_cluster(json_t *objects, struct findings *findings)
{
	struct cluster cluster = { .drivers = json_object_get(objects, "CSIDriver"),
				   .csi_nodes = json_object_get(objects, "CSINode"),
				   .nodes = json_object_get(objects, "Node"),
				   .classes = json_object_get(objects, "StorageClass"),
				   .volumes = json_object_get(objects, "PersistentVolume"),
				   .findings = findings };
	json_auto_t *drivers = find_drivers(&cluster);
	bool nodes_known = json_object_size(cluster.csi_nodes) > 0;
	const char *driver;
	json_t *unused;

	/* kubelet makes a CSINode for every node, so they cannot have been asked for. */
	if (!nodes_known) {
		finding_add(findings, SEVERITY_WARNING, "input-incomplete", "",
			    "the input holds no CSINode, so nodes were not checked; any other kind "
			    "that was not asked for counts as missing");
		finding_remedy(findings, OBJECTS_COMMAND " | nssup doctor -");
	}
	json_object_foreach(drivers, driver, unused) {
		check_driver_object(&cluster, driver);
		if (nodes_known)
			check_nodes(&cluster, driver);
	}
	check_default_class(&cluster);
}
