# Builds the recipes into the program, as the table that supervisor/tools/package/catalogue.h declares.

RECIPES := $(sort $(wildcard supervisor/tools/package/recipes/*.yaml))
GENERATED += $(BUILD)/gen/supervisor/recipes.c

$(BUILD)/gen/supervisor/recipes.c: scripts/embed supervisor/tools/package/recipes $(RECIPES)
	@mkdir -p $(@D)
	scripts/embed supervisor/tools/package/catalogue.h builtin_recipe $(RECIPES) >$@
