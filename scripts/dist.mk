# `make dist` builds build/dist, a directory in which nssup runs in any image.

dist: $(BUILD)/dist/nssup

tools: dist

$(BUILD)/dist/nssup: $(BUILD)/nssup $(BUILD)/launcher scripts/bundle
	$(RM) -r $(@D)
	scripts/bundle $(BUILD)/nssup $(BUILD)/launcher $(@D)

# A static program cannot have the sanitizers.
$(BUILD)/launcher: scripts/launcher.c supervisor/bundle/bundle.h
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(filter-out -fsanitize=%,$(ALL_CFLAGS)) -static-pie -s -o $@ $<

.PHONY: dist
