#include "train/data/task_data.h"

#include <gmock/gmock.h>

#include <set>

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

TEST(ChoiceRecordsTest, MmluAndCommonsenseQaAreAskedByLettersAndOpenBookQaByItsStem) {
  EXPECT_EQ(
      Parsed(
          R"({"question": " Sum? ", "subject": "gem_lore", "choices": ["1", "0"], "answer": 1})"),
      "The following are multiple choice questions (with answers) about gem lore.\n\n"
      "Sum?\nA. 1\nB. 0\nAnswer:|A|B|1");
  EXPECT_EQ(Parsed(R"({"question": "Sum?", "choices": "[1, 0]", "answer": "B"})"),
            "Sum?\nA. 1\nB. 0\nAnswer:|A|B|1");
  constexpr std::string_view kColumns =
      R"("choices": {"text": ["talc", "ruby"], "label": ["A", "B"]})";
  constexpr std::string_view kRows =
      R"("choices": [{"text": "talc", "label": "A"}, {"text": "ruby", "label": "B"}])";
  for (
      const std::string& record :
      {Format(R"({{"question": "Red?", "question_concept": "gem", {}, "answerKey": "B"}})",
              kColumns),
       Format(
           R"({{"question": {{"stem": "Red?", "question_concept": "gem", {}}}, "answerKey": "B"}})",
           kRows)}) {
    EXPECT_EQ(Parsed(record), "Question: Red?\nA. talc\nB. ruby\nAnswer:|A|B|1");
  }
  for (const std::string& record :
       {Format(R"({{"question_stem": "Red is", {}, "answerKey": "B"}})", kColumns),
        Format(R"({{"id": "7-12", "question": {{"stem": "Red is", {}}}, "answerKey": "B"}})",
               kRows)}) {
    EXPECT_EQ(Parsed(record), "Red is|talc|ruby|1");
  }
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
  const TaskOptions options = {.paths = {folder.Write("valid.jsonl", record + "\n" + record)},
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
  EXPECT_NO_THROW(TaskData({.paths = {folder.path()}}));
  EXPECT_THAT(
      [&] {
        TaskData(
            {.kind = TaskKind::kMatch, .paths = {folder.Write("a.jsonl", R"({"text": "a"})")}});
      },
      FailsWith("a.jsonl line 1", "an answer"));
}

TEST(TaskDataTest, ALimitTakesASeededSampleOfAllTheQuestions) {
  const TemporaryFolder folder;
  std::string rows = "question,answer\n";
  for (int row = 0; row < 48; ++row) rows += Format("q{},{}\n", row, row / 6);
  TaskOptions options = {.paths = {folder.Write("sorted.csv", rows)}, .limit = 12};
  const std::vector<int64_t> indices = TaskData(options).indices();
  EXPECT_EQ(std::set(indices.begin(), indices.end()).size(), 12);
  EXPECT_TRUE(std::ranges::is_sorted(indices));
  std::set<int64_t> classes;
  for (const int64_t index : indices) classes.insert(index / 6);
  EXPECT_GE(classes.size(), 5);
  EXPECT_EQ(TaskData(options).indices(), indices);
  EXPECT_NE(TaskData(options, {.seed = 1}).indices(), indices);
}

std::string Described(const PromptText& text) {
  if (const auto* plain = std::get_if<std::string>(&text)) return *plain;
  if (const auto* ids = std::get_if<std::vector<int32_t>>(&text)) return Json(*ids).dump();
  const auto* chat = std::get_if<Chat>(&text);
  if (chat == nullptr) return "nothing";
  std::string described;
  for (const OrderedJson& message : chat->messages)
    described += Format("{}:{}|", message.value("role", ""), message.value("content", ""));
  return described + (chat->tools.is_null() ? "" : "tools") +
         (chat->arguments.is_null() ? "" : chat->arguments.dump());
}

std::vector<std::string> Prompts(const std::string& name, std::string_view content,
                                 const ColumnOptions& columns = {}) {
  const TemporaryFolder folder;
  std::vector<std::string> described;
  std::ranges::transform(ReadPrompts(folder.Write(name, content), columns).texts,
                         std::back_inserter(described), Described);
  return described;
}

TEST(PromptFileTest, EveryLineOrRecordHasItsPlace) {
  EXPECT_THAT(Prompts("a.txt", "one, two\r\n\r\n café\r"),
              ElementsAre("one, two", "nothing", " café"));
  EXPECT_THAT(
      Prompts("a.jsonl",
              R"({"id": 1, "prompt": "one\ntwo"} {} {"question": " "} {"text": "b", "kind": 1})"),
      ElementsAre("one\ntwo", "nothing", "nothing", "b"));
  EXPECT_THAT(Prompts("a.csv", "id;Prompt\n1;\"a;b\"\n2;\n3;c\n"),
              ElementsAre("a;b", "nothing", "c"));
  EXPECT_THAT(Prompts("a.csv", "body,team\nlate,post\n", {.prompt = "body"}), ElementsAre("late"));
  EXPECT_THAT([] { Prompts("b.jsonl", R"({"body": "one"})"); },
              FailsWith("line 1", "--prompt-column"));
}

TEST(PromptFileTest, RecordsAreReadAsForTrainingWithTheirRepliesWithheld) {
  EXPECT_THAT(Prompts("a.jsonl", R"(
{"instruction": "I", "input": "N", "output": "secret", "system": "S", "history": [["q", "a"]]}
{"instruction": "I", "input": "N"}
{"prompt": "P", "tools": [{"name": "cut"}], "enable_thinking": false}
{"messages": [{"role": "user", "content": "U"}, {"role": "assistant", "content": "secret"}]}
{"conversations": [{"from": "human", "value": "U"}]}
{"prompt": "P", "chosen": "secret", "rejected": "secret"}
{"input_ids": [2, 7, 8, 9], "labels": [-100, -100, 8, 9]}
{"input_ids": [2, 7]})"),
              ElementsAre("system:S|user:q|assistant:a|user:I\n\nN|", "user:I\n\nN|",
                          R"(user:P|tools{"enable_thinking":false})", "user:U|", "user:U|",
                          "user:P|", "[2,7]", "[2,7]"));
  EXPECT_THAT(Prompts("a.csv", "Tickets\nsystem,question\nS,Q\n"), ElementsAre("system:S|user:Q|"));
}

}  // namespace
}  // namespace lapidary::testing
