#include "util/io/decoding.h"

#include <gmock/gmock.h>

#include <array>

#include "tests/support/encoded_files.h"
#include "tests/support/files.h"
#include "tests/support/fuzz.h"
#include "tests/support/matchers.h"
#include "util/random.h"

namespace lapidary {
namespace {

using testing::FailsWith;
using testing::Utf16;

constexpr std::array kCompressors = {testing::Gzipped, testing::ZstdCompressed,
                                     testing::XzCompressed};

class Decoding : public ::testing::Test {
 protected:
  std::string Read(std::string_view stored, size_t block_bytes = 1000) const {
    const std::unique_ptr<ByteStream> stream = OpenDecoded(folder.Write("file", stored));
    std::string text;
    std::string block(block_bytes, '\0');
    while (const size_t count = stream->Read(block)) text += block.substr(0, count);
    return text;
  }

  testing::TemporaryFolder folder;
};

std::string Letters(size_t count, uint64_t seed) {
  std::string text(count, '\0');
  for (size_t at = 0; at < count; ++at)
    text[at] = static_cast<char>('a' + Random(seed).Below(26, at));
  return text;
}

TEST_F(Decoding, ReadsMembersOfAnySizeOneAfterAnother) {
  for (const auto compress : kCompressors) {
    for (const size_t size : {0, 1, 65535, 65536, 65537, 131072, 200000}) {
      const std::string first = Letters(size, 1);
      const std::string second = Letters(size / 3, 2);
      ASSERT_TRUE(Read(compress(first), 65536) == first) << size;
      ASSERT_TRUE(Read(compress(first) + compress("") + compress(second)) == first + second)
          << size;
    }
  }
  EXPECT_EQ(Read(testing::Gzipped("padded") + std::string(500, '\0')), "padded");
}

TEST_F(Decoding, NoCutAndNoFlippedBitGivesOtherText) {
  const std::string text = Letters(100, 3);
  for (const auto compress : kCompressors) {
    const std::string whole = compress(text);
    for (size_t at = 6; at < whole.size(); ++at) {  // Past the signature.
      EXPECT_THAT([&] { Read(whole.substr(0, at)); }, FailsWith("file", "cut short")) << at;
      std::string flipped = whole;
      flipped[at] ^= 4;
      std::string read = text;  // A header's date, say, is not checked.
      try {
        read = Read(flipped);
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), ::testing::HasSubstr("file cannot be read as"));
      }
      EXPECT_EQ(read, text) << at;
    }
  }
}

TEST_F(Decoding, ReadsUtf16InEitherOrderWhereverABlockEnds) {
  for (const bool is_big_endian : {false, true}) {
    for (size_t padding = 32763; padding < 32770; ++padding) {
      const std::string stored = Utf16(std::u16string(padding, u'a') + u"🌳é日", is_big_endian);
      const std::string expected = std::string(padding, 'a') + "🌳é日";
      ASSERT_TRUE(Read(stored) == expected) << padding;
      ASSERT_TRUE(Read(testing::Gzipped(stored)) == expected) << padding;
      ASSERT_TRUE(DecodeText(stored, "") == expected) << padding;
    }
  }
  EXPECT_EQ(DecodeText(Utf16(u"日本語日本語"), ""), "日本語日本語");
  EXPECT_EQ(DecodeText("\xEF\xBB\xBF"
                       "a\r\n",
                       ""),
            "a\r\n");
}

TEST_F(Decoding, RefusesBrokenUtf16) {
  const std::u16string half = {0xD83C, u'a'};
  EXPECT_THAT([&] { Read(Utf16(half)); }, FailsWith("UTF-16", "surrogate"));
  EXPECT_THAT([&] { Read(Utf16(u"ab") + 'c'); }, FailsWith("UTF-16", "cut short"));
}

TEST_F(Decoding, Fuzz) {
  const std::string text = "one two one two one two";
  testing::Fuzz({.samples = {testing::Gzipped(text), testing::ZstdCompressed(text),
                             testing::XzCompressed(text), Utf16(u"a🌳b")},
                 .words = {"\x1F\x8B", "\xFF\xFE", "\xD8"},
                 .rounds = 500},
                [&](const std::string& stored) { Read(stored); });
}

}  // namespace
}  // namespace lapidary
