"""A long run under load and random kills, which must lose nothing and leak nothing."""
