#include "train/data/corpus.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "tests/support/encoded_files.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "util/random.h"
#include "util/records/record.h"

namespace lapidary {
namespace {

using ::testing::ElementsAre;
using testing::FailsWith;
using testing::TemporaryFolder;

std::vector<std::string> Passages(const Corpus& corpus, Split split) {
  std::vector<std::string> passages;
  corpus.Read(split, [&](const Passage& passage) { passages.emplace_back(passage.content); });
  return passages;
}

std::string Records(int count, std::string_view separator = "\n") {
  std::string lines;
  for (int index = 0; index < count; ++index) {
    lines += Format(R"({{"text": "{:03}"}}{})", index, separator);
  }
  return lines;
}

TEST(Corpus, GivesTinyShakespearesLengthItsCustomarySplit) {
  const TemporaryFolder folder;
  const Corpus corpus({.paths = {folder.Write("a.txt", std::string(1115394, 'a'))}});
  EXPECT_EQ(corpus.text_bytes(Split::kTrain), 1003854);
  EXPECT_EQ(corpus.text_bytes(Split::kValidation), 111540);
}

TEST(Corpus, HoldsOutLittleOfALargeText) {
  const TemporaryFolder folder;
  const Corpus corpus({.paths = {folder.Write("a.txt", std::string(4 << 20, 'a'))}});
  EXPECT_EQ(corpus.text_bytes(Split::kValidation), 256 << 10);
}

TEST(Corpus, CutsATailBetweenCharacters) {
  const TemporaryFolder folder;
  const Corpus corpus({.paths = {folder.Write("a.txt", "日本語")}, .val_fraction = 0.5});
  EXPECT_THAT(Passages(corpus, Split::kTrain), ElementsAre("日本"));
  EXPECT_THAT(Passages(corpus, Split::kValidation), ElementsAre("語"));
  EXPECT_EQ(corpus.text_bytes(Split::kValidation), 3);
}

TEST(Corpus, DividesRecordsByTheSeed) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.Write("a.jsonl", Records(100));
  const Corpus corpus({.paths = {path}});
  EXPECT_EQ(corpus.text_bytes(Split::kTrain), 270);
  std::vector<std::string> both = Passages(corpus, Split::kValidation);
  EXPECT_EQ(both.size(), 10);
  const Corpus reseeded({.paths = {path}}, {.seed = 1});
  EXPECT_NE(Passages(reseeded, Split::kValidation), both);
  EXPECT_NE(reseeded.fingerprint(), corpus.fingerprint());

