# `make` builds build/nssup. VARIANT=faults adds the fault points that tests drive,
# VARIANT=sanitize adds ASan and UBSan to those, and VARIANT=fuzz libFuzzer's instrumentation too;
# each builds into build/VARIANT.

VERSION := 0.1.0
VARIANT ?= release
BUILD ?= $(if $(filter release,$(VARIANT)),build,build/$(VARIANT))
PKG_CONFIG ?= pkg-config

PACKAGES := libnghttp2 libevent_core libprotobuf-c mount libnl-route-3.0 libseccomp libcap \
	yaml-0.1 jansson zlib libevent_extra libargon2 fuse3

ifeq ($(VARIANT),fuzz)
CC := clang
CFLAGS ?= -O1 -gline-tables-only
endif
CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wvla -Wmissing-prototypes $(if $(WERROR),-Werror)
HARDENING := -fstack-protector-strong -fstack-clash-protection -fPIE
# Older compilers lack this flag, and clang before 16 knows only the pattern form.
HARDENING += $(shell $(CC) -Werror -ftrivial-auto-var-init=zero -E - </dev/null >/dev/null 2>&1 \
	&& echo -ftrivial-auto-var-init=zero)

FLAGS_release := -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3
FLAGS_faults := $(FLAGS_release) -DNSSUP_FAULT_POINTS
FLAGS_sanitize := -DNSSUP_FAULT_POINTS -fsanitize=address,undefined -fno-sanitize-recover=all \
	-fno-omit-frame-pointer
FLAGS_fuzz := $(FLAGS_sanitize) -fsanitize=fuzzer-no-link

ALL_CPPFLAGS := -D_GNU_SOURCE -DNSSUP_VERSION='"$(VERSION)"' -I. -isystem $(BUILD)/gen \
	$(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(PACKAGES))) $(CPPFLAGS)
ALL_CFLAGS := -std=gnu11 -pthread $(WARNINGS) $(HARDENING) $(FLAGS_$(VARIANT)) $(CFLAGS)
ALL_LDFLAGS := -pie -Wl,-z,relro,-z,now,--as-needed $(LDFLAGS)
LDLIBS := $(shell $(PKG_CONFIG) --libs $(PACKAGES))

MAIN := supervisor/cli/main.c
SOURCES := $(filter-out $(MAIN),$(sort $(shell find nsutil proto policy supervisor -name '*.c')))
PROTOS := $(wildcard proto/*.proto)
GENERATED := $(PROTOS:%.proto=$(BUILD)/gen/%.pb-c.c)

all: $(BUILD)/nssup

# A fragment may add to GENERATED, and brings targets of its own.
include $(wildcard policy/*.mk supervisor/tools/*/*.mk selftests/*.mk scripts/*.mk)

OBJECTS := $(SOURCES:%.c=$(BUILD)/obj/%.o) $(GENERATED:.c=.o)

$(BUILD)/nssup: $(BUILD)/obj/$(MAIN:.c=.o) $(BUILD)/libnssup.a
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@ $^ $(LDLIBS)

$(BUILD)/libnssup.a: $(OBJECTS)
	$(RM) $@
	$(AR) rcs $@ $^

$(BUILD)/obj/%.o: %.c | $(GENERATED)
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MD -MP -c -o $@ $<

$(BUILD)/gen/%.o: $(BUILD)/gen/%.c | $(GENERATED)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MD -MP -c -o $@ $<

$(BUILD)/gen/%.pb-c.c $(BUILD)/gen/%.pb-c.h: %.proto
	@mkdir -p $(@D)
	protoc-c -I. --c_out=$(BUILD)/gen $<

check-libraries:
	@$(PKG_CONFIG) --print-errors --exists $(PACKAGES)

clean:
	$(RM) -r build

.PHONY: all check-libraries clean
.SECONDARY:
.DELETE_ON_ERROR:

-include $(shell find $(BUILD)/obj $(BUILD)/gen -name '*.d' 2>/dev/null)
