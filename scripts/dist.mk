# `make dist` builds build/dist, a directory in which nssup runs in any image, and a tarball of it.
# `make image` makes an OCI image of that directory, and `make deb` a Debian package.

RELEASE := $(BUILD)/nssup-$(VERSION)-$(shell uname -m)
# The time of every packed file, so that one build gives the same archives again.
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || stat -c %Y Makefile)
DATED = SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH)

dist: $(RELEASE).tar.gz

image: $(RELEASE).oci.tar

deb: all manual $(BUILD)/dist/nssup
	$(DATED) scripts/debian/build $(BUILD) $(VERSION)

tools: image

$(BUILD)/dist/nssup: $(BUILD)/nssup $(BUILD)/launcher scripts/bundle
	$(RM) -r $(@D)
	scripts/bundle $(BUILD)/nssup $(BUILD)/launcher $(@D)

# A static program cannot have the sanitizers.
$(BUILD)/launcher: scripts/launcher.c supervisor/worker/bundle.h
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(filter-out -fsanitize=%,$(ALL_CFLAGS)) -static-pie -s \
		$(filter-out -pie,$(ALL_LDFLAGS)) -o $@ $<

$(RELEASE).tar.gz: $(BUILD)/dist/nssup scripts/archive
	$(DATED) scripts/archive tarball $(<D) $(VERSION) >$@

$(RELEASE).oci.tar: $(BUILD)/dist/nssup scripts/archive
	$(DATED) scripts/archive image $(<D) $(VERSION) >$@

.PHONY: dist image deb