  std::ranges::copy(Passages(corpus, Split::kTrain), std::back_inserter(both));
  std::ranges::sort(both);
  EXPECT_EQ(both, Passages(Corpus({.paths = {path}, .val_fraction = 0}), Split::kTrain));
}

TEST(Corpus, HoldsNothingOutGivenValidationData) {
  const TemporaryFolder folder;
  const Corpus corpus(
      {.paths = {folder.Write("a.txt", "train"), folder.Write("b.jsonl", Records(20))},
       .val_data = {folder.Write("c.txt", "val"),
                    folder.Write("d.jsonl", R"({"input_ids": [1, 9], "labels": [-100, 12]})")}});
  EXPECT_EQ(corpus.text_bytes(Split::kTrain), 65);
  EXPECT_EQ(Passages(corpus, Split::kTrain).size(), 21);
  EXPECT_EQ(corpus.text_bytes(Split::kValidation), 3);
  EXPECT_EQ(corpus.id_count(Split::kTrain), 0);
  EXPECT_EQ(corpus.id_count(Split::kValidation), 2);
  EXPECT_EQ(corpus.max_id(), 12);
}

TEST(Corpus, FingerprintsContentAndSplitButNotNamesOrLineEndings) {
  const TemporaryFolder folder;
  const auto of = [&](std::string_view name, std::string_view content, double fraction = 0.5) {
    return Corpus({.paths = {folder.Write(name, content)}, .val_fraction = fraction}).fingerprint();
  };
  const uint64_t text = of("a.txt", "one\ntwo\n");
  EXPECT_EQ(of("b.md", "\xEF\xBB\xBFone\r\ntwo\r\n"), text);
  EXPECT_NE(of("a.txt", "one\ntwO\n"), text);
  EXPECT_NE(of("a.txt", "one\ntwo\n", 0.25), text);
  const uint64_t records = of("a.jsonl", Records(5));
  EXPECT_EQ(of("b.json", "\xEF\xBB\xBF" + Records(4, "\r\n\r\n") + R"({"text":"004"})"), records);
  EXPECT_NE(of("a.jsonl", Records(4) + R"({"text":"005"})"), records);
  EXPECT_NE(of("a.jsonl", R"({"input_ids":[1,2],"labels":[1,2]})"),
            of("a.jsonl", R"({"input_ids":[1,2],"labels":[1,3]})"));
}

TEST(Corpus, DividesTheSameChatsAlikeInEveryFormat) {
  std::string lines;
  std::string array = "[";
  std::string table = "\xEF\xBB\xBFTitle\r\n;Question;ANSWER\r\n;;\r\n0;no answer;\r\n";
  for (int index = 0; index < 40; ++index) {
    lines += Format(R"({{"prompt": "a\nb", "completion": {}}}{})", index, '\n');
    array += Format(R"({{"conversations": [{{"from": "human", "value": "a\nb"}},
                        {{"from": "gpt", "value": "{}"}}]}},)",
                    index);
    table += Format("{0};\"a\r\nb\";{0}\r\n", index);
  }
  array.back() = ']';
  const TemporaryFolder folder;
  const auto held_out = [](const Corpus& corpus) {
    std::vector<std::string> texts;
    corpus.Read(Split::kValidation,
                [&](const Passage& passage) { texts.push_back(corpus.Parse(passage).AllText()); });
    return texts;
  };
  const Corpus expected({.paths = {folder.Write("a.jsonl", lines)}});
  ASSERT_EQ(held_out(expected).size(), 4);
  EXPECT_EQ(Record{.chat = expected.FirstChat(Split::kValidation)}.AllText(),
            held_out(expected)[0]);
  for (const auto& path : {folder.Write("a.json", array), folder.Write("a.csv", table)}) {
    const Corpus corpus({.paths = {path}});
    EXPECT_EQ(corpus.fingerprint(), expected.fingerprint()) << path;
    EXPECT_EQ(held_out(corpus), held_out(expected)) << path;
    EXPECT_EQ(corpus.TokenizerSample(), expected.TokenizerSample()) << path;
  }
  EXPECT_EQ(expected.TokenizerSample().size(), 36);
  lines[lines.rfind('9')] = '7';
  EXPECT_NE(Corpus({.paths = {folder.Write("a.jsonl", lines)}}).fingerprint(),
            expected.fingerprint());
}

TEST(Corpus, CapsTheDefaultHoldOutButNotBelow32Records) {
  const TemporaryFolder folder;
  const auto held_out = [&](int records, int64_t bytes) {
    const Corpus corpus({.paths = {folder.Write("a.jsonl", Records(records))}},
                        {.default_val_bytes = bytes});
    return Passages(corpus, Split::kValidation).size();
  };
  EXPECT_EQ(held_out(1000, 150), 50);
  EXPECT_EQ(held_out(1000, 3), 32);
  EXPECT_EQ(held_out(100, 3), 10);
}

TEST(Corpus, CountsWhatItDropsOrIgnoresAloud) {
  const TemporaryFolder folder;
  const auto path = folder.Write("a.csv", "prompt,response,topic\na,,x\nb,c,x\n,d,x\n");
  ::testing::internal::CaptureStderr();
  const Corpus corpus({.paths = {path}});
  EXPECT_THAT(
      ::testing::internal::GetCapturedStderr(),
      ::testing::ContainsRegex("2 with an empty prompt or reply .*a.csv line 2.*\"topic\""));
  EXPECT_EQ(Passages(corpus, Split::kTrain).size(), 1);
  const auto unanswered =
      folder.Write("b.jsonl", R"({"messages": [{"role": "user", "content": "a"}]})");
  EXPECT_THAT([&] { Corpus({.paths = {unanswered}}); },
              FailsWith("1 with no reply", "b.jsonl line 1"));
}

