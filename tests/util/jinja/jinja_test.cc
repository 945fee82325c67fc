#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "tests/support/files.h"
#include "tests/support/fuzz.h"
#include "tests/support/matchers.h"
#include "util/io/file.h"
#include "util/jinja/template.h"

// What templates render is compared with transformers in chat_format_test.cc.
namespace lapidary::jinja {
namespace {

using testing::FailsWith;

constexpr Limits kSmall = {.work = 200'000, .size = 20'000};

Text Render(const std::string& source, const Limits& limits = kSmall) {
  const Value user(Text(" a<b ", 0));
  const Value pair = Value::Mapping({Value(Text("k\n", 1))}, {Value(Text("é", 2))});
  return Template(source, "it")
      .Render({{"user", user}, {"pair", pair}, {"empty", Value(Text("", 3))}}, limits);
}

// The output with each span of origin 0 as "0[...]".
std::string Traced(const std::string& source) {
  const Text text = Render(source);
  std::string traced;
  size_t done = 0;
  for (const Span& span : text.spans()) {
    traced += Format("{}{}[{}]", text.view().substr(done, span.begin - done), span.origin,
                     text.view().substr(span.begin, span.end - span.begin));
    done = span.end;
  }
  return traced.append(text.view().substr(done));
}

std::string Times(int count, std::string_view text) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

TEST(JinjaTest, OriginsFollowTheText) {
  EXPECT_EQ(Traced("{{ '(' + user | trim ~ ')' }}"), "(0[a<b])");
  EXPECT_EQ(Traced("{{ ('(' + user).split('<') | join('|') }}"), "(0[ a]|0[b ]");
  EXPECT_EQ(Traced("{{ (user + 'xy')[3:-1] }} {{ (user + 'x')[::-2] }}"), "0[b ]x x0[ba]");
  EXPECT_EQ(Traced("{{ user.replace('<', '&') | upper }}"), "0[ A]&0[B ]");
  EXPECT_EQ(Traced("{{ pair | tojson(true) }}"), R"({"1[k\n]": "2[\u00e9]"})");
  EXPECT_EQ(Traced("{{ pair }}"), R"({'1[k\n]': '2[é]'})");
  EXPECT_EQ(Traced("{% macro f(x) %}{% set y %}({{ x }}){% endset %}{{ y }}{% endmacro %}"
                   "{{ f(user) }}"),
            "(0[ a<b ])");
}

TEST(JinjaTest, EmptyTextLeavesAMark) {
  EXPECT_EQ(Traced("a{{ empty | trim }}b{{ empty.split('x')[-1] }}c{{ empty | tojson }}"),
            R"(a3[]b3[]c"3[]")");
  EXPECT_EQ(Traced("a{{ (user[0] + 'b') | trim }}"), "a0[]b");
}

TEST(JinjaTest, TheDateIsFixed) {
  EXPECT_EQ(Render("{{ strftime_now('%A %-m/%d/%Y, %H%%') }}").view(), "Friday 7/26/2024, 00%");
}

TEST(JinjaTest, WhatIsNotSupportedIsRefusedWithItsLine) {
  for (const char* tag :
       {"{% include 'a' %}", "{% raw %}{% endraw %}", "{{ 1 | wordwrap }}", "{{ 1 is lower }}",
        "{{ '%s' % 1 }}", "{{ '{}'.format(1) }}", "{{ 2 ** 3 }}", "{{ 9223372036854775807 + 1 }}",
        "{{ strftime_now('%f') }}", "{{ range(2) }}", "{{ 1 | tojson(default=1) }}",
        "{% for x in [1] %}{{ loop.cycle(1) }}{% endfor %}",
        "{% set s = [1] | select %}{{ s | list }}{{ s | list }}",
        "{% for x in [1] %}{% macro f() %}{% endmacro %}{% endfor %}"}) {
    EXPECT_THAT([&] { Render(std::string("{# a\n#}\n") + tag + "\n\n"); },
                FailsWith("it, line 3: "))
        << tag;
  }
  EXPECT_THAT([] { Render("{{ 1 +\n missing.a }}"); },
              FailsWith("line 2", "'missing' is undefined"));
  EXPECT_THAT([] { Render("\xff"); }, FailsWith("UTF-8"));
}

TEST(JinjaTest, NestingIsLimited) {
  for (const std::string& source :
       {"{{" + Times(5000, "("), "{{" + Times(5000, "not "), "{{" + Times(5000, "-"),
        "{{ 1" + Times(5000, "+1"), "{{ a" + Times(5000, ".a"),
        "{{" + Times(5000, "1 if 1 else ")}) {
    EXPECT_THAT([&] { Render(source + "}}"); }, FailsWith("nests"));
  }
  EXPECT_THAT([] { Render(Times(5000, "{% if 1 %}")); }, FailsWith("nests"));
  EXPECT_THAT([] { Render("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"); },
              FailsWith("nests"));
  EXPECT_THAT([] { Render(Times(200, "{% set a = [a] %}")); }, FailsWith("nests"));
  EXPECT_THAT([] { Render(std::string(Template::kMaxSourceBytes + 1, 'a')); }, FailsWith("longer"));
}

TEST(JinjaTest, TimeAndMemoryAreLimited) {
  const std::string tree = Times(60, "{% set a = [a, a] %}");
  for (const std::string& source :
       {Times(9, "{% for i in range(99) %}") + Times(9, "{% endfor %}"), tree + "{{ a == a }}",
        std::string("{{ '' * 99999999999 }}"), std::string("{{ [] * 99999999999 }}")}) {
    EXPECT_THAT([&] { Render(source); }, FailsWith("too many steps")) << source;
  }
  for (const std::string& source :
       {"{% set a = 'a' %}" + Times(60, "{% set a = a + a %}"), tree + "{{ a }}",
        "{% set a = [1] %}" + Times(60, "{% set a = a + a %}"),
        std::string("{{ [1] | tojson(indent=99999999999) }}")}) {
    EXPECT_THAT([&] { Render(source); }, FailsWith("more than 20000 bytes")) << source;
  }
}

TEST(JinjaTest, NoValueCanHoldItself) {
  for (const char* value : {"n", "[n]", "{'a': n}", "{n: 1}", "namespace(a=n)"}) {
    const std::string source = Format("{{% set n = namespace() %}}{{% set n.a = {} %}}", value);
    EXPECT_THAT([&] { Render(source); }, FailsWith("a namespace")) << value;
  }
}

TEST(JinjaTest, Fuzz) {
  testing::FuzzPlan plan{.words = {"{{",
                                   "}}",
                                   "{%",
                                   "-%}",
                                   "(",
                                   ")",
                                   "[",
                                   "]",
                                   "'",
                                   "\\",
                                   "|list",
                                   "|tojson",
                                   "user",
                                   " pair ",
                                   "empty",
                                   "[::-1]",
                                   "+",
                                   "*",
                                   "-",
                                   "9223372036854775807",
                                   "é",
                                   ",",
                                   "none",
                                   "{% for x in user %}",
                                   "{% endfor %}",
                                   ".0",
                                   "\n"},
                         .rounds = 2000};
  const std::string lines = ReadFile(testing::SourcePath("tests/fixtures/chat/snippets.txt"));
  for (size_t begin = 0, end = 0; (end = lines.find('\n', begin)) != std::string::npos;
       begin = end + 1) {
    plan.samples.push_back(lines.substr(begin, end - begin));
  }
  testing::Fuzz(plan, [](const std::string& source) {
    const Text text = Render(source);
    size_t done = 0;
    for (const Span& span : text.spans()) {
      EXPECT_TRUE(done <= span.begin && span.begin <= span.end && span.end <= text.size());
      done = span.end;
    }
  });
}

}  // namespace
}  // namespace lapidary::jinja
