# Builds the recipes into the program, as the table that supervisor/package/recipe.h declares.

RECIPES := $(sort $(wildcard supervisor/package/recipes/*.yaml))
GENERATED += $(BUILD)/gen/supervisor/recipes.c

$(BUILD)/gen/supervisor/recipes.c: scripts/embed supervisor/package/recipes $(RECIPES)
	@mkdir -p $(@D)
	scripts/embed supervisor/package/recipe.h builtin_recipe $(RECIPES) >$@
