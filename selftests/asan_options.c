/* Linked into a sanitized nssup, since containers and hooks do not pass ASAN_OPTIONS on. */

const char *__asan_default_options(void); /* NOLINT(*-reserved-identifier,cert-dcl*) */

/* Workers preload the libraries that the supervisor started with, so ASan's is not the first. */
const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}
