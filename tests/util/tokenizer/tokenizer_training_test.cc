#include "util/tokenizer/tokenizer_training.h"

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "util/error.h"
#include "util/random.h"

namespace lapidary {
namespace {

std::vector<std::string> RandomWords() {
  const Random random(1);
  std::vector<std::string> chunks(6);
  uint64_t draw = 0;
  for (std::string& chunk : chunks) {
    while (chunk.size() < 2000) {
      const Random word = random.Fork(random.Below(600, draw++));
      for (int letter = 0; letter < 5; ++letter) {
        chunk += static_cast<char>('a' + word.Below(26, letter));
      }
      chunk += draw % 8 == 0 ? "\n    " : " ";
    }
  }
  return chunks;
}

TEST(TrainTokenizer, CompressesAndHasGemmasControlIds) {
  const std::vector<std::string> chunks = RandomWords();
  ::testing::internal::CaptureStderr();
  const Tokenizer tokenizer = TrainTokenizer(chunks, 1000);
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(tokenizer.vocab_size(), 1000);
  EXPECT_LT(tokenizer.Encode(chunks[0]).size(), chunks[0].size() / 2);
  EXPECT_THAT(tokenizer.Encode("<pad><eos><bos><unk><start_of_turn><end_of_turn>", true),
              ::testing::ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_EQ(tokenizer.bos_id(), 2);
  EXPECT_EQ(tokenizer.Encode("\t\t\t").size(), 1);
  EXPECT_LE(tokenizer.Encode("    ").size(), 2);
}

TEST(TrainTokenizer, RepeatsEvenWhereCountsTie) {
  EXPECT_EQ(TrainTokenizer(RandomWords(), 2000).fingerprint(),
            TrainTokenizer(RandomWords(), 2000).fingerprint());
}

TEST(TrainTokenizer, LosesNothingWhateverItWasTrainedOn) {
  const std::string text = std::string("  a\t\tb \r\n\n\r 日本 🙂<bos>▅   ") + '\0';
  for (const std::vector<std::string>& chunks :
       {std::vector<std::string>{}, {"a"}, {"\t"}, {"▅"}, {"<bos>"}, {text}}) {
    for (const int64_t vocab_size : {kMinVocabSize, int64_t{1000}}) {
      const Tokenizer tokenizer = TrainTokenizer(chunks, vocab_size);
      EXPECT_LE(tokenizer.vocab_size(), vocab_size);
      EXPECT_EQ(tokenizer.Decode(tokenizer.Encode(text)), text);
    }
  }
}

TEST(TrainTokenizer, KeepsTheFrequentCharactersOfALargeAlphabet) {
  std::vector<std::string> chunks(8);
  for (int index = 0; index < 1024; ++index) {
    // U+5000 onwards, each once.
    const std::string rare = {'\xE5', static_cast<char>(0x80 + index / 64),
                              static_cast<char>(0x80 + index % 64)};
    chunks[index % 8] += "日本" + rare + "▅";
  }
  const Tokenizer tokenizer = TrainTokenizer(chunks, 300);
  EXPECT_EQ(tokenizer.Encode("日本").size(), 1);
  EXPECT_EQ(tokenizer.Decode(tokenizer.Encode(chunks[7])), chunks[7]);
}

TEST(TrainTokenizer, RefusesAnImpossibleSize) {
  EXPECT_THROW(TrainTokenizer({"a"}, kMinVocabSize - 1), UsageError);
  EXPECT_THROW(TrainTokenizer({"a"}, kMaxVocabSize + 1), UsageError);
}

}  // namespace
}  // namespace lapidary
