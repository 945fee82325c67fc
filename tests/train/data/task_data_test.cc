#include "train/data/task_data.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "train/data/choice_records.h"
#include "train/data/prompt_file.h"

namespace lapidary::testing {
namespace {

using ::testing::ElementsAre;

std::string Parsed(std::string_view json) {
  const ChoiceQuestion question = ParseChoiceRecord(ParseOrderedJson(json, ""), {}, "line 3");
  std::string text = question.prompt;
  for (const std::string& choice : question.choices) text += "|" + choice;
  return Format("{}|{}", text, question.label);
}

TEST(ChoiceRecordsTest, PublishedFormsGetTheHarnesssPrompts) {
  EXPECT_EQ(Parsed(R"({"goal": "Cut it", "sol1": "saw ", "sol2": "spoon", "label": 1})"),
            "Question: Cut it\nAnswer:|saw |spoon|1");
  EXPECT_EQ(
      Parsed(
          R"({"question": "Hardest?", "choices": {"text": ["talc", "ruby"], "label": ["1", "2"]}, "answerKey": "2"})"),
      "Question: Hardest?\nAnswer:|talc|ruby|1");
  EXPECT_EQ(
      Parsed(
          R"({"question": {"stem": "Hardest?", "choices": [{"text": "ruby", "label": "A"}, {"text": "talc", "label": "B"}]}, "answerKey": "A"})"),
      "Question: Hardest?\nAnswer:|ruby|talc|0");
  EXPECT_EQ(
      Parsed(
          R"({"activity_label": "Gems", "ctx_a": "[header] Polish [title] Wet it. [step] Now", "ctx_b": "élan OF [x", "endings": [" one [a] two", "three"], "label": "1"})"),
      "Gems: Polish. Wet it. Now Élan of [x|one two|three|1");
}

TEST(ChoiceRecordsTest, ALabelIsANumberOrAChoice) {
  EXPECT_EQ(Parsed(R"({"Prompt": "Sum", "choices": [1, 0], "label": 1.0})"), "Sum|1|0|1");
  EXPECT_EQ(Parsed(R"({"prompt": "Sum", "choices": [1, 0], "label": "1"})"), "Sum|1|0|0");
  EXPECT_THAT([] { Parsed(R"({"prompt": "Sum", "choices": "[1, 0]", "label": "1"})"); },
              FailsWith("both"));
  EXPECT_EQ(Parsed(R"({"prompt": "Is it", "choices": "[\"no\", \"yes\"]", "label": "yes"})"),
            "Is it|no|yes|1");
  for (const char* label : {"2", "-1", "0.5", R"("")", R"("maybe")"}) {
    EXPECT_THAT(
        [&] { Parsed(Format(R"({{"prompt": "", "choices": ["a", "b"], "label": {}}})", label)); },
        FailsWith("line 3", "none of its 2 choices"));
  }
  EXPECT_THAT([] { Parsed(R"({"goal": "", "sol1": "a", "sol2": "b"})"); }, FailsWith("--labels"));
  EXPECT_THAT([] { Parsed(R"({"prompt": "", "choices": ["a"], "label": 0})"); },
              FailsWith("two or more"));
  EXPECT_THAT([] { Parsed(R"({"text": "a"})"); }, FailsWith("line 3", "HellaSwag"));
}

TEST(TaskDataTest, LabelsBesideTheQuestionsMustBeAsMany) {
  const TemporaryFolder folder;
  const std::string record = R"({"goal": "g", "sol1": "a", "sol2": "b"})";
  const TaskOptions options = {.data = {folder.Write("valid.jsonl", record + "\n" + record)},
                               .limit = 1};
  folder.Write("valid-labels.lst",
               "\xEF\xBB\xBF"
               "0\r\n1\r\n\r\n");
  EXPECT_NO_THROW(TaskData{options});
  for (const char* labels : {"0\n", "0\n1\n0"}) {
    folder.Write("valid-labels.lst", labels);
    EXPECT_THAT([&] { TaskData{options}; }, FailsWith("valid-labels.lst has", "2 records"));
  }
  folder.Write("valid.jsonl", R"({"goal": "g", "sol1": "a", "sol2": "b", "label": 0})");
  EXPECT_NO_THROW(TaskData({.data = {folder.path()}}));
  EXPECT_THAT(
      [&] {
        TaskData({.kind = TaskKind::kMatch, .data = {folder.Write("a.jsonl", R"({"text": "a"})")}});
      },
      FailsWith("a.jsonl line 1", "an answer"));
}

TEST(PromptFileTest, ReadsLinesOrRecords) {
  const TemporaryFolder folder;
  EXPECT_THAT(ReadPrompts(folder.Write("a.txt", "one, two\r\n\r\n café\r")),
              ElementsAre("one, two", " café"));
  EXPECT_THAT(ReadPrompts(folder.Write("a.jsonl", R"({"id": 1, "prompt": "one\ntwo"})")),
              ElementsAre("one\ntwo"));
  EXPECT_THAT(ReadPrompts(folder.Write("a.csv", "id;Prompt\n1;\"a;b\"\n")), ElementsAre("a;b"));
  EXPECT_THAT([&] { ReadPrompts(folder.Write("b.jsonl", R"({"text": "one"})")); },
              FailsWith("line 1", "prompt"));
}

}  // namespace
}  // namespace lapidary::testing
