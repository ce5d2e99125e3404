#include <malloc.h>

#include "nsutil/yaml.h"
#include "selftests/unit/support.h"

static struct err e;

static void print_node(FILE *out, const struct yaml_node *node)
{
	if (node->key)
		fprintf(out, "%s@%u=", node->key, node->line);
	if (node->text) {
		fprintf(out, node->kind == YAML_KIND_NULL ? "null(%s) " : "'%s' ", node->text);
		return;
	}
	fprintf(out, "%s%zu( ", node->kind == YAML_KIND_MAP ? "map" : "list", node->count);
	for (const struct yaml_node *child = node->first; child; child = child->next)
		print_node(out, child);
	fputs(") ", out);
}

static void assert_reads(const char *data, size_t size, const char *expected)
{
	AUTO_YAML struct yaml_node *root = yaml_tree_parse("f", data, size, &e);
	char printed[256] = "";
	FILE *out = fmemopen(printed, sizeof printed, "w");

	if (root)
		print_node(out, root);
	fclose(out);
	assert_string_equal(root ? printed : e.msg, expected);
}

static void assert_refused(const char *data, size_t size, const char *message)
{
	assert_null(yaml_tree_parse("f", data, size, &e));
	assert_int_equal(e.kind, ERR_INVALID);
	assert_contains(e.msg, message);
	assert_null(strstr(e.msg, "hunter2"));
}

#define READS(text, expected) assert_reads(text, sizeof(text) - 1, expected)
#define REFUSED(text, message) assert_refused(text, sizeof(text) - 1, message)

static void test_trees(void **state)
{
	(void)state;
	READS("", "null() ");
	READS("# nothing\n---\n", "null() ");
	READS("---\na: 0750\nb:\n  - no\n  - ~\nc:\nd: 'null'\n---\n",
	      "map4( a@2='0750' b@3=list2( 'no' null(~) ) c@6=null() d@7='null' ) ");
	READS("{\"a\":[1,\"\\u00e9\"]}", "map1( a@1=list2( '1' 'é' ) ) ");
	READS("a: &x {k: v}\nb: *x\n", "map2( a@1=map1( k@1='v' ) b@2=map1( k@2='v' ) ) ");
	READS("a: !!str null\nb: |\n  x\n", "map2( a@1='null' b@2='x\n' ) ");
}

static void test_encodings(void **state)
{
	const char *expected = "map2( a@1='é' b@2='2' ) ";

	(void)state;
	READS("\xef\xbb\xbf"
	      "a: é\r\nb: 2\r\n",
	      expected);
	READS("a: é\rb: 2", expected);
	READS("\xff\xfe"
	      "a\0:\0 \0\xe9\0\r\0\n\0b\0:\0 \0"
	      "2\0",
	      expected);
	READS("\xfe\xff\0a\0:\0 \0\xe9\0\n\0b\0:\0 \0"
	      "2",
	      expected);
	REFUSED("a: 1\nb: hunter2\xe9\n", "f:2: ");
	assert_contains(e.msg, "UTF-8");
}

static void test_errors_give_the_line_and_no_value(void **state)
{
	(void)state;
	REFUSED("a: hunter2\nb: 1\na: hunter2\n", "f:3: duplicate key 'a', first seen on line 1");
	REFUSED("a: 1\nb: \"hunter2\\0\"\n", "f:2: text may not hold a NUL");
	REFUSED("a: 1\nb: hunter2\0\n", "f:2: control characters");
	REFUSED("a: *hunter2\n", "f:1: alias");
	REFUSED("a: &x [*x]\n", "f:1: alias");
	REFUSED("a: !hunter2\n", "f:1: tags");
	REFUSED("a: !!binary hunter2\n", "f:1: tags");
	REFUSED("a: {{ hunter2 }}\n", "f:1: a key must be text");
	REFUSED("a: &x {}\n<<: *x\n", "f:2: merge keys");
	REFUSED("a: 1\n---\nb: hunter2\n", "f:3: a second document");
	REFUSED("a: 1\nb: 'hunter2\n\n", "from line 2");
	REFUSED("a:\n\t- hunter2\n", "not tabs");
	REFUSED("a: @hunter2\n", "must be quoted");
	REFUSED("a:\xc2\xa0hunter2\nb: 1\n", "no-break spaces");
}

static void assert_repeat_refused(const char *before, const char *after, int count,
				  const char *head, const char *message)
{
	AUTO_FREE char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	fputs(head, out);
	for (int i = 0; i < count; i++)
		fprintf(out, "%s%.*d%s", before, *after ? 1 : 0, *after ? i : 0, after);
	fclose(out);
	assert_refused(text, size, message);
}

static void test_limits(void **state)
{
	(void)state;
	REFUSED("[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]", "f:1: nested too deeply; the limit is 16");
	assert_repeat_refused("[", "", 1000000, "", "nested too deeply");
	assert_repeat_refused("- ", "\n", YAML_MAX_NODES, "", "too many keys and values");
	assert_repeat_refused("- &a", " x\n", 300, "", "too many anchors");
	assert_repeat_refused("%TAG !t", "! x\n", 50000, "", "too many %TAG");
	assert_repeat_refused("#", "", YAML_MAX_BYTES + 1, "", "f: larger than the limit");
	assert_repeat_refused(
		"- *a\n", "", 19000,
		"- &a 0123456789012345678901234567890123456789012345678901234567890\n",
		"too much text");
	REFUSED("- &a [1,1,1,1,1,1,1,1,1,1,1,1,1]\n- &b [*a,*a,*a,*a,*a,*a,*a,*a,*a,*a,*a,*a]\n"
		"- &c [*b,*b,*b,*b,*b,*b,*b,*b,*b,*b,*b,*b]\n- [*c,*c,*c,*c,*c,*c,*c,*c,*c,*c]\n",
		"f:4: too many keys and values");
	REFUSED("- &a [[[[[[[[[]]]]]]]]]\n- [[[[[[[[[*a]]]]]]]]]\n", "f:2: nested too deeply");
	assert_null(yaml_tree_read("/dev/zero", &e));
	assert_contains(e.msg, "larger than the limit");
	assert_null(yaml_tree_read("/", &e));
	assert_string_equal(e.msg, "cannot read '/': Is a directory");
}

/* The sanitizer has a heap of its own, which cannot be searched. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__clang__)
static void test_no_copy_of_a_secret_is_left(void **state)
{
	static const char text[] = "plain: " /* long enough to outgrow libyaml's buffers */
				   "0123456789abcdef-hunter3-0123456789abcdef-hunter3-0123456789\n"
				   "quoted: &a \"0123456789abcdef-hunter3\"\nagain: *a\n";

	(void)state;
	put_file("secrets", text, sizeof text - 1);
	mallopt(M_MMAP_MAX, 0);
	mallopt(M_TRIM_THRESHOLD, -1);

	char *top = sbrk(0);
	char *heap = top - mallinfo2().arena;
	struct yaml_node *root = yaml_tree_read("secrets", &e);
	size_t size = (char *)sbrk(0) - heap;

	assert_non_null(memmem(heap, size, "hunter3", 7));
	yaml_tree_free(root);
	assert_null(memmem(heap, size, "hunter3", 7));
}
#endif

int main(void)
{
	const struct CMUnitTest tests[] = {
#if !defined(__SANITIZE_ADDRESS__) && !defined(__clang__)
		scratch_test(test_no_copy_of_a_secret_is_left),
#endif
		cmocka_unit_test(test_trees),
		cmocka_unit_test(test_encodings),
		cmocka_unit_test(test_errors_give_the_line_and_no_value),
		cmocka_unit_test(test_limits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