TEST(Corpus, TakesUnknownFieldsForMetadataOnlyInJsonForPretraining) {
  const TemporaryFolder folder;
  const auto json = folder.Write("a.jsonl", R"({"text": "a", "quality": 3})");
  const auto table = folder.Write("a.csv", "text,quality\na,3\n");
  EXPECT_EQ(Corpus({.paths = {json}}, {.pretraining = true}).text_bytes(Split::kTrain), 1);
  EXPECT_THAT([&] { Corpus({.paths = {json}}); }, FailsWith("quality", "--text-column"));
  EXPECT_THAT([&] { Corpus({.paths = {table}}, {.pretraining = true}); },
              FailsWith("--text-column"));
  EXPECT_EQ(Corpus({.paths = {table}, .text_column = "text"}).text_bytes(Split::kTrain), 1);
}

TEST(Corpus, RecognisesPublicDataSets) {
  const std::optional<std::filesystem::path> folder = testing::SharedPath("data/records");
  if (!folder) GTEST_SKIP() << "the public data sets are not here";
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"alpaca-form.json", R"(1100 records with "instruction" as the prompt, "input" as more)"},
      {"gsm8k-train.jsonl", R"(with "question" as the prompt, "answer" as the reply)"},
      {"messages-system.jsonl", R"(449 records with "messages" as the chat)"},
      {"messages-tools.jsonl", R"(25 records with "messages" as the chat, "tools")"},
      {"sharegpt-tools.json", R"(300 records with "conversations" as the chat, "tools")"},
      {"piqa-labels.lst", "running text"},
  };
  for (const auto& [name, shape] : cases) {
    EXPECT_THAT(Corpus({.paths = {*folder / name}, .val_fraction = 0}).stats().DescribeShapes(),
                ElementsAre(::testing::HasSubstr(shape)));
  }
  EXPECT_THAT([&] { Corpus({.paths = {*folder / "piqa.jsonl"}}); },
              FailsWith(R"("goal", "sol1", "sol2")", "--response-column"));
  EXPECT_THAT([&] { Corpus({.paths = {*folder / "banking77-train.csv"}}); },
              FailsWith(R"("text", "category")", "--response-column"));
}

TEST(Corpus, SamplesOnlyTrainingTextWithinABudget) {
  const TemporaryFolder folder;
  std::string training;
  while (training.size() < 600000) training += "日";
  const Corpus corpus(
      {.paths = {folder.Write("a.txt", training + std::string(600000, 'v'))}, .val_fraction = 0.5});
  const std::vector<std::string> all = corpus.TokenizerSample();
  EXPECT_TRUE(std::accumulate(all.begin(), all.end(), std::string()) == training);
  for (const std::string& chunk : all) EXPECT_TRUE(chunk.size() <= 2052 && chunk.size() % 3 == 0);
  EXPECT_NEAR(corpus.TokenizerSample(200000).size(), 100, 30);

  const Corpus records({.paths = {folder.Write("a.jsonl", Records(2))}, .val_fraction = 0});
  EXPECT_THAT(records.TokenizerSample(), ElementsAre("000", "001"));
}

TEST(Corpus, RefusesBadInputBeforeAnyWork) {
  const TemporaryFolder folder;
  const auto broken = folder.Write("a.jsonl", Records(2) + "\n{\"text\": \n");
  EXPECT_THAT([&] { Corpus({.paths = {broken}}); }, FailsWith("a.jsonl line 4", "not valid JSON"));
  const auto empty = folder.Write("b.jsonl", R"({"text": ""})");
  EXPECT_THAT([&] { Corpus({.paths = {empty}}); }, FailsWith("b.jsonl", "empty"));
  for (const double fraction : {-0.1, 1.0, std::nan("")}) {
    EXPECT_THROW(Corpus({.paths = {empty}, .val_fraction = fraction}), UsageError);
  }
}

std::multiset<std::string> Texts(const Corpus& corpus, Split split) {
  std::multiset<std::string> texts;
  corpus.Read(split, [&](const Passage& passage) {
    const bool is_text = corpus.file(passage.file).format == DataFormat::kRunningText;
    texts.emplace(is_text ? std::string(passage.content) : corpus.Parse(passage).AllText());
  });
  return texts;
}

