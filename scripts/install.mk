# `make install` and `make uninstall` honour PREFIX and DESTDIR. `make manual` writes the man pages
# and the shells' completion to build/manual.

PREFIX ?= /usr/local
export PREFIX DESTDIR

manual: $(BUILD)/manual/nssup.8

tools: manual

$(BUILD)/manual/nssup.8: $(BUILD)/write-manual
	$(RM) -r $(@D)
	@mkdir $(@D)
	$< $(@D)

$(BUILD)/write-manual: $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard scripts/manual/*.c)) \
		$(BUILD)/libnssup.a
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@ $^ $(LDLIBS)

install: all manual $(BUILD)/dist/nssup
	scripts/install $(BUILD)

uninstall:
	scripts/install --undo

.PHONY: manual install uninstall
