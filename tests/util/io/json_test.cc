#include "util/io/json.h"

#include <gtest/gtest.h>

#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace lapidary::testing {
namespace {

std::string Nested(size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); }

TEST(JsonTest, AFileRoundTripsExactly) {
  const TemporaryFolder folder;
  const Json value = {{"rate", 0.1 + 0.2}, {"seed", UINT64_MAX}, {"text", "é\n\"😀"}};
  WriteJsonFile(folder / "value.json", value);
  EXPECT_TRUE(ReadJsonFile(folder / "value.json") == value);
}

TEST(JsonTest, AcceptsAFileAsWindowsSavesIt) {
  const TemporaryFolder folder;
  const Json value =
      ReadJsonFile(folder.Write("config.json", "\xEF\xBB\xBF{\r\n\"a\": 1\r\n}\r\n"));
  EXPECT_EQ(value.dump(), R"({"a":1})");
}

TEST(JsonTest, AFaultNamesItsSourceAndLine) {
  const TemporaryFolder folder;
  EXPECT_THAT([&] { ReadJsonFile(folder.Write("broken.json", "{\n\"a\": 1,\n}")); },
              FailsWith("broken.json is not valid JSON", "line 3"));
  EXPECT_THAT([&] { ReadJsonFile(folder.Write("empty.json", "")); }, FailsWith("empty.json"));
  EXPECT_THAT([] { ParseJson("\"caf\xE9\"", "row 4"); }, FailsWith("row 4", "UTF-8"));
}

TEST(JsonTest, AMessageStaysShortHoweverLongTheInput) {
  for (const std::string& text : {'"' + std::string(100000, 'a'), std::string(100000, '9')}) {
    EXPECT_THAT([&] { ParseJson(text, "row 1"); },
                ::testing::ThrowsMessage<Error>(::testing::ResultOf(
                    [](std::string_view message) { return message.size(); }, ::testing::Lt(300))));
  }
}

TEST(JsonTest, AbsurdNestingIsRefusedWithoutOverflowingTheStack) {
  EXPECT_NO_THROW(ParseJson(Nested(128), "row 1"));
  EXPECT_THAT([] { ParseJson(Nested(129), "row 1"); }, FailsWith("row 1", "128 levels"));
  EXPECT_THAT([] { ParseJson(Nested(200000), "row 1"); }, FailsWith("row 1", "128 levels"));
}

TEST(JsonTest, OrderedParsingKeepsKeysInOrderWithinLimits) {
  EXPECT_EQ(
      ParseOrderedJson(R"({"z": 0, "a": [-1, 0.5, {"y": null, "b": ""}], "z": true})", "").dump(),
      R"({"z":true,"a":[-1,0.5,{"y":null,"b":""}]})");
  EXPECT_NO_THROW(ParseOrderedJson(Nested(128), "row 1"));
  EXPECT_THAT([] { ParseOrderedJson(Nested(129), "row 1"); }, FailsWith("row 1", "128 levels"));
  std::string wide = "{";
  for (size_t key = 0; key <= kMaxOrderedKeys; ++key) wide += Format(R"("{}": 0,)", key);
  EXPECT_THAT([&] { ParseOrderedJson(wide, "row 1"); }, FailsWith("row 1", "limit of 1024"));
}

TEST(JsonTest, ALineIsOneLineOfValidText) {
  EXPECT_EQ(ToJsonLine({{"text", "é\n\xFF"}}), "{\"text\":\"é\\n\uFFFD\"}\n");
}

TEST(JsonTest, AnExcerptIsCutShort) {
  EXPECT_EQ(Excerpt(Json::array({1, 2})), "[1,2]");
  EXPECT_EQ(Excerpt(std::string(500, 'a')), '"' + std::string(79, 'a') + "...");
}

}  // namespace
}  // namespace lapidary::testing