TEST(Corpus, NoHeldOutRecordHasACopyInTrainingWhateverItsFileOrShape) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const TemporaryFolder folder;
    std::string lines;
    std::string table = "id,question,answer\n";
    for (int index = 0; index < 30; ++index) {
      const auto draw = [&](int form) { return Random(seed).Below(25, 4 * index + form); };
      lines += Format(R"({{"messages": [{{"role": "user", "content": "q"}},
          {{"role": "assistant", "content": "{}", "name": "{}"}}]}} {{"text": "text {}"}})",
                      draw(0), index, draw(1));
      table += Format("{},q,{}\n", index, draw(2));
      folder.Write(Format("{}.txt", index), Format("text {}", draw(3)));
    }
    folder.Write("a.jsonl", lines);
    folder.Write("b.csv", table);
    const Corpus corpus({.paths = {folder.path()}, .val_fraction = 0.3}, {.seed = seed});
    const auto training = Texts(corpus, Split::kTrain);
    const auto validation = Texts(corpus, Split::kValidation);
    EXPECT_GE(validation.size(), 27);
    EXPECT_GE(training.size() + validation.size(), 120);  // A text that gives its tail is in both.
    for (const std::string& text : validation) EXPECT_EQ(training.count(text), 0) << text;
  }
}

TEST(Corpus, HoldsOutAGroupOfCopiesUnlessItIsAllThereIs) {
  const TemporaryFolder folder;
  const auto held_out = [&](int first, int second) {
    std::string lines;
    for (int index = 0; index < first + second; ++index)
      lines += Format(R"({{"input_ids": [1, {}]}})", index < first ? 2 : 3);
    return Passages(Corpus({.paths = {folder.Write("a.jsonl", lines)}}), Split::kValidation).size();
  };
  EXPECT_EQ(held_out(12, 8), 8);
  EXPECT_EQ(held_out(20, 0), 0);
}

std::string Conversation(int topic, int turns) {
  std::string messages;
  for (int turn = 0; turn < turns; ++turn) {
    messages += Format(R"({0}{{"role": "user", "content": "{1}"}},
        {{"role": "assistant", "content": "{2}"}})",
                       turn > 0 ? "," : "", topic, turn);
  }
  return Format(R"({{"messages": [{}]}})", messages);
}

TEST(Corpus, AChatStaysWithTheRecordsThatItOpensWith) {
  const TemporaryFolder folder;
  std::string lines;
  for (int index = 0; index < 90; ++index) lines += Conversation(index % 30, 3 - index / 30);
  const auto data = folder.Write("a.jsonl", lines);
  const Corpus corpus({.paths = {data}});
  std::set<std::string> topics;
  for (const std::string& text : Texts(corpus, Split::kValidation))
    topics.insert(text.substr(0, text.find('\n')));
  EXPECT_EQ(topics.size(), 3);
  EXPECT_EQ(Texts(corpus, Split::kValidation).size(), 9);
  const Corpus named({.paths = {data}, .val_data = {folder.Write("b.jsonl", Conversation(7, 2))}});
  EXPECT_EQ(Texts(named, Split::kTrain).size(), 87);
}

TEST(Corpus, ACallsIntegerIsNoFloat) {
  const TemporaryFolder folder;
  const auto of = [&](std::string_view amount) {
    const std::string record = Format(
        R"({{"tools": [{{"name": "pay", "parameters": {{"properties": {{"a": {{"type": "integer"}}}}}}}}],
        "messages": [{{"role": "user", "content": "Pay."}}, {{"role": "assistant",
        "tool_calls": [{{"name": "pay", "arguments": {{"a": {}}}}}]}}]}})",
        amount);
    return Corpus({.paths = {folder.Write("a.jsonl", record)}}).fingerprint();
  };
  EXPECT_EQ(of("3.0"), of("3"));
  EXPECT_NE(of("3.5"), of("3"));
}

TEST(Corpus, RecordsWithoutCopiesAreHeldOutByTheShuffleAlone) {
  const TemporaryFolder folder;
  std::multiset<std::string> expected;
  for (int index = 0; index < 100; ++index) {
    if (Random(5).Fork("held-out records").Shuffled(100, index) < 10)
      expected.insert(Format("{:03}", index));
  }
  const Corpus corpus({.paths = {folder.Write("a.jsonl", Records(100))}}, {.seed = 5});
  EXPECT_EQ(Texts(corpus, Split::kValidation), expected);
}

TEST(Corpus, TrainsOnNoCopyOfTheValidationOrTaskData) {
  const TemporaryFolder folder;
  const auto data = folder.Write("a.jsonl", Records(4) + Records(4));
  const DataFile task = {folder.Write("b.csv", "text\n001\n"), DataFormat::kTable};
  ::testing::internal::CaptureStderr();
  const Corpus corpus({.paths = {data, folder.Write("c.txt", "002")},
                       .val_data = {folder.Write("d.jsonl", R"({"id": 7, "text": "002"})")}},
                      {.task_files = {task}});
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::HasSubstr("copies of the validation or task data: 5"));
  EXPECT_THAT(Texts(corpus, Split::kTrain), ElementsAre("000", "000", "003", "003"));
  EXPECT_THAT(Texts(corpus, Split::kValidation), ElementsAre("002"));
  EXPECT_FALSE(corpus.has_copies_in_validation());

  ::testing::internal::CaptureStderr();
  const Corpus by_heart({.paths = {data}, .val_data = {data}});
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::HasSubstr("memorised"));
  EXPECT_EQ(Texts(by_heart, Split::kTrain).size(), 8);
  EXPECT_TRUE(by_heart.has_copies_in_validation());
}

TEST(Corpus, AFolderWithSplitsIsTheRunThatNamesThem) {
  const TemporaryFolder folder;
  const auto train = folder.Write("train.jsonl", Records(12));
  const auto valid = folder.Write("valid.jsonl", R"({"text": "held out"})");
  folder.Write("test.jsonl", R"({"text": "unseen"})");
  EXPECT_EQ(Corpus({.paths = {folder.path()}}).fingerprint(),
            Corpus({.paths = {train}, .val_data = {valid}}).fingerprint());
  EXPECT_EQ(Corpus({.paths = {folder.path()}, .val_fraction = 0.5}).fingerprint(),
            Corpus({.paths = {train}, .val_fraction = 0.5}).fingerprint());
  EXPECT_THAT(Texts(Corpus({.paths = {folder.path()}, .val_fraction = 0}, {.evaluating = true}),
                    Split::kTrain),
              ElementsAre("unseen"));
}

TEST(Corpus, SeparatedDocumentsAreTextRecords) {
  const TemporaryFolder folder;
  std::string text;
  for (int index = 0; index < 30; ++index) text += Format("{:03}\n<sep>\n", index);
  const Corpus corpus(
      {.paths = {folder.Write("a.txt.gz", testing::Gzipped(text))}, .document_separator = "<sep>"});
  const Corpus clean({.paths = {folder.Write("a.jsonl", Records(30))}});
  EXPECT_EQ(corpus.fingerprint(), clean.fingerprint());
  EXPECT_EQ(corpus.TokenizerSample(), clean.TokenizerSample());
}

TEST(Corpus, SkipsAndCountsBadItemsOnlyWhenAsked) {
  const TemporaryFolder folder;
  const Corpus clean({.paths = {folder.Write("clean.jsonl", Records(20))}});
  folder.Write("in/a.jsonl", "{\"text\": \"\\ud83d\"}\n" + Records(20) + R"({"text": "cu)");
  folder.Write("in/b.txt", "caf\xE9");
  // This fails only after many records have been read.
  const std::string packed = testing::Gzipped(Records(50000));
  folder.Write("in/c.jsonl.gz", packed.substr(0, packed.size() - 4));
  EXPECT_THAT([&] { Corpus({.paths = {folder / "in"}}); },
              FailsWith("a.jsonl line 1", "--skip-bad"));
  ::testing::internal::CaptureStderr();
  const Corpus corpus({.paths = {folder / "in"}, .skip_bad = true});
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::ContainsRegex("files skipped as unreadable: 2.*records skipped .*: 2"));
  EXPECT_EQ(corpus.fingerprint(), clean.fingerprint());
  for (const Split split : {Split::kTrain, Split::kValidation})
    EXPECT_EQ(Passages(corpus, split), Passages(clean, split));
}

TEST(Corpus, NoticesAFileThatChanges) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.Write("a.txt", "words");
  const Corpus corpus({.paths = {path}});
  std::filesystem::last_write_time(path,
                                   std::filesystem::last_write_time(path) + std::chrono::hours(1));
  EXPECT_THAT([&] { Passages(corpus, Split::kTrain); }, FailsWith("a.txt", "changed"));
}

}  // namespace
}  // namespace lapidary
